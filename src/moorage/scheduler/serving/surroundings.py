"""Judges a change to the seats of one service, against all else that stands on the cluster."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from moorage.ledger import Holding
from moorage.model.constraint import Constraint, Tags
from moorage.model.work import Service
from moorage.placement.breaches import Scene
from moorage.placement.problem import Problem, Solution
from moorage.scheduler.serving.molds import Mold, Seat, holdings_of

Place = Callable[[Problem], Solution]


class _Miss(NamedTuple):
    """Who misses which constraint where. Those of other work have no name, and differ in tags."""

    name: str
    tags: Tags
    constraint: Constraint
    node: int


class Surroundings:
    """As for the checker, what is wrong today is no fault unless the change makes it worse."""

    def __init__(self, problem: Problem, molds: Iterable[Mold]) -> None:
        """The problem has no services, and its ledger lacks this one. `molds` are all in play."""
        self._problem = problem
        self.cluster = problem.ledger.cluster
        self._watchers = problem.ledger.watching(m.service.tags_of(m.container) for m in molds)

    def is_open(self, node: str) -> bool:
        return node in self.cluster.index and self.cluster.index[node] not in self._problem.closed

    def problem(self, services: Iterable[Service], beside: Iterable[Seat]) -> Problem:
        """For the solver, which may move whatever has `running_on`."""
        ledger = self._problem.ledger.copy()
        for holding in holdings_of(beside, self.cluster, self._problem.constraints):
            ledger.add(holding)
        return replace(self._problem, ledger=ledger, services=tuple(services), max_moves=None)

    def objection(self, before: Collection[Seat], after: Collection[Seat]) -> str | None:
        """Why the service may not go from the one to the other at once."""
        if reason := next(self._misfits(_arrivals(before, after), after), None):
            return reason
        return next((self._describe(miss) for miss, _ in self._worsened(before, after)), None)

    def nodes_with_room(self, mold: Mold, seats: Collection[Seat]) -> list[str]:
        """The open nodes with room for one more, first those that have fewest of these seats."""
        ledger, asked = self._problem.ledger, self.cluster.vector(mold.container.request)
        if asked is None:
            return []
        free = ledger.free - ledger.load_of(self._holdings(seats))
        names = (self.cluster.nodes[n].name for n in np.flatnonzero((free >= asked).all(axis=1)))
        return sorted(filter(self.is_open, names), key=Counter(s.node for s in seats).__getitem__)

    def harm(self, before: Collection[Seat], after: Collection[Seat]) -> int:
        """By how much more hard constraints are missed afterwards."""
        return sum(more for _, more in self._worsened(before, after))

    def regret(self, seats: Collection[Seat]) -> float:
        """The weighted extent of the soft constraints that are missed."""
        misses = self._misses(self._holdings(seats))
        return sum((miss.constraint.weight or 0) * extent for miss, extent in misses.items())

    def _misfits(self, arrivals: list[Seat], seats: Collection[Seat]) -> Iterator[str]:
        ledger = self._problem.ledger
        free = ledger.free - ledger.load_of(self._holdings(seats))
        for mold, node in arrivals:
            if not self.is_open(node):
                yield f"{node} is closed"
                continue
            asked = self.cluster.vector(mold.container.request)
            if asked is None or any(compress(asked, free[self.cluster.index[node]] < 0)):
                yield f"{node} has no room for {mold.service.name}/{mold.name}"

    def _worsened(
        self, before: Collection[Seat], after: Collection[Seat]
    ) -> Iterator[tuple[_Miss, int]]:
        old, new = self._holdings(before), self._holdings(after)
        misses = {m: extent for m, extent in self._misses(new).items() if m.constraint.hard}
        excused = self._misses(old) if misses else {}
        gained = _shares(new) - _shares(old) if misses else {}
        for miss, extent in misses.items():
            allowed = 0 if (miss.name, miss.node) in gained else excused.get(miss, 0)
            if extent > allowed:
                yield miss, extent - allowed

    def _misses(self, holdings: list[Holding]) -> dict[_Miss, int]:
        breaches = Scene(self._problem.ledger, holdings).breaches([*holdings, *self._watchers])
        return {
            _Miss(holding.name, Tags() if holding.name else holding.tags, constraint, node): extent
            for holding, constraint, node, extent in breaches
        }

    def _describe(self, miss: _Miss) -> str:
        name = miss.name or self._problem.ledger.subject_of(miss.constraint, miss.node).name
        where = self.cluster.nodes[miss.node].name
        return f"{name} on {where} would break its constraint: {miss.constraint}"

    def _holdings(self, seats: Iterable[Seat]) -> list[Holding]:
        return holdings_of(seats, self.cluster, self._problem.constraints, arriving=True)


def _shares(holdings: list[Holding]) -> Counter[tuple[str, int]]:
    return Counter((h.name, n) for h in holdings for n in Counter(h.shares).elements())


def _arrivals(before: Collection[Seat], after: Collection[Seat]) -> list[Seat]:
    """The seats on which something has to be started."""
    was, now = Counter(before), Counter(after)
    left: dict[str, list[Seat]] = {}
    for seat in (was - now).elements():
        left.setdefault(seat.node, []).append(seat)
    gained = (now - was).items()
    return [s for s, count in gained if count > sum(map(s.continues, left.get(s.node, ())))]
