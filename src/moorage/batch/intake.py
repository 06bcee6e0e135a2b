"""Finds each job's lane: who is charged for it, at what rate, and under which limits.

Sets up the compiled queue for a policy.
"""

import math
import sys
from collections.abc import Hashable, Iterator, Set
from typing import NamedTuple

from moorage.batch.backfill import Backfiller
from moorage.batch.dispatcher import Dispatcher
from moorage.batch.machine import Machine
from moorage.batch.nodes import Nodes
from moorage.batch.pool import Pool
from moorage.batch.priority import PriorityOrder
from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queue_policy import (
    DAY,
    Backfill,
    BackfillOrder,
    Limit,
    Multifactor,
    Owner,
    PriorityWeights,
    QueuePolicy,
)
from moorage.model.resources import CPU, MEMORY, MILLI, Resources
from moorage.model.work import TaskSpec


def dispatcher_for(machine: Machine, cluster: Cluster, policy: Policy) -> Dispatcher:
    queue = policy.queue
    ranking = _ranking(machine, policy)
    foresight = None
    if needs_foresight(queue, cluster):
        assert isinstance(machine, Nodes)
        foresight = _foresight(machine, ranking, cluster, queue)
    dispatcher = Dispatcher(machine, ranking, foresight)
    dispatcher.backfills = queue.backfills
    dispatcher.shortest_first = queue.backfill_order is BackfillOrder.SHORTEST
    dispatcher.has_partitions = is_divided(cluster)
    dispatcher.interval = queue.scan.interval if queue.scan else 0.0
    return dispatcher


def needs_foresight(queue: QueuePolicy, cluster: Cluster) -> bool:
    """Whether more than one job can hold a reservation."""
    return is_divided(cluster) or (queue.backfills and _depth(queue) > 1)


def is_divided(cluster: Cluster) -> bool:
    """One partition of all nodes is as good as none."""
    return [len(each.nodes) for each in cluster.partitions.values()] not in (
        [],
        [len(cluster.nodes)],
    )


def yields(step: TaskSpec, policy: Policy) -> bool:
    """Whether the job gives way to other work, and so counts under no limit."""
    return policy.preemption and step.preemptible


def goes_by_tickets(order: PriorityWeights | Multifactor) -> bool:
    """Then a workflow keeps the place of its first task, which no sum of weights would give."""
    if isinstance(order, PriorityWeights):
        return order.age >= 0 and order == PriorityWeights(age=order.age)
    weights = (order.fair_share, order.job_size, order.partition, order.qos)
    return not any((*weights, *order.resources.values()))


def _depth(queue: QueuePolicy) -> int:
    if queue.scan:
        return sys.maxsize
    return queue.depth or (sys.maxsize if queue.backfill is Backfill.CONSERVATIVE else 1)


def _ranking(machine: Machine, policy: Policy) -> PriorityOrder:
    queue, order = policy.queue, policy.queue.order
    ranking = PriorityOrder(machine, queue.half_life or math.inf)
    ranking.starvation = math.inf if queue.starvation is None else queue.starvation
    ranking.fair_share = order.fair_share
    if goes_by_tickets(order):
        pass
    elif isinstance(order, PriorityWeights):
        ranking.slope = order.age / DAY
        ranking.first_job = order.first_job
    else:
        ranking.period = max(order.period, 1.0)
        ranking.dampening = 0 if order.fair_tree else max(order.dampening, 1)
        if order.age and order.max_age:
            ranking.slope, ranking.max_age = order.age / order.max_age, order.max_age
    matures = min(ranking.starvation, ranking.max_age) < math.inf
    ranking.shifts = bool(matures or ranking.fair_share or ranking.first_job or policy.limits)
    # At a Slurm site, a job that waits for a limit is passed over and reserves nothing.
    is_slurm = policy.slurm is not None and isinstance(order, Multifactor)
    ranking.ceilings.reserves = bool(policy.limits) and not is_slurm
    return ranking


def _foresight(
    machine: Nodes, ranking: PriorityOrder, cluster: Cluster, queue: QueuePolicy
) -> Backfiller:
    foresight = Backfiller(machine, ranking, len(cluster.partitions) + 1)
    foresight.depth = _depth(queue)
    foresight.shortest_first = queue.backfill_order is BackfillOrder.SHORTEST
    if scan := queue.scan:
        foresight.window = scan.window
        foresight.most_tested, foresight.most_tested_each = scan.jobs, scan.jobs_per_user or 0
        # A single node is a log's pool, which stands for many.
        foresight.whole_nodes = len(cluster.nodes) > 1
    return foresight


