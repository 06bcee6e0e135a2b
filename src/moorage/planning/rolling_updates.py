"""Checks that a plan's rolling updates can be carried out, and do not only end in a legal state."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model import wording
from moorage.model.plan import Plan
from moorage.model.work import Service
from moorage.model.workload import Rollout, Workload
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import short_budget


def with_rollouts(plan: Plan, workload: Workload) -> Plan:
    """Return the plan without the Deployments whose rolling updates would get stuck."""
    rollouts = workload.pods.rollouts if workload.pods else ()
    rollouts = tuple(each for each in rollouts if each.name in plan.placement)
    if not rollouts:
        return plan
    stuck = _Simulation(plan, workload, rollouts).run()
    certain = {
        each.name: stuck[each.name] for each in rollouts if each.certain and each.name in stuck
    }
    notes = (
        f"If the manifest of {name} changes its pods as well as their number, {why}."
        for name, why in stuck.items()
        if name not in certain
    )
    return replace(
        plan,
        placement={name: layout for name, layout in plan.placement.items() if name not in certain},
        unplaced={**plan.unplaced, **certain},
        notes=(*plan.notes, *notes),
    )


class _Simulation:
    """Simulates the Deployment controller: old pods stop only as new ones take over."""

    def __init__(self, plan: Plan, workload: Workload, rollouts: Sequence[Rollout]) -> None:
        index = plan.cluster.index
        self._ledger, self._rollouts = Ledger(plan.cluster), rollouts
        closed = frozenset(index[node] for node in (*plan.drained, *plan.undrained))
        self._problem = PlacementProblem(self._ledger, (), workload.constraints, closed=closed)
        self._services = {s.name: s for s in plan.services if s.name in plan.placement}
        for service in (s for s in self._services.values() if s.runs_today):
            named = plan.placement[service.name].items()
            layout = {container: tuple(index[node] for node in nodes) for container, nodes in named}
            self._allocate(self._problem.allocations_of(service, layout))
        self._old = {each.name: self._allocate(self._replicas_of(each.old)) for each in rollouts}
        self._created = dict.fromkeys(self._old, 0)
        # Pods that replace none start at once, and may take the room that a surge needs.
        others = (s for name, s in self._services.items() if name not in self._old)
        self._start([service for service in others if not service.runs_today])

    def run(self) -> Mapping[str, str]:
        """Say why each stuck update is stuck. One that ends may make room for another."""
        pending = list(self._rollouts)
        while len(stuck := [each for each in pending if not self._advance(each)]) < len(pending):
            pending = stuck
        return {each.name: self._why_stuck(each) for each in pending}

    def _advance(self, rollout: Rollout) -> bool:
        """Take all the steps that are possible. Return True once no old pod is in the way."""
        name, old = rollout.name, self._old[rollout.name]
        size = step = self._services[name].size
        while True:
            while old and len(old) + self._created[name] > size - rollout.max_unavailable:
                self._ledger.remove(old.pop())
            step = min(step, size - self._created[name])
            while step and not self._start([_resized(self._services[name], step)]):
                step //= 2
            if not step:
                return not old
            self._created[name] += step
            step *= 2

    def _start(self, services: Sequence[Service]) -> bool:
        """Place what fits of these services. Return True if any does."""
        problem = replace(self._problem, services=tuple(services))
        placement = place(problem, short_budget(sum(s.size for s in services))).placement
        return bool(self._allocate(problem.allocations(placement)))

    def _replicas_of(self, service: Service) -> list[Allocation]:
        """List an allocation for each replica. Those on full nodes are last, and stop first."""
        problem = replace(self._problem, services=(service,))
        replicas = [
            replace(allocation, shares={node: 1})
            for allocation in problem.allocations(problem.today)
            for node in Counter(allocation.shares).elements()
        ]
        per_node = Counter(node for replica in replicas for node in replica.shares)
        return sorted(replicas, key=lambda replica: per_node[min(replica.shares)])

    def _allocate(self, allocations: list[Allocation]) -> list[Allocation]:
        for allocation in allocations:
            self._ledger.add(allocation)
        return allocations

    def _why_stuck(self, rollout: Rollout) -> str:
        created, size = self._created[rollout.name], self._services[rollout.name].size
        old = wording.plural(len(self._old[rollout.name]), "old pod")
        return (
            f"its rolling update sticks after {created:,} of {wording.plural(size, 'new pod')}: "
            f"the next has no room to surge beside {old}, and maxUnavailable is "
            f"{rollout.max_unavailable:,}. Raise maxUnavailable, or make room for one more pod"
        )


def _resized(service: Service, count: int) -> Service:
    """Return so many of a Deployment's pods, without affinity to their own kind."""
    (container,) = service.containers
    own = service.tags_of(container)
    constraints = (
        constraint
        for constraint in service.constraints
        if constraint.hard
        and not any(term.min and term.target <= own for term in constraint.terms())
    )
    container = replace(container, count=count, names=container.names[:count])
    return replace(service, containers=(container,), constraints=tuple(constraints))
