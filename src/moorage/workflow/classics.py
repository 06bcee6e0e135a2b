"""The planners of the literature. Each chooses nodes and an order as if transfers never met."""

import heapq
import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.search.heaps import Heaps
from moorage.workflow.encoding import Encoding
from moorage.workflow.graph import Draft
from moorage.workflow.listing import Frontier, IdleNodes, finished, free_first, listed, lister_for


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
