"""Soft spreads made into hard limits, so that saving nodes costs no service its redundancy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.work import Service
from moorage.placement.breaches import Scene
from moorage.placement.problem import Placement, Problem


def with_spreads_kept(problem: Problem, legal: Placement) -> Problem:
    """No running service may be spread less than it is today, or in this placement if that is less.

    So the limits that are added hold today, and keep nothing out that the placement has.
    """
    scenes = [Scene(problem.ledger, problem.standing(each)) for each in (problem.today, legal)]

    def limited(service: Service) -> Service:
        spreads = dict.fromkeys(spreads_of(problem, service))
        limits = tuple(limit for spread in spreads for limit in _limits(problem, spread, scenes))
        return replace(service, constraints=service.constraints + limits) if limits else service

    return replace(problem, services=tuple(map(limited, problem.services)))


def spreads_of(problem: Problem, service: Service) -> Iterator[Constraint]:
    """The soft constraints that keep its running containers apart from their own kind."""
    for container in (each for each in service.containers if each.running_on):
        tags = service.tags_of(container)
        for constraint in service.constraints_of(container, problem.constraints):
            term, *others = constraint.terms()
            bounded = term.max_skew is not None or term.max is not None
            if constraint.weight and bounded and not others and term.target <= tags:
                yield constraint


def _limits(problem: Problem, spread: Constraint, scenes: Sequence[Scene]) -> Iterator[Constraint]:
    """The fullest set gets no fuller and, for a `max_skew`, no further ahead of the emptiest."""
    (term,) = spread.terms()
    counts = [scene.holders(term.target, term.scope) for scene in scenes]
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
    if all(sets_of[node] for scene in scenes for node in scene.holders(term.target, NODE)):
        skew = max(1, *(high - low for high, low in zip(fullest, emptiest, strict=True)))
        yield replace(hard, options=((replace(term, max_skew=skew),),))
