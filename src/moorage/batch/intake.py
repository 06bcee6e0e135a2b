"""Finds each job's lane: who is charged for it, at what rate, and under which limits."""

import sys
from collections.abc import Hashable, Set
from typing import NamedTuple

from moorage.batch.machine import Machine
from moorage.batch.settings import dispatcher_for
from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queueing import Limit, Multifactor, Owner
from moorage.model.resources import CPU, MEMORY, MILLI, UNLIMITED, Resources
from moorage.model.work import Step

_ROOT = 0
_GIB = 2**30


class _Terms(NamedTuple):
    holder: int
    stack: int


class Intake:
    """Makes lanes, holders and ceilings as they are first needed."""

    def __init__(self, machine: Machine, cluster: Cluster, policy: Policy) -> None:
        self.dispatcher = dispatcher_for(machine, cluster, policy)
        self._cluster, self._policy = cluster, policy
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
        self._ceilings: dict[tuple[int, str], int] = {}
        self._limit_of: list[Limit] = []
        self._stacks: dict[tuple[int, int], int] = {}
        self._holdable: dict[int, bool] = {}
        if self._has_holders and isinstance(policy.queue.order, Multifactor):
            for user, account in policy.accounts.user_shares:
                ranking.usage.meet(self._holder(Owner(user, account)))

    @property
    def lanes(self) -> int:
        return len(self._lanes)

    def lane_of(self, shape: int, step: Step, owner: Owner) -> int:
        terms = self._terms_of(owner, step.partition) if self.minds_owners else _Terms(_ROOT, 0)
        lane = self._lanes.get((shape, terms))
        if lane is None:
            rate = self._rate(step.request, step.count)
            lane = self._lanes[shape, terms] = self._new_lane(shape, terms, rate)
            self._review(lane, shape)
        return lane

    def credit(self, attempt: Attempt, start: float, end: float) -> None:
        """Count past use in fair share. With the end before the start, take it back."""
        if self._prices:
            holder = self._holder(Owner(attempt.user, attempt.account))
            rate = self._rate(attempt.request, attempt.count)
            self._ranking.usage.credit(holder, rate, start, end)

    def keep_only(self, lanes: Set[int]) -> None:
        """Let other jobs have all other lanes, and forget their shapes."""
        for key, lane in list(self._lanes.items()):
            if lanes.isdisjoint(self._ranking.lanes_from(lane)):
                self._idle_lanes.append(self._lanes.pop(key))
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

    def limit_in_the_way(self, job: int) -> Limit | None:
        lanes = self.dispatcher.waiting
        lane = lanes.lane[job]
        ceiling = self._ranking.ceilings.in_the_way(self._ranking.stack[lane], lanes.shape[lane])
        return None if ceiling < 0 else self._limit_of[ceiling]

    def _new_lane(self, shape: int, terms: _Terms, rate: float) -> int:
        if not self._idle_lanes:
            return self.dispatcher.add_lane(shape, *terms, rate)
        lane = self._idle_lanes.pop()
        self._ranking.assign_lane(lane, shape, *terms, rate)
        if foresight := self.dispatcher.foresight:
            foresight.make_room()
        return lane

    def _review(self, first: int, shape: int) -> None:
        for lane in self._ranking.lanes_from(first):
            self.dispatcher.waiting.set_open(lane, self.can_hold(shape))

    def _rate(self, request: Resources, count: int) -> float:
        return count * sum(request[name] * price for name, price in self._prices.items())

    def _terms_of(self, owner: Owner, partition: str) -> _Terms:
        if (owner, partition) not in self._terms:
            holder = self._holder(owner) if self._has_holders else _ROOT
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
        for index, limit in enumerate(self._policy.limits):
            if limit.binds(owner, partition, self._policy.accounts):
                key = (self._ceiling(index, owner.user if limit.each_user else ""), stack)
                if key not in self._stacks:
                    self._stacks[key] = self._ranking.ceilings.stack(*key)
                stack = self._stacks[key]
        return stack

    def _ceiling(self, index: int, user: str) -> int:
        if (index, user) not in self._ceilings:
            limit = self._policy.limits[index]
            jobs = sys.maxsize if limit.running is None else limit.running
            amounts = [limit.resources.get(name, UNLIMITED) for name in self._cluster.resources]
            self._ceilings[index, user] = self._ranking.ceilings.add(jobs, amounts)
            self._limit_of.append(limit)
        return self._ceilings[index, user]


def _prices(cluster: Cluster, policy: Policy) -> dict[str, float]:
    """What fair share charges for a unit. For us, all GPUs together cost as much as all cores."""
    order = policy.queue.order
    if isinstance(order, Multifactor):
        billing = order.billing or {CPU: 1.0}
        return {name: each / (_GIB if name == MEMORY else MILLI) for name, each in billing.items()}
    return {name: 1 / cluster.total(name) for name in cluster.resources if name != MEMORY}
