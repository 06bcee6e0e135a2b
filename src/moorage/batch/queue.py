"""The compiled queue, in the model's terms."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Generic, TypeVar

import numpy as np

from moorage.batch.catalog import Catalog, Picker, Quota, tier_of
from moorage.batch.intake import Intake, goes_by_tickets, yields
from moorage.batch.nodes import Nodes
from moorage.batch.static_priority import StaticPriority
from moorage.cluster.fit import NodeMask, node_mask
from moorage.model.cluster import Cluster
from moorage.model.constraint import Tags
from moorage.model.history import Ints
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit, Owner
from moorage.model.work import TaskSpec, Work

Entry = TypeVar("Entry")

_LITTER = 256
"""So many shapes and lanes may lie unused, or as many as there are jobs."""


class StartReason(Enum):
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
    reason: StartReason = StartReason.IN_TURN
    blocked: Entry | None = None
    """The first blocked job, if this one did not wait for it."""


@dataclass(frozen=True, slots=True)
class Hold(Generic[Entry]):
    """Why a limit keeps an entry from starting."""

    limit: Limit
    is_lasting: bool = False
    """True if services leave it no room under the limit, whichever jobs end."""
    behind: Entry | None = None
    """If there is room for it, the earlier entry that has reserved that room."""


class QueueView(Generic[Entry]):
    """The questions that the queue answers. An entry is the caller's own handle for a job."""

    def __init__(self, cluster: Cluster, policy: Policy, picker: Picker | None = None) -> None:
        self._cluster, self.policy = cluster, policy
        self._nodes = Nodes(len(cluster.nodes), len(cluster.resources))
        self.intake = Intake(self._nodes, cluster, policy)
        self._catalog = Catalog(cluster, self._nodes, picker, self.intake.review)
        self._dispatcher = self.intake.dispatcher
        self.ceilings = self._dispatcher.ranking.ceilings
        self._bonuses = (
            None if goes_by_tickets(policy.queue.order) else StaticPriority(cluster, policy)
        )
        self._numbers: dict[Entry, int] = {}
        self._entries: dict[int, Entry] = {}
        self._unused: list[int] = []
        capacity = [cluster.vector(node.capacity) for node in cluster.nodes]
        self._catalog.set_capacity(np.array(capacity, np.int64), node_mask((), len(capacity)), ())

    def shape_of(self, step: TaskSpec) -> int:
        return self._catalog.shape_of(step)

    def can_hold(self, step: TaskSpec) -> bool:
        """Whether it fits beside the services, when no other job runs."""
        return self.intake.can_hold(self.shape_of(step))

    def rank_of(self, step: TaskSpec, work: Work) -> int:
        """A job of a higher one always goes first. Of one priority, preemptible jobs go last."""
        return 2 * self.priority_of(step, work) - yields(step, self.policy)

    def priority_of(self, step: TaskSpec, work: Work) -> int:
        return work.priority + tier_of(step, self._cluster)

    def blank(self) -> "JobQueue[Entry]":
        """An empty one on the same floor and under the same rules, in which tickets alone order."""
        queue = replace(self.policy.queue, order=type(self.policy.queue.order)(), starvation=None)
        twin: JobQueue[Entry] = JobQueue(self._cluster, replace(self.policy, queue=queue))
        twin.set_capacity(self._catalog.capacity, self._catalog.closed, self._catalog.quotas)
        return twin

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

    def hold_on(self, entry: Entry) -> Hold[Entry] | None:
        """The limit that a waiting entry waits for, if there is one."""
        lanes, limit_of = self._dispatcher.waiting, self.intake.limit_of
        lane = lanes.lane[self._numbers[entry]]
        if (ceiling := self.ceilings.never_met(lane)) >= 0:
            return Hold(limit_of(ceiling), is_lasting=True)
        if (ceiling := self.ceilings.in_the_way(lane)) >= 0:
            return Hold(limit_of(ceiling))
        if lanes.is_held[lane] and (ceiling := lanes.held_by[lane]) >= 0:
            return Hold(limit_of(ceiling), behind=self._entries.get(self.ceilings.first[ceiling]))
        return None

    def is_shut_out(self, entry: Entry) -> bool:
        """Return whether services leave a waiting job no room under one of its limits."""
        hold = self.hold_on(entry)
        return bool(hold and hold.is_lasting)

    def front(self, most: int) -> list[Entry]:
        """In order, the first of those that can fit beside the services."""
        return [self._entries[number] for number in self._dispatcher.waiting.front(most)]

    def ahead_of(self, entry: Entry, step: TaskSpec, most: int) -> tuple[int, Entry | None]:
        """How many that could want its nodes go before it, up to the most, and the first one."""
        rivals = self._catalog.rivals_of(step.partition)
        count, first = self._dispatcher.waiting.ahead_of(self._numbers[entry], rivals, most)
        return count, self._entries.get(first)

    def is_starving(self, entry: Entry) -> bool:
        return bool(self._dispatcher.waiting.rank[self._numbers[entry]] & 1)

    def points(
        self, entry: Entry, name: str, step: TaskSpec, work: Work, waited: float
    ) -> dict[str, float]:
        """The parts of the sum that orders it, by their weights. Empty if tickets alone do."""
        if self._bonuses is None:
            return {}
        ranking = self._dispatcher.ranking
        holder = ranking.holder[ranking.lanes.lane[self._numbers[entry]]]
        return {
            "age": ranking.slope * min(waited, ranking.max_age),
            "fair_share": ranking.fair_share * ranking.usage.factor[holder],
            "first_job": ranking.first_job / (1 + ranking.usage.running[holder]),
            **self._fixed_parts(name, step, work),
        }

    def fits(self, step: TaskSpec, without: Iterable[Entry] = ()) -> bool:
        """Whether it fits into what is free, or would be if these running entries had ended."""
        return self._nodes.fits_without(self.shape_of(step), [self._numbers[e] for e in without])

    def reservation(self, step: TaskSpec) -> tuple[float, list[int]]:
        """When and where it could start if no other did. Infinite behind jobs without a limit."""
        time, positions = self._nodes.reservation(self.shape_of(step))
        nodes = sorted(self._catalog.to_cluster((position, 1) for position in positions))
        return time if time < sys.float_info.max else math.inf, nodes

    def free(self) -> Ints:
        """What the queue believes each node to have left."""
        return self._catalog.resources_in(self._nodes.free)

    def shares_of(self, number: int) -> Counter[int]:
        """The members of the dispatcher's running job, by each node's index in the cluster."""
        return self._catalog.to_cluster(self._nodes.shares(number))

    def _fixed_parts(self, name: str, step: TaskSpec, work: Work) -> Mapping[str, float]:
        return self._bonuses.parts_of(name, step, Owner.of(work)) if self._bonuses else {}


