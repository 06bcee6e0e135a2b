"""Graham's list scheduling, which leaves no node idle while a task could use it."""

import heapq
from collections import defaultdict

import numpy as np

from moorage.workflow.columns import Tariff
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Draft
from moorage.workflow.listing import Frontier, finished, lister_for


def graham(encoding: Encoding) -> Draft:
    """The free task with the longest chain of work below it goes first. Data is not looked at."""
    return _Greedy(encoding).run()


class _Greedy:
    def __init__(self, encoding: Encoding) -> None:
        costs = encoding.columns.costs
        self._graph, self._frontier = encoding.graph, Frontier(encoding)
        self._lister = lister_for(encoding)
        self._lister.inserting = False
        self._key = (-encoding.bottom_levels(costs.mean, Tariff())).tolist()
        self._events = sorted((self._graph.release[t], False, t) for t in self._frontier.sources)
        self._free: list[tuple[float, int]] = []
        # Once a task does not fit, the others of its shape wait behind it.
        shapes = np.column_stack([costs.kind, costs.demand])
        self._shape = np.unique(shapes, axis=0, return_inverse=True)[1].ravel().tolist()
        self._behind: dict[int, list[tuple[float, int]]] = defaultdict(list)
        self._cores = costs.demand[:, 0].tolist()
        self._fewest = min(self._cores[self._graph.begun :], default=0)
        self._spare = costs.capacity[:, 0].tolist()
        self._open = {node for node, spare in enumerate(self._spare) if spare >= self._fewest}

    def run(self) -> Draft:
        while self._events:
            now = self._events[0][0]
            while self._events and self._events[0][0] <= now:
                self._handle(*heapq.heappop(self._events))
            self._fill(now)
        return finished(self._lister)

    def _handle(self, now: float, has_ended: bool, task: int) -> None:
        if has_ended:
            self._charge(task, -1)
            for child in self._frontier.freed_by(task):
                heapq.heappush(self._events, (max(now, self._graph.release[child]), False, child))
        elif task < self._graph.begun:
            self._started(task)
        else:
            heapq.heappush(self._free, (self._key[task], task))

    def _fill(self, now: float) -> None:
        misfits: dict[int, tuple[float, int]] = {}
        while self._free and self._open:
            _, task = entry = heapq.heappop(self._free)
            behind = self._behind[shape := self._shape[task]]
            if shape in misfits:
                heapq.heappush(behind, entry)
            elif (node := self._lister.fastest_idle(task, now)) < 0:
                misfits[shape] = entry
            else:
                self._lister.book(task, node, now)
                self._started(task)
                if behind:
                    heapq.heappush(self._free, heapq.heappop(behind))
        for entry in misfits.values():
            heapq.heappush(self._free, entry)

    def _started(self, task: int) -> None:
        self._charge(task, 1)
        heapq.heappush(self._events, (self._lister.draft.end[task], True, task))

    def _charge(self, task: int, sign: int) -> None:
        node = self._lister.draft.node[task]
        self._spare[node] -= sign * self._cores[task]
        if self._spare[node] >= self._fewest:
            self._open.add(node)
        else:
            self._open.discard(node)
