"""Kernel: tasks, edges and nodes as numbers, and a candidate schedule."""

from __future__ import annotations

import math

import numpy as np

from moorage.search.arrays import ints, ints_of, reals, reals_of
from moorage.search.heaps import Heaps
from moorage.workflow.arrays import ProblemArrays

_NEVER = math.inf
_ROUNDING = 1e-10


class Graph:
    """The tasks, edges and nodes of a problem. `ProblemArrays` describes the fields.

    Edges are numbered by child: those into task t are `range(first_in[t], first_in[t + 1])`, and
    those out of it are `out[first_out[t] : first_out[t + 1]]`.
    """

    def __init__(self, arrays: ProblemArrays) -> None:
        costs, network = arrays.costs, arrays.network
        self.tasks, self.edges = len(arrays.release), len(arrays.size)
        self.nodes, self.dims = costs.capacity.shape
        self.begun, self.first_pending, self.now = arrays.begun, arrays.first_pending, arrays.now
        self.release = reals_of(arrays.release)
        self.parent, self.child = ints_of(arrays.parent), ints_of(arrays.child)
        self.size = reals_of(arrays.size)
        self.first_in = ints_of(_firsts(arrays.child, self.tasks))
        self.first_out = ints_of(_firsts(arrays.parent, self.tasks))
        self.out = ints_of(arrays.by_parent)
        self.kind, self.given = ints_of(costs.kind), reals_of(costs.given)
        self.runtime, self.speed = reals_of(costs.runtime), reals_of(costs.speed)
        self.demand, self.capacity = ints_of(costs.demand), ints_of(costs.capacity)
        self.home = ints_of(costs.usable.argmax(axis=1)[costs.kind[: self.begun]])
        self.exclusive = costs.exclusive
        self.routes, self.uniform = network.routes, network.uniform
        self.mean_delay = reals_of(network.mean.seconds(arrays.size))
        self.topological = ints(self.tasks)
        self._sort()

    def seconds(self, task: int, node: int) -> float:
        """Return the task's runtime on the node, which is infinite where it cannot run."""
        given = self.given[self.kind[task], node]
        return given if given >= 0 else self.runtime[task] / self.speed[node]

    def delay(self, edge: int, source: int, target: int) -> float:
        """Return the seconds that the edge's data takes without contention."""
        if source == target:
            return 0.0
        if self.uniform:
            return self.mean_delay[edge]
        return self.routes.seconds(source, target, self.size[edge])

    def bottom_levels(
        self, seconds: memoryview[float], latency: float, per_byte: float
    ) -> memoryview[float]:
        """Return the longest chain from each task's start, if all data has these costs."""
        level = reals(self.tasks)
        for position in range(self.tasks - 1, -1, -1):
            task = self.topological[position]
            level[task] += seconds[task]
            for edge in range(self.first_in[task], self.first_in[task + 1]):
                delay = latency + self.size[edge] * per_byte if self.size[edge] > 0 else 0.0
                level[self.parent[edge]] = max(level[self.parent[edge]], delay + level[task])
        return level

    def heads(
        self,
        seconds: memoryview[float],
        local: memoryview[float],
        gather: memoryview[float],
        latency: float,
        per_byte: float,
    ) -> memoryview[float]:
        """Return a time before which each task cannot start, if no cost is below these.

        `local` is its time if it could use all cores of its node, and `gather` the time from the
        start of its first parent until it has all its data.
        """
        head = reals(self.tasks)
        parents = Heaps(1, self.tasks)
        for position in range(self.tasks):
            task = self.topological[position]
            start, first = self.release[task], _NEVER
            for edge in range(self.first_in[task], self.first_in[task + 1]):
                parent = self.parent[edge]
                end = head[parent] + seconds[parent]
                start, first = max(start, end), min(first, head[parent])
                if self.size[edge] > 0 and parent >= self.first_pending:
                    parents.push(0, parent, -(end + latency + self.size[edge] * per_byte))
            if gather[task] > 0:
                start = max(start, first + gather[task])
            head[task] = max(start, self._joined(parents, head, local))
        return head

    def _joined(self, parents: Heaps, head: memoryview[float], local: memoryview[float]) -> float:
        """Bound a start by the parents, which each send their data or run on the child's node.

        At best, those whose data would come last do the latter. The heap has them first.
        """
        best, first, work = _NEVER, _NEVER, 0.0
        while parents.top[0] >= 0:
            parent = parents.pop(0)
            first, work = min(first, head[parent]), work + local[parent]
            if first + work >= best:
                parents.clear(0)
            else:
                best = max(first + work, -parents.least(0))
        return best if best < _NEVER else 0.0

    def _sort(self) -> None:
        missing = ints_of(np.diff(self.first_in))
        known = 0
        for task in range(self.tasks):
            if missing[task] == 0:
                self.topological[known] = task
                known += 1
        for position in range(self.tasks):
            task = self.topological[position]
            for at in range(self.first_out[task], self.first_out[task + 1]):
                child = self.child[self.out[at]]
                missing[child] -= 1
                if missing[child] == 0:
                    self.topological[known] = child
                    known += 1


def _firsts(ends: np.ndarray, tasks: int) -> np.ndarray:
    return np.concatenate(([0], np.bincount(ends, minlength=tasks).cumsum()))


class Candidate:
    """A node for each task and an order of all tasks, parents first, with the times they give.

    Each node starts its tasks in that order. If the candidate is `eager`, a node instead starts the
    first of those that are ready.
    """

    def __init__(self, tasks: int) -> None:
        self.tasks = tasks
        self.eager = False
        self.value = _NEVER
        self.mean_term = _NEVER  # The mean over the workflows, which breaks ties.
        self.order, self.node = ints(tasks), ints(tasks, -1)
        self.start, self.end = reals(tasks), reals(tasks)

    def take(self, other: Candidate) -> None:
        self.eager, self.value, self.mean_term = other.eager, other.value, other.mean_term
        for task in range(self.tasks):
            self.order[task] = other.order[task]
            self.node[task] = other.node[task]
            self.start[task] = other.start[task]
            self.end[task] = other.end[task]

    def beats(self, other: Candidate) -> bool:
        if abs(self.value - other.value) > _ROUNDING * self.value:
            return self.value < other.value
        return self.mean_term < other.mean_term * (1 - _ROUNDING)

    def sort(self, spare: memoryview[int]) -> None:
        """Sort the order by start, with a stable merge sort that is quick on sorted runs."""
        width = 1
        while width < self.tasks:
            middle = width
            while middle < self.tasks:
                if self.start[self.order[middle - 1]] > self.start[self.order[middle]]:
                    self._merge(middle - width, middle, min(middle + width, self.tasks), spare)
                middle += 2 * width
            width *= 2

    def _merge(self, first: int, middle: int, last: int, spare: memoryview[int]) -> None:
        for position in range(first, middle):
            spare[position] = self.order[position]
        left, right = first, middle
        while left < middle:
            to = left + right - middle
            if right < last and self.start[self.order[right]] < self.start[spare[left]]:
                self.order[to] = self.order[right]
                right += 1
            else:
                self.order[to] = spare[left]
                left += 1

    def copy(self) -> Candidate:
        twin = Candidate(self.tasks)
        twin.take(self)
        return twin
