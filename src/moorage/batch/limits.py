"""What is left under each limit, and which waiting jobs it holds. C types are in limits.pxd.

A limit is backfilled as the machine is under EASY. The first job that waits under a ceiling
reserves room under it, and a later one may start only if it does not delay that job. Otherwise
narrow jobs would take each bit of room as it came free, and a wide one would starve.
"""

from __future__ import annotations

import math
import sys

from moorage.batch.free_capacity import FIRST_SHAPES
from moorage.batch.lanes import Lanes
from moorage.batch.machine import Machine
from moorage.search.arrays import ints, padded, reals

NONE = -1
NEVER = math.inf
LATEST = sys.float_info.max
ROUNDING = 1e-9


class LimitCounters:
    """A ceiling bounds one resource or, with no dimension, the number of jobs.

    A job is under a stack of ceilings: a list linked through `below`. Stack 0 is empty. Ceilings
    that more users share have a higher level. A job that is held at one level reserves nothing at
    the next, so one that waits for its own user's limit holds up no other user.
    """

    def __init__(self, machine: Machine, lanes: Lanes) -> None:
        self.machine = machine
        self.lanes = lanes
        self.reserves = False  # whether waiting jobs reserve room
        self.levels = 0
        self.size = 0
        self.round = 0  # counts the calls of `hold_lanes`
        self.is_contended = False
        self.contenders = ints(FIRST_SHAPES)  # the lanes under contended ceilings
        # For each ceiling:
        self.dim = ints(1)
        self.level = ints(1)
        self.most = ints(1)
        self.left = ints(1)
        self.aside = ints(1)  # the part of its use that is not that of jobs
        self.seen = ints(1)  # the last round in which a lane was under it
        self.contended = ints(1)  # the last in which two of them did not fit under it together
        self.widest = ints(1)  # the largest demand of the lanes of that round
        self.first = ints(1)  # the job that has the reservation
        # When the amount `foreseen` will be left, and how much more. It is 0 if that is not known.
        self.foreseen = ints(1)
        self.shadow = reals(1)
        self.spare = ints(1)
        # For each stack:
        self.stacks = 1
        self.top = ints(1)
        self.below = ints(1)

    def add(self, dim: int, most: int, level: int) -> int:
        ceiling = self.size
        if ceiling == len(self.dim):
            self._make_room_for(2 * ceiling)
        self.dim[ceiling] = dim
        self.level[ceiling] = level
        self.most[ceiling] = self.left[ceiling] = most
        self.first[ceiling] = NONE
        self.levels = max(self.levels, level + 1)
        self.size += 1
        return ceiling

    def stack(self, ceiling: int, below: int) -> int:
        stack = self.stacks
        if stack == len(self.top):
            self.top = padded(self.top, 2 * stack)
            self.below = padded(self.below, 2 * stack)
        self.top[stack] = ceiling
        self.below[stack] = below
        self.stacks += 1
        return stack

    def make_room_for_lanes(self, lanes: int) -> None:
        self.contenders = padded(self.contenders, lanes)

    def set_aside(self, ceiling: int, amount: int) -> None:
        """Count use that has no known end, as a service's. A negative amount gives it back."""
        self.aside[ceiling] += amount
        self.left[ceiling] -= amount
        self.foreseen[ceiling] = 0

    def charge(self, lane: int, jobs: int) -> None:
        """So many more of the lane's jobs run. With 0, one of them has a new due time."""
        stack = self.lanes.stack[lane]
        while stack != 0:
            ceiling = self.top[stack]
            self.left[ceiling] -= jobs * self._demand(ceiling, lane)
            self.foreseen[ceiling] = 0
            stack = self.below[stack]

    def in_the_way(self, lane: int) -> int:
        """The first ceiling that one more of the lane's jobs would break, or NONE."""
        stack = self.lanes.stack[lane]
        while stack != 0:
            ceiling = self.top[stack]
            if not self._has_room(ceiling, self._demand(ceiling, lane)):
                return ceiling
            stack = self.below[stack]
        return NONE

    def never_met(self, lane: int) -> int:
        """A ceiling under which what is set aside leaves the lane no room, or NONE."""
        stack = self.lanes.stack[lane]
        while stack != 0:
            ceiling = self.top[stack]
            room = max(0, self.most[ceiling] - self.aside[ceiling])
            if self.aside[ceiling] > 0 and self._demand(ceiling, lane) > room:
                return ceiling
            stack = self.below[stack]
        return NONE

    def hold_lanes(self) -> None:
        """Work out which of the active lanes are held, and until when their jobs may run."""
        self.round += 1
        self.is_contended = False
        for at in range(self.lanes.size):
            self._check_alone(self.lanes.active[at])
        if self.reserves and self.is_contended:
            self._judge_in_order()

    def _check_alone(self, lane: int) -> None:
        """Hold the lane if it has no room. Order matters only where two lanes cannot both fit."""
        self.lanes.is_held[lane] = False
        self.lanes.deadline[lane] = -NEVER
        stack = self.lanes.stack[lane]
        while stack != 0:
            ceiling = self.top[stack]
            demand = self._demand(ceiling, lane)
            if not self._has_room(ceiling, demand):
                self.lanes.is_held[lane] = True
            if self.seen[ceiling] != self.round:
                self.seen[ceiling] = self.round
                self.widest[ceiling] = demand
                self.first[ceiling] = NONE
            else:
                if demand + self.widest[ceiling] > self.left[ceiling]:
                    self.contended[ceiling] = self.round
                    self.is_contended = True
                self.widest[ceiling] = max(demand, self.widest[ceiling])
            stack = self.below[stack]

    def _judge_in_order(self) -> None:
        """Judge the lanes under contended ceilings again, level by level."""
        count = 0
        for at in range(self.lanes.size):
            lane = self.lanes.active[at]
            if self._contends(lane) and self.never_met(lane) == NONE:
                self.lanes.is_held[lane] = False
                self.lanes.deadline[lane] = NEVER
                self.contenders[count] = lane
                count += 1
        for level in range(self.levels):
            for at in range(count):
                if not self.lanes.is_held[self.contenders[at]]:
                    self._stand_in_line(self.contenders[at], level)
            for at in range(count):
                self._judge(self.contenders[at], level)

    def _contends(self, lane: int) -> bool:
        stack = self.lanes.stack[lane]
        while stack != 0 and self.contended[self.top[stack]] != self.round:
            stack = self.below[stack]
        return stack != 0

    def _stand_in_line(self, lane: int, level: int) -> None:
        stack, job = self.lanes.stack[lane], self.lanes.first[lane]
        while stack != 0:
            ceiling = self.top[stack]
            if self.level[ceiling] == level and self._demand(ceiling, lane) > 0:
                self.first[ceiling] = self.lanes.earlier(self.first[ceiling], job)
            stack = self.below[stack]

    def _judge(self, lane: int, level: int) -> None:
        stack = self.lanes.stack[lane]
        while stack != 0 and self.lanes.deadline[lane] != -NEVER:
            ceiling = self.top[stack]
            if self.level[ceiling] == level:
                deadline = self._deadline(ceiling, lane)
                if deadline < self.lanes.deadline[lane]:
                    self._hold(lane, ceiling, deadline)
            stack = self.below[stack]

    def _deadline(self, ceiling: int, lane: int) -> float:
        """The time by which a job of the lane must have ended, if it is to start now."""
        demand = self._demand(ceiling, lane)
        if not self._has_room(ceiling, demand):
            return -NEVER
        own = self.lanes.first[lane]
        if demand == 0 or self.lanes.earlier(self.first[ceiling], own) == own:
            return NEVER
        wanted = self._demand(ceiling, self.lanes.lane[self.first[ceiling]])
        if demand + wanted <= self.left[ceiling]:
            return NEVER
        if self._has_room(ceiling, wanted):
            return -NEVER  # or the first job would be held again, and lose the nodes it reserves
        if self.foreseen[ceiling] != wanted:
            self._foresee(ceiling, wanted)
        return NEVER if demand <= self.spare[ceiling] else self.shadow[ceiling] + ROUNDING

    def _foresee(self, ceiling: int, wanted: int) -> None:
        """Jobs without a time limit are taken to end last, and the oldest first."""
        left = self.left[ceiling]
        time = -NEVER
        for at in range(self.machine.size):
            due = self.machine.order_due[at]
            if left >= wanted and (due > time or due == NEVER):
                break
            lane = self.lanes.lane[self.machine.order[at]]
            if self._is_under(ceiling, lane) and self._demand(ceiling, lane) > 0:
                left += self._demand(ceiling, lane)
                time = due
        self.foreseen[ceiling] = wanted
        self.shadow[ceiling] = min(time, LATEST)
        self.spare[ceiling] = left - wanted

    def _hold(self, lane: int, ceiling: int, deadline: float) -> None:
        self.lanes.is_held[lane] = True
        self.lanes.held_by[lane] = ceiling
        self.lanes.deadline[lane] = deadline

    def _is_under(self, ceiling: int, lane: int) -> bool:
        stack = self.lanes.stack[lane]
        while stack != 0 and self.top[stack] != ceiling:
            stack = self.below[stack]
        return stack != 0

    def _has_room(self, ceiling: int, demand: int) -> bool:
        """A job is never in its own way: a log can hold one that today's limits would refuse."""
        return demand <= max(0, self.left[ceiling]) or self.left[ceiling] == self.most[ceiling]

    def _demand(self, ceiling: int, lane: int) -> int:
        if self.dim[ceiling] == NONE:
            return 1
        shape = self.lanes.shape[lane]
        return self.lanes.shapes.demand[shape, self.dim[ceiling]] * self.lanes.shapes.count[shape]

    def _make_room_for(self, ceilings: int) -> None:
        self.dim = padded(self.dim, ceilings)
        self.level = padded(self.level, ceilings)
        self.most = padded(self.most, ceilings)
        self.left = padded(self.left, ceilings)
        self.aside = padded(self.aside, ceilings)
        self.seen = padded(self.seen, ceilings)
        self.contended = padded(self.contended, ceilings)
        self.widest = padded(self.widest, ceilings)
        self.first = padded(self.first, ceilings)
        self.foreseen = padded(self.foreseen, ceilings)
        self.shadow = padded(self.shadow, ceilings)
        self.spare = padded(self.spare, ceilings)
