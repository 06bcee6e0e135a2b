"""Judges rolling updates: hands over to successors that are ready, and rolls back what fails.

What has to outlive the scheduler is part of the service's definition, and is stored by `Amended`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from moorage.model import wording
from moorage.model.work import Service, UpdateOrder
from moorage.scheduler.actions import Amended, Inspect, Outbox
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.reconciler import Reconciler, RolloutReason
from moorage.scheduler.services.replicas import (
    PROBATION,
    STEADY_AFTER,
    Deployment,
    Overlap,
    Replica,
)
from moorage.scheduler.services.supervisor import Supervisor

_NOT_RUN = (126, 127)
"""The exit codes of a command that could not be executed, for which no predecessor is to blame."""


class Updates:
    def __init__(
        self,
        outbox: Outbox,
        berths: ReplicaAllocations,
        supervisor: Supervisor,
        reconciler: Reconciler,
        revise: Callable[[Service], None],
    ) -> None:
        self._outbox = outbox
        self._berths = berths
        self._supervisor = supervisor
        self._reconciler = reconciler
        self._revise = revise
        self._due: dict[Deployment, float] = {}
        """When each service needs its next review, unless there is news of it first."""

    @property
    def next_wakeup(self) -> float | None:
        return min(self._due.values(), default=None)

    def note_news(self, deployment: Deployment) -> None:
        if deployment.ending is not None:
            self._due.pop(deployment, None)
        elif deployment.service.rollback_to or deployment.overlap or deployment.rechecks:
            self._due[deployment] = self._outbox.now

    def review_due(self) -> None:
        while due := [each for each, time in self._due.items() if time <= self._outbox.now]:
            for deployment in due:
                self._due.pop(deployment, None)
                self._review(deployment)

    def resume(self, deployment: Deployment) -> None:
        """Take up an update under a new scheduler, once all services have their seats again."""
        unconfirmed, deployment.unconfirmed = deployment.unconfirmed, []
        if not deployment.service.rolled_out:
            for replica in filter(deployment.may_roll_back, unconfirmed):
                self._supervisor.recheck(replica)
        self._berths.keep_again(deployment)
        self.note_news(deployment)

    def accept(self, deployment: Deployment) -> None:
        """End the service's update, so that nothing rolls it back any more."""
        if deployment.service.rollback_to:
            self._amend(deployment, replace(deployment.service, rollback_to=None))
            self._berths.give_back(deployment)

    def _review(self, deployment: Deployment) -> None:
        self._restart_unconfirmed(deployment)
        if deployment.overlap:
            self._settle_overlap(deployment, deployment.overlap)
        if deployment.service.rollback_to:
            self._judge_update(deployment)

    def _has_come(self, deployment: Deployment, time: float | None) -> bool:
        """True if the time has come. If it is still ahead, the service is reviewed again then."""
        if time is None:
            return False
        if time > self._outbox.now:
            self._due[deployment] = min(time, self._due.get(deployment, math.inf))
        return time <= self._outbox.now

    def _failure(self, replica: Replica) -> str | None:
        """How the replica has failed, if it has used up its retries or its time to get ready."""
        if replica.given_up:
            return f"{replica.name} {replica.crashes}"
        deadline, since = replica.deployment.service.progress_deadline, replica.unready_since
        if since is not None and self._has_come(replica.deployment, since + deadline):
            return f"{replica.name} was not ready within {wording.duration(deadline)}"
        return None

    def _restart_unconfirmed(self, deployment: Deployment) -> None:
        """A predecessor may take with it what its successor had set up, such as a socket file."""
        for replica, time in list(deployment.rechecks.items()):
            if self._has_come(deployment, time):
                del deployment.rechecks[replica]
                self._supervisor.stop(replica, "was not ready once its predecessor had ended")

    def _settle_overlap(self, deployment: Deployment, overlap: Overlap) -> None:
        """Stop the predecessor once the successor is trusted, or else give the successor up."""
        old, new = overlap.predecessor, overlap.successor
        if old.dropped or new.dropped:
            return
        unwanted = old.is_current or not new.is_current or deployment.surplus()[new.mold]
        if unwanted or not new.seated or new in self._reconciler.evacuees(deployment):
            self._abandon(new)
        elif self._may_be_obstructed(deployment, overlap):
            if overlap.exclusive:
                deployment.stop_first.add(new.mold.name)
                self._abandon(new)
            elif not overlap.inspected and old.record:
                overlap.inspected = True
                self._outbox.put(Inspect(old.record.attempt.id, "its successor has crashed"))
        elif self._has_come(deployment, new.trusted_from(PROBATION)):
            self._hand_over(deployment, old, new)
        elif not deployment.may_roll_back(new) and (failure := self._failure(new)):
            deployment.halted = failure
            self._abandon(new)

    @staticmethod
    def _may_be_obstructed(deployment: Deployment, overlap: Overlap) -> bool:
        """True if the successor has crashed, and it may be for want of its predecessor's port."""
        new = overlap.successor
        return (
            new.quick_ends > 0
            and new.exit_code not in _NOT_RUN
            and overlap.exclusive is not False
            and deployment.service.update_order is UpdateOrder.AUTO
        )

    def _hand_over(self, deployment: Deployment, old: Replica, new: Replica) -> None:
        """Other services may have come to need the predecessor where it is. Then plan again."""
        seats, (now, _) = deployment.seats(), self._berths.outlooks(deployment)
        if now.objection(seats.values(), [seat for each, seat in seats.items() if each is not old]):
            self._abandon(new)
        else:
            self._supervisor.drop(deployment, [old], RolloutReason.ROLLOVER.value)

    def _abandon(self, successor: Replica) -> None:
        self._supervisor.drop(successor.deployment, [successor], "did not take over")
        self._reconciler.reconsider(successor.deployment)

    def _judge_update(self, deployment: Deployment) -> None:
        if failure := next(self._failures(deployment), None):
            self._roll_back(deployment, failure)
            return
        if deployment.outdated() or deployment.missing() or deployment.overlap:
            return
        proofs = [replica for replica in deployment.replicas if deployment.may_roll_back(replica)]
        if all(self._has_come(deployment, each.trusted_from(STEADY_AFTER)) for each in proofs):
            self.accept(deployment)
        elif not deployment.service.rolled_out and all(
            self._has_come(deployment, each.trusted_from()) for each in proofs
        ):
            self._amend(deployment, replace(deployment.service, rolled_out=True))

    def _failures(self, deployment: Deployment) -> Iterator[str]:
        """A successor's crash does not count while its predecessor may be the cause."""
        overlap = deployment.overlap
        excused = None
        if overlap and (
            overlap.predecessor.dropped or self._may_be_obstructed(deployment, overlap)
        ):
            excused = overlap.successor
        for replica in filter(deployment.may_roll_back, deployment.replicas):
            if replica is not excused and (failure := self._failure(replica)):
                yield failure

    def _roll_back(self, deployment: Deployment, failure: str) -> None:
        failed = deployment.service
        assert failed.rollback_to
        number = failed.rollback_to.number
        reason = f"was rolled back to revision {number}, as revision {failed.revision} failed"
        restored = failed.rolled_back(f"{reason}: {failure}")
        self._outbox.put(Amended(restored, restores=number))
        self._revise(restored)

    def _amend(self, deployment: Deployment, service: Service) -> None:
        deployment.service = service
        self._outbox.put(Amended(service))
