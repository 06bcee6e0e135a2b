"""Judges rolling updates: promotes successors that are ready, and rolls back what fails.

What has to outlive the scheduler is part of the service's definition, and is stored by `Amended`.
"""

import math
from dataclasses import replace

from moorage.model import service_reasons as why
from moorage.model.work import Service, UpdateOrder
from moorage.scheduler.actions import Amended, Inspect, Outbox
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.reconciler import Reconciler
from moorage.scheduler.services.replicas import (
    MIN_READY_SECONDS,
    STEADY_AFTER,
    Deployment,
    Overlap,
    Replica,
)
from moorage.scheduler.services.supervisor import Supervisor

_NOT_EXECUTED = (126, 127)
"""The exit codes of a command that could not be executed, for which no predecessor is to blame."""


class RollingUpdates:
    """Reviews a service that is being updated, when it has changed or a deadline has come."""

    def __init__(
        self,
        outbox: Outbox,
        allocations: ReplicaAllocations,
        supervisor: Supervisor,
        reconciler: Reconciler,
    ) -> None:
        self._outbox = outbox
        self._allocations = allocations
        self._supervisor = supervisor
        self._reconciler = reconciler
        self._reviews: dict[Deployment, float] = {}
        """The time of each service's next review, unless it changes before that."""

    @property
    def next_wakeup(self) -> float | None:
        return min((time for each, time in self._reviews.items() if not each.ending), default=None)

    def due(self) -> list[Deployment]:
        """Return the services that need a review now."""
        for deployment in self._supervisor.take_changed():
            if deployment.ending:
                self._reviews.pop(deployment, None)
            elif deployment.service.rollback_to or deployment.overlap or deployment.rechecks:
                self._reviews[deployment] = self._outbox.now
        return [each for each, time in self._reviews.items() if time <= self._outbox.now]

    def review(self, deployment: Deployment) -> Service | None:
        """Move the update on. If it has failed, return the revision that rolls it back."""
        del self._reviews[deployment]
        self._restart_unconfirmed(deployment)
        if deployment.overlap and not deployment.overlap.is_decided:
            self._decide_overlap(deployment, deployment.overlap)
        service = deployment.service
        if service.rollback_to is None:
            return None
        if failure := self._update_failure(deployment):
            number = service.rollback_to.number
            rollback = service.rolled_back(why.RolledBack(number, service.revision, failure))
            self._outbox.put(Amended(rollback, restores=number))
            return rollback
        self._note_progress(deployment)
        return None

    def resume(self, deployment: Deployment) -> None:
        """Take up an update under a new scheduler, once all services have their nodes again."""
        unconfirmed, deployment.unconfirmed = deployment.unconfirmed, []
        if not deployment.service.rolled_out:
            for replica in filter(deployment.may_roll_back, unconfirmed):
                self._supervisor.recheck(replica)
        self._allocations.restore_rollback_room(deployment)
        self._supervisor.mark_changed(deployment)

    def accept(self, deployment: Deployment) -> None:
        """End the service's update, so that nothing rolls it back any more."""
        if deployment.service.rollback_to:
            self._amend(deployment, replace(deployment.service, rollback_to=None))
            self._allocations.free_rollback_room(deployment)

    def _restart_unconfirmed(self, deployment: Deployment) -> None:
        """Restart the successors that are not ready again in time after their overlap.

        A predecessor may take with it what its successor had set up, such as a socket file.
        """
        for replica, time in list(deployment.rechecks.items()):
            if self._has_come(deployment, time):
                del deployment.rechecks[replica]
                self._supervisor.stop(replica, why.NotReadyAlone())

    def _decide_overlap(self, deployment: Deployment, overlap: Overlap) -> None:
        """Stop the predecessor once the successor is trusted, or else give the successor up."""
        old, new = overlap.predecessor, overlap.successor
        unwanted = old.is_current or not new.is_current or deployment.surplus()[new.template]
        if unwanted or not new.has_node or new in self._reconciler.to_drain(deployment):
            self._abandon(new)
        elif _may_be_obstructed(deployment, overlap):
            if overlap.exclusive:
                deployment.stop_first.add(new.template.name)
                self._abandon(new)
            elif not overlap.inspected and old.record:
                overlap.inspected = True
                self._outbox.put(Inspect(old.record.attempt.id, why.SuccessorCrashed()))
        elif self._has_come(deployment, new.trusted_from(MIN_READY_SECONDS)):
            self._promote(deployment, old, new)
        elif not deployment.may_roll_back(new) and (failure := self._failure(new)):
            deployment.halted = failure
            self._abandon(new)

    def _promote(self, deployment: Deployment, old: Replica, new: Replica) -> None:
        """Drop the predecessor, or plan again if other services have come to need it there."""
        current = deployment.assignments()
        rest = [assignment for replica, assignment in current.items() if replica is not old]
        if self._allocations.checker(deployment).obstacle(current.values(), rest):
            self._abandon(new)
        else:
            self._supervisor.drop(deployment, [old], why.Replaced())

    def _abandon(self, successor: Replica) -> None:
        self._supervisor.drop(successor.deployment, [successor], why.SuccessorAbandoned())
        self._reconciler.reconsider(successor.deployment)

    def _update_failure(self, deployment: Deployment) -> why.OfReplica | None:
        """Return the first failure of a new replica that no predecessor may have caused."""
        overlap, excused = deployment.overlap, None
        if overlap and (overlap.predecessor.is_dropped or _may_be_obstructed(deployment, overlap)):
            excused = overlap.successor
        new = (r for r in deployment.replicas if r is not excused and deployment.may_roll_back(r))
        return next(filter(None, map(self._failure, new)), None)

    def _failure(self, replica: Replica) -> why.OfReplica | None:
        """Return how the replica has failed, if it is out of retries or of time to get ready."""
        if replica.is_out_of_retries:
            return why.OfReplica(replica.crash, replica.name)
        deadline, since = replica.deployment.service.progress_deadline, replica.unready_since
        if since is not None and self._has_come(replica.deployment, since + deadline):
            return why.OfReplica(why.MissedDeadline(deadline), replica.name)
        return None

    def _note_progress(self, deployment: Deployment) -> None:
        """Mark the update as rolled out once its replicas are trusted. Accept it once steady."""
        if deployment.outdated() or deployment.missing() or deployment.overlap:
            return
        new = [replica for replica in deployment.replicas if deployment.may_roll_back(replica)]
        if all(self._has_come(deployment, each.trusted_from(STEADY_AFTER)) for each in new):
            self.accept(deployment)
        elif not deployment.service.rolled_out and all(
            self._has_come(deployment, each.trusted_from()) for each in new
        ):
            self._amend(deployment, replace(deployment.service, rolled_out=True))

    def _has_come(self, deployment: Deployment, time: float | None) -> bool:
        """Return true if the time has come. If it is ahead, the service is reviewed again then."""
        if time is None:
            return False
        if time > self._outbox.now:
            self._reviews[deployment] = min(time, self._reviews.get(deployment, math.inf))
        return time <= self._outbox.now

    def _amend(self, deployment: Deployment, service: Service) -> None:
        deployment.service = service
        self._outbox.put(Amended(service))


def _may_be_obstructed(deployment: Deployment, overlap: Overlap) -> bool:
    """Return true if the successor has crashed, perhaps for want of its predecessor's port."""
    new = overlap.successor
    return (
        new.crashes > 0
        and new.exit_code not in _NOT_EXECUTED
        and overlap.exclusive is not False
        and deployment.service.update_order is UpdateOrder.AUTO
    )
