"""The drafts that the search starts from."""

from collections.abc import Callable, Iterator

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.model.network import Contention
from moorage.workflow import classics
from moorage.workflow.dominant import dsc_llb
from moorage.workflow.encoding import Encoding
from moorage.workflow.graham import graham
from moorage.workflow.graph import Draft
from moorage.workflow.listing import free_first, listed, lister_for

CLASSICS: dict[str, Callable[[Encoding], Draft]] = {
    "list": graham,
    "mcp": classics.mcp,
    "eft": classics.eft,
    "fcp": classics.fcp,
    "dsc-llb": dsc_llb,
    "heft": classics.heft,
    "cpop": classics.cpop,
}

_MOST_FOR_EFT = 200_000_000
"""Of tasks squared times nodes. Beyond it, that one planner could take the whole budget."""


def first_starts(encoding: Encoding) -> Iterator[Draft]:
    """Tried whatever the budget, since any one of them alone can be several times too long."""
    costs = encoding.columns.costs
    if encoding.problem.earlier:
        yield _as_before(encoding)
    yield classics.heft(encoding)
    if encoding.columns.wires.model is not Contention.IDEAL:
        yield _clustered(encoding, 1)
    alone = np.argmin(costs.totals / np.maximum(costs.capacity[:, 0], 1e-9))
    yield _on_nodes(encoding, np.full(encoding.graph.tasks, alone))


def classic_starts(encoding: Encoding) -> Iterator[Draft]:
    """The other classics. Those that most often win come first."""
    for name in ("mcp", "cpop", "dsc-llb", "fcp", "list"):
        yield CLASSICS[name](encoding)
    if encoding.graph.tasks**2 * encoding.graph.nodes <= _MOST_FOR_EFT:
        yield classics.eft(encoding)


def frugal_starts(encoding: Encoding) -> Iterator[Draft]:
    """Drafts that send less data than the classics would."""
    if not np.any(encoding.graph.mean_delay):
        return
    lister, order = lister_for(encoding), encoding.by_priority(classics.upward_ranks(encoding))
    contended = encoding.columns.wires.model is not Contention.IDEAL
    for caution in (2, 4, 8, 16, 64) if contended else (2,):
        lister.caution = caution
        yield listed(lister, order)
    for part in (0.5, 0.25, 0.125) if contended else (1, 0.5, 0.25, 0.125):
        yield _clustered(encoding, part)


def _as_before(encoding: Encoding) -> Draft:
    """The earlier plan's nodes and turns. Other tasks come after those, where they end first."""
    problem, graph, costs = encoding.problem, encoding.graph, encoding.columns.costs
    nodes, priority = np.full(graph.tasks, -1), np.full(graph.tasks, -np.inf)
    for flow, numbers in zip(problem.workflows, encoding.numbers, strict=True):
        for name, slot in problem.earlier.get(flow.name, {}).items():
            task, node = numbers.get(name), problem.cluster.index.get(slot.node)
            if task is not None and node is not None and costs.usable[costs.kind[task], node]:
                nodes[task], priority[task] = node, -slot.turn
    ranks = classics.upward_ranks(encoding)
    last = priority.min(where=nodes >= 0, initial=0) - 1 - ranks.max()
    priority = np.where(nodes >= 0, priority, last + ranks)
    priority[: graph.loose] = np.inf
    lister = lister_for(encoding)
    lister.inserting = False
    return listed(lister, free_first(encoding, priority), nodes)


def _on_nodes(encoding: Encoding, nodes: Ints) -> Draft:
    """A task that cannot use its node goes where it ends first."""
    costs = encoding.columns.costs
    order = encoding.by_priority(classics.upward_ranks(encoding))
    return listed(lister_for(encoding), order, np.where(costs.usable[costs.kind, nodes], nodes, -1))


def _clustered(encoding: Encoding, part: float) -> Draft:
    """Heavy edges stay inside clusters of at most this part of the fastest node's fair share."""
    costs = encoding.columns.costs
    work = costs.least_weighted(costs.speed) * costs.demand[:, 0]
    pace = np.maximum(costs.speed * costs.capacity[:, 0], 1e-9)
    cluster = _clusters(encoding, work, part * work.sum() * pace.max() / pace.sum())
    return _on_nodes(encoding, _spread(np.bincount(cluster, work).astype(float), pace)[cluster])


def _clusters(encoding: Encoding, work: Floats, most: float) -> Ints:
    """Joins the ends of each edge, the heaviest first, unless that is more than `most` work."""
    columns = encoding.columns
    leader, load = list(range(len(work))), work.tolist()

    def leader_of(task: int) -> int:
        while leader[task] != task:
            leader[task] = leader[leader[task]]
            task = leader[task]
        return task

    edges = np.argsort(-columns.size, kind="stable")[: np.count_nonzero(columns.size)]
    for ends in zip(columns.parent[edges].tolist(), columns.child[edges].tolist(), strict=True):
        one, other = map(leader_of, ends)
        if one != other and load[one] + load[other] <= most:
            leader[other] = one
            load[one] += load[other]
    return np.unique([leader_of(task) for task in range(len(work))], return_inverse=True)[1]


def _spread(work: Floats, pace: Floats) -> Ints:
    """A node for each cluster: the largest first, where it would be through soonest."""
    nodes, load = np.zeros(len(work), np.int64), np.zeros_like(pace)
    for cluster in np.argsort(-work, kind="stable").tolist():
        nodes[cluster] = node = ((load + work[cluster]) / pace).argmin()
        load[node] += work[cluster]
    return nodes
