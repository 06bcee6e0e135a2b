"""Carries out one step of a change: books the new seat, and starts and stops the two replicas."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from moorage.scheduler.allocator import Allocator
from moorage.scheduler.serving.berths import Berths
from moorage.scheduler.serving.deployment import Deployment, Overlap, Replica
from moorage.scheduler.serving.itinerary import Step
from moorage.scheduler.serving.molds import Seat
from moorage.scheduler.serving.supervisor import Supervisor


class Aim(Enum):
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
class Undertaking:
    aim: Aim
    step: Step
    promised: bool = False
    cleared: bool = False
    """Whether the seat has been free of jobs, which its promise has kept away since."""
    limit: str | None = None
    """Why the owner's limits do not let the step go on yet."""


class Stepper:
    def __init__(self, allocator: Allocator, berths: Berths, supervisor: Supervisor) -> None:
        self._allocator = allocator
        self._berths = berths
        self._supervisor = supervisor

    def rebind_all(self, deployment: Deployment) -> None:
        """Replicas whose tags or constraints alone have changed take the new ones as they run."""
        heirs = {
            replica: Seat(mold, replica.node)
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

    def pursue(self, deployment: Deployment, undertaking: Undertaking) -> Progress:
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
            and undertaking.aim is Aim.ROLLOVER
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

    def _limit(self, deployment: Deployment, *change: Iterable[Seat]) -> str | None:
        """Why the owner's limits forbid going from the first seats to the second."""
        before, after = ([seat.mold.container.request for seat in seats] for seats in change)
        return self._allocator.limits.objection(deployment.service, before, after)

    def _start_beside(self, deployment: Deployment, old: Replica, seat: Seat) -> None:
        """`Updates` decides which of the two goes on."""
        new = Replica(deployment, seat.mold, old.index, seat.node)
        self._berths.keep_for_rollback(old)
        deployment.replicas.append(new)
        deployment.overlap = Overlap(old, new)
        self._start(deployment, new, seat, Aim.ROLLOVER)

    def _succeed(
        self, deployment: Deployment, old: Replica | None, seat: Seat, undertaking: Undertaking
    ) -> Progress:
        if undertaking.cleared and old and seat.continues(old.seat):
            old.mold = seat.mold
            self._berths.rebook(deployment)
            return Progress.DONE
        if undertaking.cleared and not (old and old.record):
            if old and undertaking.aim is Aim.ROLLOVER:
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

    def _start(self, deployment: Deployment, old: Replica | None, seat: Seat, aim: Aim) -> None:
        (replica,) = [old] if old else deployment.unfold({seat.mold.name: (seat.node,)})
        self._supervisor.call_off_restarts([replica])
        replica.mold, replica.node = seat
        replica.quick_ends, replica.was_ready, replica.on_trial = 0, False, True
        replica.unready_since = None
        self._berths.rebook(deployment)
        revision = f"runs revision {seat.mold.service.revision}"
        self._supervisor.start(replica, revision if aim is Aim.ROLLOVER else aim.value)
