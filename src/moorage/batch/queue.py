"""The compiled queue, in the model's terms."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate, chain
from typing import Generic, TypeVar

import numpy as np

from moorage.batch.bonuses import Bonuses, Traits
from moorage.batch.intake import Intake
from moorage.batch.nodes import Nodes
from moorage.batch.room import Room
from moorage.batch.settings import goes_by_tickets, is_divided
from moorage.batch.zones import nodes_for, only_for, tier_of
from moorage.model.cluster import Cluster
from moorage.model.constraint import Tags
from moorage.model.history import Ints
from moorage.model.policy import Policy
from moorage.model.queueing import Limit, Owner
from moorage.model.work import Step, Work
from moorage.search.arrays import ints_of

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


class Leave(Enum):
    """Why a job may start."""

    IN_TURN = auto()
    OTHER_PARTITION = auto()
    """It takes no node of a partition in which a job ahead of it is blocked."""
    IN_TIME = auto()
    """It will have ended before the blocked job can start."""
    SPARE = auto()
    """It takes nothing that the blocked job will need."""
    AROUND = auto()
    """It fits around several reservations."""


@dataclass(frozen=True, slots=True)
class Dispatch(Generic[Entry]):
    """The decision to start an entry."""

    entry: Entry
    shares: Counter[int]
    leave: Leave = Leave.IN_TURN
    passes: Entry | None = None
    """The first blocked job, if this one did not wait for it."""


class JobQueue(Generic[Entry]):
    """Holds entries of the caller's from `add` until they are withdrawn or finish."""

    def __init__(self, cluster: Cluster, policy: Policy, picker: Picker | None = None) -> None:
        self._cluster = cluster
        self._order = _preferred_order(cluster)
        self._nodes = Nodes(len(cluster.nodes), len(cluster.resources))
        self.intake = Intake(self._nodes, cluster, policy)
        self._dispatcher = self.intake.dispatcher
        self._bonuses = None if goes_by_tickets(policy.queue.order) else Bonuses(cluster, policy)
        partitions = cluster.partitions if is_divided(cluster) else ()
        self._partitions = {name: number for number, name in enumerate(partitions, 1)}
        self._zones: dict[Hashable, tuple[int, int]] = {}
        self._position = np.argsort(self._order)
        self._picker = picker
        self._pickers_error: BaseException | None = None
        self._nodes.shapes.pick = self._pick
        self._shapes: dict[Hashable, int] = {}
        self._examples: list[Step] = []
        self._meters: dict[frozenset[Tags], int] = {}
        self._numbers: dict[Entry, int] = {}
        self._entries: dict[int, Entry] = {}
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
        key = (step.request, step.count, step.tags, step.constraints, step.partition, step.nodes)
        shape = self._shapes.get(key)
        if shape is None:
            demand = self._cluster.vector(step.request) or self._too_much()
            meter, shapes = self._meter(step.tags), self._nodes.shapes
            shape = self._shapes[key] = shapes.add(demand, step.count)
            shapes.meter[shape], shapes.picky[shape] = meter, bool(step.constraints)
            shapes.partition[shape] = self._partitions.get(step.partition, 0)
            shapes.zone_start[shape], shapes.zone_end[shape] = self._zone(step)
            self._examples.append(step)
        return shape

    def can_hold(self, step: Step) -> bool:
        """Whether it fits beside the services, when no other job runs."""
        holds = self.intake.can_hold(self.shape_of(step))
        self._raise_pickers_error()
        return holds

    def add(self, entry: Entry, name: str, step: Step, work: Work, ticket: int, now: float) -> None:
        """Queue a step of some work. Among equals the lower ticket goes first; no two are equal."""
        owner = Owner(work.user, work.account, work.qos)
        lane = self.intake.lane_of(self.shape_of(step), step, owner)
        self._raise_pickers_error()
        number = self._numbers[entry] = self._unused_number()
        estimate = math.inf if step.time_limit is None else step.time_limit
        self._entries[number] = entry
        self._dispatcher.waiting.estimate[number] = estimate
        bonus = 0.0
        if self._bonuses:
            bonus = self._bonuses.of(Traits.of_one(name, step, owner, estimate))[0]
        priority = work.priority + tier_of(step, self._cluster)
        self._dispatcher.ranking.add(number, lane, priority, bonus, ticket, now)

    def withdraw(self, entry: Entry) -> None:
        self._dispatcher.ranking.remove(self._forget(entry))

    def finish(self, entry: Entry, now: float) -> None:
        self._dispatcher.finish(self._forget(entry), now)

    def dispatch(self, now: float, most: int = sys.maxsize) -> list[Dispatch[Entry]]:
        """Make one pass, which starts no more than so many."""
        self._dispatcher.dispatch(now, most)
        self._raise_pickers_error()
        return [self._decision(position, now) for position in range(self._dispatcher.start_count)]

    @property
    def head(self) -> Entry | None:
        """The first waiting entry that can fit beside the services."""
        number = self._dispatcher.waiting.head
        return None if number < 0 else self._entries[number]

    @property
    def wakeup(self) -> float | None:
        """When a backfill that was put off is due."""
        time = self._dispatcher.wakeup
        return time if time < math.inf and self._dispatcher.waiting.size else None

    def limit_in_the_way(self, entry: Entry) -> Limit | None:
        return self.intake.limit_in_the_way(self._numbers[entry])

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
        number = self._dispatcher.started[position]
        entry, shares = self._entries[number], self.shares_of(number)
        if position < self._dispatcher.in_turn:
            return Dispatch(entry, shares)
        if foresight := self._dispatcher.foresight:
            leave = Leave.OTHER_PARTITION if foresight.fences else Leave.AROUND
        else:
            due = now + self._dispatcher.waiting.estimate[number]
            leave = Leave.IN_TIME if due <= self._dispatcher.shadow else Leave.SPARE
        return Dispatch(entry, shares, leave, self._entries[self._dispatcher.blocked])

    def _zone(self, step: Step) -> tuple[int, int]:
        key = (step.partition, step.nodes)
        if key not in self._zones:
            allowed = nodes_for(step, self._cluster)
            self._zones[key] = (0, len(self._order))
            if allowed is not None:
                self._zones[key] = self._nodes.shapes.add_zone(self._position[allowed].tolist())
        return self._zones[key]

    def _resources_in(self, room: Room) -> Ints:
        nodes, dims = len(self._order), len(self._cluster.resources)
        return np.asarray(room.cells)[: nodes * dims].reshape(nodes, dims)[self._position]

    def _pick(self, shape: int, room: Room) -> list[tuple[int, int]]:
        at_present = room is self._nodes.free or room is self._nodes.spare
        assert self._picker is not None
        try:
            step = self._examples[shape]
            left = only_for(step, self._cluster, self._resources_in(room))
            shares = self._picker(step, left, at_present)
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
        shapes.quota_from = ints_of(
            [bounds[meter * nodes : (meter + 1) * nodes + 1] for meter in range(len(rows))]
        )
        shapes.quota_cell = ints_of([cell for row in rows for cells in row for cell in cells])
        self._nodes.set_floor(resources + [quota.room for quota in self._quotas])
        self.intake.review()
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
            self._dispatcher.make_room_for(2 * size + 1)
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
