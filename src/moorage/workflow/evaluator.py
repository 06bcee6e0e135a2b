"""Kernel: simulates a candidate under a network model, which gives its true times."""

from __future__ import annotations

import math

from moorage.model.cluster import Contention
from moorage.network.traffic import Traffic
from moorage.search.arrays import ints, reals
from moorage.search.heaps import Heaps
from moorage.workflow.graph import Candidate, Graph

_NEVER = math.inf


class Evaluator:
    """Reads the candidate's nodes and order, and writes its times."""

    def __init__(self, graph: Graph, candidate: Candidate, model: Contention) -> None:
        self.graph, self.candidate = graph, candidate
        self._ideal = model is Contention.IDEAL
        self.traffic = Traffic(graph.routes, model, 0 if self._ideal else graph.edges)
        self.sequence = ints(graph.tasks)  # The tasks in the order of their starts.
        self.cause = ints(graph.tasks)  # The task that each waited for last, or -1.
        self.rank = ints(graph.tasks)  # Each task's position in the candidate's order.
        self.arrived = reals(graph.edges)
        # Item t is the end of task t, and item tasks + t the time when it becomes ready.
        self._events = Heaps(1, 2 * graph.tasks)
        self._ready = Heaps(graph.nodes, graph.tasks)
        self._missing, self._due = ints(graph.tasks), reals(graph.tasks)
        self._follower = ints(graph.tasks)  # The next task on each task's node.
        self._free = ints((graph.nodes, graph.dims))
        self._last = ints(graph.nodes)  # The task that was last chained there, or last ended.
        self._to_visit, self._is_marked = ints(graph.nodes), ints(graph.nodes)

    def begin(self) -> None:
        self._now = self.graph.now
        self.started, self.ended, self._visits = 0, 0, 0
        self.traffic.restart(self._now)
        self._events.clear(0)
        for node in range(self.graph.nodes):
            self._ready.clear(node)
            self._last[node], self._is_marked[node] = -1, False
            for dim in range(self.graph.dims):
                self._free[node, dim] = self.graph.capacity[node, dim]
        for position in range(self.graph.tasks):
            task = self.candidate.order[position]
            self.rank[task], self.cause[task], self._follower[task] = position, -1, -1
            self._due[task] = self.graph.release[task]
            self._missing[task] = 1 + self.graph.first_in[task + 1] - self.graph.first_in[task]
            if not self.candidate.eager and task >= self.graph.first_pending:
                node = self.candidate.node[task]
                if self._last[node] >= 0:
                    self._follower[self._last[node]] = task
                    self._missing[task] += 1
                self._last[node] = task
        for task in range(self.graph.tasks):
            self._satisfy(task, -1, self._now)

    def run(self, instants: int) -> bool:
        """Simulate at most this many more instants. Return whether all tasks have ended."""
        for _ in range(instants):
            while self._visits > 0:
                self._visits -= 1
                self._dispatch(self._to_visit[self._visits])
            if self.ended == self.graph.tasks:
                return True
            self._now = self._events.least(0)
            if not self._ideal:
                self._now = self.traffic.advance(self._now)
                edge = self.traffic.arrival()
                while edge >= 0:
                    self.arrived[edge] = self._now
                    self._satisfy(self.graph.child[edge], self.graph.parent[edge], self._now)
                    edge = self.traffic.arrival()
            while self._events.least(0) <= self._now:
                event = self._events.pop(0)
                if event < self.graph.tasks:
                    self._end(event)
                else:
                    self._enqueue(event - self.graph.tasks)
        return False

    def _satisfy(self, task: int, cause: int, time: float) -> None:
        """Note that one of the things that the task waits for is there at that time."""
        if time >= self._due[task] and cause >= 0:
            self._due[task], self.cause[task] = time, cause
        self._missing[task] -= 1
        if self._missing[task] > 0:
            return
        if self._due[task] > self._now:
            self._events.push(0, self.graph.tasks + task, self._due[task])
        else:
            self._enqueue(task)

    def _enqueue(self, task: int) -> None:
        if task < self.graph.first_pending:
            self._start(task)
        else:
            self._ready.push(self.candidate.node[task], task, self.rank[task])
            self._mark_to_visit(self.candidate.node[task])

    def _mark_to_visit(self, node: int) -> None:
        if not self._is_marked[node]:
            self._is_marked[node] = True
            self._to_visit[self._visits] = node
            self._visits += 1

    def _dispatch(self, node: int) -> None:
        while self._ready.top[node] >= 0 and self._fits(self._ready.top[node], node):
            task = self._ready.pop(node)
            if self._due[task] < self._now:
                self.cause[task] = self._last[node]
            self._start(task)
        self._is_marked[node] = False

    def _fits(self, task: int, node: int) -> bool:
        for dim in range(self.graph.dims):
            if max(0, self._free[node, dim]) < self.graph.demand[task, dim]:
                return False
        return True

    def _start(self, task: int) -> None:
        node = self.candidate.node[task]
        self.sequence[self.started] = task
        self.started += 1
        self.candidate.start[task] = self._now
        self.candidate.end[task] = self._now + self.graph.seconds(task, node)
        self._events.push(0, task, self.candidate.end[task])
        for dim in range(self.graph.dims):
            self._free[node, dim] -= self.graph.demand[task, dim]
        if self._follower[task] >= 0:
            self._satisfy(self._follower[task], task, self._now)

    def _end(self, task: int) -> None:
        node = self.candidate.node[task]
        self.ended += 1
        self._last[node] = task
        for dim in range(self.graph.dims):
            self._free[node, dim] += self.graph.demand[task, dim]
        self._mark_to_visit(node)
        for at in range(self.graph.first_out[task], self.graph.first_out[task + 1]):
            edge = self.graph.out[at]
            child = self.graph.child[edge]
            target, size = self.candidate.node[child], self.graph.size[edge]
            if self._ideal or target == node or size == 0:
                self.arrived[edge] = self._now + self.graph.routes.seconds(node, target, size)
                self._satisfy(child, task, self.arrived[edge])
            else:
                turn = self.rank[child] * self.graph.edges + edge
                self.traffic.send(edge, node, target, size, turn)
