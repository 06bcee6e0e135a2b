"""Answers questions about jobs and workflows. No answer costs more for a longer queue.

Why a job that is in the queue has not started, from the queue's own books.

Estimated starts: the front of the queue is played out on a copy, by the real rules.
"""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count, islice

from moorage.batch.intake import yields
from moorage.batch.queue import JobQueue
from moorage.model import wording
from moorage.model.attempt import State
from moorage.model.queue_policy import Limit, Owner
from moorage.scheduler import reasons
from moorage.scheduler.allocation import QueuedJob
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.dependencies import DependencyTracker
from moorage.scheduler.jobs import Jobs
from moorage.scheduler.limits import Use, use_of
from moorage.scheduler.reasons import WorkStatus, fate_of
from moorage.scheduler.submissions import JobState, RunningAttempt, Submission

DEPTH = 250
"""So many jobs get an estimate, which bounds its cost."""


def estimate_start_times(allocator: Allocator, now: float) -> dict[QueuedJob, float]:
    """The starts if every job ran to its limit, nothing arrived and the order stayed as it is.

    A job does not wait for those that it may preempt.
    """
    starts, head = _play_out(allocator, now, ()), allocator.queue.head
    if head and (victims := allocator.preemption.open_to(head)):
        rank = allocator.queue.rank_of
        highest = max(rank(job.step, job.work) for job in victims)
        sooner = _play_out(allocator, now, set(victims))
        starts |= {job: at for job, at in sooner.items() if rank(job.step, job.work) > highest}
    return starts


def _play_out(
    allocator: Allocator, now: float, without: Container[QueuedJob]
) -> dict[QueuedJob, float]:
    queue, ends, serial = allocator.queue.blank(), [], count()
    allocator.limits.copy_to(queue)
    for job, seat in allocator.seats.items():
        if job in without:
            continue
        queue.adopt(
            job, replace(seat.step, constraints=()), job.work, seat.holding.shares, seat.due, now
        )
        ends.append((max(seat.due, now), next(serial), job))
    heapq.heapify(ends)
    front = allocator.queue.front(DEPTH)
    for ticket, job in enumerate(front):
        # Seating a gang with constraints takes a search. It takes room here, and gets no time.
        step = replace(job.step, constraints=()) if job.step.constraints else job.step
        queue.add(job, job.name, step, job.work, ticket, now)
    starts: dict[QueuedJob, float] = {}
    while now < math.inf and len(starts) < len(front):
        for decision in queue.dispatch(now):
            job, limit = decision.entry, decision.entry.step.time_limit
            starts[job] = now
            heapq.heappush(ends, (math.inf if limit is None else now + limit, next(serial), job))
        now = _advance(queue, ends)
    return {job: start for job, start in starts.items() if not job.step.constraints}


def _advance(queue: JobQueue[QueuedJob], ends: list[tuple[float, int, QueuedJob]]) -> float:
    now = min(ends[0][0] if ends else math.inf, queue.wakeup or math.inf)
    while ends and ends[0][0] <= now < math.inf:
        queue.finish(heapq.heappop(ends)[2], now)
    return now


_MOST_COUNTED = 1_000


class QueueReasons:
    def __init__(self, allocator: Allocator, runs: Mapping[str, JobState]) -> None:
        self._allocator = allocator
        self._runs = runs

    def brief(self, run: JobState) -> str:
        if reason := self._out_of_line(run):
            return reason
        if victims := self._allocator.preemption.victims_of(run.name):
            return f"has preempted {wording.some(victims)}, and waits for the room"
        if first := self._allocator.queue.ahead_of(run, run.step, 1)[1]:
            return f"is queued behind {first.name}"
        return "is first in the queue, and waits for running jobs to end"

    def details(self, run: JobState, now: float) -> Iterator[str]:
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
        short = reasons.short_now(run.step, allocator.everything, allocator.closed)
        yield from short or [self._despite_room(run, first, now)]
        if short and (services := allocator.services_with_room):
            yield f"Services hold or have reserved room too: {wording.some(services)}."
        if not allocator.queue.fits((first or run).step):
            yield self._reservation(first or run, "It" if first is None else first.name, now)
        yield from self._preemption(run, first)

    def _out_of_line(self, run: JobState) -> str | None:
        """What keeps it from even holding a place."""
        if not self._allocator.can_hold(run.step):
            return self._allocator.why_never(run.step)
        if (hold := self._allocator.queue.hold_on(run)) is None:
            return None
        if hold.behind:
            return reasons.held_behind(hold.limit, hold.behind.name)
        services = self._allocator.limits.services_under(hold.limit, Owner.of(run.work))
        if hold.is_lasting:
            return reasons.shut_out_by(hold.limit, services)
        return (reasons.held_with_services if services else reasons.held_by)(hold.limit)

    def _use_under(self, limit: Limit, run: JobState) -> Iterator[str]:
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

    def _precedence(self, first: JobState, run: JobState, now: float) -> str:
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

    def _points(self, run: JobState, now: float) -> dict[str, float]:
        parts = self._allocator.queue.points(run, run.name, run.step, run.work, now - run.joined)
        return {name: value for name, value in parts.items() if value or name == "age"}

    def _despite_room(self, run: JobState, first: JobState | None, now: float) -> str:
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

    def _reservation(self, run: JobState, subject: str, now: float) -> str:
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

    def _preemption(self, run: JobState, first: JobState | None) -> Iterator[str]:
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


