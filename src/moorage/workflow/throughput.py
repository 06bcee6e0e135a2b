"""The most copies of a workflow that a cluster can finish in a second, in the long run.

In a steady state the order of tasks does not matter, only what share of each task's runs each node
takes, and what share of each edge's data goes from which node to which. A linear program chooses
the shares so that the busiest resource, link or port needs the least time for one copy: the period.
Any schedule of any number of copies gives such shares, so none beats it.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.network import Contention
from moorage.model.routing import Routing
from moorage.model.work import Task, Workflow
from moorage.network.wiring import routing_of
from moorage.search.budget import Budget
from moorage.workflow.costs import BY_SPEED, Costs, costs_of
from moorage.workflow.steady_state import Crossing, Edge, Program, Work

_MOST_FLOWS = 20_000
"""Variables for edges. To leave the lightest edges out can only raise the bound."""
_MOST_SHARES = 500_000


class _Group(NamedTuple):
    """Nodes that nothing tells apart, among which it is best to spread the load evenly."""

    first: int
    size: int


def throughput_bound(
    workflow: Workflow, cluster: Cluster, free: Ints | None = None, budget: Budget | None = None
) -> float:
    """Every task must have a node that it can use. Out of budget, the bound is a weaker one."""
    costs, routing = costs_of(workflow.tasks, cluster, free), routing_of(cluster)
    model = cluster.network.model if cluster.network else Contention.IDEAL
    groups = _groups(cluster, costs, None if model is Contention.IDEAL else routing)
    classes = _classes(costs, ())
    period = _volume(costs)
    if (classes.max() + 1) * len(groups) <= _MOST_SHARES:
        # With one class or one group, it is as well to keep each copy on one node.
        local = model is Contention.IDEAL or len(groups) == 1 or not classes.any()
        edges = [] if local else _heaviest(workflow.tasks, _MOST_FLOWS // len(groups) ** 2)
        program = Program(_work(costs, groups, edges), period or 1.0)
        program.compute(np.array([costs.capacity[g.first] * float(g.size) for g in groups]))
        if edges:
            program.send(edges, list(_crossings(cluster, routing, model, groups)))
        period = max(period, program.least_period(budget or Budget()))
    return 1 / period if period else math.inf


def _volume(costs: Costs) -> float:
    """The period if every task ran where it is quickest, on all of each resource at once."""
    offered = costs.capacity.sum(axis=0, dtype=np.float64)
    return float((costs.least @ costs.demand / offered.clip(min=1)).max())


def _groups(cluster: Cluster, costs: Costs, routing: Routing | None) -> list[_Group]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for at in np.flatnonzero(costs.usable.any(axis=0)).tolist():
        node, wiring = cluster.nodes[at], None
        if routing:
            site, out, back = routing.access[node.name]
            both = out + back
            wiring = site, len(out), *((both.index(c), routing.channels[c]) for c in both)
        abilities = costs.capacity[at].tobytes(), costs.given[:, at].tobytes()
        alike[node.speed, abilities, wiring].append(at)
    return [_Group(members[0], len(members)) for members in alike.values()]


def _heaviest(tasks: Sequence[Task], most: int) -> list[Edge]:
    at = {task.name: position for position, task in enumerate(tasks)}
    edges = (Edge(size, at[p], at[t.name]) for t in tasks for p, size in t.parents.items() if size)
    return heapq.nlargest(most, edges)


def _classes(costs: Costs, apart: Sequence[int]) -> Ints:
    """Where some of its costs are given outright, a task's length is not a mere factor."""
    mixed = (costs.usable & (costs.given != BY_SPEED)).any(axis=1)[costs.kind]
    own = np.zeros(len(costs.kind))
    own[list(apart)] = np.add(apart, 1)
    keys = np.column_stack([costs.kind, costs.demand, np.where(mixed, costs.runtime, 0), own])
    return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)


def _work(costs: Costs, groups: list[_Group], edges: list[Edge]) -> Work:
    class_of = _classes(costs, [end for edge in edges for end in (edge.parent, edge.child)])
    _, example, members = np.unique(class_of, return_index=True, return_counts=True)
    nodes = np.array([group.first for group in groups])
    given = costs.given[np.ix_(costs.kind[example], nodes)]
    scaled = np.bincount(class_of, costs.runtime)[:, None] / costs.speed[nodes]
    seconds = np.where(given == BY_SPEED, scaled, given * members[:, None])
    return Work(class_of, seconds, costs.demand[example])


def _crossings(
    cluster: Cluster, routing: Routing, model: Contention, groups: list[_Group]
) -> Iterator[Crossing]:
    """The first node's links and ports stand for its group's, and bear their mean load."""
    for (source, senders), (target, receivers) in permutations(enumerate(groups), 2):
        one, other = cluster.nodes[senders.first].name, cluster.nodes[receivers.first].name
        route = {each: routing.channels[each] for each in routing.route(one, other)}
        if model is Contention.ONE_PORT:
            pace = min((channel.bandwidth for channel in route.values()), default=math.inf)
            yield Crossing((one, "sends"), source, target, 1 / (pace * senders.size))
            yield Crossing((other, "receives"), source, target, 1 / (pace * receivers.size))
            continue
        copies = dict.fromkeys(routing.access[one].out, senders.size)
        copies |= dict.fromkeys(routing.access[other].back, receivers.size)
        for each, channel in route.items():
            if channel.shared:
                yield Crossing(each, source, target, 1 / (channel.bandwidth * copies.get(each, 1)))
