"""Constraints as arrays over all nodes, so that one container's choices are priced at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster import Scope
from moorage.model.constraint import Cardinality

Integers = NDArray[np.int64]
Nodes = Integers | slice

ALL = slice(None)
_COUNTLESS = 2**30


def memberships(scope: Scope) -> Integers:
    """A column of sets for each node, padded with one more set, which stays empty."""
    depth = max(1, max(map(len, scope.sets_of), default=0))
    padding = (len(scope.names),) * depth
    rows = np.array([(*sets, *padding)[:depth] for sets in scope.sets_of], dtype=np.int64)
    return np.ascontiguousarray(rows.reshape(-1, depth).T)


class Tally:
    """The holders of one target in each set of one scope."""

    def __init__(self, sets: Integers, size: int, down: Collection[int]) -> None:
        self.sets = sets
        self.size = size
        self.counts = np.zeros(size + 1, dtype=np.int32)
        self._is_up = np.ones(size + 1, dtype=np.bool_)
        self._is_up[[size, *down]] = False

    def add(self, node: int, holders: int) -> None:
        self.counts[self.sets[:, node]] += holders
        self.counts[self.size] = 0

    def largest(self, nodes: Nodes) -> Integers:
        found: Integers = self.counts[self.sets[:, nodes]].max(axis=0).astype(np.int64)
        return found

    def floor(self) -> int:
        return int(self.counts[self._is_up].min()) if self.size else 0

    def lifts_floor(self) -> NDArray[np.bool_]:
        """The nodes that are in every one of the emptiest sets."""
        emptiest = (self.counts == self.floor()) & self._is_up
        found: NDArray[np.bool_] = emptiest[self.sets].sum(axis=0) == emptiest.sum()
        return found


@dataclass(frozen=True, slots=True, eq=False)
class Gauge:
    """One term of a constraint, as one kind of subject sees it."""

    term: Cardinality
    tally: Tally
    itself: bool

    def miss(self, nodes: Nodes, more: int = 0, minima: bool = True) -> Integers:
        """By how many holders a subject on each node misses the term, with `more` beside it."""
        term, tally = self.term, self.tally
        held, least = tally.largest(nodes) + more, min(term.min, _COUNTLESS)
        if term.max_skew is not None:
            missed = held - tally.floor() - min(term.max_skew, _COUNTLESS)
            if more and nodes is ALL:
                missed -= tally.lifts_floor()
        else:
            others = held - self.itself
            missed = least * minima - others
            if term.max is not None:
                missed = np.maximum(missed, others - min(term.max, _COUNTLESS))
        outside = tally.sets[0, nodes] == tally.size
        return np.where(outside, min(term.missed_outside, _COUNTLESS), np.maximum(missed, 0))


class Rule:
    """A constraint, and the containers that it binds alike."""

    def __init__(
        self, options: Sequence[Sequence[Gauge]], weight: float | None, nodes: int
    ) -> None:
        self.options = options
        self.gauges = [gauge for option in options for gauge in option]
        self.weight = weight
        self.subjects = np.zeros(nodes, dtype=np.int32)
        """How many stand on each node."""
        self.uses = 0
        """How many entries it binds."""

    def extents(self, nodes: Integers, raised: Gauge | None = None) -> Integers:
        """For the subjects that stand there, also if one term were to count one more."""
        sums = (sum(g.miss(nodes, g is raised) for g in option) for option in self.options)
        return _nearest(list(sums))

    def on_arrival(self, minima: bool = True) -> Integers:
        """The extent that one more subject would have on each node."""
        return _nearest([sum(g.miss(ALL, g.itself, minima) for g in o) for o in self.options])

    def upset(self, fed: Collection[Tally]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """For one more holder on each node: the change in the subjects' extents, and if any grows.

        Terms are taken one by one, so two lists of an `any_of` that it breaks at once go unseen.
        """
        change, harm = np.zeros(len(self.subjects)), np.zeros(len(self.subjects), dtype=np.bool_)
        nodes = np.flatnonzero(self.subjects)
        if not len(nodes):
            return change, harm
        today = self.extents(nodes)
        for gauge in self.gauges:
            tally = gauge.tally
            if tally in fed:
                growth = (self.extents(nodes, gauge) - today) * self.subjects[nodes]
                sets = tally.sets[:, nodes]
                felt = growth * (tally.counts[sets] == tally.largest(nodes))
                change += np.bincount(sets.ravel(), felt.ravel(), tally.size + 1)[tally.sets].sum(0)
                harm |= np.bincount(sets[felt > 0], None, tally.size + 1)[tally.sets].any(axis=0)
        return change, harm


def _nearest(options: Sequence[Integers | int]) -> Integers:
    return reduce(np.minimum, map(np.asarray, options))
