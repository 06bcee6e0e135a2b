"""The plain check that every placement passes before anyone acts on it.

It shares no code with the search, changes nothing, and looks only at what the services touch.
What is wrong today is no fault, unless the placement makes it worse:

- A container that stays, or is in the ledger, may miss a hard constraint by no more than today.
  On a node where its entry gains a replica, it may not miss it at all.
- A constraint that is not `lasting` binds only on the nodes where its entry gains a replica.
- A node may end overfilled in a resource only if nothing that asks for that resource arrives.

Which containers miss which constraints, and by how much: the rules in their plainest form.

The *extent* of a term is how many holders too many or too few a container has: for `max_skew`, the
holders in its set, less those in the emptiest set that is not down, less the skew allowed. On a
node in no set of the scope it is `missed_outside`. A constraint's extent is the sum over its
nearest option.

What a placement changes, worked out once for the checker, the objectives and the moves.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model import wording
from moorage.model.cluster import NODE, Cluster
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.work import Service
from moorage.placement.problem import Layout, Placement, PlacementProblem


class Violation(NamedTuple):
    """All the holding's containers on the node miss the constraint."""

    holding: Allocation
    constraint: Constraint
    node: int
    extent: int


class ConstraintEvaluator:
    """A ledger with some more holdings on it."""

    def __init__(self, ledger: Ledger, holdings: Sequence[Allocation]) -> None:
        self._ledger, self.cluster, self._scopes = ledger, ledger.cluster, ledger.cluster.scopes
        self._counts: dict[tuple[Tags, str], dict[int, int]] = {}
        self._emptiest: dict[tuple[Tags, str], int] = {}
        self._carriers: dict[str, list[Allocation]] = defaultdict(list)
        for holding in holdings:
            for tag in holding.tags:
                self._carriers[tag].append(holding)

    def breaches(self, holdings: Iterable[Allocation]) -> Iterator[Violation]:
        for holding in holdings:
            for constraint in holding.constraints:
                if self._is_aloof(holding, constraint.options[0]):
                    continue
                for node, extent in self.extents(holding, constraint).items():
                    yield Violation(holding, constraint, node, extent)

    def extents(self, holding: Allocation, constraint: Constraint) -> dict[int, int]:
        """The holding's nodes where the constraint is broken, and its extent there."""
        return self.extents_on(holding.shares, holding.tags, constraint)

    def extents_on(
        self, shares: Mapping[int, int], tags: Tags, constraint: Constraint
    ) -> dict[int, int]:
        """The same for subjects with these tags, which stand on these nodes."""
        nearest: dict[int, int] | None = None
        for option in constraint.options:
            missed: dict[int, int] = {}
            for term in option:
                for node, distance in self._distances(shares, tags, term):
                    missed[node] = missed.get(node, 0) + distance
            if nearest is not None:
                missed = {n: min(missed[n], nearest[n]) for n in missed if n in nearest}
            nearest = missed
        return nearest or {}

    def move(self, counts: Iterable[tuple[Tags, str]], source: int, target: int) -> None:
        """Moves one holder in the count of each of these targets and scopes, and in no other."""
        for key in counts:
            holders, sets_of = self.holders(*key), self._scopes[key[1]].sets_of
            for index in sets_of[target]:
                holders[index] = holders.get(index, 0) + 1
            for index in sets_of[source]:
                holders[index] -= 1
                if not holders[index]:
                    del holders[index]
            self._emptiest.pop(key, None)

    def _is_aloof(self, holding: Allocation, option: Sequence[Cardinality]) -> bool:
        """A quick test for the usual case: a limit on a node, and nothing there that it counts."""
        term = option[0]
        if len(option) > 1 or term.min or term.scope != NODE:
            return False
        return holding.shares.keys().isdisjoint(self.holders(term.target, NODE).keys())

    def _distances(
        self, shares: Mapping[int, int], tags: Tags, term: Cardinality
    ) -> Iterator[tuple[int, int]]:
        sets_of, holders = self._scopes[term.scope].sets_of, self.holders(term.target, term.scope)
        itself, most = term.target <= tags, term.max
        if term.max_skew is not None:
            most = self._least(term.target, term.scope) + term.max_skew - itself
        nodes: Iterable[int] = shares
        if term.scope == NODE and not term.min:
            nodes = shares.keys() & holders.keys()
        for node in nodes:
            if len(sets := sets_of[node]) == 1:
                others = holders.get(sets[0], 0) - itself
            elif sets:
                others = max([holders.get(index, 0) for index in sets]) - itself
            else:
                if term.missed_outside:
                    yield node, term.missed_outside
                continue
            if others < term.min:
                yield node, term.min - others
            elif most is not None and others > most:
                yield node, others - most

    def holders(self, target: Tags, scope: str) -> dict[int, int]:
        """The holders in each set that has any."""
        if (known := self._counts.get((target, scope))) is not None:
            return known
        sets_of = self._scopes[scope].sets_of
        found = dict(self._ledger.counts(target, scope)) if self._ledger.knows(target) else {}
        for holding in self._carrying(target):
            for node, containers in holding.shares.items():
                for index in sets_of[node]:
                    found[index] = found.get(index, 0) + containers
        self._counts[target, scope] = found
        return found

    def _least(self, target: Tags, scope: str) -> int:
        if (target, scope) not in self._emptiest:
            self._emptiest[target, scope] = self._ledger.fewest(self.holders(target, scope), scope)
        return self._emptiest[target, scope]

    def _carrying(self, target: Tags) -> list[Allocation]:
        fewest = min([self._carriers.get(tag, []) for tag in target], key=len)
        return [holding for holding in fewest if target <= holding.tags]


