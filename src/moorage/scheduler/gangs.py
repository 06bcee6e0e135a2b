"""Finds nodes for a job that has constraints, by treating it as a service of one container."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

import numpy as np

from moorage.ledger import Holding, Ledger
from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality
from moorage.model.history import Ints
from moorage.model.policy import Objectives
from moorage.model.work import OWN_MEMBERS, Container, Service, Step
from moorage.placement.placer import place
from moorage.placement.problem import Problem, Solution
from moorage.search.budget import Budget

_MEMBER = "member"
_MOST_SETS = 16


def pick_nodes(step: Step, ledger: Ledger, room: Ints) -> Mapping[int, int]:
    """Its members by node, in this room and among the ledger's tags; none if it does not fit."""
    seats = seats_in(room, step, ledger.cluster).tolist()
    if _short_of_seats(step, ledger, seats):
        return {}
    best = None
    for nodes in _places_to_try(step, ledger, seats):
        solution = _solve(step, ledger, room, nodes)
        if solution.placement and (best is None or solution.violations < best.violations):
            best = solution
            if not best.violations:
                break
    return Counter(best.placement[OWN_MEMBERS][_MEMBER]) if best else {}


def why_not(step: Step, ledger: Ledger, room: Ints) -> str | None:
    seats = seats_in(room, step, ledger.cluster).tolist()
    if term := _short_of_seats(step, ledger, seats):
        most = _most_members(term, ledger, seats)
        return f'needs seats for {step.count:,} members under "{term}", and there are {most:,}'
    return _solve(step, ledger, room, range(len(seats))).unplaced.get(OWN_MEMBERS)


def seats_in(room: Ints, step: Step, cluster: Cluster, only: str | None = None) -> Ints:
    """How many members each node's resources hold, or just one of its resources."""
    demand = np.array(cluster.vector(step.request))
    asked = (demand > 0) & [only in (None, resource) for resource in cluster.resources]
    seats: Ints = (room[:, asked] // demand[asked]).min(axis=1, initial=step.count).clip(min=0)
    return seats if only else seats * (room[:, 0] >= 0)


def holding_of(name: str, step: Step, shares: Mapping[int, int]) -> Holding:
    """A running job in the ledger, where its members need a tag that no other gang's have."""
    if not step.constraints:
        return Holding(name, step.request, shares, step.tags)
    own = f"members of {name}"
    constraints = tuple(c.renamed({OWN_MEMBERS: own}) for c in step.constraints if c.lasting)
    return Holding(name, step.request, shares, step.tags | {own}, constraints)


def _solve(step: Step, ledger: Ledger, room: Ints, nodes: Collection[int]) -> Solution:
    members = Container(name=_MEMBER, count=step.count, request=step.request, tags=step.tags)
    service = Service(name=OWN_MEMBERS, containers=(members,), constraints=step.constraints)
    closed = frozenset(range(len(room))).difference(n for n in nodes if room[n, 0] >= 0)
    view = copy.copy(ledger)  # a placer changes nothing, so the two can share all else
    view.free = room
    problem = Problem(view, (service,), (), Objectives(violations=1), closed=closed)
    # This is on the queue's path, so it is short; and it counts steps, so it gives one answer.
    return place(problem, Budget(steps=1_000 + 100 * step.count))


def _places_to_try(step: Step, ledger: Ledger, seats: list[int]) -> Iterator[Collection[int]]:
    """For a gang that wants to be together, single sets, the tightest first. Then everywhere."""
    scopes = (t.scope for c in step.constraints for t in c.terms() if t.min and _is_own(t, step))
    sets = (
        nodes for scope in dict.fromkeys(scopes) for nodes in ledger.cluster.scopes[scope].members
    )
    sized = sorted((sum(seats[node] for node in nodes), nodes) for nodes in sets)
    yield from islice((nodes for size, nodes in sized if size >= step.count), _MOST_SETS)
    yield range(len(seats))


def _is_own(term: Cardinality, step: Step) -> bool:
    return term.target <= step.tags | {OWN_MEMBERS}


def _short_of_seats(step: Step, ledger: Ledger, seats: list[int]) -> Cardinality | None:
    """Counting alone turns away most gangs that must stay together, or apart, on a busy cluster."""
    certain = (c.options[0] for c in step.constraints if c.hard and len(c.options) == 1)
    terms = (term for option in certain for term in option if term.target == {OWN_MEMBERS})
    return next((term for term in terms if _most_members(term, ledger, seats) < step.count), None)


def _most_members(term: Cardinality, ledger: Ledger, seats: list[int]) -> int:
    in_sets = (sum(seats[n] for n in nodes) for nodes in ledger.cluster.scopes[term.scope].members)
    large_enough = (count for count in in_sets if count > term.min)
    return sum(count if term.max is None else min(count, term.max + 1) for count in large_enough)
