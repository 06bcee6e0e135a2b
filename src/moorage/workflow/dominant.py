"""Dominant Sequence Clustering, and List-based Load Balancing of its clusters onto nodes."""

import heapq
import math
from collections import defaultdict

import numpy as np

from moorage.workflow.classics import upward_ranks
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Draft
from moorage.workflow.listing import Frontier, IdleNodes, finished, lister_for

_Queue = list[tuple[float, int]]


def dsc_llb(encoding: Encoding) -> Draft:
    return _Balancer(encoding, dominant_clusters(encoding)).balance()


def dominant_clusters(encoding: Encoding) -> list[int]:
    """For each task its cluster, which is named by its first task, as if nodes were unlimited.

    The free task on the longest chain joins the cluster of the parent whose data comes last, if it
    can then start sooner.
    """
    graph, columns, frontier = encoding.graph, encoding.columns, Frontier(encoding)
    below, seconds = upward_ranks(encoding).tolist(), columns.costs.mean.tolist()
    edges = list(zip(columns.parent.tolist(), np.asarray(graph.mean_delay).tolist(), strict=True))
    cluster, end, busy_until = list(range(graph.tasks)), [0.0] * graph.tasks, [0.0] * graph.tasks

    def inputs(task: int) -> list[tuple[int, float]]:
        return edges[graph.first_in[task] : graph.first_in[task + 1]]

    def top_level(task: int, home: int) -> float:
        arrivals = (end[p] + delay * (cluster[p] != home) for p, delay in inputs(task))
        return max(graph.release[task], busy_until[home], *arrivals)

    free = sorted((-top_level(task, task) - below[task], task) for task in frontier.sources)
    while free:
        _, task = heapq.heappop(free)
        homes = [task]
        if inputs(task):
            homes.append(cluster[max(inputs(task), key=lambda edge: end[edge[0]] + edge[1])[0]])
        cluster[task] = min(homes, key=lambda home: top_level(task, home))
        end[task] = busy_until[cluster[task]] = top_level(task, cluster[task]) + seconds[task]
        for child in frontier.freed_by(task):
            heapq.heappush(free, (-top_level(child, child) - below[child], child))
    return cluster


class _Balancer:
    """The first idle node takes the top task of its own clusters, or that of an unmapped one."""

    def __init__(self, encoding: Encoding, cluster: list[int]) -> None:
        self._cluster, self._frontier = cluster, Frontier(encoding)
        self._key = (-upward_ranks(encoding)).tolist()
        self._lister = lister_for(encoding)
        self._lister.inserting = False
        self._idle = IdleNodes(encoding, self._lister)
        self._home = {cluster[t]: self._lister.draft.node[t] for t in range(encoding.graph.begun)}
        self._taken = [False] * len(cluster)
        # Each free task is in the queue of all, and in its node's or in that of the unmapped.
        self._all: _Queue = []
        self._unmapped: _Queue = []
        self._mapped: dict[int, _Queue] = defaultdict(list)
        self._free_in: dict[int, list[int]] = defaultdict(list)

    def balance(self) -> Draft:
        fresh = self._frontier.sources
        for _ in self._cluster:
            for task in fresh:
                self._offer(task)
            task, node = self._choose()
            self._taken[task] = True
            if task >= self._lister.graph.begun:
                self._map(self._cluster[task], self._idle.book(task, [node]))
            fresh = self._frontier.freed_by(task)
        return finished(self._lister)

    def _offer(self, task: int) -> None:
        entry, home = (self._key[task], task), self._home.get(self._cluster[task])
        heapq.heappush(self._all, entry)
        heapq.heappush(self._unmapped if home is None else self._mapped[home], entry)
        if home is None:
            self._free_in[self._cluster[task]].append(task)

    def _map(self, cluster: int, node: int) -> None:
        self._home.setdefault(cluster, node)
        for task in self._free_in.pop(cluster, ()):
            heapq.heappush(self._mapped[node], (self._key[task], task))

    def _choose(self) -> tuple[int, int]:
        node = self._idle.first()
        while self._unmapped and self._cluster[self._unmapped[0][1]] in self._home:
            heapq.heappop(self._unmapped)
        tops = [self._top(queue) for queue in (self._mapped[node], self._unmapped)]
        starts = [math.inf if task < 0 else self._idle.start_on(task, node) for task in tops]
        if min(starts) < math.inf:
            return tops[starts.index(min(starts))], node
        task = self._top(self._all)
        return task, self._home.get(self._cluster[task], -1)

    def _top(self, queue: _Queue) -> int:
        while queue and self._taken[queue[0][1]]:
            heapq.heappop(queue)
        return queue[0][1] if queue else -1
