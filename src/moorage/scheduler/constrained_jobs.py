"""Finds nodes for a job that has constraints, by treating it as a service of one container.

Turns the hard maxima of what is placed into quotas that the compiled queue can obey.
"""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from itertools import islice

import numpy as np

from moorage.batch.catalog import Quota
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.history import Ints
from moorage.model.policy import Objectives
from moorage.model.work import OWN_MEMBERS, Container, Service, TaskSpec
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem, Solution
from moorage.search.budget import Budget

_MEMBER = "member"
_MOST_SETS = 16


def pick_nodes(step: TaskSpec, ledger: Ledger, room: Ints) -> Mapping[int, int]:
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


def why_not(step: TaskSpec, ledger: Ledger, room: Ints) -> str | None:
    seats = seats_in(room, step, ledger.cluster).tolist()
    if term := _short_of_seats(step, ledger, seats):
        most = _most_members(term, ledger, seats)
        return f'needs seats for {step.count:,} members under "{term}", and there are {most:,}'
    return _solve(step, ledger, room, range(len(seats))).unplaced.get(OWN_MEMBERS)


def seats_in(room: Ints, step: TaskSpec, cluster: Cluster, only: str | None = None) -> Ints:
    """How many members each node's resources hold, or just one of its resources."""
    demand = np.array(cluster.vector(step.request))
    asked = (demand > 0) & [only in (None, resource) for resource in cluster.resources]
    seats: Ints = (room[:, asked] // demand[asked]).min(axis=1, initial=step.count).clip(min=0)
    return seats if only else seats * (room[:, 0] >= 0)


def holding_of(name: str, step: TaskSpec, shares: Mapping[int, int]) -> Allocation:
    """A running job in the ledger, where its members need a tag that no other gang's have."""
    if not step.constraints:
        return Allocation(name, step.request, shares, step.tags)
    own = f"members of {name}"
    constraints = tuple(c.renamed({OWN_MEMBERS: own}) for c in step.constraints if c.lasting)
    return Allocation(name, step.request, shares, step.tags | {own}, constraints)


def _solve(step: TaskSpec, ledger: Ledger, room: Ints, nodes: Collection[int]) -> Solution:
    members = Container(name=_MEMBER, count=step.count, request=step.request, tags=step.tags)
    service = Service(name=OWN_MEMBERS, containers=(members,), constraints=step.constraints)
    closed = frozenset(range(len(room))).difference(n for n in nodes if room[n, 0] >= 0)
    view = copy.copy(ledger)  # a placer changes nothing, so the two can share all else
    view.free = room
    problem = PlacementProblem(view, (service,), (), Objectives(violations=1), closed=closed)
    # This is on the queue's path, so it is short; and it counts steps, so it gives one answer.
    return place(problem, Budget(steps=1_000 + 100 * step.count))


def _places_to_try(step: TaskSpec, ledger: Ledger, seats: list[int]) -> Iterator[Collection[int]]:
    """For a gang that wants to be together, single sets, the tightest first. Then everywhere."""
    scopes = (t.scope for c in step.constraints for t in c.terms() if t.min and _is_own(t, step))
    sets = (
        nodes for scope in dict.fromkeys(scopes) for nodes in ledger.cluster.scopes[scope].members
    )
    sized = sorted((sum(seats[node] for node in nodes), nodes) for nodes in sets)
    yield from islice((nodes for size, nodes in sized if size >= step.count), _MOST_SETS)
    yield range(len(seats))


def _is_own(term: Cardinality, step: TaskSpec) -> bool:
    return term.target <= step.tags | {OWN_MEMBERS}


def _short_of_seats(step: TaskSpec, ledger: Ledger, seats: list[int]) -> Cardinality | None:
    """Counting alone turns away most gangs that must stay together, or apart, on a busy cluster."""
    certain = (c.options[0] for c in step.constraints if c.hard and len(c.options) == 1)
    terms = (term for option in certain for term in option if term.target == {OWN_MEMBERS})
    return next((term for term in terms if _most_members(term, ledger, seats) < step.count), None)


def _most_members(term: Cardinality, ledger: Ledger, seats: list[int]) -> int:
    in_sets = (sum(seats[n] for n in nodes) for nodes in ledger.cluster.scopes[term.scope].members)
    large_enough = (count for count in in_sets if count > term.min)
    return sum(count if term.max is None else min(count, term.max + 1) for count in large_enough)


Option = tuple[Cardinality, ...]


def quotas_for(job_tags: Collection[Tags], services: Ledger, everything: Ledger) -> list[Quota]:
    """How many jobs with such tags each set of nodes may take, when it holds none."""
    views = _View(services), _View(everything)
    scopes = services.cluster.scopes
    rooms: dict[tuple[Tags, str, int], int] = {}
    for holding, node, term in _maxima(job_tags, *views):
        allowed = views[0].most(term, holding)
        counts = views[0].counts(term.target, term.scope)
        for index in scopes[term.scope].sets_of[node]:
            key, room = (term.target, term.scope, index), allowed - counts[index]
            rooms[key] = min(room, rooms.get(key, room))
    return [
        Quota(target, scopes[scope].members[index], room)
        for (target, scope, index), room in rooms.items()
    ]


class _View:
    """A ledger that holds still, so that its counts can be remembered."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.counts = cache(ledger.counts)

    def most(self, term: Cardinality, holding: Allocation) -> int:
        """The most holders that a set with one of the holding's containers may have."""
        if term.max_skew is None:
            assert term.max is not None
            return term.max + (term.target <= holding.tags)
        counts = self.counts(term.target, term.scope)
        return term.max_skew + self.ledger.fewest(counts, term.scope)

    def holds(self, option: Option, holding: Allocation, node: int) -> bool:
        return all(self._holds(term, holding, node) for term in option)

    def _holds(self, term: Cardinality, holding: Allocation, node: int) -> bool:
        counts: Counter[int] = self.counts(term.target, term.scope)
        found = [counts[index] for index in self.ledger.cluster.scopes[term.scope].sets_of[node]]
        if not found or (term.max_skew is not None and max(found) > self.most(term, holding)):
            return False
        return term.allows(max(found) - (term.target <= holding.tags))


def _maxima(
    job_tags: Collection[Tags], services: _View, everything: _View
) -> Iterator[tuple[Allocation, int, Cardinality]]:
    def counting_jobs(option: Option) -> list[Cardinality]:
        limited = (term for term in option if term.max is not None or term.max_skew is not None)
        return [term for term in limited if any(term.target <= tags for tags in job_tags)]

    def to_defend(rule: Constraint, holding: Allocation, node: int) -> list[Cardinality]:
        # An option that holds both with the running jobs and without them will hold for as long
        # as its maxima are kept, so one such option is enough. Failing that, keep them all.
        lasting = [
            counting_jobs(option)
            for option in rule.options
            if services.holds(option, holding, node) and everything.holds(option, holding, node)
        ]
        return min(lasting, key=len) if lasting else counting_jobs(tuple(rule.terms()))

    watchers = {h: None for tags in job_tags for h in everything.ledger.watchers(tags)}
    for holding in watchers:
        for rule in holding.constraints:
            if rule.hard and counting_jobs(tuple(rule.terms())):
                for node in holding.shares:
                    yield from ((holding, node, term) for term in to_defend(rule, holding, node))
