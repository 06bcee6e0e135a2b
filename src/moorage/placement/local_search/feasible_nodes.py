"""Where a kind can stand at all. The search keeps it to those nodes, its *haven*.

Fellows with a hard minimum draw each other to wherever the first of them sat down, and no single
move leads out of a set that is a little too small. Their haven is the sets that could hold enough
holders if nothing else were placed. And a rule that counts only what cannot move, such as a node's
tag, may leave so few nodes that a sample of all would seldom have one.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from moorage.placement.encoding import NO_LIMIT, NODE_SCOPE, Encoding, Kind, Rule, Term

ANYWHERE = -1

_Mask = NDArray[np.bool_]
_Counts = NDArray[np.float64]


class FeasibleNodes:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._nodes = encoding, len(encoding.free)
        self._feeders: dict[int, list[int]] = defaultdict(list)
        for index, kind in enumerate(encoding.kinds):
            for counter in kind.feeds:
                self._feeders[counter].append(index)
        self._seats: dict[tuple[int, ...], _Counts] = {}
        self._pairs: dict[int, tuple[NDArray[np.intp], NDArray[np.intp]]] = {}
        self._allowed = {i: self._allows(r) for i, r in enumerate(encoding.rules) if _gathers(r)}
        for index in {rule for kind in encoding.movers for rule in kind.rules}:
            if (nodes := self._confines(encoding.rules[index])) is not None:
                self._allowed[index] = nodes
        self._known: dict[bytes, int] = {}
        self.of_kind = [self._haven_of(kind) for kind in encoding.movers]
        """The haven of each kind that may move, or `ANYWHERE`."""
        self.nodes = [np.flatnonzero(np.frombuffer(mask, bool)).tolist() for mask in self._known]
        self.flags = b"".join(self._known)
        """For each haven and node, whether the node is in it."""

    def _haven_of(self, kind: Kind) -> int:
        masks = [self._allowed[rule] for rule in kind.rules if rule in self._allowed]
        if not masks:
            return ANYWHERE
        mask = np.logical_and.reduce(masks)
        if mask.all() or not mask.any():
            return ANYWHERE
        return self._known.setdefault(mask.tobytes(), len(self._known))

    def _allows(self, rule: Rule) -> _Mask:
        allowed = np.zeros(self._nodes, bool)
        for option in rule.options:
            allowed |= np.logical_and.reduce([self._roomy(t) for t in option if _wants_fellows(t)])
        return allowed

    def _confines(self, rule: Rule) -> _Mask | None:
        """The nodes where a hard rule holds, if no search can change which, and they are few."""
        if rule.weight or not all(map(self._is_settled, rule.terms())):
            return None
        allowed = np.zeros(self._nodes, bool)
        for option in rule.options:
            allowed |= np.logical_and.reduce([self._meets(term) for term in option])
        return allowed if 2 * allowed.sum() <= self._nodes else None

    def _is_settled(self, term: Term) -> bool:
        feeders, encoding = self._feeders[term.counter], self._encoding
        still = bool(feeders) and feeders[0] >= len(encoding.movers)
        return still and term.skew < 0 and encoding.overlap[encoding.scope_of[term.counter]] == 1

    def _meets(self, term: Term) -> _Mask:
        nodes, sets = self._memberships(self._encoding.scope_of[term.counter])
        holders, meets = (
            self._most_holders(term.counter)[sets],
            np.full(self._nodes, not term.outside),
        )
        meets[nodes] = (term.least <= holders) & (holders <= term.most)
        return meets

    def _roomy(self, term: Term) -> _Mask:
        """The nodes in a set that may come to hold the subject and all the fellows it needs."""
        nodes, sets = self._memberships(self._encoding.scope_of[term.counter])
        roomy = np.zeros(self._nodes, bool)
        roomy[nodes[self._most_holders(term.counter)[sets] > term.least]] = True
        return roomy

    def _most_holders(self, counter: int) -> _Counts:
        """For each set, a number that the counter cannot exceed there."""
        encoding, scope = self._encoding, self._encoding.scope_of[counter]
        standing = np.zeros(self._nodes)
        movers: list[Kind] = []
        for index in self._feeders[counter]:
            kind = encoding.kinds[index]
            if index < len(encoding.movers):
                movers.append(kind)
            else:
                np.add.at(standing, list(kind.homes), list(kind.many) or 1)
        most = self._by_set(scope, standing)
        if movers:
            each_alone = sum(self._most_of(kind, scope) for kind in movers)
            smallest = tuple(map(min, zip(*(kind.demand for kind in movers), strict=True)))
            most += np.minimum(each_alone, self._by_set(scope, self._seats_for(smallest)))
        return most

    def _most_of(self, kind: Kind, scope: int) -> _Counts:
        seats = np.minimum(self._seats_for(kind.demand), self._limit_on_node(kind))
        if kind.homes:  # They may be over the limit today, and stay.
            seats = np.maximum(seats, np.bincount(kind.homes, minlength=self._nodes))
        return np.minimum(self._by_set(scope, seats), kind.count)

    def _limit_on_node(self, kind: Kind) -> int:
        rules = (self._encoding.rules[rule] for rule in kind.rules)
        terms = (t for r in rules if not r.weight and len(r.options) == 1 for t in r.terms())
        on_node = (t for t in terms if self._encoding.scope_of[t.counter] == NODE_SCOPE)
        return min((term.most + 1 for term in on_node if term.itself), default=NO_LIMIT)

    def _seats_for(self, demand: Sequence[int]) -> _Counts:
        if (key := tuple(demand)) not in self._seats:
            asked = np.flatnonzero(key)
            fitting = self._encoding.most_free[:, asked] // np.array(key)[asked]
            self._seats[key] = fitting.min(axis=1, initial=NO_LIMIT).astype(float)
        return self._seats[key]

    def _by_set(self, scope: int, by_node: _Counts) -> _Counts:
        nodes, sets = self._memberships(scope)
        return np.bincount(sets, by_node[nodes]).astype(float)

    def _memberships(self, scope: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each node beside each set that holds it."""
        if scope not in self._pairs:
            members = self._encoding.scopes[scope].members
            sets = np.arange(len(members)).repeat([len(nodes) for nodes in members])
            self._pairs[scope] = np.fromiter(chain.from_iterable(members), np.intp), sets
        return self._pairs[scope]


def _gathers(rule: Rule) -> bool:
    return not rule.weight and all(any(map(_wants_fellows, option)) for option in rule.options)


def _wants_fellows(term: Term) -> bool:
    return term.itself and term.least > 0
