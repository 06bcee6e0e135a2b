"""Kernel: the random changes that annealing makes to a candidate."""

from __future__ import annotations

import math

from moorage.search.arrays import ints
from moorage.search.rng import Rng
from moorage.workflow.graph import Candidate, Graph

_NEVER = math.inf

# Of a hundred changes, those below each number are of that kind, and the rest are swaps.
_SHIFTS, _REPLANS, _EXCHANGES, _MOVES = 20, 26, 31, 66


class Neighborhood:
    """Changes a candidate in place. The caller restores it to how it was last analyzed."""

    def __init__(self, graph: Graph, candidate: Candidate, rng: Rng) -> None:
        self._graph, self._candidate, self._rng = graph, candidate, rng
        self.unplaced = False  # True if the last change left some nodes to be chosen.
        self._position = ints(graph.tasks)
        self._chain, self._length = ints(graph.tasks), 0  # The critical tasks.
        self._group = ints(graph.tasks)
        self._marked, self._mark = ints(graph.tasks), 0

    def analyze(self, last: int) -> None:
        """Sort the candidate by start, and find the critical chain that ends with `last`."""
        self._candidate.sort(self._group)
        for position in range(self._graph.tasks):
            self._position[self._candidate.order[position]] = position
        self._length = 0
        while last >= 0:
            if last >= self._graph.first_pending:
                self._chain[self._length] = last
                self._length += 1
            last = self._cause(last)

    def change(self) -> bool:
        """Make one change. Return False if it came to nothing, or to something illegal."""
        task, kind = self._some_task(), self._rng.below(100)
        self.unplaced = _SHIFTS <= kind < _REPLANS
        if kind < _SHIFTS:
            return self._shift(task, self._somewhere(task))
        if self.unplaced:
            return self._replan(task)
        home, node = self._candidate.node[task], self._some_node(task)
        if node == home:
            return False
        if kind < _EXCHANGES:
            return self._exchange(task, node)
        heavy = self._some_size(task)
        if kind < _MOVES:
            if self._coin():
                self._shift(task, self._somewhere(task))
            return self._move(task, node, heavy)
        other = self._task_on(node, self._somewhere(task))
        if other < 0 or not self._move(task, node, heavy):
            return False
        return self._move(other, home, heavy if self._coin() else self._some_size(other))

    def _shift(self, task: int, goal: int) -> bool:
        """Move a task in the order, with the ancestors or descendants that it would pass."""
        position = self._position[task]
        step = 1 if goal > position else -1
        self._mark += 1
        self._marked[task] = self._mark
        held, to = 0, position
        while position != goal + step:
            other = self._candidate.order[position]
            position += step
            if self._marked[other] != self._mark:
                self._candidate.order[to] = other
                to += step
                continue
            self._group[held] = other
            held += 1
            for at in range(self._degree(other)):
                edge = self._edge(other, at)
                ahead = self._graph.child[edge] if step > 0 else self._graph.parent[edge]
                self._marked[ahead] = self._mark
        for at in range(held):
            self._candidate.order[to + at * step] = self._group[at]
        return to != self._position[task]

    def _replan(self, task: int) -> bool:
        """Shift a task, and unassign the tasks that it passed and some later ones."""
        goal, node = self._somewhere(task), self._some_node(task)
        self._shift(task, goal)
        last = max(goal, self._position[task]) + self._distance()
        if last > self._graph.tasks or self._rng.below(3) == 0:
            last = self._graph.tasks
        for position in range(min(goal, self._position[task]), last):
            if self._candidate.order[position] >= self._graph.first_pending:
                self._candidate.node[self._candidate.order[position]] = -1
        return self._coin() or self._assign(task, node)

    def _exchange(self, task: int, node: int) -> bool:
        """Let its node and this one trade their tasks up to it, from it on, or for a while."""
        home, first, last = self._candidate.node[task], self._position[task], self._graph.tasks
        if self._rng.below(3) == 0:
            first, last = 0, first + 1
        elif self._coin():
            last = min(last, first + 1 + self._distance())
        for position in range(first, last):
            other = self._candidate.order[position]
            old = self._candidate.node[other]
            traded = other >= self._graph.first_pending and old in (home, node)
            if traded and not self._assign(other, home + node - old):
                return False
        return True

    def _move(self, task: int, node: int, heavy: float) -> bool:
        """Move a task, with those on its node that edges of at least this size tie to it."""
        home = self._candidate.node[task]
        if not self._assign(task, node):
            return False
        self._group[0] = task
        size, done = 1, 0
        # A task with many edges would bring its whole node along, so half the time it may stay.
        hubs_stay = self._coin()
        while done < size and heavy < _NEVER:
            member = self._group[done]
            done += 1
            for at in range(self._degree(member)):
                edge = self._edge(member, at)
                other = self._graph.parent[edge] + self._graph.child[edge] - member
                if (
                    self._graph.size[edge] >= heavy
                    and self._candidate.node[other] == home
                    and other >= self._graph.first_pending
                    and not (hubs_stay and self._rng.below(self._degree(other) + 1) >= 3)
                    and self._assign(other, node)
                ):
                    self._group[size] = other
                    size += 1
        return True

    def _assign(self, task: int, node: int) -> bool:
        if node == self._candidate.node[task] or self._graph.seconds(task, node) == _NEVER:
            return False
        self._candidate.node[task] = node
        return True

    def _cause(self, task: int) -> int:
        """Return the task that it most likely waited for, or -1."""
        node, start = self._candidate.node[task], self._candidate.start[task]
        cause, latest = -1, -_NEVER
        for edge in range(self._graph.first_in[task], self._graph.first_in[task + 1]):
            parent = self._graph.parent[edge]
            delay = self._graph.delay(edge, self._candidate.node[parent], node)
            arrival = self._candidate.end[parent] + delay
            if arrival > latest:
                cause, latest = parent, arrival
        if latest < start:
            for position in range(self._position[task] - 1, -1, -1):
                other = self._candidate.order[position]
                if self._candidate.node[other] == node and self._candidate.end[other] <= start:
                    return other if self._candidate.end[other] == start else cause
        return cause

    def _coin(self) -> bool:
        return self._rng.below(2) == 0

    def _some_task(self) -> int:
        if self._length > 0 and self._coin():
            return self._chain[self._rng.below(self._length)]
        first = self._graph.first_pending
        return first + self._rng.below(self._graph.tasks - first)

    def _some_node(self, task: int) -> int:
        """Draw the node of a parent or a child, or any node."""
        if self._degree(task) > 0 and self._coin():
            edge = self._edge(task, self._rng.below(self._degree(task)))
            node = self._candidate.node[self._graph.parent[edge] + self._graph.child[edge] - task]
            if node != self._candidate.node[task]:
                return node
        return self._rng.below(self._graph.nodes)

    def _some_size(self, task: int) -> float:
        """Draw about the size of one of its edges, or more than any."""
        if self._degree(task) == 0 or self._coin():
            return _NEVER
        edge = self._edge(task, self._rng.below(self._degree(task)))
        return self._graph.size[edge] * (32 + self._rng.below(33)) / 64

    def _distance(self) -> int:
        """Draw a distance in the order. Short ones are more likely."""
        reach = self._graph.tasks
        while reach > 2 * self._graph.nodes and self._rng.below(3):
            reach //= 2
        return 1 + self._rng.below(reach)

    def _somewhere(self, task: int) -> int:
        position = self._position[task] + (1 if self._coin() else -1) * self._distance()
        return max(0, min(position, self._graph.tasks - 1))

    def _task_on(self, node: int, position: int) -> int:
        """Return the node's next task before or after this position, or -1."""
        step = 1 if self._coin() else self._graph.tasks - 1
        for _ in range(self._graph.tasks):
            task = self._candidate.order[position]
            if self._candidate.node[task] == node and task >= self._graph.first_pending:
                return task
            position = (position + step) % self._graph.tasks
        return -1

    def _degree(self, task: int) -> int:
        entering = self._graph.first_in[task + 1] - self._graph.first_in[task]
        return entering + self._graph.first_out[task + 1] - self._graph.first_out[task]

    def _edge(self, task: int, at: int) -> int:
        entering = self._graph.first_in[task + 1] - self._graph.first_in[task]
        if at < entering:
            return self._graph.first_in[task] + at
        return self._graph.out[self._graph.first_out[task] + at - entering]
