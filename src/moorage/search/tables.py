"""Containers of integers that compiled searches can use without the GIL. None of them grows."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, chain

_EMPTY = -1
_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 0xFFFFFFFFFFFFFFFF


class Rows:
    """Lists laid end to end: row `i` is `items[start[i] : start[i + 1]]`."""

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        self.start = array("i", accumulate(map(len, rows), initial=0))
        self.items = array("i", chain.from_iterable(rows))

    def length(self, row: int) -> int:
        return self.start[row + 1] - self.start[row]

    def has(self, row: int, item: int) -> bool:
        for at in range(self.start[row], self.start[row + 1]):  # noqa: SIM110
            if self.items[at] == item:
                return True
        return False


class Pool:
    """A set of numbers below `bound`. Its members are `items[:size]`, to be drawn from."""

    def __init__(self, bound: int) -> None:
        self.size = 0
        self.items = array("i", [0]) * bound
        self._position = array("i", [_EMPTY]) * bound

    def has(self, item: int) -> bool:
        return self._position[item] != _EMPTY

    def add(self, item: int) -> None:
        if not self.has(item):
            self._position[item] = self.size
            self.items[self.size] = item
            self.size += 1

    def discard(self, item: int) -> None:
        if self.has(item):
            self.size -= 1
            last = self.items[self.size]
            self.items[self._position[item]] = last
            self._position[last] = self._position[item]
            self._position[item] = _EMPTY


class Tally:
    """A sparse table of counts, of which at most `most` are ever other than zero at once."""

    def __init__(self, most: int) -> None:
        # At most a quarter full, so that a lookup of what is absent seldom probes twice.
        bits = (4 * most + 1).bit_length()
        self._shift, self._last = 64 - bits, (1 << bits) - 1
        self._keys = array("q", [_EMPTY]) * (self._last + 1)
        self._counts = array("i", [0]) * (self._last + 1)

    def get(self, row: int, column: int) -> int:
        slot = self._find(row, column)
        return 0 if self._keys[slot] == _EMPTY else self._counts[slot]

    def add(self, row: int, column: int, change: int) -> None:
        slot = self._find(row, column)
        self._keys[slot] = row << 32 | column
        self._counts[slot] += change
        if self._counts[slot] == 0:
            self._vacate(slot)

    def _home(self, key: int) -> int:
        return ((key * _GOLDEN) & _MASK) >> self._shift

    def _find(self, row: int, column: int) -> int:
        key = row << 32 | column
        slot = self._home(key)
        while self._keys[slot] != key and self._keys[slot] != _EMPTY:
            slot = (slot + 1) & self._last
        return slot

    def _vacate(self, hole: int) -> None:
        """Move later keys back into the hole, so that no probe ends before its key."""
        slot = (hole + 1) & self._last
        while self._keys[slot] != _EMPTY:
            if (slot - self._home(self._keys[slot])) & self._last >= (slot - hole) & self._last:
                self._keys[hole], self._counts[hole] = self._keys[slot], self._counts[slot]
                hole = slot
            slot = (slot + 1) & self._last
        self._keys[hole], self._counts[hole] = _EMPTY, 0
