"""Plays a draft under a network model, which gives its true times. C types are in evaluator.pxd."""

from __future__ import annotations

import math

from moorage.model.cluster import Contention
from moorage.network.traffic import Traffic
from moorage.search.arrays import ints, reals
from moorage.search.heaps import Heaps
from moorage.workflow.graph import Draft, Graph

_NEVER = math.inf


class Evaluator:
    """Reads the draft's nodes and order, and writes its times."""

    def __init__(self, graph: Graph, draft: Draft, model: Contention) -> None:
        self.graph, self.draft = graph, draft
        self._ideal = model is Contention.IDEAL
        self.traffic = Traffic(graph.routes, model, 0 if self._ideal else graph.edges)
        self.sequence = ints(graph.tasks)  # the tasks as they started
        self.cause = ints(graph.tasks)  # the task that each waited for last, or -1
        self.rank = ints(graph.tasks)  # in the draft's order
        self.arrived = reals(graph.edges)
        # Item t is the end of task t, and item tasks + t the time when it becomes ready.
        self._events = Heaps(1, 2 * graph.tasks)
        self._ready = Heaps(graph.nodes, graph.tasks)
        self._missing, self._due = ints(graph.tasks), reals(graph.tasks)
        self._follower = ints(graph.tasks)  # the next on its node
        self._free = ints((graph.nodes, graph.dims))
        self._last = ints(graph.nodes)  # the task that was last chained there, or last ended
        self._to_visit, self._listed = ints(graph.nodes), ints(graph.nodes)

    def begin(self) -> None:
        self._now = self.graph.now
        self.started, self.ended, self._stirred = 0, 0, 0
        self.traffic.restart(self._now)
        self._events.clear(0)
        for node in range(self.graph.nodes):
            self._ready.clear(node)
            self._last[node], self._listed[node] = -1, False
            for dim in range(self.graph.dims):
                self._free[node, dim] = self.graph.capacity[node, dim]
        for position in range(self.graph.tasks):
            task = self.draft.order[position]
            self.rank[task], self.cause[task], self._follower[task] = position, -1, -1
            self._due[task] = self.graph.release[task]
            self._missing[task] = 1 + self.graph.first_in[task + 1] - self.graph.first_in[task]
            if not self.draft.eager and task >= self.graph.loose:
                node = self.draft.node[task]
                if self._last[node] >= 0:
                    self._follower[self._last[node]] = task
                    self._missing[task] += 1
                self._last[node] = task
        for task in range(self.graph.tasks):
            self._satisfy(task, -1, self._now)

    def play(self, instants: int) -> bool:
        """Plays at most this many more, and says whether all tasks have ended."""
        for _ in range(instants):
            while self._stirred > 0:
                self._stirred -= 1
                self._dispatch(self._to_visit[self._stirred])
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
        """One of the things that the task waits for is there at that time."""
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
        if task < self.graph.loose:
            self._start(task)
        else:
            self._ready.push(self.draft.node[task], task, self.rank[task])
            self._stir(self.draft.node[task])

    def _stir(self, node: int) -> None:
        if not self._listed[node]:
            self._listed[node] = True
            self._to_visit[self._stirred] = node
            self._stirred += 1

    def _dispatch(self, node: int) -> None:
        while self._ready.top[node] >= 0 and self._fits(self._ready.top[node], node):
            task = self._ready.pop(node)
            if self._due[task] < self._now:
                self.cause[task] = self._last[node]
            self._start(task)
        self._listed[node] = False

    def _fits(self, task: int, node: int) -> bool:
        for dim in range(self.graph.dims):
            if max(0, self._free[node, dim]) < self.graph.demand[task, dim]:
                return False
        return True

    def _start(self, task: int) -> None:
        node = self.draft.node[task]
        self.sequence[self.started] = task
        self.started += 1
        self.draft.start[task] = self._now
        self.draft.end[task] = self._now + self.graph.seconds(task, node)
        self._events.push(0, task, self.draft.end[task])
        for dim in range(self.graph.dims):
            self._free[node, dim] -= self.graph.demand[task, dim]
        if self._follower[task] >= 0:
            self._satisfy(self._follower[task], task, self._now)

    def _end(self, task: int) -> None:
        node = self.draft.node[task]
        self.ended += 1
        self._last[node] = task
        for dim in range(self.graph.dims):
            self._free[node, dim] += self.graph.demand[task, dim]
        self._stir(node)
        for at in range(self.graph.first_out[task], self.graph.first_out[task + 1]):
            edge = self.graph.out[at]
            child = self.graph.child[edge]
            target, size = self.draft.node[child], self.graph.size[edge]
            if self._ideal or target == node or size == 0:
                self.arrived[edge] = self._now + self.graph.routes.seconds(node, target, size)
                self._satisfy(child, task, self.arrived[edge])
            else:
                turn = self.rank[child] * self.graph.edges + edge
                self.traffic.send(edge, node, target, size, turn)
