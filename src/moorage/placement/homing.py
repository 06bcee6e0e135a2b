"""Takes back the moves that a legal seating can do without."""

import math
import random

import numpy as np

from moorage.placement.encoding import NOWHERE
from moorage.placement.searcher import Mask, Searcher, Seating, patience_for

_KICK_PATIENCE = 50
"""Many short searches do far better here than a few long ones, whose weights lead them astray."""

_MOST_KICKS = 2_500
_FEW_MOVES = 8
_MOST_RESTARTS = 4
_UPHILL_CHANCE = 0.1
_SMALL_GAIN = 32
"""Ordering moves takes long, so it is put off while they fall by less than one in so many."""


def fewest_moves(searcher: Searcher, start: Seating, enough: int = 0) -> Seating:
    """It stops early at `enough` moves."""
    if not searcher.displaced(start).any():
        return start
    return _Homing(searcher, start, enough).run()


def seat_and_take_back(searcher: Searcher, start: Seating, services: Mask) -> Seating | None:
    """A tight limit on moves is easier to come down to than to search within."""
    if searcher.most_moves >= searcher.running.sum():
        return None
    patience = patience_for(len(start))
    found = searcher.search(start, services, patience, moves=len(start))
    if found is not None:
        found = fewest_moves(searcher, found, searcher.most_moves)
    return found if found is not None and searcher.is_reachable(found) else None


class _Homing:
    def __init__(self, searcher: Searcher, start: Seating, enough: int) -> None:
        self._searcher, self._services = searcher, searcher.placed(start)
        self._random = random.Random(searcher.seed)
        self._may_return = searcher.is_open(searcher.today)
        self._forced = int((searcher.displaced(start) & ~self._may_return).sum())
        self._enough = max(enough, self._forced)
        self._best, self._listed, self._last_ordered = start, math.inf, math.inf
        self._fewest = len(start)
        self._unordered: list[tuple[int, Seating]] = []
        """Seatings since the last that was ordered, each with fewer moves than the one before."""
        self._visit(start)

    def run(self) -> Seating:
        """With few moves left, kicks soon have nothing new to try, and fresh starts take over."""
        self._descend()
        fruitless = 0
        while self._goes_on() and fruitless < self._restarts():
            listed = self._listed
            if self._restart():
                self._descend()
            fruitless = fruitless + 1 if listed == self._listed else 0
        return self._best

    def _restarts(self) -> int:
        if self._listed - self._forced > _FEW_MOVES:
            return 0
        return min(_MOST_RESTARTS, len(self._best) // 50)

    def _restart(self) -> bool:
        searcher, self._fewest = self._searcher, len(self._best)
        start = np.where(self._may_return, searcher.today, np.int32(NOWHERE))
        return self._try(start, len(start), patience_for(len(start)) // 50)

    def _descend(self) -> None:
        stride, fruitless = (self._moved - self._forced) // 4, 0
        patience = patience_for(int((self._current != NOWHERE).sum())) // 50
        while stride and self._goes_on():
            stride = min(stride, (self._moved - self._forced) // 4)
            if not self._try(self._current, self._moved - stride, patience):
                stride //= 2
        while self._goes_on() and fruitless < self._kicks():
            record = self._fewest, self._listed
            self._kick()
            fruitless = fruitless + 1 if record == (self._fewest, self._listed) else 0
        self._order()

    def _goes_on(self) -> bool:
        return self._listed > self._enough and self._searcher.meter.steps_left > 0

    def _kicks(self) -> int:
        """How many may pass without a gain."""
        spare = min(self._fewest, self._listed) - self._forced
        return int(min(_MOST_KICKS, 10 + 10 * spare**2))

    def _kick(self) -> None:
        """Sends home all that left one node or two, and looks for another way with as few moves."""
        today, start = self._searcher.today, self._current.copy()
        away = self._searcher.displaced(start) & self._may_return
        if homes := today[away].tolist():
            first, second = self._random.choices(homes, k=2)
            away &= (today == first) | (today == self._random.choice([first, second]))
            start[away] = today[away]
        uphill = self._moved == self._fewest and self._random.random() < _UPHILL_CHANCE
        self._try(start, self._moved + uphill, _KICK_PATIENCE)

    def _try(self, start: Seating, moves: int, patience: int) -> bool:
        found = self._searcher.search(start, self._services, patience, moves=moves)
        if found is not None:
            self._visit(found)
        return found is not None

    def _visit(self, seating: Seating) -> None:
        self._current, self._moved = seating, int(self._searcher.displaced(seating).sum())
        self._fewest = min(self._fewest, self._moved)
        to_beat = self._unordered[-1][0] if self._unordered else self._listed
        if self._moved < to_beat and self._moved <= self._searcher.most_moves:
            self._unordered.append((self._moved, seating))
            gain = min(self._listed, self._last_ordered) - self._moved
            if self._moved < _SMALL_GAIN or self._moved <= max(self._enough, gain * _SMALL_GAIN):
                self._order()

    def _order(self) -> None:
        """Takes the last of the unordered seatings that has an order, in growing strides."""
        candidates, self._unordered, back = self._unordered, [], 1
        if candidates:
            self._last_ordered = candidates[-1][0]
        while back <= len(candidates):
            seating = candidates[-back][1]
            listed = self._searcher.moves(seating)
            if listed is not None and listed < self._listed:
                self._best, self._listed = seating, listed
                return
            back *= 4
