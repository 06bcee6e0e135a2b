"""The compiled queue, in the model's terms."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Generic, TypeVar

import numpy as np

from moorage.batch.buffers import as_integers
from moorage.batch.dispatcher import Dispatcher
from moorage.batch.nodes import Nodes
from moorage.batch.room import Room
from moorage.model.cluster import Cluster
from moorage.model.constraint import Tags
from moorage.model.history import Ints
from moorage.model.queueing import QueuePolicy
from moorage.model.work import Step

Entry = TypeVar("Entry")

Picker = Callable[[Step, Ints, bool], Mapping[int, int]]
"""Seats a step that has constraints in what each node has left, or gives no shares.

The flag says whether the room is the present one, in which the tags of running jobs count too.
"""


@dataclass(frozen=True, slots=True)
class Quota:
    """These nodes together may take only so many job members that carry all the target's tags."""

    target: Tags
    nodes: tuple[int, ...]
    room: int


@dataclass(frozen=True, slots=True)
class Dispatch(Generic[Entry]):
    """The decision to start an entry."""

    entry: Entry
    shares: Counter[int]
    passes: Entry | None = None
    """The blocked job, if this one was backfilled past it."""
    in_time: bool = False
    """Whether it will have ended before the blocked job can start."""


class JobQueue(Generic[Entry]):
    """Holds entries of the caller's from `add` until they are withdrawn or finish."""

    def __init__(self, cluster: Cluster, policy: QueuePolicy, picker: Picker | None = None) -> None:
        self._cluster = cluster
        self._order = _preferred_order(cluster)
        self._nodes = Nodes(len(cluster.nodes), len(cluster.resources))
        self.dispatcher = Dispatcher(self._nodes, policy.backfills)
        self._position = np.argsort(self._order)
        self._picker = picker
        self._pickers_error: BaseException | None = None
        self._nodes.shapes.pick = self._pick
        self._shapes: dict[Hashable, int] = {}
        self._examples: list[Step] = []
        self._meters: dict[frozenset[Tags], int] = {}
        self._numbers: dict[Entry, int] = {}
        self._entries: dict[int, tuple[Entry, float]] = {}
        self._unused: list[int] = []
        capacity = [cluster.vector(node.capacity) for node in cluster.nodes]
        self.set_floor(np.array(capacity, dtype=np.int64), ())

    def set_floor(self, free: Ints, quotas: Sequence[Quota]) -> None:
        """Say what the services leave to jobs: resources by node, and quotas."""
        self._floor, self._quotas = free, quotas
        self._targets = frozenset(quota.target for quota in quotas)
        self._meters = {frozenset(): 0}
        for shape, step in enumerate(self._examples):
            meter = self._meters.setdefault(self._targets_in(step.tags), len(self._meters))
            self._nodes.shapes.meter[shape] = meter
        self._lay_floor()

    def shape_of(self, step: Step) -> int:
        key = (step.request, step.count, step.tags, step.constraints)
        shape = self._shapes.get(key)
        if shape is None:
            demand = self._cluster.vector(step.request) or self._too_much()
            meter, shapes = self._meter(step.tags), self._nodes.shapes
            shape = self._shapes[key] = shapes.add(demand, step.count)
            shapes.meter[shape], shapes.picky[shape] = meter, bool(step.constraints)
            self._examples.append(step)
            self.dispatcher.add_lane(shape)
            self._raise_pickers_error()
        return shape

    def can_hold(self, step: Step) -> bool:
        """Whether it fits beside the services, when no other job runs."""
        shape = self.shape_of(step)
        return bool(self.dispatcher.waiting.is_open[shape])

    def add(self, entry: Entry, step: Step, priority: int, ticket: int) -> None:
        """Queue an entry. Among equal priorities the lower ticket goes first; no two are equal."""
        number = self._numbers[entry] = self._unused_number()
        estimate = math.inf if step.time_limit is None else step.time_limit
        self._entries[number] = (entry, estimate)
        self.dispatcher.waiting.add(number, self.shape_of(step), estimate, priority, ticket)

    def withdraw(self, entry: Entry) -> None:
        self.dispatcher.waiting.remove(self._forget(entry))

    def finish(self, entry: Entry) -> None:
        self.dispatcher.finish(self._forget(entry))

    def dispatch(self, now: float, most: int = sys.maxsize) -> list[Dispatch[Entry]]:
        """Make one pass, which starts no more than so many."""
        self.dispatcher.dispatch(now, most)
        self._raise_pickers_error()
        return [self._decision(position, now) for position in range(self.dispatcher.start_count)]

    @property
    def head(self) -> Entry | None:
        """The first waiting entry that can fit beside the services."""
        number = self.dispatcher.waiting.head
        return None if number < 0 else self._entries[number][0]

    def free(self) -> Ints:
        """What the queue believes each node to have left."""
        return self._resources_in(self._nodes.free)

    def shares_of(self, number: int) -> Counter[int]:
        """The members of the dispatcher's running job, by each node's index in the cluster."""
        found: Counter[int] = Counter()
        for position, members in self._nodes.shares(number):
            found[self._order[position]] += members
        return found

    def _decision(self, position: int, now: float) -> Dispatch[Entry]:
        number = self.dispatcher.started[position]
        entry, estimate = self._entries[number]
        if position < self.dispatcher.in_turn:
            return Dispatch(entry, self.shares_of(number))
        in_time = now + estimate <= self.dispatcher.shadow
        return Dispatch(entry, self.shares_of(number), self.head, in_time)

    def _resources_in(self, room: Room) -> Ints:
        nodes, dims = len(self._order), len(self._cluster.resources)
        return np.asarray(room.cells)[: nodes * dims].reshape(nodes, dims)[self._position]

    def _pick(self, shape: int, room: Room) -> list[tuple[int, int]]:
        at_present = room is self._nodes.free or room is self._nodes.spare
        assert self._picker is not None
        try:
            shares = self._picker(self._examples[shape], self._resources_in(room), at_present)
        except BaseException as error:  # Ctrl-C above all, which cannot pass through the kernel
            self._pickers_error = error
            return []
        return [(int(self._position[node]), members) for node, members in shares.items()]

    def _raise_pickers_error(self) -> None:
        if self._pickers_error:
            raise self._pickers_error

    def _meter(self, tags: Tags) -> int:
        if not tags:
            return 0
        targets = self._targets_in(tags)
        if targets not in self._meters:
            self._meters[targets] = len(self._meters)
            self._lay_floor()
        return self._meters[targets]

    def _targets_in(self, tags: Tags) -> frozenset[Tags]:
        return frozenset(target for target in self._targets if target <= tags)

    def _lay_floor(self) -> None:
        resources = self._floor[self._order].ravel().tolist()
        rows = [self._quota_cells(targets, len(resources)) for targets in self._meters]
        bounds = list(accumulate(map(len, chain.from_iterable(rows)), initial=0))
        nodes = len(self._order)
        shapes = self._nodes.shapes
        shapes.quota_from = as_integers(
            [bounds[meter * nodes : (meter + 1) * nodes + 1] for meter in range(len(rows))]
        )
        shapes.quota_cell = as_integers([cell for row in rows for cells in row for cell in cells])
        self._nodes.set_floor(resources + [quota.room for quota in self._quotas])
        for shape in range(shapes.size):
            self.dispatcher.review_lane(shape)
        self._raise_pickers_error()

    def _quota_cells(self, targets: frozenset[Tags], first_cell: int) -> list[list[int]]:
        """For each node, the cells that a member with these targets draws on."""
        cells: list[list[int]] = [[] for _ in self._order]
        for cell, quota in enumerate(self._quotas, first_cell):
            if quota.target in targets:
                for node in quota.nodes:
                    cells[node].append(cell)
        return [cells[node] for node in self._order]

    def _too_much(self) -> tuple[int, ...]:
        """Stands for a request for something that no node has."""
        return (0, *[np.iinfo(np.int64).max] * (len(self._cluster.resources) - 1))

    def _unused_number(self) -> int:
        if not self._unused:
            size = len(self._entries)
            self.dispatcher.make_room_for(2 * size + 1)
            self._unused = list(range(2 * size, size - 1, -1))
        return self._unused.pop()

    def _forget(self, entry: Entry) -> int:
        number = self._numbers.pop(entry)
        del self._entries[number]
        self._unused.append(number)
        return number


def _preferred_order(cluster: Cluster) -> list[int]:
    """Jobs take the first node that fits: keep GPUs and the like for last, and go for speed."""
    nodes = cluster.nodes
    return sorted(range(len(nodes)), key=lambda n: (len(nodes[n].capacity.others), -nodes[n].speed))
