"""Kernel: books one task after another, as if transfers never competed."""

from __future__ import annotations

import math

import cython

from moorage.search.arrays import ints, reals
from moorage.search.heaps import Heaps
from moorage.workflow.graph import Candidate, Graph

_NEVER = math.inf
_TIE = 1e-13
"""Ends that differ by less than this part differ only by rounding."""
_LOOKS = 300_000_000
"""The most looks at spans for a graph. Above some 10,000 tasks, the oldest gaps are given up."""


class Calendar:
    """What each node has free over time, as a linked list of spans. Span n begins node n's."""

    def __init__(self, graph: Graph) -> None:
        spans = graph.nodes + 2 * graph.tasks
        self._graph = graph
        self.effort = 0
        self._time, self._free = reals(spans), ints((spans, graph.dims))
        self._next, self._previous = ints(spans), ints(spans)
        self._last, self._finger = ints(graph.nodes), ints(graph.nodes)
        self._oldest, self._open = ints(graph.nodes), ints(graph.nodes)
        self._most_open = max(64, _LOOKS // (graph.tasks * graph.nodes))

    def clear(self) -> None:
        self._used: int = self._graph.nodes
        for node in range(self._graph.nodes):
            self._time[node], self._next[node] = -_NEVER, -1
            self._last[node], self._finger[node] = node, node
            self._oldest[node], self._open[node] = node, 1
            for dim in range(self._graph.dims):
                self._free[node, dim] = self._graph.capacity[node, dim]

    def earliest(self, task: int, node: int, start: float, length: float, too_late: float) -> float:
        """Return the first time from `start` with room for so long, or one from `too_late` on."""
        span = self._last[node]
        if start >= self._time[span]:
            return start
        before = self._previous[span]
        if start + length > self._time[before] and not self._holds(before, task):
            return self._time[span]
        start = max(start, self._time[self._oldest[node]])
        span = self._span_at(node, start)
        while self._next[span] >= 0 and start < too_late:
            self.effort += 1
            until = self._time[self._next[span]]
            if not self._holds(span, task):
                start = until
            elif start + length <= until:
                break
            span = self._next[span]
        return start

    def book(self, task: int, node: int, start: float, end: float) -> None:
        self.effort += 3
        first = self._split(node, start)
        after = self._split(node, end)
        span = first
        while span != after:
            for dim in range(self._graph.dims):
                self._free[span, dim] -= self._graph.demand[task, dim]
            span = self._next[span]
        self._merge(node, after)
        if first != after:
            self._merge(node, first)
        while self._open[node] > self._most_open and self._oldest[node] != self._last[node]:
            self._oldest[node] = self._next[self._oldest[node]]
            self._open[node] -= 1

    def _holds(self, span: int, task: int) -> bool:
        for dim in range(self._graph.dims):
            if max(0, self._free[span, dim]) < self._graph.demand[task, dim]:
                return False
        return True

    def _span_at(self, node: int, time: float) -> int:
        """Find the span with this time. Most are at the end, or near the last one found."""
        span = self._last[node]
        if self._time[span] > time:
            span = self._finger[node]
            while self._time[span] > time:
                span = self._previous[span]
                self.effort += 1
            while self._time[self._next[span]] <= time:
                span = self._next[span]
            self._finger[node] = span
        return span

    def _split(self, node: int, time: float) -> int:
        """Return the span that begins at this time, splitting one if need be."""
        span = self._span_at(node, time)
        if self._time[span] == time:
            return span
        new, following = self._used, self._next[span]
        self._used += 1
        self._open[node] += 1
        self._time[new], self._previous[new], self._next[new] = time, span, following
        self._next[span] = new
        if following < 0:
            self._last[node] = new
        else:
            self._previous[following] = new
        for dim in range(self._graph.dims):
            self._free[new, dim] = self._free[span, dim]
        return new

    def _merge(self, node: int, span: int) -> None:
        """Join a span to the one before if they are alike, so that a busy stretch is one step."""
        before, following = self._previous[span], self._next[span]
        for dim in range(self._graph.dims):
            if self._free[span, dim] != self._free[before, dim]:
                return
        self._next[before] = following
        if following < 0:
            self._last[node] = before
        else:
            self._previous[following] = before
        if self._finger[node] == span:
            self._finger[node] = before
        if self._oldest[node] == span:
            self._oldest[node] = before
        self._open[node] -= 1


class ListScheduler:
    """Writes nodes and times into `candidate`. A task's parents must be booked before it."""

    def __init__(self, graph: Graph, candidate: Candidate, horizon: float) -> None:
        self.graph, self.candidate = graph, candidate
        self.calendar = Calendar(graph)
        self.inserting = True  # Whether a task may go before one that is already booked.
        self.delay_factor = 1.0  # A factor on every transfer's time.
        # A task of no length needs room too, so it is booked for an instant.
        self._instant = 1e-12 * max(horizon, 1.0)
        self._last_start = reals(graph.nodes)
        self._found, self._last_arrival = 0.0, 0.0  # What `best_node` and `last_sender` saw.
        self.clear()

    def clear(self) -> None:
        """Unbook all but the tasks that have begun."""
        self.calendar.clear()
        for node in range(self.graph.nodes):
            self._last_start[node] = 0.0
        for task in range(self.graph.begun):
            self.book(task, self.graph.home[task], self.graph.now)

    def ready(self, task: int, node: int) -> float:
        """Return when all of the task's data could be on that node."""
        time = self.graph.release[task]
        for edge in range(self.graph.first_in[task], self.graph.first_in[task + 1]):
            parent = self.graph.parent[edge]
            delay = self.graph.delay(edge, self.candidate.node[parent], node)
            time = max(time, self.candidate.end[parent] + self.delay_factor * delay)
        return time

    def start_on(self, task: int, node: int, ready: float) -> float:
        """Return the task's earliest start there, which is infinite where it cannot run."""
        length = self.graph.seconds(task, node)
        return self._start(task, node, ready, length, _NEVER) if length < _NEVER else _NEVER

    def best_node(self, task: int) -> int:
        """Return the first of the nodes where the task ends soonest."""
        # Where all routes are alike, the last data to come decides for all nodes but its sender.
        sender = self.last_sender(task) if self.graph.uniform else -1
        elsewhere = max(self.graph.release[task], self._last_arrival)
        chosen, soonest = -1, _NEVER
        self.calendar.effort += self.graph.nodes
        for node in range(self.graph.nodes):
            length = self.graph.seconds(task, node)
            if length == _NEVER:
                continue
            ready = elsewhere if self.graph.uniform and node != sender else self.ready(task, node)
            if ready + length < soonest:
                start = self._start(task, node, ready, length, soonest - length)
                if start + length < soonest * (1 - _TIE):
                    chosen, soonest, self._found = node, start + length, start
        return chosen

    def fastest_idle(self, task: int, now: float) -> int:
        """Return the fastest node that has room for the task now, or -1."""
        chosen, least = -1, _NEVER
        for node in range(self.graph.nodes):
            length = self.graph.seconds(task, node)
            if length < least and self._start(task, node, now, length, _NEVER) <= now:
                chosen, least = node, length
        return chosen

    def last_sender(self, task: int) -> int:
        """Return the node of the parent whose data would come last on a mean route, or -1."""
        last, latest = -1, -_NEVER
        for edge in range(self.graph.first_in[task], self.graph.first_in[task + 1]):
            parent = self.graph.parent[edge]
            arrival = self.candidate.end[parent] + self.delay_factor * self.graph.mean_delay[edge]
            if arrival > latest:
                last, latest = self.candidate.node[parent], arrival
        self._last_arrival = latest
        return last

    def book(self, task: int, node: int, start: float) -> None:
        end = start + max(self.graph.seconds(task, node), self._instant)
        self.candidate.node[task] = node
        self.candidate.start[task], self.candidate.end[task] = start, end
        self.calendar.book(task, node, start, end)
        if task >= self.graph.first_pending:
            self._last_start[node] = start

    def place(self, task: int) -> None:
        """Book a task as early as can be: on the candidate's node, or the best if that is -1."""
        node = self.candidate.node[task]
        if task < self.graph.begun:
            return
        if node < 0:
            node = self.best_node(task)
            self.book(task, node, self._found)
        else:
            self.book(task, node, self.start_on(task, node, self.ready(task, node)))

    def place_all(self, first: int, last: int) -> None:
        """Place this part of the candidate's order."""
        with cython.nogil:
            for position in range(first, last):
                self.place(self.candidate.order[position])

    def place_soonest(self, free: Heaps) -> int:
        """Take from the heap the task that can end first, and book it.

        Its keys are ends that were once possible. They only grow, so few need another look.
        """
        while True:
            task = free.pop(0)
            if task < self.graph.begun:
                return task
            node = self.best_node(task)
            end = self._found + self.graph.seconds(task, node)
            if end <= free.least(0):
                self.book(task, node, self._found)
                return task
            free.push(0, task, end)

    def _start(self, task: int, node: int, ready: float, length: float, too_late: float) -> float:
        if not self.inserting and task >= self.graph.first_pending:
            ready = max(ready, self._last_start[node])
        return self.calendar.earliest(task, node, ready, max(length, self._instant), too_late)
