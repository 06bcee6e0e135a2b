"""The plain check that every placement passes before anyone acts on it.

It shares no code with the search, changes nothing, and looks only at what the services touch.
What is wrong today is no fault, unless the placement makes it worse:

- A container that stays, or is in the ledger, may miss a hard constraint by no more than today.
  On a node where its entry gains a replica, it may not miss it at all.
- A constraint that is not `lasting` binds only on the nodes where its entry gains a replica.
- A node may end overfilled in a resource only if nothing that asks for that resource arrives.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from moorage.model import wording
from moorage.model.cluster import Cluster
from moorage.model.work import Service
from moorage.placement.breaches import Breach
from moorage.placement.problem import Layout, Placement, Problem
from moorage.placement.survey import Survey


@dataclass(frozen=True, slots=True)
class Verdict:
    faults: tuple[str, ...]
    """Why the placement is illegal. Empty if it is legal."""
    violations: int
    """The services' containers that break a soft constraint, and the ledger's that come to."""
    unmended: tuple[str, ...] = ()
    """What is wrong with the running services today, and stays so."""
    unmended_extent: int = 0
    """The extent of each hard constraint for each of their containers, and 1 for each resource
    that is overfilled on a node where one of them asks for it."""


def check(problem: Problem, placement: Placement) -> Verdict:
    """Would it be legal for the services to stand like this, beside the problem's ledger?"""
    services = {service.name: service for service in problem.services}
    faults = [f"{name} runs today and is left out" for name in problem.today.keys() - placement]
    for name, layout in placement.items():
        if name in services:
            faults += _misfits(problem.ledger.cluster, services[name], layout)
        else:
            faults.append(f"{name} is not a service that waits to be placed")
    return Verdict(tuple(faults), 0) if faults else verdict_on(Survey(problem, placement))


def verdict_on(survey: Survey) -> Verdict:
    faults, violations, extent = list(_trespasses(survey)), 0, 0
    unmended: list[str] = []
    for text, is_new in _overdrafts(survey):
        (faults if is_new else unmended).append(text)
        extent += not is_new
    today = cache(survey.before.extents)
    for breach in survey.breaches:
        holding, constraint, node, _ = breach
        old = survey.today.get(holding.name) if constraint.lasting else None
        if not constraint.hard:
            violations += 0 if constraint.implied else holding.shares[node]
        elif (
            old
            and holding.shares[node] <= old.shares.get(node, 0)
            and breach.extent <= today(old, constraint).get(node, 0)
        ):
            unmended.append(_describe(survey, breach))
            extent += breach.extent * holding.shares[node]
        else:
            faults.append(_describe(survey, breach))
    for breach in survey.watchers_breaches:
        was = today(breach.holding, breach.constraint).get(breach.node, 0)
        if breach.constraint.hard and breach.extent > was:
            faults.append(_describe(survey, breach))
        elif not (was or breach.constraint.implied):
            violations += breach.holding.shares[breach.node]
    return Verdict(tuple(faults), violations, tuple(unmended), extent)


def _misfits(cluster: Cluster, service: Service, layout: Layout) -> Iterator[str]:
    """What keeps a layout from being the whole service, or all that runs of it, on real nodes."""
    for name in sorted(layout.keys() - {container.name for container in service.containers}):
        yield f"{service.name} has no container {name}"
    as_today = service.runs_today and all(
        len(layout.get(c.name, ())) == len(c.running_on) for c in service.containers
    )
    for container in service.containers:
        name, nodes = f"{service.name}/{container.name}", layout.get(container.name)
        if nodes is None or (len(nodes) != container.count and not as_today):
            yield f"{name} has {len(nodes or ())} of its {container.count} replicas placed"
        elif not all(0 <= node < len(cluster.nodes) for node in nodes):
            yield f"{name} is on a node that does not exist"
        elif nodes and cluster.vector(container.request) is None:
            yield f"{name} asks for a resource that no node has"


def _trespasses(survey: Survey) -> Iterator[str]:
    problem = survey.problem
    if problem.max_moves is not None and survey.moves > problem.max_moves:
        yield f"it takes {wording.plural(survey.moves, 'move')}, of {problem.max_moves:,} allowed"
    for holding in survey.holdings if problem.closed else ():
        for node in sorted(problem.closed.intersection(survey.arrivals(holding))):
            name = problem.ledger.cluster.nodes[node].name
            yield f"{holding.name} goes to {name}, which is closed"


def _overdrafts(survey: Survey) -> Iterator[tuple[str, bool]]:
    """Each overfilled resource that the services ask for, and whether an arrival does."""
    ledger = survey.problem.ledger
    for column in np.flatnonzero(survey.free.min(axis=0, initial=0)):
        resource, over = ledger.cluster.resources[column], survey.free[:, column] < 0
        asking = [holding for holding in survey.holdings if holding.request[resource]]
        entered = {node for holding in asking for node in survey.arrivals(holding)}
        for node in sorted({node for holding in asking for node in holding.shares if over[node]}):
            free = int(ledger.free[node, column])
            amount = wording.amount(resource, free - int(survey.free[node, column]))
            has = wording.amount(resource, max(0, free))
            name = ledger.cluster.nodes[node].name
            yield f"{name} is asked for {amount} and has {has} free", node in entered


def _describe(survey: Survey, breach: Breach) -> str:
    ledger = survey.problem.ledger
    name = breach.holding.label or ledger.subject_of(breach.constraint, breach.node).label
    where = ledger.cluster.nodes[breach.node].name
    return f"{name} on {where} breaks its constraint: {breach.constraint}"
