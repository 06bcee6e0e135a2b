"""A small set of constraints and resources that keep a service out by themselves."""

from collections.abc import Iterator

import numpy as np

from moorage.model import wording
from moorage.model.constraint import Constraint
from moorage.model.explanation import Cause, Closure, Need, Rule
from moorage.placement.problem import Problem
from moorage.placement.reasons.changes import owner_of, relaxed
from moorage.placement.reasons.proofs import Finding
from moorage.placement.reasons.purse import Purse
from moorage.placement.reasons.trials import Trials


def conflict(trials: Trials, finding: Finding, purse: Purse) -> tuple[Cause, ...]:
    """Drops causes for as long as the finding holds without them: many at once, or else by halves.

    Those that there is no budget to try are kept.
    """
    causes = list(dict.fromkeys(_causes(trials, finding.problem)))
    # Of several conflicts, the one to keep is the one that the reason speaks of.
    causes.sort(key=lambda c: not (isinstance(c, Rule) and f'"{c.constraint}"' in finding.reason))
    dropped: set[Cause] = set()
    pending = [causes]
    while pending and purse.take(2 * trials.outcome.look + 20 * len(causes)):
        some = pending.pop()
        if finding.holds(relaxed(finding.problem, trials.service.name, {*dropped, *some}), purse):
            dropped.update(some)
        elif len(some) > 1:
            pending += [some[: len(some) // 2], some[len(some) // 2 :]]
    return tuple(cause for cause in causes if cause not in dropped)


def _causes(trials: Trials, problem: Problem) -> Iterator[Cause]:
    """The last are dropped first, so that what the service's owner can change is what is named."""
    service = trials.service
    tags = [service.tags_of(container) for container in service.containers]

    def counts_it(constraint: Constraint) -> bool:
        return any(term.target <= own for term in constraint.terms() for own in tags)

    yield from _needs(trials, problem)
    if problem.closed:
        yield Closure(tuple(problem.ledger.cluster.nodes[n].name for n in sorted(problem.closed)))
    yield from (Rule(service.name, c, own=True) for c in service.constraints if c.hard)
    yield from (Rule(None, c) for c in problem.constraints if c.hard)
    for holding in (holding for own in tags for holding in problem.ledger.watchers(own)):
        for c in holding.constraints:
            if c.hard and c not in problem.constraints and counts_it(c):
                yield Rule(owner_of(holding), c)
    for other in problem.services:
        if other.name in trials.outcome.placement:
            for c in other.constraints:
                if c.hard and (trials.is_small or counts_it(c)):
                    yield Rule(other.name, c)


def _needs(trials: Trials, problem: Problem) -> Iterator[Need]:
    """Each with the nodes that have room for the largest request in the end."""
    cluster, containers = problem.ledger.cluster, trials.service.containers
    asked = {name: None for c in containers for name, amount in c.request.items() if amount}
    for resource in asked:
        largest = max(containers, key=lambda container: container.request[resource])
        amount, names = largest.request[resource], []
        if resource in cluster.resources:
            free = trials.outcome.ledger.free[:, cluster.resources.index(resource)]
            nodes = np.flatnonzero(free >= amount).tolist()
            names = [cluster.nodes[node].name for node in nodes if node not in problem.closed]
        where = f"{wording.plural(len(names), 'node')} ({wording.some(names)})"
        each = f"each {largest.name}" if largest.count > 1 else largest.name
        if largest.names:
            each = largest.label if len(containers) > 1 else "a pod"
        needs = wording.amount(resource, amount)
        yield Need(resource, f"{needs} for {each}, free on {where if names else 'no node'}")
