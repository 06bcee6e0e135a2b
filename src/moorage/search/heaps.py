"""Kernel: priority queues for compiled code."""

import math

from moorage.search.arrays import ints, padded, reals

_NEVER = math.inf


class Heap:
    """A binary heap of items by their times, the earliest on top. Equal times have no order."""

    def __init__(self, room: int) -> None:
        self.time = reals(room)
        self.item = ints(room)
        self.size = 0

    def make_room_for(self, items: int) -> None:
        self.time = padded(self.time, items)
        self.item = padded(self.item, items)

    def earliest(self) -> float:
        return self.time[0] if self.size > 0 else _NEVER

    def push(self, item: int, time: float) -> None:
        at = self.size
        self.size += 1
        while at > 0 and self.time[(at - 1) >> 1] > time:
            at = self._fill((at - 1) >> 1, at)
        self.time[at] = time
        self.item[at] = item

    def pop(self) -> int:
        item = self.item[0]
        self.size -= 1
        last = self.size
        at = 0
        while 2 * at + 1 < last:
            child = 2 * at + 1
            child += self.time[child + 1] < self.time[child]
            if self.time[child] >= self.time[last]:
                break
            at = self._fill(child, at)
        self._fill(last, at)
        return item

    def _fill(self, source: int, hole: int) -> int:
        """Move an entry into the hole, and return the hole that it leaves."""
        self.time[hole] = self.time[source]
        self.item[hole] = self.item[source]
        return source


class Heaps:
    """Skew heaps that share numbered items, so a thousand queues take no more room than one.

    An item is in at most one heap. The lowest key comes first, and then the lowest number.
    """

    def __init__(self, heaps: int, items: int) -> None:
        self.top = ints(heaps, -1)
        self._key = reals(items)
        self._left = ints(items)
        self._right = ints(items)

    def grow(self, heaps: int, items: int) -> None:
        self.top = padded(self.top, heaps, -1)
        self._key = padded(self._key, items)
        self._left = padded(self._left, items)
        self._right = padded(self._right, items)

    def least(self, heap: int) -> float:
        """Return the key of the heap's top, which is infinite if the heap is empty."""
        return _NEVER if self.top[heap] < 0 else self._key[self.top[heap]]

    def push(self, heap: int, item: int, key: float) -> None:
        self._key[item] = key
        self._left[item] = -1
        self._right[item] = -1
        self.top[heap] = self._meld(self.top[heap], item)

    def pop(self, heap: int) -> int:
        item = self.top[heap]
        self.top[heap] = self._meld(self._left[item], self._right[item])
        return item

    def clear(self, heap: int) -> None:
        self.top[heap] = -1

    def _precedes(self, one: int, other: int) -> bool:
        if self._key[one] == self._key[other]:
            return one < other
        return self._key[one] < self._key[other]

    def _meld(self, one: int, other: int) -> int:
        """Merge the right spines, and swap the children of each item on the way."""
        if one < 0 or other < 0:
            return max(one, other)
        if self._precedes(other, one):
            one, other = other, one
        root = one
        while True:
            below = self._right[one]
            self._right[one] = self._left[one]
            if below < 0:
                self._left[one] = other
                return root
            if self._precedes(other, below):
                below, other = other, below
            self._left[one] = below
            one = below
