"""Carries out one step of a change: books the new seat, stops the old replica, starts the new."""

from dataclasses import dataclass
from enum import Enum, auto

from moorage.scheduler.allocator import Allocator
from moorage.scheduler.serving.berths import Berths
from moorage.scheduler.serving.deployment import Deployment, Replica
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
        undertaking.cleared |= not blocked
        return self._succeed(deployment, next(iter(leaving), None), step.seat, undertaking)

    def _succeed(
        self, deployment: Deployment, old: Replica | None, seat: Seat, undertaking: Undertaking
    ) -> Progress:
        if undertaking.cleared and old and seat.continues(old.seat):
            old.mold = seat.mold
            self._berths.rebook(deployment)
            return Progress.DONE
        if undertaking.cleared and not (old and old.record):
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
        self._berths.rebook(deployment)
        revision = f"runs revision {seat.mold.service.revision}"
        self._supervisor.start(replica, revision if aim is Aim.ROLLOVER else aim.value)
