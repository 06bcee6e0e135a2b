"""The planners of the literature. Each chooses nodes and an order as if transfers never met.

Dominant Sequence Clustering, and List-based Load Balancing of its clusters onto nodes.

Graham's list scheduling, which leaves no node idle while a task could use it.

What list schedulers have in common.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.search.arrays import ints
from moorage.search.heaps import Heaps
from moorage.workflow.columns import Tariff
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Draft, Graph
from moorage.workflow.list_scheduler import ListScheduler

_PROBES = 50_000
"""How many pairs of task and node are tried between two chances for Ctrl-C."""


def lister_for(encoding: Encoding, graph: Graph | None = None) -> ListScheduler:
    columns = encoding.columns
    latency, per_byte = columns.wires.most
    transfers = latency * len(columns.size) + per_byte * columns.size.sum()
    horizon = columns.release.max() + (columns.costs.most.sum() + transfers) / 100
    return ListScheduler(graph or encoding.graph, Draft(encoding.graph.tasks), horizon)


def listed(lister: ListScheduler, order: Ints, nodes: Ints | int = -1) -> Draft:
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


def finished(lister: ListScheduler) -> Draft:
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

    def __init__(self, encoding: Encoding, lister: ListScheduler) -> None:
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


def mcp(encoding: Encoding) -> Draft:
    """Modified Critical Path: by the pessimistic bottom level, and then by the children's."""
    columns = encoding.columns
    level = encoding.bottom_levels(columns.costs.most, columns.wires.most)
    below = np.zeros_like(level)
    np.maximum.at(below, columns.parent, level[columns.child])
    order = np.asarray(encoding.graph.topological)
    return listed(lister_for(encoding), order[np.lexsort((-below[order], -level[order]))])


def eft(encoding: Encoding) -> Draft:
    """Earliest Finish Time: of all pairs of a free task and a node, the one that ends first."""
    lister, frontier = lister_for(encoding), Frontier(encoding)
    lister.inserting = False
    free, fresh = Heaps(1, encoding.graph.tasks), frontier.sources
    for _ in range(encoding.graph.tasks):
        for task in fresh:
            free.push(0, task, -math.inf)
        fresh = frontier.freed_by(lister.place_soonest(free))
    return finished(lister)


def fcp(encoding: Encoding) -> Draft:
    """Fast Critical Path: only the first idle node and the sender of the last data are tried."""
    lister = lister_for(encoding)
    lister.inserting = False
    idle = IdleNodes(encoding, lister)
    for task in _roughly_by_rank(encoding):
        if task >= encoding.graph.begun:
            idle.book(task, [idle.first(), lister.last_sender(task)])
    return finished(lister)


def _roughly_by_rank(encoding: Encoding) -> Iterator[int]:
    """As many free tasks as there are nodes are kept sorted, and the others wait in line."""
    rank, frontier = upward_ranks(encoding).tolist(), Frontier(encoding)
    line = deque(sorted(frontier.sources, key=lambda task: -rank[task]))
    front: list[tuple[float, int]] = []
    while line or front:
        while line and len(front) < encoding.graph.nodes:
            task = line.popleft()
            heapq.heappush(front, (-rank[task], task))
        _, task = heapq.heappop(front)
        yield task
        line += frontier.freed_by(task)


def upward_ranks(encoding: Encoding) -> Floats:
    """The longest chain from each task's start, at mean costs."""
    return encoding.bottom_levels(encoding.columns.costs.mean, encoding.columns.wires.mean)


def heft(encoding: Encoding) -> Draft:
    """Heterogeneous Earliest Finish Time: by upward rank, each where it ends first, gaps too."""
    return listed(lister_for(encoding), encoding.by_priority(_coarse(upward_ranks(encoding))))


def cpop(encoding: Encoding) -> Draft:
    """Critical Path On a Processor: the longest chain goes to the node that is fastest for it."""
    graph, columns = encoding.graph, encoding.columns
    upward = upward_ranks(encoding)
    priority = _coarse(upward + encoding.top_levels(columns.costs.mean, columns.wires.mean))
    path = _longest_chain(encoding, upward)
    totals = [sum(graph.seconds(task, node) for task in path) for node in range(graph.nodes)]
    nodes = np.full(graph.tasks, -1)
    if min(totals) < math.inf:
        nodes[path] = np.argmin(totals)
    return listed(lister_for(encoding), free_first(encoding, priority), nodes)


def _longest_chain(encoding: Encoding, upward: Floats) -> Ints:
    graph = encoding.graph
    chain = [int(encoding.by_priority(upward)[0])]
    while edges := list(graph.out[graph.first_out[chain[-1]] : graph.first_out[chain[-1] + 1]]):
        longest = max(edges, key=lambda edge: graph.mean_delay[edge] + upward[graph.child[edge]])
        chain.append(graph.child[longest])
    return np.array([task for task in chain if task >= graph.loose], np.int64)


def _coarse(ranks: Floats) -> Floats:
    """Ranks that differ only by rounding become equal, so that the order of the tasks decides."""
    return np.asarray((ranks * (1e11 / (ranks.max() or 1.0))).round())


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
