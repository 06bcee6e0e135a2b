"""What list schedulers have in common."""

import heapq
import math
from collections.abc import Iterable

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.search.arrays import ints
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Draft, Graph
from moorage.workflow.lister import Lister

_PROBES = 50_000
"""How many pairs of task and node are tried between two chances for Ctrl-C."""


def lister_for(encoding: Encoding, graph: Graph | None = None) -> Lister:
    columns = encoding.columns
    latency, per_byte = columns.wires.most
    transfers = latency * len(columns.size) + per_byte * columns.size.sum()
    horizon = columns.release.max() + (columns.costs.most.sum() + transfers) / 100
    return Lister(graph or encoding.graph, Draft(encoding.graph.tasks), horizon)


def listed(lister: Lister, order: Ints, nodes: Ints | int = -1) -> Draft:
    """Books the tasks in this order, each on its node or, for -1, where it ends first."""
    draft, chunk = lister.draft, 1 + _PROBES // lister.graph.nodes
    np.asarray(draft.order)[:] = order
    np.asarray(draft.node)[:] = nodes
    lister.clear()
    for first in range(0, draft.tasks, chunk):
        lister.place_all(first, min(first + chunk, draft.tasks))
    result = draft.copy()
    result.sort(ints(draft.tasks))
    return result


def free_first(encoding: Encoding, priority: Floats) -> Ints:
    """The order that always takes the highest of the free tasks."""
    keys, frontier = (-priority).tolist(), Frontier(encoding)
    free, order = sorted((keys[task], task) for task in frontier.sources), []
    while free:
        order.append(heapq.heappop(free)[1])
        for child in frontier.freed_by(order[-1]):
            heapq.heappush(free, (keys[child], child))
    return np.array(order)


def finished(lister: Lister) -> Draft:
    """A copy of what is booked, in the order of its starts."""
    draft, order = lister.draft.copy(), np.asarray(lister.graph.topological)
    np.asarray(draft.order)[:] = order[np.argsort(np.asarray(draft.start)[order], kind="stable")]
    return draft


class Frontier:
    """Tells which tasks become free: all their parents have been dealt with."""

    def __init__(self, encoding: Encoding) -> None:
        columns, missing = encoding.columns, np.diff(encoding.graph.first_in)
        self.sources: list[int] = np.flatnonzero(missing == 0).tolist()
        self._missing: list[int] = missing.tolist()
        self._children: list[int] = columns.child[columns.by_parent].tolist()
        self._first: list[int] = np.asarray(encoding.graph.first_out).tolist()

    def freed_by(self, task: int) -> list[int]:
        freed = []
        for child in self._children[self._first[task] : self._first[task + 1]]:
            self._missing[child] -= 1
            if not self._missing[child]:
                freed.append(child)
        return freed


class IdleNodes:
    """The nodes by when they could start one more task like their last."""

    def __init__(self, encoding: Encoding, lister: Lister) -> None:
        costs = encoding.columns.costs
        useful = costs.usable[np.unique(costs.kind[encoding.graph.loose :])].any(axis=0)
        self._lister, self._speed = lister, costs.speed.tolist()
        self.since = [encoding.graph.now] * encoding.graph.nodes
        self._heap = sorted(self._entry(node) for node in np.flatnonzero(useful).tolist())

    def first(self) -> int:
        """The fastest of those that are idle first, or -1 if there is none."""
        while self._heap and self._heap[0][0] != self.since[self._heap[0][2]]:
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else -1

    def start_on(self, task: int, node: int) -> float:
        if node < 0:
            return math.inf
        return self._lister.start_on(task, node, self._lister.ready(task, node))

    def book(self, task: int, nodes: Iterable[int]) -> int:
        """On the one of these where it starts first; if it can use none, where it ends first."""
        start, node = min(((self.start_on(task, n), n) for n in nodes), key=lambda pair: pair[0])
        if start == math.inf:
            node = self._lister.best_node(task)
            start = self.start_on(task, node)
        self._lister.book(task, node, start)
        if task >= self._lister.graph.loose:
            self.since[node] = self._lister.start_on(task, node, start)
            heapq.heappush(self._heap, self._entry(node))
        return node

    def _entry(self, node: int) -> tuple[float, float, int]:
        return self.since[node], -self._speed[node], node