class PlacementDiff:
    """Every layout must have all of its service's containers, on nodes that exist.

    A container *arrives* on a node where its entry has more replicas than today, and *leaves* one
    where it has fewer. Replicas are alike, so two that trade places have not moved.
    """

    def __init__(self, problem: PlacementProblem, placement: Placement) -> None:
        self.problem, self.placement = problem, placement
        self.holdings = problem.standing(placement)
        self.today = {holding.name: holding for holding in problem.standing(problem.today)}
        self.before = ConstraintEvaluator(problem.ledger, list(self.today.values()))
        self.after = ConstraintEvaluator(problem.ledger, self.holdings)

    @cached_property
    def free(self) -> NDArray[np.int64]:
        """What each node has left afterwards."""
        return self.problem.ledger.free - self.problem.ledger.load_of(self.holdings)

    @cached_property
    def used(self) -> set[int]:
        """The nodes on which the services stand."""
        return {node for holding in self.holdings for node in holding.shares}

    @cached_property
    def departures(self) -> dict[str, Counter[int]]:
        """For each entry that has any, how many replicas leave each node."""
        after = {h.name: Counter(h.shares) for h in self.holdings if h.name in self.today}
        gone = {n: Counter(h.shares) - after.get(n, Counter()) for n, h in self.today.items()}
        return {name: nodes for name, nodes in gone.items() if nodes}

    @property
    def moves(self) -> int:
        return sum(nodes.total() for nodes in self.departures.values())

    def arrivals(self, holding: Allocation) -> Counter[int]:
        today = self.today.get(holding.name)
        return Counter(holding.shares) - Counter(today.shares if today else ())

    @cached_property
    def breaches(self) -> list[Violation]:
        """By the services' containers."""
        return list(self.after.breaches([*self.holdings, *self._arriving()]))

    def _arriving(self) -> Iterator[Allocation]:
        """The containers that arrive, with the constraints that bind them only as they do."""
        holdings = {holding.name: holding for holding in self.holdings}
        for service in self.problem.services:
            for container in (
                () if all(c.lasting for c in service.constraints) else service.containers
            ):
                holding = holdings.get(f"{service.name}/{container.name}")
                if holding and (shares := self.arrivals(holding)):
                    fleeting = (c for c in service.constraints_of(container, ()) if not c.lasting)
                    yield replace(holding, shares=shares, constraints=tuple(fleeting))

    @cached_property
    def watchers(self) -> list[Allocation]:
        """The ledger's constraints that count a container of any service, placed or not."""
        services = self.problem.services
        return self.problem.ledger.watching(s.tags_of(c) for s in services for c in s.containers)

    @cached_property
    def watchers_breaches(self) -> list[Violation]:
        return list(self.after.breaches(self.watchers))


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


def check(problem: PlacementProblem, placement: Placement) -> Verdict:
    """Would it be legal for the services to stand like this, beside the problem's ledger?"""
    services = {service.name: service for service in problem.services}
    faults = [f"{name} runs today and is left out" for name in problem.today.keys() - placement]
    for name, layout in placement.items():
        if name in services:
            faults += _misfits(problem.ledger.cluster, services[name], layout)
        else:
            faults.append(f"{name} is not a service that waits to be placed")
    return Verdict(tuple(faults), 0) if faults else verdict_on(PlacementDiff(problem, placement))


def verdict_on(survey: PlacementDiff) -> Verdict:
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


def _trespasses(survey: PlacementDiff) -> Iterator[str]:
    problem = survey.problem
    if problem.max_moves is not None and survey.moves > problem.max_moves:
        yield f"it takes {wording.plural(survey.moves, 'move')}, of {problem.max_moves:,} allowed"
    for holding in survey.holdings if problem.closed else ():
        for node in sorted(problem.closed.intersection(survey.arrivals(holding))):
            name = problem.ledger.cluster.nodes[node].name
            yield f"{holding.name} goes to {name}, which is closed"


def _overdrafts(survey: PlacementDiff) -> Iterator[tuple[str, bool]]:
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


def _describe(survey: PlacementDiff, breach: Violation) -> str:
    ledger = survey.problem.ledger
    name = breach.holding.label or ledger.subject_of(breach.constraint, breach.node).label
    where = ledger.cluster.nodes[breach.node].name
    return f"{name} on {where} breaks its constraint: {breach.constraint}"
