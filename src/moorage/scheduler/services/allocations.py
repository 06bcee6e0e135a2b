"""Keeps the allocator in step with the replicas of launched services, and asks for more nodes."""

import math
from dataclasses import replace

from moorage.cluster.ledger import Allocation
from moorage.model.resources import Resources
from moorage.model.service_reasons import Evaluate
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.services.assignments import (
    Assignment,
    AssignmentChecker,
    Checkers,
    ReplicaTemplate,
    allocations_of,
)
from moorage.scheduler.services.evaluation import PlacementRequest, ServiceEvaluator
from moorage.scheduler.services.replicas import Deployment, Replica


class ReplicaAllocations:
    """Tells the allocator what each launched service holds.

    That is the room of its replicas, the room reserved for the next step of its rollout, and the
    room that a rollback of its last step would need.
    """

    def __init__(self, allocator: Allocator, evaluator: ServiceEvaluator) -> None:
        self._allocator = allocator
        self._evaluator = evaluator
        self._reserved: dict[Deployment, Assignment] = {}
        self._for_rollback: dict[Deployment, tuple[str, Assignment]] = {}
        """The name and the old assignment of the replica that an update has replaced last."""

    def checker(self, deployment: Deployment, *, jobs: bool = True) -> AssignmentChecker:
        """Return a checker for the service, with the running jobs or for when they have ended."""
        others = self._allocator.placement_problem(without=deployment.name, jobs=jobs)
        return AssignmentChecker(others, deployment.all_templates())

    def checkers(self, deployment: Deployment) -> Checkers:
        return Checkers(self.checker(deployment), self.checker(deployment, jobs=False))

    def sync(self, deployment: Deployment) -> None:
        """Tell the allocator all that the service holds now. Nothing is checked."""
        assignments = list(deployment.assignments().values())
        if deployment in self._reserved:
            assignments.append(self._reserved[deployment])
        allocator = self._allocator
        allocations = allocations_of(assignments, allocator.cluster, allocator.constraints)
        allocations += self._room_for_rollback(deployment)
        allocator.assign(deployment.name, allocations, deployment.service)

    def sync_after_step(self, deployment: Deployment) -> None:
        """Sync after a change that ends the service's reservation, and may have made room."""
        self._reserved.pop(deployment, None)
        self.sync(deployment)
        self._evaluator.note_change(Evaluate("changed", deployment.name))

    def release(self, deployment: Deployment) -> None:
        self._reserved.pop(deployment, None)
        self._for_rollback.pop(deployment, None)
        self._evaluator.withdraw(PlacementRequest(deployment))

    # Requests for more nodes.

    def request(self, request: PlacementRequest) -> None:
        if request not in self._evaluator:
            self.free_rollback_room(request.deployment)
            self._evaluator.add(request)

    def withdraw(self, request: PlacementRequest) -> None:
        if request in self._evaluator:
            self._evaluator.withdraw(request)

    def renew_requests(self, deployment: Deployment) -> None:
        """Make the service's requests again, so that they have its new priority."""
        for request in self._evaluator.requests_of(deployment):
            self.withdraw(request)
            self.request(request)

    def absorb(self, request: PlacementRequest) -> None:
        """Hold what was committed to a request under the name of its service."""
        self._allocator.release(request.name)
        self.sync(request.deployment)

    def may_return(self, deployment: Deployment, replicas: list[Replica]) -> bool:
        """Return true if all these displaced replicas may go back to where they last stood."""
        self.free_rollback_room(deployment)
        before = list(deployment.assignments().values())
        after = [*before, *(replica.assignment for replica in replicas)]
        return self.checker(deployment).obstacle(before, after) is None

    # Room for rollouts.

    def reserve(self, deployment: Deployment, target: Assignment, old: Assignment | None) -> None:
        """Keep room for a successor. On its predecessor's node, that is only what it adds."""
        if old and old.node == target.node:
            template = target.template
            container = replace(
                template.container, request=_excess(template.request, old.template.request)
            )
            target = Assignment(ReplicaTemplate(template.service, container), target.node)
        self._reserved[deployment] = target
        self.sync(deployment)

    def keep_rollback_room(self, replica: Replica) -> None:
        """Keep others out of the room of a replica that is being replaced."""
        if replica.deployment.service.rollback_to:
            self._for_rollback[replica.deployment] = replica.name, replica.assignment

    def restore_rollback_room(self, deployment: Deployment) -> None:
        """Under a new scheduler, keep the room for undoing the last replacement, if it is free."""
        service, current = deployment.service, deployment.assignments()
        rolling_back = deployment.outdated() if service.rollback_reason else ()
        new = [each for each in current if deployment.may_roll_back(each) or each in rolling_back]
        if not new or deployment.overlap:
            return
        latest = max(new, key=lambda each: each.record.attempt.id if each.record else math.inf)
        for container in (service.rollback_to or service).containers:
            if container.name == latest.template.name:
                old = Assignment(ReplicaTemplate(service, container), latest.node)
                checker = self.checker(deployment, jobs=False)
                if not checker.obstacle(current.values(), (current | {latest: old}).values()):
                    self._for_rollback[deployment] = latest.name, old
                    self.sync(deployment)

    def free_rollback_room(self, deployment: Deployment) -> None:
        """Free the room that was kept for a rollback, since the service itself may need it now."""
        kept = self._room_for_rollback(deployment)
        self._for_rollback.pop(deployment, None)
        if kept:
            self.sync(deployment)
            self._evaluator.note_change(Evaluate("changed", deployment.name))

    def _room_for_rollback(self, deployment: Deployment) -> list[Allocation]:
        """Return what the replaced replica held beyond what its successor holds on that node."""
        if deployment not in self._for_rollback:
            return []
        (name, (template, node)), cluster = self._for_rollback[deployment], self._allocator.cluster
        request = template.request
        for replica in deployment.replicas:
            if replica.has_node and (replica.name, replica.node) == (name, node):
                request = _excess(request, replica.template.request)
        if node not in cluster.index or not any(cluster.vector(request) or ()):
            return []
        return [Allocation(template.full_name, request, {cluster.index[node]: 1})]


def _excess(new: Resources, old: Resources) -> Resources:
    """Return how much more of each resource the new request asks for than the old one."""
    others = tuple((name, amount - old[name]) for name, amount in new.others if amount > old[name])
    return Resources(max(0, new.cpu - old.cpu), max(0, new.memory - old.memory), others)