class JobQueue(QueueView[Entry]):
    """Holds each entry from `add` or `adopt` until it is withdrawn or finishes."""

    def set_capacity(self, free: Ints, closed: NodeMask, quotas: Sequence[Quota]) -> None:
        """Say what the services leave to jobs: resources on each open node, and quotas."""
        self._catalog.set_capacity(free, closed, quotas)

    def add(
        self, entry: Entry, name: str, step: TaskSpec, work: Work, ticket: int, now: float
    ) -> None:
        """Queue a step of some work. Among equals the lower ticket goes first; no two are equal."""
        lane, number = self._lane_of(step, work), self._number(entry)
        estimate = math.inf if step.time_limit is None else step.time_limit
        self._dispatcher.waiting.estimate[number] = estimate
        bonus = 0.0
        for part in self._fixed_parts(name, step, work).values():
            bonus += part  # as a replay adds them, to the last bit
        self._dispatcher.ranking.add(number, lane, self.rank_of(step, work), bonus, ticket, now)

    def adopt(
        self,
        entry: Entry,
        step: TaskSpec,
        work: Work,
        shares: Mapping[int, int],
        due: float,
        now: float,
    ) -> None:
        """Take in a step that runs already, whether or not it fits."""
        lane, number = self._lane_of(step, work), self._number(entry)
        self._nodes.adopt(number, self.shape_of(step), due, self._catalog.to_machine(shares))
        self._dispatcher.ranking.adopt(number, lane, now)

    def rerank(self, entry: Entry, step: TaskSpec, work: Work) -> None:
        self._dispatcher.ranking.set_priority(self._numbers[entry], self.rank_of(step, work))

    def set_due(self, entry: Entry, due: float) -> None:
        """Say when a running entry is now expected to end."""
        number = self._numbers[entry]
        self._nodes.set_due(number, due)
        self.ceilings.charge(self._dispatcher.waiting.lane[number], 0)

    def withdraw(self, entry: Entry) -> None:
        self._dispatcher.ranking.remove(self._forget(entry))

    def finish(self, entry: Entry, now: float) -> None:
        self._dispatcher.finish(self._forget(entry), now)

    def dispatch(
        self, now: float, most: int = sys.maxsize, *, front_only: bool = False
    ) -> list[Dispatch[Entry]]:
        """Make one pass, which starts no more than so many."""
        self._dispatcher.front_only = front_only
        started = self._dispatcher.dispatch(now, most)
        return [self._decision(position, now) for position in range(started)]

    def in_order(self, now: float) -> list[Entry]:
        """Return the waiting entries in the order that they have at this time. Nothing starts."""
        self._dispatcher.dispatch(now, 0)
        return self.front(len(self._entries))

    def tidy(self) -> set[Tags] | None:
        """Now and then, forget the shapes that no entry has. If so, return the tags of the rest."""
        if max(len(self._catalog), self.intake.lanes) <= 2 * len(self._entries) + _LITTER:
            return None
        waiting = self._dispatcher.waiting
        lanes = {waiting.lane[number] for number in self._entries}
        self.intake.keep_only(lanes)
        self._catalog.keep_only({waiting.shape[lane] for lane in lanes})
        return {step.tags for step in self._catalog.examples.values()}

    def next_backfill(self, now: float, without: Iterable[Entry]) -> Entry | None:
        """The entry that would pass the head if these had ended. The head must stay blocked."""
        numbers = [self._numbers[entry] for entry in without]
        self._nodes.vacate(numbers)
        found = self._dispatcher.next_backfill(now)
        self._nodes.reoccupy(numbers)
        return self._entries.get(found)

    def _lane_of(self, step: TaskSpec, work: Work) -> int:
        return self.intake.lane_of(self.shape_of(step), step, Owner.of(work))

    def _decision(self, position: int, now: float) -> Dispatch[Entry]:
        number = self._dispatcher.started[position]
        entry, shares = self._entries[number], self.shares_of(number)
        if position < self._dispatcher.in_turn:
            return Dispatch(entry, shares)
        if foresight := self._dispatcher.foresight:
            reason = StartReason.OTHER_PARTITION if foresight.fences else StartReason.AROUND
        else:
            due = now + self._dispatcher.waiting.estimate[number]
            reason = StartReason.IN_TIME if due <= self._dispatcher.shadow else StartReason.SPARE
        return Dispatch(entry, shares, reason, self._entries[self._dispatcher.blocked])

    def _number(self, entry: Entry) -> int:
        if not self._unused:
            size = len(self._entries)
            self._dispatcher.make_room_for(2 * size + 1)
            self._unused = list(range(2 * size, size - 1, -1))
        number = self._numbers[entry] = self._unused.pop()
        self._entries[number] = entry
        return number

    def _forget(self, entry: Entry) -> int:
        number = self._numbers.pop(entry)
        del self._entries[number]
        self._unused.append(number)
        return number
