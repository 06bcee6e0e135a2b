"""What is left under each limit on running jobs. C types are in ceilings.pxd."""

from __future__ import annotations

from collections.abc import Sequence

from moorage.batch.room import Shapes
from moorage.search.arrays import ints, padded


class Ceilings:
    """A job is under a stack of ceilings: a list linked through `below`. Stack 0 is empty."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.size = 0
        self.most_jobs = ints(1)
        self.jobs = ints(1)
        self.left = ints((1, shapes.dims))
        self.stacks = 1
        self.top = ints(1)
        self.below = ints(1)

    def add(self, jobs: int, amounts: Sequence[int]) -> int:
        ceiling = self.size
        if ceiling == len(self.jobs):
            self.most_jobs = padded(self.most_jobs, 2 * ceiling)
            self.jobs = padded(self.jobs, 2 * ceiling)
            self.left = padded(self.left, 2 * ceiling)
        self.most_jobs[ceiling] = jobs
        for dim in range(self.shapes.dims):
            self.left[ceiling, dim] = amounts[dim]
        self.size += 1
        return ceiling

    def stack(self, ceiling: int, below: int) -> int:
        stack = self.stacks
        if stack == len(self.top):
            self.top = padded(self.top, 2 * stack)
            self.below = padded(self.below, 2 * stack)
        self.top[stack] = ceiling
        self.below[stack] = below
        self.stacks += 1
        return stack

    def in_the_way(self, stack: int, shape: int) -> int:
        """The first ceiling that one more such job would break, or -1.

        A job is never in its own way: a log can hold one that today's limits would refuse.
        """
        while stack != 0:
            ceiling = self.top[stack]
            if self.jobs[ceiling] > 0 and not self._has_room(ceiling, shape):
                return ceiling
            stack = self.below[stack]
        return -1

    def charge(self, stack: int, shape: int, jobs: int) -> None:
        while stack != 0:
            ceiling = self.top[stack]
            self.jobs[ceiling] += jobs
            for dim in range(self.shapes.dims):
                self.left[ceiling, dim] -= jobs * self._total(shape, dim)
            stack = self.below[stack]

    def _has_room(self, ceiling: int, shape: int) -> bool:
        for dim in range(self.shapes.dims):
            if self._total(shape, dim) > max(0, self.left[ceiling, dim]):
                return False
        return self.jobs[ceiling] < self.most_jobs[ceiling]

    def _total(self, shape: int, dim: int) -> int:
        return self.shapes.demand[shape, dim] * self.shapes.count[shape]
