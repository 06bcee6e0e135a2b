"""A queue on a pool of cores, written from the manual, with no thought of speed."""

import math
from itertools import count

from moorage.model.queue_policy import DAY, WEEK, Backfill, BackfillOrder


class ReferenceQueue:
    """Schedules jobs, which are dicts in the order of their submission, second by second."""

    def __init__(self, jobs, cores, policy):
        self.jobs, self.cores, self.queue, self.limits = jobs, cores, policy.queue, policy.limits
        self.starts, self.running, self.now = {}, set(), 0
        self.shares = {}

    def play(self):
        """Return the start of each job."""
        while len(self.starts) < len(self.jobs):
            event = any(each["submit"] == self.now for each in self.jobs)
            while (ended := {n for n in self.running if self.end(n) <= self.now}) or event:
                self.running -= ended
                self.make_pass()
                event = False
            self.now += 1
        return self.starts

    def end(self, n):
        return self.starts[n] + min(self.jobs[n]["runtime"], self.jobs[n]["time_limit"])

    def make_pass(self):
        self.update_fair_share()
        booked = [(self.now, self.starts[n] + self.jobs[n]["time_limit"], n) for n in self.running]
        reserved = set()
        while (n := self.next_in_line(reserved)) is not None:
            start = next(t for t in count(self.now) if self.fits(n, t, booked))
            if start > self.now and self.queue.backfill is Backfill.NONE:
                return
            if start == self.now:
                self.start(n, booked)
            elif len(reserved) < self.depth:
                reserved.add(n)
                booked.append((start, start + self.jobs[n]["time_limit"], n))
            if len(reserved) == self.depth:
                break
        if self.queue.backfills:
            self.backfill(booked, reserved)

    @property
    def depth(self):
        return self.queue.depth or (1 if self.queue.backfill is Backfill.EASY else math.inf)

    def backfill(self, booked, reserved):
        while able := [
            n for n in self.backfillable() if n not in reserved and self.fits(n, self.now, booked)
        ]:
            if self.queue.backfill_order is BackfillOrder.SHORTEST:
                able.sort(key=lambda n: self.jobs[n]["time_limit"])
            self.start(able[0], booked)

    def start(self, n, booked):
        self.starts[n] = self.now
        self.running.add(n)
        booked.append((self.now, self.now + self.jobs[n]["time_limit"], n))

    def fits(self, n, start, booked):
        end = start + self.jobs[n]["time_limit"]
        for time in [start, *(a for a, _, _ in booked if start < a < end)]:
            busy = sum(self.jobs[other]["count"] for a, b, other in booked if a <= time < b)
            if busy + self.jobs[n]["count"] > self.cores:
                return False
        return True

    def next_in_line(self, reserved):
        return next((n for n in self.line() if n not in reserved), None)

    def waiting(self):
        submitted = (n for n, each in enumerate(self.jobs) if each["submit"] <= self.now)
        return [n for n in submitted if n not in self.starts]

    def line(self):
        return sorted(filter(self.is_within_limits, self.waiting()), key=self.place)

    def backfillable(self):
        return sorted((n for n in self.waiting() if self.is_within_limits(n, True)), key=self.place)

    def own_running(self, n):
        return [self.jobs[r] for r in self.running if self.jobs[r]["user"] == self.jobs[n]["user"]]

    def is_within_limits(self, n, may_end_in_time=False):
        return all(
            self.is_within(n, most, resource, may_end_in_time)
            for limit in self.limits
            for resource, most in limit.bounds.items()
        )

    def is_within(self, n, most, resource, may_end_in_time):
        """A job must leave room for the first job of its user, now or at the shadow time."""
        user = self.jobs[n]["user"]
        first = min((w for w in self.waiting() if self.jobs[w]["user"] == user), key=self.place)
        dues = {r: self.starts[r] + self.jobs[r]["time_limit"] for r in self.running}
        dues = {r: due for r, due in dues.items() if self.jobs[r]["user"] == user}

        def fit(*jobs, by=-math.inf):
            jobs = [*jobs, *(r for r, due in dues.items() if due > by)]
            return sum(self.jobs[j]["count"] * 1000 if resource else 1 for j in jobs) <= most

        if not fit(n) or self.jobs[n]["count"] == self.jobs[first]["count"]:
            return fit(n)
        if fit(first):
            return fit(first, n)
        shadow = min(due for due in dues.values() if fit(first, by=due))
        in_time = may_end_in_time and self.now + self.jobs[n]["time_limit"] <= shadow
        return in_time or fit(first, n, by=shadow)

    def place(self, n):
        each, order = self.jobs[n], self.queue.order
        wait = self.now - each["submit"]
        if wait >= (self.queue.starvation or math.inf):
            return (0, 0, n)
        total = (
            order.age * wait / DAY
            + order.size * math.log(each["count"], self.cores)
            + order.estimate * math.log(1 + each["time_limit"] / 60, 1 + WEEK / 60)
            + order.fair_share * self.shares[each["user"]]
            + order.first_job / (1 + len(self.own_running(n)))
            + order.in_class * (each["count"] > self.cores / 4)
        )
        return (1, -total, n)

    def update_fair_share(self):
        used = {self.jobs[n]["user"]: 0.0 for n in self.waiting()}
        for n, start in self.starts.items():
            if self.jobs[n]["user"] in used:
                seconds = self.remembered(start, min(self.end(n), self.now))
                used[self.jobs[n]["user"]] += seconds * self.jobs[n]["count"]
        total = sum(used.values())
        shares = {u: 0.5 ** (own * len(used) / total) if total else 1 for u, own in used.items()}
        self.shares = {user: round(share, 8) for user, share in shares.items()}

    def remembered(self, start, end):
        half_life = self.queue.half_life
        if half_life == math.inf:
            return end - start
        return 0.5 ** ((self.now - end) / half_life) - 0.5 ** ((self.now - start) / half_life)
