"""The list schedulers of the literature. Each plans as if transfers never competed."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.search.arrays import ints
from moorage.search.heaps import Heaps
from moorage.workflow.arrays import LinkCost
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Candidate, Graph
from moorage.workflow.list_scheduler import ListScheduler

_PROBES = 50_000
"""How many pairs of task and node are tried between two chances for Ctrl-C."""

_Queue = list[tuple[float, int]]


def heft(encoding: Encoding) -> Candidate:
    """Heterogeneous Earliest Finish Time: by upward rank, each where it ends first, gaps too."""
    order = encoding.by_priority(_coarse(upward_ranks(encoding)))
    return list_schedule(builder_for(encoding), order)


def cpop(encoding: Encoding) -> Candidate:
    """Critical Path On a Processor: the longest chain goes to the node that is fastest for it."""
    graph, arrays = encoding.graph, encoding.arrays
    upward = upward_ranks(encoding)
    priority = _coarse(upward + encoding.top_levels(arrays.costs.mean, arrays.network.mean))
    path = _longest_chain(encoding, upward)
    totals = [sum(graph.seconds(task, node) for task in path) for node in range(graph.nodes)]
    nodes = np.full(graph.tasks, -1)
    if min(totals) < math.inf:
        nodes[path] = np.argmin(totals)
    return list_schedule(builder_for(encoding), free_first(encoding, priority), nodes)


def mcp(encoding: Encoding) -> Candidate:
    """Modified Critical Path: by the pessimistic bottom level, and then by the children's."""
    arrays = encoding.arrays
    level = encoding.bottom_levels(arrays.costs.most, arrays.network.most)
    below = np.zeros_like(level)
    np.maximum.at(below, arrays.parent, level[arrays.child])
    order = np.asarray(encoding.graph.topological)
    return list_schedule(builder_for(encoding), order[np.lexsort((-below[order], -level[order]))])


def eft(encoding: Encoding) -> Candidate:
    """Earliest Finish Time: of all pairs of a free task and a node, the one that ends first."""
    builder, frontier = builder_for(encoding, inserting=False), _Frontier(encoding)
    free, fresh = Heaps(1, encoding.graph.tasks), frontier.sources
    for _ in range(encoding.graph.tasks):
        for task in fresh:
            free.push(0, task, -math.inf)
        fresh = frontier.freed_by(builder.place_soonest(free))
    return _result(builder)


def fcp(encoding: Encoding) -> Candidate:
    """Fast Critical Path: only the first idle node and the sender of the last data are tried."""
    builder = builder_for(encoding, inserting=False)
    idle = _IdleNodes(encoding, builder)
    for task in _roughly_by_rank(encoding):
        if task >= encoding.graph.begun:
            idle.book(task, [idle.first(), builder.last_sender(task)])
    return _result(builder)


def graham(encoding: Encoding) -> Candidate:
    """Graham's list scheduling: no node idles while a task could use it. Data is ignored.

    The free task with the longest chain of work below it goes first.
    """
    return _Graham(encoding).run()


def dsc_llb(encoding: Encoding) -> Candidate:
    """Dominant Sequence Clustering, and List-based Load Balancing of the clusters onto nodes."""
    return _LoadBalancer(encoding, dominant_clusters(encoding)).balance()


def builder_for(
    encoding: Encoding, graph: Graph | None = None, *, inserting: bool = True
) -> ListScheduler:
    """Return a list scheduler. If it is `inserting`, a task may go into a gap between others."""
    arrays = encoding.arrays
    latency, per_byte = arrays.network.most
    transfers = latency * len(arrays.size) + per_byte * arrays.size.sum()
    horizon = arrays.release.max() + (arrays.costs.most.sum() + transfers) / 100
    builder = ListScheduler(graph or encoding.graph, Candidate(encoding.graph.tasks), horizon)
    builder.inserting = inserting
    return builder


