"""What each node will have free, from now on, for one pass.

A node's future is a linked list of spans. Span n is the first of node n, and the last has no end.
"""

from __future__ import annotations

import math

import cython

from moorage.batch.free_capacity import Claim, FreeCapacity, Shapes
from moorage.search.arrays import ints, padded, reals
from moorage.search.heaps import Heap

NEVER = math.inf
ROUNDING = 1e-9


class AvailabilityProfile:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.now = self.horizon = 0.0
        self.size = 0
        self.until = reals(2 * shapes.nodes)
        self.next = ints(2 * shapes.nodes)
        self.free = ints((2 * shapes.nodes, shapes.dims))
        # For each node, in the search for a job's earliest time:
        self.cursor = ints(shapes.nodes)
        self.offer = ints(shapes.nodes)  # no fewer than the seats that it has by now
        self.is_listed = ints(shapes.nodes)
        self.listed = ints(shapes.nodes)  # in the order of their first offers
        self.listed_count = 0
        self.hopes = Heap(shapes.nodes)  # when each may have more
        self.hope = 0.0

    def begin(self, room: FreeCapacity, now: float, horizon: float) -> None:
        """No start is looked for beyond the horizon."""
        self.now = now
        self.horizon = horizon
        self.size = self.shapes.nodes
        for node in range(self.shapes.nodes):
            self.until[node] = NEVER
            self.cursor[node] = node
            for dim in range(self.shapes.dims):
                self.free[node, dim] = room.cells[node * self.shapes.dims + dim]

    def release(self, shape: int, node: int, members: int, time: float) -> None:
        """Free seats for good. This follows `begin`, and its times never go back."""
        span = self.cursor[node]
        if self.until[span] < time:
            span = self.next[span]
            self.cursor[node] = span
        self._cut(span, time)
        self._charge(self.next[span], shape, -members)

    def book(self, shape: int, node: int, members: int, start: float, end: float) -> None:
        """Take seats for a time. With no members, take the whole node."""
        span = node
        if start > self.now:
            while self.until[span] < start:
                span = self.next[span]
            self._cut(span, start)
            span = self.next[span]
        while self.until[span] < end:
            self._charge(span, shape, members)
            span = self.next[span]
        self._cut(span, end)
        self._charge(span, shape, members)

    def holds(self, shape: int, end: float) -> bool:
        """Whether there are seats for the shape from now until then."""
        missing = self.shapes.count[shape]
        for at in range(self.shapes.zone_start[shape], self.shapes.zone_end[shape]):
            span = self.shapes.zone_node[at]
            seats = self._seats(span, shape)
            while seats > 0 and self.until[span] + ROUNDING < end:
                span = self.next[span]
                seats = min(seats, self._seats(span, shape))
            missing -= seats
            if missing <= 0:
                return True
        return False

    def lower(self, room: FreeCapacity, end: float) -> None:
        """Leave in the room only what stays free until then."""
        for node in range(self.shapes.nodes):
            span = node
            while True:
                for dim in range(self.shapes.dims):
                    cell = node * self.shapes.dims + dim
                    room.cells[cell] = min(room.cells[cell], self.free[span, dim])
                if self.until[span] + ROUNDING >= end:
                    break
                span = self.next[span]
        room.count_cores()

    def earliest(self, shape: int, length: float, time: float, claim: Claim) -> float:
        """The first time, from that one on, with seats for so long. They go into the claim."""
        self.hopes.size = self.listed_count = offered = 0
        for at in range(self.shapes.zone_start[shape], self.shapes.zone_end[shape]):
            node = self.shapes.zone_node[at]
            self.cursor[node] = node
            self.offer[node] = self.is_listed[node] = 0
            offered += self._ask(node, shape, time, length)
            if offered >= self.shapes.count[shape]:
                break
        while True:
            if offered >= self.shapes.count[shape]:
                offered = self._confirm(shape, time, length, claim)
                if offered >= self.shapes.count[shape]:
                    return time
            if self.hopes.size == 0:
                return NEVER
            time = self.hopes.earliest()
            offered += self._ask(self.hopes.pop(), shape, time, length)

    def _ask(self, node: int, shape: int, time: float, length: float) -> int:
        """Return by how much the node's offer has changed."""
        before = self.offer[node]
        self.offer[node] = self._look(node, shape, time, length)
        if self.hope <= self.horizon and self.hope != NEVER:
            self.hopes.push(node, self.hope)
        if self.offer[node] > 0 and not self.is_listed[node]:
            self.is_listed[node] = True
            self.listed[self.listed_count] = node
            self.listed_count += 1
        return self.offer[node] - before

    def _confirm(self, shape: int, time: float, length: float, claim: Claim) -> int:
        """An offer shrinks as the job slides into a booking. Idle nodes are claimed last."""
        claim.size = 0
        offered = 0
        for at in range(self.listed_count - 1, -1, -1):
            node = self.listed[at]
            if self.offer[node] > 0:
                self.offer[node] = self._look(node, shape, time, length)
            members = min(self.offer[node], self.shapes.count[shape] - offered)
            if members > 0:
                claim.add(node, members)
            offered += self.offer[node]
        return offered

    def _look(self, node: int, shape: int, time: float, length: float) -> int:
        """The node's seats from that time for so long. It has no more before `self.hope`."""
        while self.until[self.cursor[node]] <= time:
            self.cursor[node] = self.next[self.cursor[node]]
        span = self.cursor[node]
        fewest = self.shapes.count[shape]
        useful = fewest if self.shapes.nodes == 1 else 1
        start = time
        while True:
            seats = self._seats(span, shape)
            if seats < useful:
                start = self.until[span]
            elif seats <= fewest:
                fewest = seats
                self.hope = self.until[span]
            if self.until[span] + ROUNDING >= start + length or start > self.horizon:
                break
            span = self.next[span]
        if start == time:
            return fewest
        self.hope = start
        return 0

    def _seats(self, span: int, shape: int) -> int:
        if self.free[span, 0] < 0:
            return 0
        seats = self.shapes.count[shape]
        for dim in range(self.shapes.dims):
            demand = self.shapes.demand[shape, dim]
            if demand > 0 and self.free[span, dim] < seats * demand:
                if self.free[span, dim] < demand:
                    return 0
                seats = self.free[span, dim] // demand
        return seats

    def _charge(self, span: int, shape: int, members: int) -> None:
        if members == 0:
            self.free[span, 0] = -1
        for dim in range(self.shapes.dims):
            self.free[span, dim] -= members * self.shapes.demand[shape, dim]

    def _cut(self, span: int, time: float) -> None:
        """Make a span end at a time within it."""
        if self.until[span] != time:
            self._split(span, time)

    def _split(self, span: int, time: float) -> None:
        if self.size == len(self.until):
            with cython.gil:
                self._double()
        rest = self.size
        self.size += 1
        self.until[rest] = self.until[span]
        self.next[rest] = self.next[span]
        for dim in range(self.shapes.dims):
            self.free[rest, dim] = self.free[span, dim]
        self.until[span] = time
        self.next[span] = rest

    def _double(self) -> None:
        self.until = padded(self.until, 2 * self.size)
        self.next = padded(self.next, 2 * self.size)
        self.free = padded(self.free, 2 * self.size)
