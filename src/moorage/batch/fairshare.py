"""What each user and account has used of late, and the fair share that follows from it.

Holders form a tree under holder 0. Only ratios of use matter, so nothing
is ever made to decay: later use counts for more, on a clock that runs ever faster.
"""

from __future__ import annotations

import math

from moorage.search.arrays import ints, padded, reals

NEVER = math.inf
MOST_DOUBLINGS = 16.0
"""Of the clock's pace, before all use is scaled down to set it back."""


class FairShareTree:
    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.origin = self.now = -NEVER
        self.clock = 0.0
        self.size = 1
        # For each holder. It has used `base + rate * clock`.
        self.parent = ints(1)
        self.shares = reals(1)
        self.base = reals(1)
        self.rate = reals(1)
        self.running = ints(1)
        self.factor = reals(1)
        # A holder counts once it is met, so that a replay knows no more than a live queue.
        self.is_met = ints(1)
        self.shares_below = reals(1)
        self.met = ints(1)  # by parent, and then by `strain`
        self.met_count = 0
        self.first_child = ints(1)  # a position in `met`, or -1
        self.first_child[0] = -1
        self.strain = reals(1)  # use for each share
        self.unranked = self.rank = 0

    def add(self, parent: int, shares: float) -> int:
        holder = self.size
        if holder == len(self.parent):
            self._make_room_for(2 * holder)
        self.parent[holder] = parent
        self.shares[holder] = shares
        self.first_child[holder] = -1
        self.factor[holder] = 1.0
        self.size += 1
        return holder

    def meet(self, holder: int) -> None:
        while holder != 0 and not self.is_met[holder]:
            self.is_met[holder] = True
            self.met[self.met_count] = holder
            self.met_count += 1
            self.shares_below[self.parent[holder]] += self.shares[holder]
            holder = self.parent[holder]

    def advance(self, now: float) -> None:
        if now <= self.now:
            return
        self.now = now
        if self.origin == -NEVER:
            self.origin = now
        if self.half_life == NEVER:
            self.clock = now - self.origin
            return
        doublings = (now - self.origin) / self.half_life
        if doublings > MOST_DOUBLINGS:
            self._set_back(0.5**doublings)
        else:
            self.clock = 2.0**doublings - 1.0

    def charge(self, holder: int, rate: float, jobs: int) -> None:
        """One more job runs from now on, or with -1, one fewer."""
        while True:
            used = self.used(holder)
            self.running[holder] += jobs
            self.rate[holder] = self.rate[holder] + jobs * rate if self.running[holder] else 0.0
            self.base[holder] = used - self.rate[holder] * self.clock
            if holder == 0:
                return
            holder = self.parent[holder]

    def credit(self, holder: int, rate: float, start: float, end: float) -> None:
        """Add use that lies in the past. With the end before the start, take it back."""
        self.meet(holder)
        self.advance(max(start, end))
        amount = rate * (self._clock_at(end) - self._clock_at(start))
        self.base[0] += amount
        while holder != 0:
            self.base[holder] += amount
            holder = self.parent[holder]

    def used(self, holder: int) -> float:
        return max(0.0, self.base[holder] + self.rate[holder] * self.clock)

    def rank_fair_tree(self) -> None:
        """Slurm's Fair Tree: all users of a less strained account rank above all of another."""
        self._sort()
        users = 0
        for at in range(self.met_count):
            users += self.first_child[self.met[at]] < 0
        self.unranked = self.rank = users
        self._rank_below(0, users, False)

    def rate_classically(self, dampening: float) -> None:
        """Slurm's classic fair share, in which a user is also charged for the account's use."""
        self._sort()
        self._rate_below(0, 1.0, 0.0, dampening)

    def _clock_at(self, time: float) -> float:
        if self.half_life == NEVER:
            return time - self.origin
        return math.exp2((time - self.origin) / self.half_life) - 1.0

    def _rank_below(self, parent: int, users: int, tied: bool) -> None:
        first = at = self.first_child[parent]
        while self._is_child(at, parent):
            holder = self.met[at]
            if at > first:
                tied = self.strain[holder] == self.strain[self.met[at - 1]]
            if self.first_child[holder] >= 0:
                self._rank_below(holder, users, tied)
            else:
                self.rank = self.rank if tied else self.unranked
                self.factor[holder] = 1.0 * self.rank / users
                self.unranked -= 1
            at += 1

    def _rate_below(self, parent: int, due: float, charged: float, dampening: float) -> None:
        total = self.used(0)
        at = self.first_child[parent]
        while self._is_child(at, parent):
            holder = self.met[at]
            part = self.shares[holder] / self.shares_below[parent] if self.shares[holder] else 0.0
            own = self.used(holder) / total if total > 0 else 0.0
            if parent != 0:
                own += (charged - own) * part
            self.factor[holder] = 0.5 ** (own / (due * part * dampening)) if due * part else 0.0
            self._rate_below(holder, due * part, own, dampening)
            at += 1

    def _is_child(self, at: int, parent: int) -> bool:
        return 0 <= at < self.met_count and self.parent[self.met[at]] == parent

    def _sort(self) -> None:
        """By insertion, as the order changes little from one time to the next."""
        for end in range(self.met_count):
            holder = self.met[end]
            shares = self.shares[holder]
            self.strain[holder] = self.used(holder) / shares if shares > 0 else NEVER
            at = end
            while at > 0 and self._sorts_before(holder, self.met[at - 1]):
                self.met[at] = self.met[at - 1]
                at -= 1
            self.met[at] = holder
        for at in range(self.met_count - 1, -1, -1):
            self.first_child[self.parent[self.met[at]]] = at

    def _sorts_before(self, one: int, other: int) -> bool:
        if self.parent[one] != self.parent[other]:
            return self.parent[one] < self.parent[other]
        return self.strain[one] < self.strain[other]

    def _set_back(self, scale: float) -> None:
        for holder in range(self.size):
            self.base[holder] = self.base[holder] * scale + self.rate[holder] * (1.0 - scale)
        self.origin = self.now
        self.clock = 0.0

    def _make_room_for(self, holders: int) -> None:
        self.parent = padded(self.parent, holders)
        self.shares = padded(self.shares, holders)
        self.base = padded(self.base, holders)
        self.rate = padded(self.rate, holders)
        self.running = padded(self.running, holders)
        self.factor = padded(self.factor, holders)
        self.is_met = padded(self.is_met, holders)
        self.shares_below = padded(self.shares_below, holders)
        self.met = padded(self.met, holders)
        self.first_child = padded(self.first_child, holders)
        self.strain = padded(self.strain, holders)
