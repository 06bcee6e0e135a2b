"""Keeps the ledger in step with the replicas of launched services, and finds places for more."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

from moorage.cluster.ledger import Allocation
from moorage.model.outcome import NamedLayout
from moorage.model.resources import Resources
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.services.evaluation import ServiceEvaluator
from moorage.scheduler.services.replicas import Deployment, Replica
from moorage.scheduler.services.rollout_plan import Surroundings
from moorage.scheduler.services.templates import (
    ReplicaAllocation,
    ReplicaTemplate,
    holdings_of,
    placement_request,
)


@dataclass(frozen=True, slots=True)
class _Request:
    deployment: Deployment
    replica: Replica | None
    """One that has lost its node. Without one, the request is for all that are missing."""


class ReplicaAllocations:
    """Replicas wait for the solver as a service of their own, which is called their *stand-in*."""

    def __init__(self, allocator: Allocator, cycles: ServiceEvaluator) -> None:
        self._allocator = allocator
        self._cycles = cycles
        self._serials = count(1)
        self._requests: dict[str, _Request] = {}  # by the name of the stand-in
        self._stand_ins: dict[_Request, str] = {}
        self._promised: dict[Deployment, ReplicaAllocation] = {}
        self._vacated: dict[Deployment, tuple[str, ReplicaAllocation]] = {}
        """The name and the old seat of the replica that an update has replaced last."""

    def outlooks(self, deployment: Deployment) -> tuple[Surroundings, Surroundings]:
        """All else that stands on the cluster: with the running jobs, and without."""
        molds = deployment.molds_in_play()
        now, later = self._allocator.around(deployment.name)
        return Surroundings(now, molds), Surroundings(later, molds)

    def book(self, deployment: Deployment) -> None:
        seats = list(deployment.seats().values())
        if deployment in self._promised:
            seats.append(self._promised[deployment])
        allocator = self._allocator
        holdings = holdings_of(seats, allocator.cluster, allocator.constraints)
        holdings += self._room_for_rollback(deployment)
        allocator.seat(deployment.name, holdings, deployment.service)

    def keep_for_rollback(self, replica: Replica) -> None:
        """Keep others out of the room of a replica that is being replaced, until `give_back`."""
        if replica.deployment.service.rollback_to:
            self._vacated[replica.deployment] = replica.name, replica.seat

    def keep_again(self, deployment: Deployment) -> None:
        """After a restart, keep the room for undoing the last replacement, if it is free."""
        service, seats = deployment.service, deployment.seats()
        target = service.rollback_to or service
        rolling_back = deployment.outdated() if service.rollback_reason else ()
        new = [each for each in seats if deployment.may_roll_back(each) or each in rolling_back]
        if not new or deployment.overlap:
            return
        latest = max(new, key=lambda each: each.record.attempt.id if each.record else math.inf)
        for container in (each for each in target.containers if each.name == latest.mold.name):
            old = ReplicaAllocation(ReplicaTemplate(service, container), latest.node)
            _, later = self.outlooks(deployment)
            if not later.objection(seats.values(), (seats | {latest: old}).values()):
                self._vacated[deployment] = latest.name, old
                self.book(deployment)

    def give_back(self, deployment: Deployment) -> None:
        """Free the room that was kept for a rollback. The service itself may now need it."""
        kept = self._room_for_rollback(deployment)
        self._vacated.pop(deployment, None)
        if kept:
            self.book(deployment)
            self._cycles.stir(f"{deployment.name} has changed")

    def _room_for_rollback(self, deployment: Deployment) -> list[Allocation]:
        if deployment not in self._vacated:
            return []
        (name, (mold, node)), cluster = self._vacated[deployment], self._allocator.cluster
        request = mold.container.request
        for replica, seat in deployment.seats().items():
            if (replica.name, seat.node) == (name, node):
                request = _excess(request, seat.mold.container.request)
        if node not in cluster.index or not any(cluster.vector(request) or ()):
            return []
        return [Allocation(f"{deployment.name}/{mold.name}", request, {cluster.index[node]: 1})]

    def promise(
        self, deployment: Deployment, seat: ReplicaAllocation, vacated: ReplicaAllocation | None
    ) -> None:
        """Keep a seat for a successor. On its predecessor's node, that takes only what it adds."""
        if vacated and vacated.node == seat.node:
            more = _excess(seat.mold.container.request, vacated.mold.container.request)
            seat = ReplicaAllocation(
                ReplicaTemplate(seat.mold.service, replace(seat.mold.container, request=more)),
                seat.node,
            )
        self._promised[deployment] = seat
        self.book(deployment)

    def rebook(self, deployment: Deployment) -> None:
        """After a change that may have made room, and that ends any promise."""
        self._promised.pop(deployment, None)
        self.book(deployment)
        self._cycles.stir(f"{deployment.name} has changed")

    def seek(self, deployment: Deployment, replica: Replica | None = None) -> None:
        """Ask for a place for a replica that has none, or else for all that are missing."""
        request = _Request(deployment, replica)
        if request not in self._stand_ins:
            self.give_back(deployment)
            name = self._stand_ins[request] = f"{deployment.name} #{next(self._serials)}"
            self._requests[name] = request
            service = placement_request(
                name, {replica.mold: 1} if replica else deployment.missing()
            )
            self._cycles.add(replace(service, priority=deployment.service.priority))

    def withdraw(self, deployment: Deployment, replica: Replica | None = None) -> None:
        if name := self._stand_ins.pop(_Request(deployment, replica), None):
            del self._requests[name]
            self._cycles.drop(name)

    def reprioritize(self, deployment: Deployment) -> None:
        for request in [each for each in self._stand_ins if each.deployment is deployment]:
            self.withdraw(deployment, request.replica)
            self.seek(deployment, request.replica)

    def why(self, deployment: Deployment, replica: Replica | None = None) -> str:
        name = self._stand_ins.get(_Request(deployment, replica))
        return self._cycles.why(name).replace(name, deployment.name) if name else "is being placed"

    def grant(self, name: str, layout: NamedLayout) -> list[Replica]:
        """The replicas that have a seat, now that their stand-in is placed."""
        request = self._requests.pop(name)
        del self._stand_ins[request]
        if lost := request.replica:
            (lost.node,), lost.seated = layout[lost.mold.name], True
        replicas = [lost] if lost else request.deployment.unfold(layout)
        for replica in replicas:
            replica.on_trial |= not lost
        self._allocator.release(name)
        self.book(request.deployment)
        return replicas

    def displace(self, replicas: Iterable[Replica]) -> None:
        """Each is placed by itself, so that as many come back as there is room for."""
        deployments: dict[Deployment, None] = {}
        for replica in replicas:
            replica.seated = False
            deployments[replica.deployment] = None
            self.seek(replica.deployment, replica)
        for deployment in deployments:
            self.book(deployment)

    def retake(self, deployment: Deployment, replicas: list[Replica]) -> bool:
        """Seat all of these where they last stood, if that is still legal."""
        self.give_back(deployment)
        before = list(deployment.seats().values())
        now, _ = self.outlooks(deployment)
        if now.objection(before, [*before, *(replica.seat for replica in replicas)]):
            return False
        for replica in replicas:
            replica.seated = True
            self.withdraw(deployment, replica)
        self.book(deployment)
        return True

    def release(self, deployment: Deployment) -> None:
        self._promised.pop(deployment, None)
        self._vacated.pop(deployment, None)
        self._cycles.drop(deployment.name)


def _excess(new: Resources, old: Resources) -> Resources:
    others = tuple((name, amount - old[name]) for name, amount in new.others if amount > old[name])
    return Resources(max(0, new.cpu - old.cpu), max(0, new.memory - old.memory), others)