def list_schedule(builder: ListScheduler, order: Ints, nodes: Ints | int = -1) -> Candidate:
    """Book the tasks in this order, each on its node or, for -1, where it ends first."""
    candidate, chunk = builder.candidate, 1 + _PROBES // builder.graph.nodes
    np.asarray(candidate.order)[:] = order
    np.asarray(candidate.node)[:] = nodes
    builder.clear()
    for first in range(0, candidate.tasks, chunk):
        builder.place_all(first, min(first + chunk, candidate.tasks))
    result = candidate.copy()
    result.sort(ints(candidate.tasks))
    return result


def free_first(encoding: Encoding, priority: Floats) -> Ints:
    """Return the order that always takes the highest of the free tasks."""
    keys, frontier = (-priority).tolist(), _Frontier(encoding)
    free, order = sorted((keys[task], task) for task in frontier.sources), []
    while free:
        order.append(heapq.heappop(free)[1])
        for child in frontier.freed_by(order[-1]):
            heapq.heappush(free, (keys[child], child))
    return np.array(order)


def _result(builder: ListScheduler) -> Candidate:
    """Return a copy of what is booked, in the order of its starts."""
    candidate, order = builder.candidate.copy(), np.asarray(builder.graph.topological)
    starts = np.asarray(candidate.start)[order]
    np.asarray(candidate.order)[:] = order[np.argsort(starts, kind="stable")]
    return candidate


class _Frontier:
    """Tracks the *free* tasks, which are those whose parents have all been scheduled."""

    def __init__(self, encoding: Encoding) -> None:
        arrays, missing = encoding.arrays, np.diff(encoding.graph.first_in)
        self.sources: list[int] = np.flatnonzero(missing == 0).tolist()
        self._missing: list[int] = missing.tolist()
        self._children: list[int] = arrays.child[arrays.by_parent].tolist()
        self._first: list[int] = np.asarray(encoding.graph.first_out).tolist()

    def freed_by(self, task: int) -> list[int]:
        freed = []
        for child in self._children[self._first[task] : self._first[task + 1]]:
            self._missing[child] -= 1
            if not self._missing[child]:
                freed.append(child)
        return freed


class _IdleNodes:
    """The nodes by when they could start one more task like their last."""

    def __init__(self, encoding: Encoding, builder: ListScheduler) -> None:
        costs = encoding.arrays.costs
        useful = costs.usable[np.unique(costs.kind[encoding.graph.first_pending :])].any(axis=0)
        self._builder, self._speed = builder, costs.speed.tolist()
        self.since = [encoding.graph.now] * encoding.graph.nodes
        self._heap = sorted(self._entry(node) for node in np.flatnonzero(useful).tolist())

    def first(self) -> int:
        """Return the fastest of the nodes that are idle first, or -1 if there is none."""
        while self._heap and self._heap[0][0] != self.since[self._heap[0][2]]:
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else -1

    def start_on(self, task: int, node: int) -> float:
        if node < 0:
            return math.inf
        return self._builder.start_on(task, node, self._builder.ready(task, node))

    def book(self, task: int, nodes: Iterable[int]) -> int:
        """Book on the one of these where it starts first, or failing that where it ends first."""
        start, node = min(((self.start_on(task, n), n) for n in nodes), key=lambda pair: pair[0])
        if start == math.inf:
            node = self._builder.best_node(task)
            start = self.start_on(task, node)
        self._builder.book(task, node, start)
        if task >= self._builder.graph.first_pending:
            self.since[node] = self._builder.start_on(task, node, start)
            heapq.heappush(self._heap, self._entry(node))
        return node

    def _entry(self, node: int) -> tuple[float, float, int]:
        return self.since[node], -self._speed[node], node


def _roughly_by_rank(encoding: Encoding) -> Iterator[int]:
    """Keep as many free tasks sorted as there are nodes. The others wait in line."""
    rank, frontier = upward_ranks(encoding).tolist(), _Frontier(encoding)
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
    """Return the longest chain from each task's start, at mean costs."""
    return encoding.bottom_levels(encoding.arrays.costs.mean, encoding.arrays.network.mean)


def _longest_chain(encoding: Encoding, upward: Floats) -> Ints:
    graph = encoding.graph
    chain = [int(encoding.by_priority(upward)[0])]
    while edges := list(graph.out[graph.first_out[chain[-1]] : graph.first_out[chain[-1] + 1]]):
        longest = max(edges, key=lambda edge: graph.mean_delay[edge] + upward[graph.child[edge]])
        chain.append(graph.child[longest])
    return np.array([task for task in chain if task >= graph.first_pending], np.int64)