_ROOT = 0
_GIB = 2**30


class _Terms(NamedTuple):
    holder: int
    stack: int
    yields: bool = False


class Bound(NamedTuple):
    """One number of a limit, as it binds some owner."""

    limit: Limit
    resource: str | None
    """None for the number of jobs and replicas."""
    ceiling: int


class Intake:
    """Makes lanes, holders and ceilings as they are first needed."""

    def __init__(self, machine: Machine, cluster: Cluster, policy: Policy) -> None:
        self.dispatcher = dispatcher_for(machine, cluster, policy)
        self._policy = policy
        # A pool counts only cores, as its jobs ask for nothing else.
        self._counted = (CPU,) if isinstance(machine, Pool) else cluster.resources
        self._ranking = ranking = self.dispatcher.ranking
        scan = policy.queue.scan
        self._has_holders = bool(
            ranking.fair_share or ranking.first_job or (scan and scan.jobs_per_user)
        )
        self.minds_owners = self._has_holders or bool(policy.limits)
        self._prices = _prices(cluster, policy) if ranking.fair_share else {}
        self._lanes: dict[tuple[int, _Terms], int] = {}
        self._idle_lanes: list[int] = []
        self._terms: dict[tuple[Owner, str], _Terms] = {}
        self._holders: dict[Hashable, int] = {}
        self._users: dict[str, int] = {}  # the first holder of each
        self._bounds: dict[tuple[int, str | None, str], Bound] = {}
        self._limit_of: list[Limit] = []  # by ceiling
        breadths = [_breadth(limit, policy) for limit in policy.limits]
        levels = sorted(set(breadths))
        self._levels = [levels.index(breadth) for breadth in breadths]
        self._yielding: dict[int, int] = {}  # the lanes of preemptible jobs, with their shapes
        self._is_paused = False
        self._stacks: dict[tuple[int, int], int] = {}
        self._holdable: dict[int, bool] = {}
        if self._has_holders and isinstance(policy.queue.order, Multifactor):
            for user, account in policy.accounts.user_shares:
                ranking.usage.meet(self._holder(Owner(user, account)))

    @property
    def lanes(self) -> int:
        return len(self._lanes)

    def lane_of(self, shape: int, step: TaskSpec, owner: Owner) -> int:
        terms = self._terms_of(owner, step.partition) if self.minds_owners else _Terms(_ROOT, 0)
        if yields(step, self._policy):
            terms = _Terms(terms.holder, 0, yields=True)
        lane = self._lanes.get((shape, terms))
        if lane is None:
            rate = self._rate(step.request, step.count)
            lane = self._lanes[shape, terms] = self._new_lane(shape, terms, rate)
            if terms.yields:
                self._yielding[lane] = shape
            self._review(lane, shape)
        return lane

    def credit(self, attempt: Attempt, start: float, end: float) -> None:
        """Count past use in fair share. With the end before the start, take it back."""
        if self._prices:
            holder = self._holder(Owner(attempt.user, attempt.account))
            rate = self._rate(attempt.request, attempt.count)
            self._ranking.usage.credit(holder, rate, start, end)

    def charge(self, replica: Attempt, replicas: int, now: float) -> None:
        """Count a replica in fair share from now on or, with -1, no longer."""
        if self._has_holders:
            usage, holder = self._ranking.usage, self._holder(Owner.of(replica))
            usage.meet(holder)
            usage.advance(now)
            usage.charge(holder, self._rate(replica.request, replica.count), replicas)

    def bounds_of(self, owner: Owner, partition: str = "") -> Iterator[Bound]:
        for index, limit in enumerate(self._policy.limits):
            if limit.binds(owner, partition, self._policy.accounts):
                for resource in limit.bounds:
                    if resource is None or resource in self._counted:
                        yield self._bound(index, resource, owner.user if limit.each_user else "")

    def pause_preemptible(self, is_paused: bool) -> None:
        """While they are paused, preemptible jobs keep their places but neither start nor block."""
        self._is_paused = is_paused
        for lane, shape in self._yielding.items():
            self._review(lane, shape)

    def keep_only(self, lanes: Set[int]) -> None:
        """Let other jobs have all other lanes, and forget their shapes."""
        for key, lane in list(self._lanes.items()):
            if lanes.isdisjoint(self._ranking.lanes_from(lane)):
                self._idle_lanes.append(self._lanes.pop(key))
                self._yielding.pop(lane, None)
        self._holdable.clear()

    def can_hold(self, shape: int) -> bool:
        """Whether it would fit if no job ran. Jobs that would not block nobody."""
        if shape not in self._holdable:
            self._holdable[shape] = self.dispatcher.machine.can_hold(shape)
        return self._holdable[shape]

    def review(self) -> None:
        """The machine has changed."""
        self._holdable.clear()
        for (shape, _), lane in self._lanes.items():
            self._review(lane, shape)

    def limit_of(self, ceiling: int) -> Limit:
        return self._limit_of[ceiling]

    def _new_lane(self, shape: int, terms: _Terms, rate: float) -> int:
        if not self._idle_lanes:
            return self.dispatcher.add_lane(shape, terms.holder, terms.stack, rate)
        lane = self._idle_lanes.pop()
        self._ranking.assign_lane(lane, shape, terms.holder, terms.stack, rate)
        if foresight := self.dispatcher.foresight:
            foresight.make_room()
        return lane

    def _review(self, first: int, shape: int) -> None:
        is_open = self.can_hold(shape) and not (self._is_paused and first in self._yielding)
        for lane in self._ranking.lanes_from(first):
            self.dispatcher.waiting.set_open(lane, is_open)

    def _rate(self, request: Resources, count: int) -> float:
        return count * sum(request[name] * price for name, price in self._prices.items())

    def _terms_of(self, owner: Owner, partition: str) -> _Terms:
        if (owner, partition) not in self._terms:
            holder = self._holder(owner) if self._has_holders else _ROOT
            if foresight := self.dispatcher.foresight:
                foresight.set_user(holder, self._users.setdefault(owner.user, holder))
            self._terms[owner, partition] = _Terms(holder, self._stack(owner, partition))
        return self._terms[owner, partition]

    def _holder(self, owner: Owner) -> int:
        """Slurm charges a user in an account, and we the user alone."""
        accounts, parent = self._policy.accounts, _ROOT
        account = owner.account if isinstance(self._policy.queue.order, Multifactor) else ""
        for name in reversed(accounts.lineage(account)):
            parent = self._holder_named(name, parent, accounts.account_shares.get(name, 1))
        key = (owner.user, account)
        shares = accounts.user_shares.get(key, accounts.user_shares.get((owner.user, ""), 1))
        return self._holder_named(key, parent, shares)

    def _holder_named(self, key: Hashable, parent: int, shares: int) -> int:
        if key not in self._holders:
            self._holders[key] = self._ranking.usage.add(parent, shares)
        return self._holders[key]

    def _stack(self, owner: Owner, partition: str) -> int:
        stack = 0
        for bound in self.bounds_of(owner, partition):
            key = (bound.ceiling, stack)
            if key not in self._stacks:
                self._stacks[key] = self._ranking.ceilings.stack(*key)
            stack = self._stacks[key]
        return stack

    def _bound(self, index: int, resource: str | None, user: str) -> Bound:
        if (index, resource, user) not in self._bounds:
            limit = self._policy.limits[index]
            dim = -1 if resource is None else self._counted.index(resource)
            ceiling = self._ranking.ceilings.add(dim, limit.bounds[resource], self._levels[index])
            self._bounds[index, resource, user] = Bound(limit, resource, ceiling)
            self._limit_of.append(limit)
        return self._bounds[index, resource, user]


def _breadth(limit: Limit, policy: Policy) -> tuple[bool, int]:
    """Orders limits by who shares them: one user, a sub-account, its parent, and then anybody."""
    if limit.each_user or limit.user is not None:
        return False, 0
    return True, -len(policy.accounts.lineage(limit.account or ""))


def _prices(cluster: Cluster, policy: Policy) -> dict[str, float]:
    """What fair share charges for a unit. For us, all GPUs together cost as much as all cores."""
    order = policy.queue.order
    if isinstance(order, Multifactor):
        billing = order.billing or {CPU: 1.0}
        return {name: each / (_GIB if name == MEMORY else MILLI) for name, each in billing.items()}
    return {name: 1 / cluster.total(name) for name in cluster.resources if name != MEMORY}
