"""What each user and account has used of late, and the fair share that follows from it.

An *association*, `assoc` for short, is Slurm's word for an account or for a user in an account.
They form a tree under number 0. Only ratios of use matter, so nothing is ever made to decay.
Instead later use counts for more, on a clock that runs ever faster. C types are in fairshare.pxd.
"""

from __future__ import annotations

import math

from moorage.search.arrays import ints, padded, reals

NEVER = math.inf
MOST_DOUBLINGS = 16.0
"""How often the clock's pace may double before the clock is reset and all use is scaled down."""


class FairShareTree:
    """The tree of associations, each with its shares, its use and its fair-share factor."""

    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.origin = self.now = -NEVER
        self.clock = 0.0
        self.size = 1
        # For each association. It has used `base + rate * clock`.
        self.parent = ints(1)
        self.shares = reals(1)
        self.base = reals(1)
        self.rate = reals(1)
        self.running = ints(1)
        self.factor = reals(1)
        # An association counts only once it is active, or a replay would know the future.
        self.is_active = ints(1)
        self.shares_below = reals(1)
        self.active = ints(1)  # by parent, and then by `per_share`
        self.active_count = 0
        self.first_child = ints(1)  # a position in `active`, or -1
        self.first_child[0] = -1
        self.per_share = reals(1)  # use for each share
        self.unranked = self.rank = 0

    def add(self, parent: int, shares: float) -> int:
        assoc = self.size
        if assoc == len(self.parent):
            self._make_room_for(2 * assoc)
        self.parent[assoc] = parent
        self.shares[assoc] = shares
        self.first_child[assoc] = -1
        self.factor[assoc] = 1.0
        self.size += 1
        return assoc

    def activate(self, assoc: int) -> None:
        """Let an association and its ancestors take part in fair share."""
        while assoc != 0 and not self.is_active[assoc]:
            self.is_active[assoc] = True
            self.active[self.active_count] = assoc
            self.active_count += 1
            self.shares_below[self.parent[assoc]] += self.shares[assoc]
            assoc = self.parent[assoc]

    def advance(self, now: float) -> None:
        """Move the clock on to this time."""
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
            self._rescale(0.5**doublings)
        else:
            self.clock = 2.0**doublings - 1.0

    def charge(self, assoc: int, rate: float, jobs: int) -> None:
        """Count one more running job from now on or, with -1, one fewer."""
        while True:
            used = self.used(assoc)
            self.running[assoc] += jobs
            self.rate[assoc] = self.rate[assoc] + jobs * rate if self.running[assoc] else 0.0
            self.base[assoc] = used - self.rate[assoc] * self.clock
            if assoc == 0:
                return
            assoc = self.parent[assoc]

    def credit(self, assoc: int, rate: float, start: float, end: float) -> None:
        """Add use that lies in the past. With the end before the start, take it back."""
        self.activate(assoc)
        self.advance(max(start, end))
        amount = rate * (self._clock_at(end) - self._clock_at(start))
        self.base[0] += amount
        while assoc != 0:
            self.base[assoc] += amount
            assoc = self.parent[assoc]

    def used(self, assoc: int) -> float:
        return max(0.0, self.base[assoc] + self.rate[assoc] * self.clock)

    def rank_fair_tree(self) -> None:
        """Apply Slurm's Fair Tree, in which users rank first by their account's use per share."""
        self._sort()
        users = 0
        for at in range(self.active_count):
            users += self.first_child[self.active[at]] < 0
        self.unranked = self.rank = users
        self._rank_below(0, users, False)

    def rate_classically(self, dampening: float) -> None:
        """Apply Slurm's classic fair share, which charges users for their account's use too."""
        self._sort()
        self._rate_below(0, 1.0, 0.0, dampening)

    def _clock_at(self, time: float) -> float:
        if self.half_life == NEVER:
            return time - self.origin
        return math.exp2((time - self.origin) / self.half_life) - 1.0

    def _rank_below(self, parent: int, users: int, tied: bool) -> None:
        first = at = self.first_child[parent]
        while self._is_child(at, parent):
            assoc = self.active[at]
            if at > first:
                tied = self.per_share[assoc] == self.per_share[self.active[at - 1]]
            if self.first_child[assoc] >= 0:
                self._rank_below(assoc, users, tied)
            else:
                self.rank = self.rank if tied else self.unranked
                self.factor[assoc] = 1.0 * self.rank / users
                self.unranked -= 1
            at += 1

    def _rate_below(self, parent: int, due: float, charged: float, dampening: float) -> None:
        total = self.used(0)
        at = self.first_child[parent]
        while self._is_child(at, parent):
            assoc = self.active[at]
            part = self.shares[assoc] / self.shares_below[parent] if self.shares[assoc] else 0.0
            own = self.used(assoc) / total if total > 0 else 0.0
            if parent != 0:
                own += (charged - own) * part
            self.factor[assoc] = 0.5 ** (own / (due * part * dampening)) if due * part else 0.0
            self._rate_below(assoc, due * part, own, dampening)
            at += 1

    def _is_child(self, at: int, parent: int) -> bool:
        return 0 <= at < self.active_count and self.parent[self.active[at]] == parent

    def _sort(self) -> None:
        """Sort the active associations by insertion, as their order changes little."""
        for end in range(self.active_count):
            assoc = self.active[end]
            shares = self.shares[assoc]
            self.per_share[assoc] = self.used(assoc) / shares if shares > 0 else NEVER
            at = end
            while at > 0 and self._sorts_before(assoc, self.active[at - 1]):
                self.active[at] = self.active[at - 1]
                at -= 1
            self.active[at] = assoc
        for at in range(self.active_count - 1, -1, -1):
            self.first_child[self.parent[self.active[at]]] = at

    def _sorts_before(self, one: int, other: int) -> bool:
        if self.parent[one] != self.parent[other]:
            return self.parent[one] < self.parent[other]
        return self.per_share[one] < self.per_share[other]

    def _rescale(self, scale: float) -> None:
        for assoc in range(self.size):
            self.base[assoc] = self.base[assoc] * scale + self.rate[assoc] * (1.0 - scale)
        self.origin = self.now
        self.clock = 0.0

    def _make_room_for(self, assocs: int) -> None:
        self.parent = padded(self.parent, assocs)
        self.shares = padded(self.shares, assocs)
        self.base = padded(self.base, assocs)
        self.rate = padded(self.rate, assocs)
        self.running = padded(self.running, assocs)
        self.factor = padded(self.factor, assocs)
        self.is_active = padded(self.is_active, assocs)
        self.shares_below = padded(self.shares_below, assocs)
        self.active = padded(self.active, assocs)
        self.first_child = padded(self.first_child, assocs)
        self.per_share = padded(self.per_share, assocs)