def _coarse(ranks: Floats) -> Floats:
    """Make ranks equal that differ only by rounding, so that the order of the tasks decides."""
    return np.asarray((ranks * (1e11 / (ranks.max() or 1.0))).round())


class _Graham:
    def __init__(self, encoding: Encoding) -> None:
        costs = encoding.arrays.costs
        self._graph, self._frontier = encoding.graph, _Frontier(encoding)
        self._builder = builder_for(encoding, inserting=False)
        self._key = (-encoding.bottom_levels(costs.mean, LinkCost())).tolist()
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

    def run(self) -> Candidate:
        while self._events:
            now = self._events[0][0]
            while self._events and self._events[0][0] <= now:
                self._handle(*heapq.heappop(self._events))
            self._fill(now)
        return _result(self._builder)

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
        blocked: dict[int, tuple[float, int]] = {}
        while self._free and self._open:
            _, task = entry = heapq.heappop(self._free)
            behind = self._behind[shape := self._shape[task]]
            if shape in blocked:
                heapq.heappush(behind, entry)
            elif (node := self._builder.fastest_idle(task, now)) < 0:
                blocked[shape] = entry
            else:
                self._builder.book(task, node, now)
                self._started(task)
                if behind:
                    heapq.heappush(self._free, heapq.heappop(behind))
        for entry in blocked.values():
            heapq.heappush(self._free, entry)

    def _started(self, task: int) -> None:
        self._charge(task, 1)
        heapq.heappush(self._events, (self._builder.candidate.end[task], True, task))

    def _charge(self, task: int, sign: int) -> None:
        node = self._builder.candidate.node[task]
        self._spare[node] -= sign * self._cores[task]
        if self._spare[node] >= self._fewest:
            self._open.add(node)
        else:
            self._open.discard(node)


def dominant_clusters(encoding: Encoding) -> list[int]:
    """Return each task's cluster, named by its first task, as if nodes were unlimited.

    The free task on the longest chain joins the cluster of the parent whose data comes last, if it
    can then start sooner.
    """
    graph, arrays, frontier = encoding.graph, encoding.arrays, _Frontier(encoding)
    below, seconds = upward_ranks(encoding).tolist(), arrays.costs.mean.tolist()
    edges = list(zip(arrays.parent.tolist(), np.asarray(graph.mean_delay).tolist(), strict=True))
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


class _LoadBalancer:
    """The first idle node takes the top task of its own clusters, or that of an unmapped one."""

    def __init__(self, encoding: Encoding, cluster: list[int]) -> None:
        self._cluster, self._frontier = cluster, _Frontier(encoding)
        self._key = (-upward_ranks(encoding)).tolist()
        self._builder = builder_for(encoding, inserting=False)
        self._idle = _IdleNodes(encoding, self._builder)
        self._home = {
            cluster[t]: self._builder.candidate.node[t] for t in range(encoding.graph.begun)
        }
        self._taken = [False] * len(cluster)
        # Each free task is in the queue of all, and in its node's or in that of the unmapped.
        self._all: _Queue = []
        self._unmapped: _Queue = []
        self._mapped: dict[int, _Queue] = defaultdict(list)
        self._free_in: dict[int, list[int]] = defaultdict(list)

    def balance(self) -> Candidate:
        fresh = self._frontier.sources
        for _ in self._cluster:
            for task in fresh:
                self._offer(task)
            task, node = self._choose()
            self._taken[task] = True
            if task >= self._builder.graph.begun:
                self._map(self._cluster[task], self._idle.book(task, [node]))
            fresh = self._frontier.freed_by(task)
        return _result(self._builder)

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


BASELINES: dict[str, Callable[[Encoding], Candidate]] = {
    "list": graham,
    "mcp": mcp,
    "eft": eft,
    "fcp": fcp,
    "dsc-llb": dsc_llb,
    "heft": heft,
    "cpop": cpop,
}
