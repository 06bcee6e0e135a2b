"""The holders of each target, and by how much they make a container miss a term."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from moorage.ledger import Ledger
from moorage.model.constraint import Cardinality, Tags
from moorage.placement.ilp.program import Linear, Program, fixed, total
from moorage.placement.ilp.seats import Entry, Seats


class Misses(NamedTuple):
    """A term holds if none of `over` is above 0, and one of `under`, if there are any, is not."""

    over: list[Linear]
    under: list[Linear]


class Counts:
    def __init__(self, program: Program, seats: Seats, ledger: Ledger) -> None:
        self._program, self._ledger = program, ledger
        self._by_tag: dict[str, list[Entry]] = defaultdict(list)
        for entry in seats.entries:
            for tag in entry.tags:
                self._by_tag[tag].append(entry)
        self._standing = cache(ledger.counts)
        self._holders = cache(self._count_holders)
        self._floor = cache(self._bound_floor)

    def misses(self, term: Cardinality, itself: bool, node: int) -> Misses:
        """For a subject that stands on the node, and is among the holders if it counts `itself`."""
        sets = self._ledger.cluster.scopes[term.scope].sets_of[node]
        if not sets:
            return Misses([fixed(term.missed_outside)], [])
        held = [self._holders(term.target, term.scope, index) for index in sets]
        if term.max_skew is not None:
            allowed = self._floor(term.target, term.scope) + term.max_skew
            return Misses([count - allowed for count in held], [])
        over = [] if term.max is None else [count - (term.max + itself) for count in held]
        return Misses(over, [(term.min + itself) - count for count in held] if term.min else [])

    def _count_holders(self, target: Tags, scope: str, index: int) -> Linear:
        nodes = self._ledger.cluster.scopes[scope].members[index]
        fewest = min((self._by_tag[tag] for tag in target), key=len)
        shares = (
            total(e.on[node] for node in nodes if node in e.on).within(high=e.container.count)
            for e in fewest
            if target <= e.tags
        )
        return self._program.named(total(shares)) + self._standing(target, scope)[index]

    def _bound_floor(self, target: Tags, scope: str) -> Linear:
        """At most the holders in the emptiest set that is not down."""
        sets = range(len(self._ledger.cluster.scopes[scope].names))
        down = self._ledger.down_sets(scope)
        counts = [self._holders(target, scope, index) for index in sets if index not in down]
        floor = self._program.variable(min(c.high for c in counts), min(c.low for c in counts))
        for count in counts:
            self._program.at_most(floor - count)
        return floor
