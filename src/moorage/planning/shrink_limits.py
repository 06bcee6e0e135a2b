"""Limits on shrinking, so that saving nodes costs no redundancy, and waiting work no room."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from moorage.cluster.fit import fits
from moorage.cluster.ledger import Ledger
from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.resources import Resources
from moorage.model.work import Service
from moorage.placement.problem import Placement, PlacementProblem
from moorage.placement.violations import ConstraintEvaluator


def with_spreads_kept(problem: PlacementProblem, legal: Placement) -> PlacementProblem:
    """Add hard limits, so that no running service is spread less than it is today.

    Where the `legal` placement spreads it less, that counts instead. So the limits hold today, and
    keep nothing out that the placement has.
    """
    evaluators = [
        ConstraintEvaluator(problem.ledger, problem.allocations(each))
        for each in (problem.today, legal)
    ]

    def limited(service: Service) -> Service:
        spreads = dict.fromkeys(spreads_of(problem, service))
        limits = tuple(limit for each in spreads for limit in _limits(problem, each, evaluators))
        return replace(service, constraints=service.constraints + limits) if limits else service

    return replace(problem, services=tuple(map(limited, problem.services)))


def spreads_of(problem: PlacementProblem, service: Service) -> Iterator[Constraint]:
    """Yield the soft constraints that keep its running containers apart from their own kind."""
    for container in (each for each in service.containers if each.running_on):
        tags = service.tags_of(container)
        for constraint in service.constraints_of(container, problem.constraints):
            term, *others = constraint.terms()
            bounded = term.max_skew is not None or term.max is not None
            if constraint.weight and bounded and not others and term.target <= tags:
                yield constraint


def _limits(
    problem: PlacementProblem, spread: Constraint, evaluators: Sequence[ConstraintEvaluator]
) -> Iterator[Constraint]:
    """Keep the fullest set from growing and, for a `max_skew`, from leading by more."""
    (term,) = spread.terms()
    counts = [evaluator.holders(term.target, term.scope) for evaluator in evaluators]
    fullest = [max(each.values(), default=0) for each in counts]
    holders = max(sum(each.values()) for each in counts)
    most = max(*fullest, (term.max or 0) + 1)
    if spread.packable:
        most = max(most, 2, -(-holders // 2))
    hard = replace(spread, weight=None, lasting=True, implied=False, packable=False)
    if most < holders:
        cap = Cardinality(term.target, term.scope, max=most - 1, lenient=True)
        yield replace(hard, options=((cap,),))
    emptiest = [problem.ledger.fewest(each, term.scope) for each in counts]
    if term.max_skew is None or spread.packable or not all(emptiest):
        return
    # A holder in no set would break the limit as it stands.
    sets_of = problem.ledger.cluster.scopes[term.scope].sets_of
    if all(sets_of[node] for each in evaluators for node in each.holders(term.target, NODE)):
        skew = max(1, *(high - low for high, low in zip(fullest, emptiest, strict=True)))
        yield replace(hard, options=((replace(term, max_skew=skew),),))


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
