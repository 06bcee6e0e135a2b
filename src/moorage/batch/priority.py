"""Keeps the queue in order as time passes and jobs come and go. C types are in priority.pxd.

All jobs age alike, so age never changes their order, and goes into each one's key for good. What
depends on the user is one offset for a whole lane. A job is sorted again only twice: when it
starves, and when its age stops counting.
"""

from __future__ import annotations

import math

from moorage.batch.fairshare import FairShareTree
from moorage.batch.free_capacity import FIRST_SHAPES
from moorage.batch.lanes import Lanes
from moorage.batch.limits import LimitCounters
from moorage.batch.machine import Machine
from moorage.search.arrays import ints, padded, reals

NONE = -1
NEVER = math.inf
GRAIN = 1e9
"""Factors are cut to this many parts, or rounding would tell apart users who have used the same."""


class PriorityOrder:
    """Its settings are set before the first lane is added. As it is made, tickets alone decide."""

    def __init__(self, machine: Machine, half_life: float) -> None:
        self.lanes = Lanes(machine.shapes)
        self.usage = FairShareTree(half_life)
        self.ceilings = LimitCounters(machine, self.lanes)
        self.slope = 0.0  # what a second of age is worth
        self.starvation = self.max_age = NEVER
        self.fair_share = self.first_job = 0.0
        self.period = 0.0  # above 0, fair share is Slurm's, and is worked out so often
        self.dampening = 0.0  # above 0, it is Slurm's classic one
        self.shifts = False  # whether anything but an arrival or a start can change the order
        self.next_period = -NEVER
        # For each lane. With a `max_age`, the next lane is for those of its jobs that reach it.
        self.holder = ints(FIRST_SHAPES)
        self.rate = reals(FIRST_SHAPES)
        # For each job. The waiting ones are linked, from the oldest to the newest.
        self.arrival = reals(1)
        self.bonus = reals(1)
        self.older = ints(1)
        self.newer = ints(1)
        self.newest = self.next_to_starve = self.next_to_ripen = NONE

    def make_room_for(self, jobs: int) -> None:
        self.lanes.make_room_for(jobs)
        self.arrival = padded(self.arrival, jobs)
        self.bonus = padded(self.bonus, jobs)
        self.older = padded(self.older, jobs)
        self.newer = padded(self.newer, jobs)

    def add_lane(self, shape: int, holder: int, stack: int, rate: float) -> int:
        """For jobs that are charged to this holder at this rate, under this stack of ceilings."""
        first = self.lanes.count
        for _ in self.lanes_from(first):
            lane = self.lanes.add_lane(shape)
            if lane == len(self.holder):
                self.holder = padded(self.holder, 2 * lane)
                self.rate = padded(self.rate, 2 * lane)
                self.ceilings.make_room_for_lanes(2 * lane)
        self.assign_lane(first, shape, holder, stack, rate)
        return first

    def assign_lane(self, first: int, shape: int, holder: int, stack: int, rate: float) -> None:
        """Give a lane in which nothing waits or runs to other jobs."""
        for lane in self.lanes_from(first):
            self.lanes.shape[lane] = shape
            self.holder[lane] = holder
            self.lanes.stack[lane] = stack
            self.rate[lane] = rate

    def lanes_from(self, first: int) -> range:
        """The lane that `add_lane` gave, and the one that came with it."""
        return range(first, first + (1 if self.max_age == NEVER else 2))

    def add(
        self, job: int, lane: int, priority: int, bonus: float, ticket: int, now: float
    ) -> None:
        """Queue a job whose estimate is set. Its bonus is the part of its order that is fixed."""
        self.lanes.ticket[job] = ticket
        self.lanes.add(job, lane, 2 * priority, bonus - self.slope * now)
        if self.shifts:
            self.usage.meet(self.holder[lane])
            self.arrival[job] = now
            self.bonus[job] = bonus
            self._link(job)

    def remove(self, job: int) -> None:
        self.lanes.remove(job)
        if self.shifts:
            self._unlink(job)

    def set_priority(self, job: int, priority: int) -> None:
        """It keeps its age and its ticket."""
        rank = 2 * priority + (self.lanes.rank[job] & 1)
        self.lanes.remove(job)
        self.lanes.add(job, self.lanes.lane[job], rank, self.lanes.key[job])

    def adopt(self, job: int, lane: int, now: float) -> None:
        """Take in a job that runs already."""
        self.lanes.lane[job] = lane
        if self.shifts:
            self.usage.meet(self.holder[lane])
            self.charge(job, 1, now)

    def charge(self, job: int, jobs: int, now: float) -> None:
        """The job runs from now on or, with -1, no longer."""
        lane = self.lanes.lane[job]
        self.usage.advance(now)
        self.usage.charge(self.holder[lane], self.rate[lane], jobs)
        self.ceilings.charge(lane, jobs)

    def refresh(self, now: float) -> None:
        while self._has_waited(self.next_to_ripen, self.max_age, now):
            self._ripen(self.next_to_ripen)
            self.next_to_ripen = self.newer[self.next_to_ripen]
        while self._has_waited(self.next_to_starve, self.starvation, now):
            self._starve(self.next_to_starve)
            self.next_to_starve = self.newer[self.next_to_starve]
        if self.fair_share != 0 and self.lanes.size > 1:
            self._share_out(now)
        for at in range(self.lanes.size):
            self._refresh_lane(self.lanes.active[at], now)
        if self.ceilings.size > 0:
            self.ceilings.hold_lanes()
        self.lanes.find_head()

    def _refresh_lane(self, lane: int, now: float) -> None:
        holder = self.holder[lane]
        offset = self.fair_share * (self.usage.factor[holder] * GRAIN // 1.0) / GRAIN
        offset += self.first_job / (1 + self.usage.running[holder])
        if self.max_age != NEVER and lane & 1:
            offset -= self.slope * now
        self.lanes.offset[lane] = offset

    def _share_out(self, now: float) -> None:
        if self.period == 0:
            if now > self.next_period:
                self.usage.advance(now)
                self._share_among_the_waiting()
                self.next_period = now
        elif now >= self.next_period:
            self.usage.advance(now)
            if self.dampening > 0:
                self.usage.rate_classically(self.dampening)
            else:
                self.usage.rank_fair_tree()
            self.next_period = (now // self.period + 1) * self.period

    def _share_among_the_waiting(self) -> None:
        """Users with nothing to run are left out: a long list of them would crush every factor."""
        for at in range(self.lanes.size):
            self.usage.factor[self.holder[self.lanes.active[at]]] = 0.0
        used = shares = 0.0
        for at in range(self.lanes.size):
            holder = self.holder[self.lanes.active[at]]
            if self.usage.factor[holder] == 0 and self.usage.shares[holder] > 0:
                self.usage.factor[holder] = NEVER
                used += self.usage.used(holder)
                shares += self.usage.shares[holder]
        for at in range(self.lanes.size):
            holder = self.holder[self.lanes.active[at]]
            if self.usage.factor[holder] == NEVER:
                due = used * self.usage.shares[holder] / shares
                self.usage.factor[holder] = 0.5 ** (self.usage.used(holder) / due) if due else 1.0

    def _has_waited(self, job: int, seconds: float, now: float) -> bool:
        return job != NONE and now - self.arrival[job] >= seconds

    def _ripen(self, job: int) -> None:
        if not self.lanes.rank[job] & 1:
            key = self.bonus[job] + self.slope * self.max_age
            self.lanes.remove(job)
            self.lanes.add(job, self.lanes.lane[job] + 1, self.lanes.rank[job], key)

    def _starve(self, job: int) -> None:
        self.lanes.remove(job)
        self.lanes.add(job, self.lanes.lane[job], self.lanes.rank[job] + 1, -self.arrival[job])

    def _link(self, job: int) -> None:
        self.older[job] = self.newest
        self.newer[job] = NONE
        if self.newest != NONE:
            self.newer[self.newest] = job
        self.newest = job
        if self.next_to_starve == NONE:
            self.next_to_starve = job
        if self.next_to_ripen == NONE:
            self.next_to_ripen = job

    def _unlink(self, job: int) -> None:
        older = self.older[job]
        newer = self.newer[job]
        if older != NONE:
            self.newer[older] = newer
        if newer != NONE:
            self.older[newer] = older
        else:
            self.newest = older
        if self.next_to_starve == job:
            self.next_to_starve = newer
        if self.next_to_ripen == job:
            self.next_to_ripen = newer
