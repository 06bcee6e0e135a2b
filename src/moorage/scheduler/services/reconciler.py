"""Brings what runs of each launched service towards what is wanted, one step at a time.

Nothing here needs to be stored: a new scheduler sees the same difference, and carries on.

Carries out one step of a change: books the new seat, and starts and stops the two replicas.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from moorage.scheduler.actions import Outbox
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.evaluation import ServiceEvaluator
from moorage.scheduler.services.proposal import Question
from moorage.scheduler.services.replicas import Deployment, Overlap, Replica
from moorage.scheduler.services.rollout_plan import (
    PlannedStep,
    RolloutPlan,
    RolloutProblem,
    plan_evacuation,
    plan_rollover,
    plan_shrinking,
)
from moorage.scheduler.services.supervisor import Supervisor
from moorage.scheduler.services.templates import ReplicaAllocation, ReplicaTemplate


class RolloutReason(Enum):
    """Each with why a replica is stopped for it."""

    ROLLOVER = "made way for a new revision"
    SHRINKING = "was scaled down"
    EVACUATION = "was moved off a drained node"


class Progress(Enum):
    DONE = auto()
    PENDING = auto()
    VOID = auto()
    """The cluster has changed since the step was planned, and it is no longer legal."""


@dataclass(slots=True, eq=False)
class RolloutStep:
    aim: RolloutReason
    step: PlannedStep
    promised: bool = False
    cleared: bool = False
    """Whether the seat has been free of jobs, which its promise has kept away since."""
    limit: str | None = None
    """Why the owner's limits do not let the step go on yet."""


class RolloutExecutor:
    def __init__(
        self, allocator: Allocator, berths: ReplicaAllocations, supervisor: Supervisor
    ) -> None:
        self._allocator = allocator
        self._berths = berths
        self._supervisor = supervisor

    def rebind_all(self, deployment: Deployment) -> None:
        """Replicas whose tags or constraints alone have changed take the new ones as they run."""
        heirs = {
            replica: ReplicaAllocation(mold, replica.node)
            for replica in deployment.outdated()
            if replica.seated
            if (mold := deployment.molds.get(replica.mold.name)) and mold.runs_like(replica.mold)
        }
        if not heirs:
            return
        seats, (now, _) = deployment.seats(), self._berths.outlooks(deployment)
        if not now.objection(seats.values(), (seats | heirs).values()):
            for replica, seat in heirs.items():
                replica.mold = seat.mold
            self._berths.rebook(deployment)

    def pursue(self, deployment: Deployment, undertaking: RolloutStep) -> Progress:
        """Go as far as is possible now. The step is judged anew each time."""
        self._berths.give_back(deployment)
        step, seated = undertaking.step, {replica.name: replica for replica in deployment.seats()}
        before = {name: replica.seat for name, replica in seated.items()}
        change = before.values(), step.applied_to(before).values()
        now, later = self._berths.outlooks(deployment)
        blocked = now.objection(*change)
        if not seated.keys() >= set(step.leaving) or (
            blocked and (step.seat is None or later.objection(*change))
        ):
            if undertaking.promised:
                self._berths.rebook(deployment)
            return Progress.VOID
        leaving = [seated[name] for name in step.leaving]
        if step.seat is None:
            self._supervisor.drop(deployment, leaving, undertaking.aim.value)
            return Progress.DONE
        old, both = next(iter(leaving), None), [*before.values(), step.seat]
        overlaps = (
            old is not None
            and undertaking.aim is RolloutReason.ROLLOVER
            and deployment.may_overlap(old)
            and not (blocked or step.seat.continues(old.seat))
            and not self._limit(deployment, before.values(), both)
            and not now.objection(before.values(), both)
        )
        if old and overlaps:
            self._start_beside(deployment, old, step.seat)
            return Progress.DONE
        undertaking.limit = None if undertaking.cleared else self._limit(deployment, *change)
        undertaking.cleared |= not (blocked or undertaking.limit)
        return self._succeed(deployment, old, step.seat, undertaking)

    def _limit(self, deployment: Deployment, *change: Iterable[ReplicaAllocation]) -> str | None:
        """Why the owner's limits forbid going from the first seats to the second."""
        before, after = ([seat.mold.container.request for seat in seats] for seats in change)
        return self._allocator.limits.objection(deployment.service, before, after)

    def _start_beside(self, deployment: Deployment, old: Replica, seat: ReplicaAllocation) -> None:
        """`Updates` decides which of the two goes on."""
        new = Replica(deployment, seat.mold, old.index, seat.node)
        self._berths.keep_for_rollback(old)
        deployment.replicas.append(new)
        deployment.overlap = Overlap(old, new)
        self._start(deployment, new, seat, RolloutReason.ROLLOVER)

    def _succeed(
        self,
        deployment: Deployment,
        old: Replica | None,
        seat: ReplicaAllocation,
        undertaking: RolloutStep,
    ) -> Progress:
        if undertaking.cleared and old and seat.continues(old.seat):
            old.mold = seat.mold
            self._berths.rebook(deployment)
            return Progress.DONE
        if undertaking.cleared and not (old and old.record):
            if old and undertaking.aim is RolloutReason.ROLLOVER:
                self._berths.keep_for_rollback(old)
            self._start(deployment, old, seat, undertaking.aim)
            return Progress.DONE
        if not undertaking.promised:
            undertaking.promised = True
            self._berths.promise(deployment, seat, old.seat if old else None)
        if old and undertaking.cleared:
            self._supervisor.stop(old, undertaking.aim.value)
        else:
            node = self._allocator.cluster.index[seat.node]
            self._allocator.make_room(deployment.name, [node], deployment.service.priority)
        return Progress.PENDING

    def _start(
        self,
        deployment: Deployment,
        old: Replica | None,
        seat: ReplicaAllocation,
        aim: RolloutReason,
    ) -> None:
        (replica,) = [old] if old else deployment.unfold({seat.mold.name: (seat.node,)})
        self._supervisor.call_off_restarts([replica])
        replica.mold, replica.node = seat
        replica.quick_ends, replica.was_ready, replica.on_trial = 0, False, True
        replica.unready_since = None
        self._berths.rebook(deployment)
        revision = f"runs revision {seat.mold.service.revision}"
        self._supervisor.start(replica, revision if aim is RolloutReason.ROLLOVER else aim.value)


