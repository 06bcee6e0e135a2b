"""Answers questions about jobs and workflows. No answer costs more for a longer queue."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from moorage.model import wording
from moorage.model.attempt import State
from moorage.scheduler import estimates
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.gate import Gate
from moorage.scheduler.jobs import Jobs
from moorage.scheduler.queue_reasons import QueueReasons
from moorage.scheduler.runs import Run, Underway, Unit
from moorage.scheduler.seats import Queued
from moorage.scheduler.standing import Standing
from moorage.scheduler.verdicts import fate_of

_MOST_PARTS = 200
"""Of one array or workflow, among which the one is sought that speaks for it."""
_PREEMPTIBLE = "It is preemptible: it is under no limit, and stops if other work needs its room."
_NO_PREEMPTION = "It is marked preemptible, which has no effect while policy.preemption is off."


class Inquiry:
    def __init__(self, allocator: Allocator, gate: Gate, jobs: Jobs) -> None:
        self._allocator = allocator
        self._gate = gate
        self._jobs = jobs
        self._lobby = jobs.lobby
        self._queue = QueueReasons(allocator, jobs.runs)
        self._starts: dict[Queued, float] | None = None

    def note_change(self) -> None:
        self._starts = None

    def standing(self, unit: Unit) -> Standing:
        idle = State.HELD if unit.held else State.WAITING
        records = [each.record for each in unit.running.values()]
        running = [record for record in records if record.state is State.RUNNING]
        delays = [record.reason for record in records if record.state is not State.RUNNING]
        counts = {State.RUNNING: len(running), idle: len(unit.waiting) + len(delays), **unit.ended}
        shares = (share for record in running for share in record.attempt.shares)
        stops = (f"is being stopped: it {each.stop}" for each in unit.running.values() if each.stop)
        return Standing(
            State.RUNNING if running else idle,
            {state: count for state, count in counts.items() if count},
            tuple(dict.fromkeys(node for node, _ in shares)),
            self.brief(run) if (run := self._next_of(unit)) else next(chain(stops, delays), ""),
        )

    def brief(self, run: Run) -> str:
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

    def _start_of(self, run: Run, now: float) -> float | None:
        if run not in self._lobby.queued:
            return None
        if self._starts is None:
            if self._allocator.queue.ahead_of(run, run.step, estimates.DEPTH)[0] == estimates.DEPTH:
                return None
            self._starts = estimates.rehearse(self._allocator, now)
        return self._starts.get(run)

    def _next_of(self, unit: Unit) -> Run | None:
        """The part that is likely to start next."""
        some = list(islice(unit.waiting, _MOST_PARTS))
        if queued := [run for run in some if run in self._lobby.queued]:
            return min(queued, key=self._lobby.ticket_of)
        ready = (r for r in some if r in self._lobby.parked or self._lobby.workflows.holds(r))
        return next(ready, some[0] if some else None)

    def _of_unit(self, unit: Unit, now: float) -> Iterator[str]:
        yield from self._of_run(self._next_of(unit) or next(iter(unit.running)), now)
        parts = self.standing(unit).parts
        counts = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in parts.items())
        yield f"Parts of {unit.work.name}: {counts}."
        if failure := unit.failure:
            yield f"{failure.attempt.name} {fate_of(failure)}."

    def _of_run(self, run: Run, now: float) -> Iterator[str]:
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


def _of_running(underway: Underway, now: float) -> Iterator[str]:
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
