"""Which containers miss which constraints, and by how much: the rules in their plainest form.

The *extent* of a term is how many holders too many or too few a container has: for `max_skew`, the
holders in its set, less those in the emptiest set that is not down, less the skew allowed. On a
node in no set of the scope it is `missed_outside`. A constraint's extent is the sum over its
nearest option.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.ledger import Holding, Ledger
from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint, Tags


class Breach(NamedTuple):
    """All the holding's containers on the node miss the constraint."""

    holding: Holding
    constraint: Constraint
    node: int
    extent: int


class Scene:
    """A ledger with some more holdings on it."""

    def __init__(self, ledger: Ledger, holdings: Sequence[Holding]) -> None:
        self._ledger, self.cluster, self._scopes = ledger, ledger.cluster, ledger.cluster.scopes
        self._counts: dict[tuple[Tags, str], dict[int, int]] = {}
        self._emptiest: dict[tuple[Tags, str], int] = {}
        self._carriers: dict[str, list[Holding]] = defaultdict(list)
        for holding in holdings:
            for tag in holding.tags:
                self._carriers[tag].append(holding)

    def breaches(self, holdings: Iterable[Holding]) -> Iterator[Breach]:
        for holding in holdings:
            for constraint in holding.constraints:
                if self._is_aloof(holding, constraint.options[0]):
                    continue
                for node, extent in self.extents(holding, constraint).items():
                    yield Breach(holding, constraint, node, extent)

    def extents(self, holding: Holding, constraint: Constraint) -> dict[int, int]:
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

    def _is_aloof(self, holding: Holding, option: Sequence[Cardinality]) -> bool:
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

    def _carrying(self, target: Tags) -> list[Holding]:
        fewest = min([self._carriers.get(tag, []) for tag in target], key=len)
        return [holding for holding in fewest if target <= holding.tags]
