"""Translates for the compiled machine: task specs to shapes, and nodes to its own order."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from moorage.batch.free_capacity import FreeCapacity
from moorage.batch.lane_registry import is_divided
from moorage.batch.nodes import Nodes
from moorage.cluster.fit import NodeMask, allowed_nodes, closed_to
from moorage.model.cluster import Cluster
from moorage.model.constraint import Tags
from moorage.model.history import Ints
from moorage.model.work import TaskSpec
from moorage.search.arrays import ints_of

_CLOSED = -1
"""What the kernels are told that a closed node has free. They start nothing below zero."""


def tier_of(step: TaskSpec, cluster: Cluster) -> int:
    partition = cluster.partitions.get(step.partition)
    return partition.tier if partition else 0


Picker = Callable[[TaskSpec, Ints, NodeMask, bool], Mapping[int, int]]
"""Finds the nodes for a job that has constraints, or returns none.

It is given the job, what each node has free, the nodes that are closed to the job, and whether
this is about the present, in which the tags of running jobs count too.
"""


@dataclass(frozen=True, slots=True)
class Quota:
    """A cap on the job members with all of the target's tags, on these nodes together."""

    target: Tags
    nodes: tuple[int, ...]
    room: int


class Catalog:
    """Numbers the shapes of jobs, and tells the machine its capacity and its quotas."""

    def __init__(
        self, cluster: Cluster, machine: Nodes, picker: Picker | None, review: Callable[[], None]
    ) -> None:
        """`review` is called whenever the machine's capacity has changed."""
        self._cluster = cluster
        self._machine = machine
        self._review = review
        self._order = _preferred_order(cluster)
        self._position = np.argsort(self._order)
        partitions = cluster.partitions if is_divided(cluster) else ()
        self._partitions = {name: number for number, name in enumerate(partitions, 1)}
        self._rivals: dict[str, list[int]] = {}
        self._allowed_ranges: dict[Hashable, tuple[int, int]] = {}
        self._picker = picker
        machine.shapes.pick = self._pick
        self._shapes: dict[Hashable, int] = {}
        self._idle_shapes: list[int] = []
        self._quota_sets: dict[frozenset[Tags], int] = {}
        self.examples: dict[int, TaskSpec] = {}
        """A task spec of each shape."""

    def __len__(self) -> int:
        return len(self._shapes)

    def set_capacity(self, free: Ints, closed: NodeMask, quotas: Sequence[Quota]) -> None:
        self.capacity, self.closed, self.quotas = free, closed, quotas
        self._targets = frozenset(quota.target for quota in quotas)
        self._quota_sets = {frozenset(): 0}
        for shape, step in self.examples.items():
            targets = self._targets_in(step.tags)
            quota_set = self._quota_sets.setdefault(targets, len(self._quota_sets))
            self._machine.shapes.quota_set[shape] = quota_set
        self._send_capacity()

    def shape_of(self, step: TaskSpec) -> int:
        key = (step.request, step.count, step.tags, step.constraints, step.partition, step.nodes)
        shape = self._shapes.get(key)
        if shape is None:
            quota_set, shapes = self._quota_set(step.tags), self._machine.shapes
            shape = self._shapes[key] = self._new_shape(step)
            shapes.quota_set[shape] = quota_set
            shapes.has_constraints[shape] = bool(step.constraints)
            shapes.partition[shape] = self._partitions.get(step.partition, 0)
            shapes.allowed_start[shape], shapes.allowed_end[shape] = self._allowed_range(step)
            self.examples[shape] = step
        return shape

    def keep_only(self, kept: Container[int]) -> None:
        """Free all other shapes for reuse."""
        self._idle_shapes += (shape for shape in self.examples if shape not in kept)
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape in kept}
        self.examples = {shape: step for shape, step in self.examples.items() if shape in kept}
        shapes = self._machine.shapes
        self._allowed_ranges, shapes.allowed_size = {}, len(self._order)
        for shape, step in self.examples.items():
            shapes.allowed_start[shape], shapes.allowed_end[shape] = self._allowed_range(step)

    def rivals_of(self, partition: str) -> list[int]:
        """Return, for each partition's number, whether it shares a node with this one."""
        if partition not in self._rivals:
            known = self._cluster.partitions
            own = set(known[partition].nodes if partition in known else self._cluster.index)
            others = (not own.isdisjoint(known[name].nodes) for name in self._partitions)
            self._rivals[partition] = [True, *others]
        return self._rivals[partition]

    def to_cluster(self, shares: Iterable[tuple[int, int]]) -> Counter[int]:
        """Return the machine's shares by each node's index in the cluster."""
        found: Counter[int] = Counter()
        for position, members in shares:
            found[self._order[position]] += members
        return found

    def to_machine(self, shares: Mapping[int, int]) -> dict[int, int]:
        return {int(self._position[node]): members for node, members in shares.items()}

    def resources_in(self, room: FreeCapacity) -> Ints:
        nodes, dims = len(self._order), len(self._cluster.resources)
        return np.asarray(room.cells)[: nodes * dims].reshape(nodes, dims)[self._position]

    def _new_shape(self, step: TaskSpec) -> int:
        demand = self._cluster.vector(step.request) or self._too_much()
        if not self._idle_shapes:
            return self._machine.shapes.add(demand, step.count)
        self._machine.shapes.define(self._idle_shapes[-1], demand, step.count)
        return self._idle_shapes.pop()

    def _allowed_range(self, step: TaskSpec) -> tuple[int, int]:
        key = (step.partition, step.nodes)
        if key not in self._allowed_ranges:
            allowed = allowed_nodes(step, self._cluster)
            self._allowed_ranges[key] = (0, len(self._order))
            if allowed is not None:
                positions = self._position[allowed].tolist()
                self._allowed_ranges[key] = self._machine.shapes.add_allowed(positions)
        return self._allowed_ranges[key]

    def _pick(self, shape: int, room: FreeCapacity) -> list[tuple[int, int]]:
        at_present = room is self._machine.free or room is self._machine.spare
        assert self._picker is not None
        step = self.examples[shape]
        closed = self.closed | closed_to(step, self._cluster)
        shares = self._picker(step, self.resources_in(room), closed, at_present)
        return list(self.to_machine(shares).items())

    def _quota_set(self, tags: Tags) -> int:
        if not tags:
            return 0
        targets = self._targets_in(tags)
        if targets not in self._quota_sets:
            self._quota_sets[targets] = len(self._quota_sets)
            self._send_capacity()
        return self._quota_sets[targets]

    def _targets_in(self, tags: Tags) -> frozenset[Tags]:
        return frozenset(target for target in self._targets if target <= tags)

    def _send_capacity(self) -> None:
        free = np.where(self.closed[:, None], _CLOSED, self.capacity)
        resources = free[self._order].ravel().tolist()
        rows = [self._quota_cells(targets, len(resources)) for targets in self._quota_sets]
        bounds = list(accumulate(map(len, chain.from_iterable(rows)), initial=0))
        nodes = len(self._order)
        shapes = self._machine.shapes
        firsts = (quota_set * nodes for quota_set in range(len(rows)))
        shapes.quota_from = ints_of([bounds[first : first + nodes + 1] for first in firsts])
        shapes.quota_cell = ints_of([cell for row in rows for cells in row for cell in cells])
        self._machine.set_capacity(resources + [quota.room for quota in self.quotas])
        self._review()

    def _quota_cells(self, targets: frozenset[Tags], first_cell: int) -> list[list[int]]:
        """Return, for each node, the cells that a member with these targets draws on."""
        cells: list[list[int]] = [[] for _ in self._order]
        for cell, quota in enumerate(self.quotas, first_cell):
            if quota.target in targets:
                for node in quota.nodes:
                    cells[node].append(cell)
        return [cells[node] for node in self._order]

    def _too_much(self) -> tuple[int, ...]:
        """Return a demand that fits nowhere, for a request of a resource that no node has."""
        return (0, *[np.iinfo(np.int64).max] * (len(self._cluster.resources) - 1))


def _preferred_order(cluster: Cluster) -> list[int]:
    """Order the nodes for first fit: those with GPUs and the like last, and fast ones first."""
    nodes = cluster.nodes
    return sorted(range(len(nodes)), key=lambda n: (len(nodes[n].capacity.others), -nodes[n].speed))