_MOST_PARTS = 200
"""Of one array or workflow, among which the one is sought that speaks for it."""
_PREEMPTIBLE = "It is preemptible: it is under no limit, and stops if other work needs its room."
_NO_PREEMPTION = "It is marked preemptible, which has no effect while policy.preemption is off."


class JobExplainer:
    def __init__(self, allocator: Allocator, gate: DependencyTracker, jobs: Jobs) -> None:
        self._allocator = allocator
        self._gate = gate
        self._jobs = jobs
        self._lobby = jobs.lobby
        self._queue = QueueReasons(allocator, jobs.runs)
        self._starts: dict[QueuedJob, float] | None = None

    def note_change(self) -> None:
        self._starts = None

    def standing(self, unit: Submission) -> WorkStatus:
        idle = State.HELD if unit.held else State.WAITING
        records = [each.record for each in unit.running.values()]
        running = [record for record in records if record.state is State.RUNNING]
        delays = [record.reason for record in records if record.state is not State.RUNNING]
        counts = {State.RUNNING: len(running), idle: len(unit.waiting) + len(delays), **unit.ended}
        shares = (share for record in running for share in record.attempt.shares)
        stops = (f"is being stopped: it {each.stop}" for each in unit.running.values() if each.stop)
        return WorkStatus(
            State.RUNNING if running else idle,
            {state: count for state, count in counts.items() if count},
            tuple(dict.fromkeys(node for node, _ in shares)),
            self.brief(run) if (run := self._next_of(unit)) else next(chain(stops, delays), ""),
        )

    def brief(self, run: JobState) -> str:
        """Why it waits."""
        if run in self._lobby.queued:
            return self._queue.brief(run)
        if run.unit.held:
            return "is held"
        if run in self._lobby.parked:
            return f"cannot run as things are: it {self._allocator.refusal(run.step, run.work)}"
        planned = self._lobby.workflows.why(run)
        return planned or f"waits for {wording.some(self._gate.missing(run.name))}"

    def why(self, name: str, now: float) -> list[str]:
        if run := self._jobs.runs.get(name):
            return list(self._of_run(run, now))
        unit = self._jobs.units.get(name)
        return list(self._of_unit(unit, now)) if unit and not unit.is_over else []

    def estimated_starts(self, names: Iterable[str], now: float) -> dict[str, float]:
        found = {}
        for name in names:
            unit = self._jobs.units.get(name)
            run = self._next_of(unit) if unit else self._jobs.runs.get(name)
            if run and (start := self._start_of(run, now)) is not None:
                found[name] = max(start, now)
        return found

    def _start_of(self, run: JobState, now: float) -> float | None:
        if run not in self._lobby.queued:
            return None
        if self._starts is None:
            if self._allocator.queue.ahead_of(run, run.step, DEPTH)[0] == DEPTH:
                return None
            self._starts = estimate_start_times(self._allocator, now)
        return self._starts.get(run)

    def _next_of(self, unit: Submission) -> JobState | None:
        """The part that is likely to start next."""
        some = list(islice(unit.waiting, _MOST_PARTS))
        if queued := [run for run in some if run in self._lobby.queued]:
            return min(queued, key=self._lobby.ticket_of)
        ready = (r for r in some if r in self._lobby.parked or self._lobby.workflows.holds(r))
        return next(ready, some[0] if some else None)

    def _of_unit(self, unit: Submission, now: float) -> Iterator[str]:
        yield from self._of_run(self._next_of(unit) or next(iter(unit.running)), now)
        parts = self.standing(unit).parts
        counts = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in parts.items())
        yield f"Parts of {unit.work.name}: {counts}."
        if failure := unit.failure:
            yield f"{failure.attempt.name} {fate_of(failure)}."

    def _of_run(self, run: JobState, now: float) -> Iterator[str]:
        if underway := run.unit.running.get(run):
            yield from _of_running(underway, now)
            if run.step.preemptible and not underway.stop:
                yield _PREEMPTIBLE if self._allocator.policy.preemption else _NO_PREEMPTION
        elif run in run.unit.waiting:
            yield f"{run.name} {self.brief(run)}."
            if run in self._lobby.queued:
                yield from self._queue.details(run, now)
        else:
            yield f"{run.name} {run.fate}."
            return
        if run.fate:
            left = run.step.retries - run.failures
            yield f"Its last attempt {run.fate}. Retries left: {left:,}."


def _of_running(underway: RunningAttempt, now: float) -> Iterator[str]:
    attempt, start = underway.record.attempt, underway.record.start or 0.0
    if underway.stop:
        yield f"{attempt.name} is being stopped: it {underway.stop}."
    if underway.record.state is not State.RUNNING:
        yield f"{attempt.name} {underway.record.reason or 'has not started yet'}."
        return
    nodes, limit = wording.some(node for node, _ in attempt.shares), attempt.time_limit
    of = "" if limit is None else f", of at most {wording.duration(limit)}"
    yield f"{attempt.name} has run on {nodes} for {wording.duration(now - start)}{of}."
    if underway.cause:
        yield f"It started because it was {underway.cause}."
