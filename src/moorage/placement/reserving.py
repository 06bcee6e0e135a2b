"""The nodes that shrinking leaves to waiting work, so that saving others costs it nothing."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from moorage.cluster.fit import fits
from moorage.cluster.ledger import Ledger
from moorage.model.constraint import Constraint, Tags
from moorage.model.resources import Resources
from moorage.model.work import Service
from moorage.placement.problem import Placement, PlacementProblem
from moorage.placement.violations import ConstraintEvaluator


def usable_nodes(problem: PlacementProblem, services: Iterable[Service]) -> frozenset[int]:
    """Return the open nodes that could take a container of these services once others left.

    Only sizes and the rules on nodes' own tags are looked at, so no node is missed.
    """
    ledger, evaluator = problem.ledger, ConstraintEvaluator(problem.ledger, ())
    room = ledger.free - ledger.load_of([h for h in problem.allocations(problem.today) if h.daemon])
    carried = Tags().union(*(s.tags_of(c) for s in problem.services for c in s.containers))

    def is_on_nodes(constraint: Constraint) -> bool:
        return all(t.max_skew is None and not t.target <= carried for t in constraint.terms())

    @cache
    def nodes_for(request: Resources, rules: tuple[Constraint, ...]) -> frozenset[int]:
        if (vector := ledger.cluster.vector(request)) is None:
            return frozenset()
        nodes = set(np.flatnonzero(fits(room, vector)).tolist())
        for rule in rules:
            nodes -= evaluator.extents_on(dict.fromkeys(nodes, 1), Tags(), rule).keys()
        return frozenset(nodes - problem.closed)

    def choices(service: Service) -> Iterator[frozenset[int]]:
        for container in service.containers:
            rules = service.constraints_of(container, problem.constraints)
            yield nodes_for(container.request, tuple(r for r in rules if r.hard and is_on_nodes(r)))

    # A service is placed whole, so one container without a node makes all nodes useless to it.
    wanted = (each for each in (list(choices(service)) for service in services) if all(each))
    return frozenset[int]().union(*{nodes for each in wanted for nodes in each})


def with_nodes_reserved(
    problem: PlacementProblem, nodes: Collection[int], legal: Placement
) -> PlacementProblem:
    """Return the problem in which these nodes are kept, and get no fuller.

    They may hold what they hold today or in the `legal` placement. The problem's ledger must be
    empty.
    """
    ledger, cluster = problem.ledger, problem.ledger.cluster
    loads = (ledger.load_of(problem.allocations(each)) for each in (problem.today, legal))
    most, members = np.minimum(np.maximum(*loads), ledger.free), list(cluster.nodes)
    for node in nodes:
        capacity = _resources(cluster.resources, most[node].tolist())
        members[node] = replace(members[node], capacity=capacity, kept="waiting work could use it")
    return replace(problem, ledger=Ledger(replace(cluster, nodes=tuple(members))))


def _resources(names: Sequence[str], amounts: Sequence[int]) -> Resources:
    cpu, memory, *others = amounts
    named = zip(names[2:], others, strict=True)
    return Resources(cpu, memory, tuple((name, amount) for name, amount in named if amount))
