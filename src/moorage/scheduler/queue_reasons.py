"""Why a job that is in the queue has not started, from the queue's own books."""

import math
from collections.abc import Iterator, Mapping

from moorage.batch.settings import yields
from moorage.model import wording
from moorage.model.queueing import Limit, Owner
from moorage.scheduler import shortage, verdicts
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.limits import Use, use_of
from moorage.scheduler.runs import Run

_MOST_COUNTED = 1_000


class QueueReasons:
    def __init__(self, allocator: Allocator, runs: Mapping[str, Run]) -> None:
        self._allocator = allocator
        self._runs = runs

    def brief(self, run: Run) -> str:
        if reason := self._out_of_line(run):
            return reason
        if victims := self._allocator.preemption.victims_of(run.name):
            return f"has preempted {wording.some(victims)}, and waits for the room"
        if first := self._allocator.queue.ahead_of(run, run.step, 1)[1]:
            return f"is queued behind {first.name}"
        return "is first in the queue, and waits for running jobs to end"

    def details(self, run: Run, now: float) -> Iterator[str]:
        if self._out_of_line(run):
            if hold := self._allocator.queue.hold_on(run):
                yield from self._use_under(hold.limit, run)
            return
        ahead, entry = self._allocator.queue.ahead_of(run, run.step, _MOST_COUNTED)
        first = self._runs[entry.name] if entry else None
        if first:
            jobs = wording.plural(ahead, "job") + " or more" * (ahead == _MOST_COUNTED)
            yield f"It has {jobs} ahead of it. {self._precedence(first, run, now)}."
        if points := self._points(run, now):
            yield f"Its points: {sum_of(points)}."
        allocator = self._allocator
        short = shortage.short_now(run.step, allocator.everything, allocator.closed)
        yield from short or [self._despite_room(run, first, now)]
        if short and (services := allocator.services_with_room):
            yield f"Services hold or have reserved room too: {wording.some(services)}."
        if not allocator.queue.fits((first or run).step):
            yield self._reservation(first or run, "It" if first is None else first.name, now)
        yield from self._preemption(run, first)

    def _out_of_line(self, run: Run) -> str | None:
        """What keeps it from even holding a place."""
        if not self._allocator.can_hold(run.step):
            return self._allocator.why_never(run.step)
        if (hold := self._allocator.queue.hold_on(run)) is None:
            return None
        if hold.behind:
            return verdicts.held_behind(hold.limit, hold.behind.name)
        services = self._allocator.limits.services_under(hold.limit, Owner.of(run.work))
        if hold.is_lasting:
            return verdicts.shut_out_by(hold.limit, services)
        return (verdicts.held_with_services if services else verdicts.held_by)(hold.limit)

    def _use_under(self, limit: Limit, run: Run) -> Iterator[str]:
        policy, owner = self._allocator.policy, Owner.of(run.work)
        jobs = [
            job
            for job in self._allocator.seats
            if limit.counts(Owner.of(job.work), job.step.partition, owner, policy.accounts)
            if not yields(job.step, policy)
        ]
        if jobs:
            use = _in_words(use_of((job.step.request, job.step.count) for job in jobs), limit)
            held = wording.listed([wording.plural(len(jobs), "job"), *use])
            yield f"Running under that limit: {held} ({wording.some(job.name for job in jobs)})."
        if services := self._allocator.limits.services_under(limit, owner):
            total = sum(services.values(), Use())
            held = wording.listed(
                [wording.plural(total[None], "replica"), *_in_words(total, limit)]
            )
            yield f"Services hold or have reserved under it: {held} ({wording.some(services)})."

    def _precedence(self, first: Run, run: Run, now: float) -> str:
        queue, lead = self._allocator.queue, f"{first.name} goes first, as it"
        theirs, own = (queue.priority_of(each.step, each.work) for each in (first, run))
        if theirs != own:
            return f"{lead} has priority {theirs}, against {own}"
        if queue.rank_of(first.step, first.work) != queue.rank_of(run.step, run.work):
            return f"{lead} is not preemptible"
        if queue.is_starving(first):
            return f"{lead} has waited {wording.duration(now - first.joined)}, and is starving"
        points, own_points = self._points(first, now), self._points(run, now)
        if not math.isclose(sum(points.values()), sum(own_points.values()), abs_tol=1e-9):
            return f"{lead} has more points: {sum_of(points)}"
        return f"{lead} took its place in the queue earlier"

    def _points(self, run: Run, now: float) -> dict[str, float]:
        parts = self._allocator.queue.points(run, run.name, run.step, run.work, now - run.joined)
        return {name: value for name, value in parts.items() if value or name == "age"}

    def _despite_room(self, run: Run, first: Run | None, now: float) -> str:
        queue, limit = self._allocator.queue, run.step.time_limit
        if not queue.fits(run.step):
            rules = "its constraints" if run.step.constraints else "constraints on its tags"
            return f"Enough is free, but not where {rules} allow."
        if first is None:
            return "It would fit now, but not without delaying work that goes before it."
        if not self._allocator.policy.queue.backfills:
            return "It would fit now, but this policy lets no job pass another."
        if queue.wakeup is not None:
            wait = wording.duration(max(0.0, queue.wakeup - now))
            return f"It would fit now. The next backfill is in {wait}."
        length = "no time limit" if limit is None else f"a time limit of {wording.duration(limit)}"
        return f"It would fit now, but with {length} it could delay a job ahead of it."

    def _reservation(self, run: Run, subject: str, now: float) -> str:
        time, nodes = self._allocator.queue.reservation(run.step)
        names = wording.some(self._allocator.cluster.nodes[node].name for node in nodes)
        verb = "has reserved" if self._allocator.policy.queue.backfills else "waits for"
        if time == math.inf:
            when = "once jobs without a time limit have ended"
        elif time <= now:
            when = "once the jobs that are being stopped have ended"
        else:
            when = f"in {wording.duration(time - now)} at the latest"
        return f"{subject} {verb} room{f' on {names}' if names else ''}, which is free {when}."

    def _preemption(self, run: Run, first: Run | None) -> Iterator[str]:
        allocator, preemption = self._allocator, self._allocator.preemption
        if not allocator.policy.preemption:
            if any(job.step.preemptible for job in allocator.seats):
                yield "It preempts nothing, as policy.preemption is off."
        elif (jobs := preemption.open_to(run)) and not preemption.victims_of(run.name):
            all_ = wording.plural(len(jobs), "preemptible job")
            if not preemption.would_fit(run, jobs):
                yield f"It preempts nothing, as it would not fit even without the {all_} below it."
            elif first is not None:
                yield f"It may preempt the {all_} below it, once that delays no job ahead of it."
        elif run.step.preemptible and not jobs:
            yield "It is preemptible, so it takes only idle room and preempts none of its priority."


def _in_words(use: Use, limit: Limit) -> list[str]:
    return [wording.amount(name, use[name]) for name in limit.resources]


def sum_of(points: Mapping[str, float]) -> str:
    """As in `1.5 (age 0.5, fair share 1)`."""
    parts = (f"{name.replace('_', ' ')} {wording.number(value)}" for name, value in points.items())
    return f"{wording.number(sum(points.values()))} ({', '.join(parts)})"
