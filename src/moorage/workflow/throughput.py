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
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from moorage.model.cluster import Cluster, Contention, Routing
from moorage.model.history import Floats, Ints
from moorage.model.work import Task, Workflow
from moorage.network.topology import routing_of
from moorage.search.budget import Budget
from moorage.search.highs import Allowance, Matrix, Solver
from moorage.workflow.problem import BY_SPEED, Costs, WorkflowProblem, costs_of

_PERIOD = 0
"""The column of the period."""
_NEGLIGIBLE, _PROHIBITIVE = 1e-8, 1e8
"""The range of factors that HiGHS can take. Lowering a factor keeps the bound true."""

_MOST_FLOWS = 20_000
"""The most variables for edges. Leaving the lightest edges out can only raise the bound."""
_MOST_SHARES = 500_000


def throughput_bound(
    workflow: Workflow,
    cluster: Cluster,
    free: Ints | None = None,
    budget: Budget | None = None,
    closed: frozenset[int] = frozenset(),
) -> float:
    """Return the most copies in a second. Out of budget, the bound is a weaker one.

    Every task must have a node that it can use.
    """
    problem = WorkflowProblem([workflow], cluster, free, closed=closed)
    costs, routing = costs_of(workflow.tasks, problem), routing_of(cluster)
    model = cluster.network.model if cluster.network else Contention.IDEAL
    groups = _groups(cluster, costs, None if model is Contention.IDEAL else routing)
    classes = _classes(costs, ())
    period = _volume(costs)
    if (classes.max() + 1) * len(groups) <= _MOST_SHARES:
        # With one class or one group, it is as well to keep each copy on one node.
        local = model is Contention.IDEAL or len(groups) == 1 or not classes.any()
        edges = [] if local else _heaviest(workflow.tasks, _MOST_FLOWS // len(groups) ** 2)
        program = _SteadyStateProgram(_task_classes(costs, groups, edges), period or 1.0)
        program.compute(np.array([costs.capacity[g.first] * float(g.size) for g in groups]))
        if edges:
            program.send(edges, list(_crossings(cluster, routing, model, groups)))
        period = max(period, program.least_period(budget or Budget()))
    return 1 / period if period else math.inf


class _Group(NamedTuple):
    """Nodes that nothing tells apart, among which it is best to spread the load evenly."""

    first: int
    size: int


class _Edge(NamedTuple):
    size: float
    parent: int
    child: int


class _Crossing(NamedTuple):
    """A byte from one group to another keeps this link or port busy for so many seconds."""

    bottleneck: Hashable
    source: int
    target: int
    seconds: float


@dataclass(frozen=True)
class _TaskClasses:
    """Tasks that differ only in length, and whose edges do not count, are one class."""

    class_of: Ints
    seconds: Floats
    """The seconds of all of a class's tasks, by class and group."""
    demand: Ints
    """The request, by class and resource."""


class _SteadyStateProgram:
    """The linear program.

    Its columns are the period in units of `scale`, each class's shares, and each edge's.
    """

    def __init__(self, work: _TaskClasses, scale: float) -> None:
        self._work, self._scale = work, scale
        self._upper = [np.array([math.inf])]
        self._limits: list[Floats] = []
        self._entries: list[tuple[Ints, Ints, Floats]] = []
        self._shares = self._columns(np.isfinite(work.seconds))
        for sign in (1, -1):
            self._enter(self._rows((len(work.seconds), 1), limit=sign), self._shares, sign)

    def compute(self, capacity: Floats) -> None:
        """Keep each group's resources, `capacity` in all, from being busy for over a period."""
        seconds = np.nan_to_num(self._work.seconds, posinf=0.0)[:, :, None]
        busy = seconds * self._work.demand[:, None, :] / capacity.clip(min=1)
        self._enter(
            self._within_period(capacity.shape), self._shares[:, :, None], busy / self._scale
        )

    def send(self, edges: Sequence[_Edge], crossings: Sequence[_Crossing]) -> None:
        """Do the same for links. Data leaves where a parent runs, and arrives at its child."""
        sizes = np.array([edge.size for edge in edges])
        parents = self._shares[self._work.class_of[[edge.parent for edge in edges]]]
        children = self._shares[self._work.class_of[[edge.child for edge in edges]]]
        flows = self._columns(np.ones((*parents.shape, parents.shape[1])))
        # Both sides' shares add up to one, which makes equations of these inequalities.
        leaving, arriving = self._rows(parents.shape), self._rows(children.shape)
        self._enter(leaving, parents, 1)
        self._enter(leaving[:, :, None], flows, -1)
        self._enter(arriving[:, None, :], flows, 1)
        self._enter(arriving, children, -1)
        rows = {each: self._within_period(()) for each in dict.fromkeys(c[0] for c in crossings)}
        for bottleneck, source, target, seconds in crossings:
            self._enter(rows[bottleneck], flows[:, source, target], sizes * seconds / self._scale)

    def least_period(self, budget: Budget) -> float:
        """Return a lower bound on the period, which is 0 if the budget ends first."""
        with Solver() as solver:
            return max(0.0, solver.solve(self._matrix(), {}, Allowance(budget)).bound) * self._scale

    def _columns(self, upper: ArrayLike) -> Ints:
        first, bounds = sum(map(len, self._upper)), np.asarray(upper, np.float64)
        self._upper.append(bounds.ravel())
        return first + np.arange(bounds.size).reshape(bounds.shape)

    def _rows(self, shape: tuple[int, ...], limit: float = 0.0) -> Ints:
        first, count = sum(map(len, self._limits)), math.prod(shape)
        self._limits.append(np.full(count, float(limit)))
        return first + np.arange(count).reshape(shape)

    def _within_period(self, shape: tuple[int, ...]) -> Ints:
        rows = self._rows(shape)
        self._enter(rows, _PERIOD, -1)
        return rows

    def _enter(self, rows: ArrayLike, columns: ArrayLike, factors: ArrayLike) -> None:
        row, column, factor = (each.ravel() for each in np.broadcast_arrays(rows, columns, factors))
        kept = abs(factor) > _NEGLIGIBLE
        self._entries.append((row[kept], column[kept], factor[kept].clip(max=_PROHIBITIVE)))

    def _matrix(self) -> Matrix:
        rows, columns, factors = map(np.concatenate, zip(*self._entries, strict=True))
        upper, limits = np.concatenate(self._upper), np.concatenate(self._limits)
        order = np.argsort(rows, kind="stable")
        return Matrix(
            costs=(np.arange(len(upper)) == _PERIOD).astype(np.float64),
            offset=0.0,
            lower=np.zeros(len(upper)),
            upper=upper,
            integral=np.zeros(len(upper), np.int32),
            starts=np.searchsorted(rows[order], np.arange(len(limits))).astype(np.int32),
            columns=columns[order].astype(np.int32),
            values=factors[order].astype(np.float64),
            limits=limits,
        )


def _volume(costs: Costs) -> float:
    """Return the period if every task ran on its best node, on all of each resource at once."""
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


def _heaviest(tasks: Sequence[Task], most: int) -> list[_Edge]:
    at = {task.name: position for position, task in enumerate(tasks)}
    edges = (_Edge(size, at[p], at[t.name]) for t in tasks for p, size in t.parents.items() if size)
    return heapq.nlargest(most, edges)


def _classes(costs: Costs, apart: Sequence[int]) -> Ints:
    """Number the classes. Where costs are given outright, a length is not a mere factor."""
    mixed = (costs.usable & (costs.given != BY_SPEED)).any(axis=1)[costs.kind]
    own = np.zeros(len(costs.kind))
    own[list(apart)] = np.add(apart, 1)
    keys = np.column_stack([costs.kind, costs.demand, np.where(mixed, costs.runtime, 0), own])
    return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)