@dataclass(slots=True, eq=False)
class Plan:
    epoch: int
    """That of the cycles, when it was asked for."""
    steps: deque[PlannedStep] | None = None
    """None until the solver has answered."""
    obstacle: str = ""


@dataclass(slots=True, eq=False)
class Change:
    """All that is under way for one service."""

    plans: dict[RolloutReason, Plan] = field(default_factory=dict)
    undertaking: RolloutStep | None = None
    seen: tuple[int, int] | None = None
    """The state of the cluster at the last look, unless there has been news of the service."""
    wakeup: float | None = None


class Reconciler:
    def __init__(
        self,
        allocator: Allocator,
        outbox: Outbox,
        cycles: ServiceEvaluator,
        berths: ReplicaAllocations,
        supervisor: Supervisor,
    ) -> None:
        self.changes: dict[Deployment, Change] = {}
        self._allocator = allocator
        self._outbox = outbox
        self._cycles = cycles
        self._berths = berths
        self._stepper = RolloutExecutor(allocator, berths, supervisor)

    @property
    def next_wakeup(self) -> float | None:
        return min((c.wakeup for c in self.changes.values() if c.wakeup is not None), default=None)

    def reconsider(self, deployment: Deployment) -> None:
        """What is wanted has changed, and so all plans for it are void."""
        if deployment in self.changes and self.changes[deployment].undertaking:
            self._berths.rebook(deployment)
        self._berths.withdraw(deployment)
        self._cycles.retract(deployment.name)
        self.changes[deployment] = Change()

    def nodes_changed(self, deployment: Deployment) -> None:
        """A step that is under way goes on, if it is still legal."""
        if deployment in self.changes or self.evacuees(deployment):
            change = self.changes.setdefault(deployment, Change())
            change.plans, change.seen = {}, None

    def advance(self) -> None:
        for deployment, change in list(self.changes.items()):
            due = change.wakeup is not None and change.wakeup <= self._outbox.now
            if due or change.seen != self._state(change):
                change.wakeup = None
                while self._act(deployment, change):
                    pass
                change.seen = self._state(change)

    def aims(self, deployment: Deployment) -> list[RolloutReason]:
        """An owner can pause a change of their own, but not a drain or a rollback."""
        rolling = any(replica.seated for replica in deployment.outdated())
        paused = deployment.halted or (deployment.held and not deployment.service.rollback_reason)
        needed = {
            RolloutReason.ROLLOVER: rolling and not paused,
            RolloutReason.SHRINKING: deployment.surplus() and not (rolling or deployment.held),
            RolloutReason.EVACUATION: self.evacuees(deployment),
        }
        return [aim for aim in needed if needed[aim]]

    def evacuees(self, deployment: Deployment) -> list[Replica]:
        """Those on drained nodes, or on nodes that the cluster no longer has."""
        index, drained = self._allocator.cluster.index, self._allocator.drained
        return [r for r in deployment.seats() if r.node not in index or index[r.node] in drained]

    def doubts(self, deployment: Deployment, aim: RolloutReason) -> list[Replica]:
        """The successors that must prove themselves before the next step."""
        on_trial = [replica for replica in deployment.seats() if replica.on_trial]
        if aim is RolloutReason.ROLLOVER:
            on_trial = [replica for replica in on_trial if replica.is_current]
        elif aim is RolloutReason.EVACUATION:
            evacuees = set(self.evacuees(deployment))
            on_trial = [r for r in on_trial if not (r.given_up or r in evacuees)]
        else:
            return []
        now = self._outbox.now
        return [r for r in on_trial if (time := r.trusted_from()) is None or time > now]

    def note_news(self, deployment: Deployment) -> None:
        if deployment.ending is not None:
            self.changes.pop(deployment, None)
            self._cycles.retract(deployment.name)
        elif deployment in self.changes:
            self.changes[deployment].seen = None

    def _state(self, change: Change) -> tuple[int, int]:
        return self._cycles.epoch, self._cycles.jobs_ended if change.undertaking else 0

    def _act(self, deployment: Deployment, change: Change) -> bool:
        """Do the next thing, and say whether another may follow at once."""
        if deployment.overlap or any(each.leaving is not None for each in deployment.replicas):
            return False
        if change.undertaking:
            progress = self._stepper.pursue(deployment, change.undertaking)
            if progress is Progress.VOID:
                change.plans.clear()
            if progress is not Progress.PENDING:
                change.undertaking = None
            return progress is not Progress.PENDING
        if not deployment.held:
            self._stepper.rebind_all(deployment)
        aims = self.aims(deployment)
        for aim in aims:
            if self._follow(deployment, change, aim):
                return change.undertaking is not None
        self._grow_or_finish(deployment, aims)
        return False

    def _grow_or_finish(self, deployment: Deployment, aims: list[RolloutReason]) -> None:
        if deployment.missing() and not (deployment.held or deployment.outdated()):
            self._berths.seek(deployment)
        elif not (aims or deployment.missing() or deployment.outdated()):
            del self.changes[deployment]
            if deployment.service.rollback_to is None:
                self._berths.give_back(deployment)

    def _follow(self, deployment: Deployment, change: Change, aim: RolloutReason) -> bool:
        """Whether this aim is being worked on, so that the others must wait."""
        plan = change.plans.get(aim)
        if plan is None or (plan.steps == deque() and plan.epoch != self._cycles.epoch):
            plan = change.plans[aim] = Plan(
                self._cycles.epoch, obstacle=plan.obstacle if plan else ""
            )
            answered = partial(self._receive, change, plan, deployment.molds_in_play())
            self._cycles.consult(deployment.name, self._question(deployment, aim), answered)
        if not plan.steps:
            return plan.steps is None and not plan.obstacle
        if doubts := self.doubts(deployment, aim):
            times = [time for replica in doubts if (time := replica.trusted_from()) is not None]
            change.wakeup = min([*times, *filter(None, [change.wakeup])], default=None)
            return False
        change.undertaking = RolloutStep(aim, plan.steps.popleft())
        change.plans = {aim: plan} if plan.steps else {}
        return True

    def _question(self, deployment: Deployment, aim: RolloutReason) -> Question:
        evacuees, seats = set(self.evacuees(deployment)), deployment.seats()
        order = sorted(seats, key=lambda r: (r.ready, r not in evacuees, -r.index))
        wanted = {mold: mold.container.count for mold in deployment.molds.values()}
        for replica in deployment.replicas:
            if replica.is_current and not replica.seated:
                wanted[replica.mold] -= 1
        outlooks = self._berths.outlooks(deployment)
        serving = {replica.name for replica in order if deployment.may_overlap(replica)}
        case = RolloutProblem(
            deployment.name, {r.name: seats[r] for r in order}, wanted, outlooks, serving
        )
        if aim is RolloutReason.EVACUATION:
            return partial(plan_evacuation, case, [r.name for r in order if r in evacuees])
        return partial(plan_rollover if aim is RolloutReason.ROLLOVER else plan_shrinking, case)

    @staticmethod
    def _receive(
        change: Change, plan: Plan, molds: list[ReplicaTemplate], itinerary: RolloutPlan
    ) -> None:
        """Molds are known by their identity, and a solver in another process returns copies."""
        originals = {(mold.service.revision, mold.name): mold for mold in molds}
        plan.steps, plan.obstacle = deque(), itinerary.obstacle
        for step in itinerary.steps:
            seat = step.seat
            seat = seat and ReplicaAllocation(
                originals[seat.mold.service.revision, seat.mold.name], seat.node
            )
            plan.steps.append(PlannedStep(step.leaving, seat))
        change.seen = None
