"""Items by their times, the earliest on top. C types are in heap.pxd."""

from __future__ import annotations

import math

from moorage.search.arrays import ints, padded, reals

NEVER = math.inf


class Heap:
    def __init__(self, room: int) -> None:
        self.time = reals(room)
        self.item = ints(room)
        self.size = 0

    def make_room_for(self, items: int) -> None:
        self.time = padded(self.time, items)
        self.item = padded(self.item, items)

    def earliest(self) -> float:
        return self.time[0] if self.size > 0 else NEVER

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