def _task_classes(costs: Costs, groups: list[_Group], edges: list[_Edge]) -> _TaskClasses:
    class_of = _classes(costs, [end for edge in edges for end in (edge.parent, edge.child)])
    _, example, members = np.unique(class_of, return_index=True, return_counts=True)
    nodes = np.array([group.first for group in groups])
    given = costs.given[np.ix_(costs.kind[example], nodes)]
    scaled = np.bincount(class_of, costs.runtime)[:, None] / costs.speed[nodes]
    seconds = np.where(given == BY_SPEED, scaled, given * members[:, None])
    return _TaskClasses(class_of, seconds, costs.demand[example])


def _crossings(
    cluster: Cluster, routing: Routing, model: Contention, groups: list[_Group]
) -> Iterator[_Crossing]:
    """Yield the crossings. A group's first node stands for it, and bears its mean load."""
    for (source, senders), (target, receivers) in permutations(enumerate(groups), 2):
        one, other = cluster.nodes[senders.first].name, cluster.nodes[receivers.first].name
        route = {each: routing.channels[each] for each in routing.route(one, other)}
        if model is Contention.ONE_PORT:
            pace = min((channel.bandwidth for channel in route.values()), default=math.inf)
            yield _Crossing((one, "sends"), source, target, 1 / (pace * senders.size))
            yield _Crossing((other, "receives"), source, target, 1 / (pace * receivers.size))
            continue
        copies = dict.fromkeys(routing.access[one].out, senders.size)
        copies |= dict.fromkeys(routing.access[other].back, receivers.size)
        for each, channel in route.items():
            if channel.shared:
                yield _Crossing(each, source, target, 1 / (channel.bandwidth * copies.get(each, 1)))
