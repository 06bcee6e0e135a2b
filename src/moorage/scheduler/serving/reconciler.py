"""Brings what runs of each launched service towards what is wanted, one step at a time.

Nothing here needs to be stored: a new scheduler sees the same difference, and carries on.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

from moorage.scheduler.allocator import Allocator
from moorage.scheduler.cycles import Cycles
from moorage.scheduler.outbox import Outbox
from moorage.scheduler.proposal import Question
from moorage.scheduler.serving.berths import Berths
from moorage.scheduler.serving.deployment import Deployment, Replica
from moorage.scheduler.serving.itinerary import Itinerary, Step
from moorage.scheduler.serving.molds import Mold, Seat
from moorage.scheduler.serving.replanning import (
    Case,
    plan_evacuation,
    plan_rollover,
    plan_shrinking,
)
from moorage.scheduler.serving.stepping import Aim, Progress, Stepper, Undertaking
from moorage.scheduler.serving.supervisor import Supervisor


@dataclass(slots=True, eq=False)
class Plan:
    epoch: int
    """That of the cycles, when it was asked for."""
    steps: deque[Step] | None = None
    """None until the solver has answered."""
    obstacle: str = ""


@dataclass(slots=True, eq=False)
class Change:
    """All that is under way for one service."""

    plans: dict[Aim, Plan] = field(default_factory=dict)
    undertaking: Undertaking | None = None
    seen: tuple[int, int] | None = None
    """The state of the cluster at the last look, unless there has been news of the service."""
    wakeup: float | None = None


class Reconciler:
    def __init__(
        self,
        allocator: Allocator,
        outbox: Outbox,
        cycles: Cycles,
        berths: Berths,
        supervisor: Supervisor,
    ) -> None:
        self.changes: dict[Deployment, Change] = {}
        self._allocator = allocator
        self._outbox = outbox
        self._cycles = cycles
        self._berths = berths
        self._stepper = Stepper(allocator, berths, supervisor)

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

    def aims(self, deployment: Deployment) -> list[Aim]:
        """An owner can pause a change of their own, but not a drain or a rollback."""
        rolling = any(replica.seated for replica in deployment.outdated())
        paused = deployment.halted or (deployment.held and not deployment.service.rollback_reason)
        needed = {
            Aim.ROLLOVER: rolling and not paused,
            Aim.SHRINKING: deployment.surplus() and not (rolling or deployment.held),
            Aim.EVACUATION: self.evacuees(deployment),
        }
        return [aim for aim in needed if needed[aim]]

    def evacuees(self, deployment: Deployment) -> list[Replica]:
        """Those on drained nodes, or on nodes that the cluster no longer has."""
        index, drained = self._allocator.cluster.index, self._allocator.drained
        return [r for r in deployment.seats() if r.node not in index or index[r.node] in drained]

    def doubts(self, deployment: Deployment, aim: Aim) -> list[Replica]:
        """The successors that must prove themselves before the next step."""
        on_trial = [replica for replica in deployment.seats() if replica.on_trial]
        if aim is Aim.ROLLOVER:
            on_trial = [replica for replica in on_trial if replica.is_current]
        elif aim is Aim.EVACUATION:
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

    def _grow_or_finish(self, deployment: Deployment, aims: list[Aim]) -> None:
        if deployment.missing() and not (deployment.held or deployment.outdated()):
            self._berths.seek(deployment)
        elif not (aims or deployment.missing() or deployment.outdated()):
            del self.changes[deployment]
            if deployment.service.rollback_to is None:
                self._berths.give_back(deployment)

    def _follow(self, deployment: Deployment, change: Change, aim: Aim) -> bool:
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
        change.undertaking = Undertaking(aim, plan.steps.popleft())
        change.plans = {aim: plan} if plan.steps else {}
        return True

    def _question(self, deployment: Deployment, aim: Aim) -> Question:
        evacuees, seats = set(self.evacuees(deployment)), deployment.seats()
        order = sorted(seats, key=lambda r: (r.ready, r not in evacuees, -r.index))
        wanted = {mold: mold.container.count for mold in deployment.molds.values()}
        for replica in deployment.replicas:
            if replica.is_current and not replica.seated:
                wanted[replica.mold] -= 1
        outlooks = self._berths.outlooks(deployment)
        serving = {replica.name for replica in order if deployment.may_overlap(replica)}
        case = Case(deployment.name, {r.name: seats[r] for r in order}, wanted, outlooks, serving)
        if aim is Aim.EVACUATION:
            return partial(plan_evacuation, case, [r.name for r in order if r in evacuees])
        return partial(plan_rollover if aim is Aim.ROLLOVER else plan_shrinking, case)

    @staticmethod
    def _receive(change: Change, plan: Plan, molds: list[Mold], itinerary: Itinerary) -> None:
        """Molds are known by their identity, and a solver in another process returns copies."""
        originals = {(mold.service.revision, mold.name): mold for mold in molds}
        plan.steps, plan.obstacle = deque(), itinerary.obstacle
        for step in itinerary.steps:
            seat = step.seat
            seat = seat and Seat(originals[seat.mold.service.revision, seat.mold.name], seat.node)
            plan.steps.append(Step(step.leaving, seat))
        change.seen = None
