"""The scheduler of jobs and tasks: through the gate, the queue and their attempts.

Reads from the facts about some work where each of its runs stood.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat

from moorage.model.attempt import Kind, Record, State
from moorage.model.schedule import Objective
from moorage.model.work import Job, Workflow
from moorage.scheduler.actions import AttemptStarted, Outbox, Recall, RecordAttempt, Start, Stop
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.dependencies import DependencyTracker
from moorage.scheduler.events import Delayed, Ended, Started, Submitted
from moorage.scheduler.pending import PendingJobs
from moorage.scheduler.services.evaluation import ServiceEvaluator
from moorage.scheduler.submissions import RETRIED, JobState, RunningAttempt, Submission, runs_of


@dataclass(slots=True)
class _Place:
    drawn: float
    """When it took its place in the queue."""
    eligible: float
    alone: bool = False
    """Whether it did so as a retry, and not with the rest of its unit."""
    admitted: bool = False


@dataclass
class Restoring:
    """Gathers all work that comes back in one turn, as its order in the queue is among itself."""

    _places: dict[JobState, _Place] = field(default_factory=dict)

    def read(self, unit: Submission, facts: Submitted) -> list[tuple[JobState, Record]]:
        """The last record of each run that has ended or runs, the first to end first."""
        since = max(unit.submit, facts.since or unit.submit)
        for run in unit.runs:
            self._places[run] = _Place(since, since)
        if not facts.past:
            return []
        latest = dict(self._attempts(unit, facts))
        ends = {run.name: record.end or since for run, record in latest.items()}
        for run in unit.runs:
            parents = (
                f"{unit.work.name}/{name}" for name in (run.task.parents if run.task else ())
            )
            events = (ends.get(name, since) for name in (run.name, *parents))
            self._places[run].eligible = max(since, *events)
        gone = [(run, r) for run, r in latest.items() if r.last or not r.state.final]
        return sorted(gone, key=lambda each: (each[1].end is None, each[1].end or 0.0))

    def takes(self, run: JobState) -> bool:
        """Whether this run, which has passed the gate, is one that `line_up` will admit."""
        if place := self._places.get(run):
            place.admitted = True
        return place is not None

    def line_up(self, lobby: PendingJobs) -> None:
        """Give out tickets in the order in which they were drawn, and queue the oldest first."""
        places, self._places = self._places, {}
        present = [
            run for run, place in places.items() if place.admitted or run in run.unit.running
        ]
        # At one instant, retries came before arrivals.
        for run in sorted(present, key=lambda run: (places[run].drawn, not places[run].alone)):
            if places[run].alone:
                run.ticket = lobby.draw()
            lobby.ticket_of(run)
        for run in sorted(present, key=lambda run: places[run].eligible):
            if places[run].admitted:
                lobby.admit(run, places[run].eligible)

    def _attempts(self, unit: Submission, facts: Submitted) -> Iterator[tuple[JobState, Record]]:
        runs = {run.name: run for run in unit.runs}
        for record in sorted(facts.past, key=lambda record: record.attempt.number):
            run, end = runs[record.attempt.name], record.end
            run.tries, run.eligible = record.attempt.number, record.eligible
            if record.state.final:
                run.count_attempt(record)
            place = self._places[run]
            if record.state in RETRIED and run.kind is Kind.JOB and end and end > place.drawn:
                place.drawn, place.alone = end, True
            yield run, record


_PREEMPTED = "was preempted"


class Jobs:
    def __init__(
        self,
        allocator: Allocator,
        gate: DependencyTracker,
        outbox: Outbox,
        cycles: ServiceEvaluator,
        objective: Objective | None,
        *,
        lasting: bool = False,
    ) -> None:
        """A `lasting` one may get other nodes or limits, so what it has once taken it keeps."""
        self._lasting = lasting
        self.units: dict[str, Submission] = {}
        self.runs: dict[str, JobState] = {}
        self.handed_over: set[int] = set()
        """The attempts that wait in the engine's own queue."""
        self.delayed: set[int] = set()
        """Those that the engine says it has not started yet."""
        self._allocator = allocator
        self._gate = gate
        self._outbox = outbox
        self._cycles = cycles
        self._underway: dict[int, RunningAttempt] = {}
        self._plannable: dict[JobState, Record] = {}
        """What runs, as far as it lies within the cluster."""
        self._restoring = Restoring()
        self._closed = False
        self.lobby = PendingJobs(allocator, outbox, self._plannable, objective)
        self.workflows = self.lobby.workflows

    @property
    def running(self) -> int:
        return len(self._underway)

    @property
    def waiting(self) -> int:
        return len(self.lobby)

    def submit(self, event: Submitted, ids: Iterator[int], *, restored: bool = False) -> None:
        """What is `restored` joins the queue at `line_up`."""
        work = event.work
        assert isinstance(work, Job | Workflow)
        if any(record.start is not None for record in event.past):
            work = replace(work, after=())  # it has passed the gate before
        unit = self.units[work.name] = Submission(
            work, event.submit_time(self._outbox.now), event.held
        )
        needs = dict(runs_of(unit, ids if event.id is None else repeat(event.id)))
        unit.runs = tuple(needs)
        for run in unit.runs:
            self.runs[run.name] = run
            self.lobby.enter(run)
        if not event.past:
            self.workflows.expect(unit)
        for run, record in self._restoring.read(unit, event) if restored else ():
            self._resume(run, record)
        for run in unit.waiting:
            release, skip = partial(self._release, run), partial(self._skip, run)
            if self._lasting and not restored and (reason := self._refusal(run)):
                release, needs[run] = partial(skip, reason), ()
            self._gate.hold(run.name, needs[run], release, skip)

    def line_up(self) -> None:
        self._restoring.line_up(self.lobby)

    def dispatch(self) -> None:
        self.workflows.let_go()
        if self._head_must_wait():
            return
        now, nodes = self._outbox.now, self._allocator.cluster.nodes
        for decision in self._allocator.dispatch(now):
            run, cause = self.runs[decision.entry.name], self._allocator.cause_of(decision)
            self.lobby.note_start(run)
            shares = [(nodes[n], members) for n, members in sorted(decision.shares.items())]
            attempt = run.attempt(self._outbox.attempt_id(), shares)
            record = self._plannable[run] = run.record(attempt, State.RUNNING, start=now)
            self._underway[attempt.id] = run.unit.running[run] = RunningAttempt(run, record, cause)
            self.workflows.started(run, record)
            self._outbox.put(Start(attempt, cause, run.eligible))
            self._cycles.job_started(run.name, run.step.tags)

    def hand_over(self) -> None:
        """In place of `dispatch`. What the services leave no room for would wait there for ever."""
        for underway in map(self._underway.__getitem__, self.handed_over):
            if not (underway.recalled or self._allocator.can_hold(underway.run.step)):
                underway.recalled = True
                self._outbox.put(Recall(underway.record.attempt.id, "a service has its room"))
        ready = [run for run in self.lobby.queued if self._allocator.can_hold(run.step)]
        for run in sorted(ready, key=lambda run: (-run.work.priority, self.lobby.ticket_of(run))):
            self._allocator.withdraw(run)
            self.lobby.note_start(run)
            attempt = run.attempt(self._outbox.attempt_id())
            record = run.record(attempt, State.WAITING)
            self._underway[attempt.id] = run.unit.running[run] = RunningAttempt(run, record)
            self.handed_over.add(attempt.id)
            self._outbox.put(Start(attempt, "ready", run.eligible))

    def note_delay(self, event: Delayed) -> None:
        if underway := self._underway.get(event.attempt):
            underway.record = event.pause(underway.record)
            self.delayed.add(event.attempt)

    def note_start(self, event: Started) -> None:
        underway = self._underway.get(event.attempt)
        if underway is None or event.at is None:
            return
        underway.record = event.open(underway.record)
        run, was_delayed = underway.run, event.attempt in self.delayed
        if was_delayed and run in self._allocator.seats and not underway.stop:
            self._allocator.postpone(run, event.at)
        if was_delayed and run in self._plannable:
            self._plannable[run] = underway.record
        self.handed_over.discard(event.attempt)
        self.delayed.discard(event.attempt)
        if not underway.began:
            underway.began = True
            self._outbox.put(AttemptStarted(underway.record.attempt))

    def stop_the_preempted(self) -> None:
        for job, for_whom in self._allocator.preemption.take_victims():
            run = self.runs[job.name]
            self._stop(run.unit.running[run], f"{_PREEMPTED} by {for_whom}")

    def end(self, event: Ended) -> None:
        underway = self._underway.pop(event.attempt, None)
        if underway is None:
            return
        run, now = underway.run, self._outbox.now
        record = self._last_record(underway, event)
        self._vacate(run, record)
        self._outbox.put(RecordAttempt(record))
        run.count_attempt(record)
        self.workflows.ended(run, record.state, again=not record.last)
        if record.last:
            self._conclude(run, record)
            return
        # A task keeps its place, as the rest of its workflow waits. So does a preempted job.
        if run.kind is Kind.JOB and record.state in RETRIED:
            run.ticket = self.lobby.draw()
        self.lobby.admit(run, now)

    def take_back(self, attempt: int) -> None:
        """It keeps its place in the queue, and leaves no record."""
        underway = self._underway.get(attempt)
        if underway is None or underway.stop or self._closed:
            self.end(Ended(attempt, State.CANCELLED, ran=attempt not in self.handed_over))
            return
        run, now = self._underway.pop(attempt).run, self._outbox.now
        self._vacate(run, underway.record)
        run.tries -= 1
        self.workflows.ended(run, State.LOST, again=True)
        self.lobby.admit(run, now if run.eligible is None else run.eligible)

    def cancel(self, unit: Submission, reason: str) -> None:
        if unit.cancelled is None:
            unit.cancelled = reason
            for run in list(unit.waiting):
                self.give_up(run, State.CANCELLED, reason)
            for underway in unit.running.values():
                self._stop(underway, reason)

    def close(self, state: State, reason: str) -> None:
        """Give up all that waits, and stop all that runs."""
        self.workflows.close()
        for run in self.lobby:
            self.give_up(run, state, reason)
        if not self._closed:
            self._closed = True
            for attempt in self._underway:
                self._outbox.put(Stop(attempt, reason))

    def give_up(self, run: JobState, state: State, reason: str) -> None:
        self.lobby.remove(run)
        record = run.record(run.attempt(self._outbox.attempt_id()), state, reason=reason)
        self._outbox.put(RecordAttempt(record))
        run.count_attempt(record)
        self._conclude(run, record)

    def forget(self, unit: Submission) -> None:
        del self.units[unit.work.name]
        self.workflows.forget(unit)
        for run in unit.runs:
            del self.runs[run.name]
            self._gate.forget(run.name)
        unit.runs = ()  # or only the collector of cycles would free them

    def _resume(self, run: JobState, record: Record) -> None:
        self.lobby.remove(run)
        if record.state.final:
            self._conclude(run, record)
            return
        self._underway[record.attempt.id] = run.unit.running[run] = RunningAttempt(run, record)
        if self._allocator.resume(run, record, self._outbox.now):
            self._plannable[run] = record

    def _vacate(self, run: JobState, record: Record) -> None:
        del run.unit.running[run]
        self._plannable.pop(run, None)
        self.handed_over.discard(record.attempt.id)
        self.delayed.discard(record.attempt.id)
        if run in self._allocator.seats:
            freed = self._allocator.finish(run, record, self._outbox.now)
            self._cycles.job_ended(freed, run.step.tags)

    def _release(self, run: JobState) -> None:
        if run not in self.lobby.gated or self._restoring.takes(run):
            return
        run.eligible = self._outbox.now
        if not self._lasting and (reason := self._refusal(run)):
            self.give_up(run, State.SKIPPED, reason)
        else:
            self.lobby.admit(run, self._outbox.now)

    def _refusal(self, run: JobState) -> str | None:
        return self._allocator.refusal(run.step, run.work)

    def _skip(self, run: JobState, reason: str) -> None:
        if run in self.lobby.gated:
            self.give_up(run, State.SKIPPED, reason)

    def _head_must_wait(self) -> bool:
        """Work of a lower priority must not fill the cluster while a workflow is being planned."""
        if (priority := self.workflows.priority_being_planned) is None:
            return False
        head = self._allocator.queue.head
        return head is not None and head.work.priority < priority

    def _stop(self, underway: RunningAttempt, cause: str) -> None:
        if not underway.stop:
            self._outbox.put(Stop(underway.record.attempt.id, cause))
            if underway.run in self._allocator.seats:
                self._allocator.expect_end(underway.run, self._outbox.now)
        underway.stop = cause

    def _last_record(self, underway: RunningAttempt, event: Ended) -> Record:
        run, stopped = underway.run, event.state is State.CANCELLED
        wanted = not self._closed and run.unit.cancelled is None
        # An earlier scheduler may have preempted it, and no fact says so.
        preempted = stopped and wanted and run.step.preemptible
        retried = wanted and event.state in RETRIED and run.failures < run.step.retries
        record = event.close(underway.record, self._outbox.now, last=not (preempted or retried))
        if stopped and (underway.stop or preempted):
            return replace(record, reason=underway.stop or _PREEMPTED)
        return record

    def _conclude(self, run: JobState, record: Record) -> None:
        """Tell those that come after the run, or after the array or workflow that it is part of."""
        unit = run.unit
        unit.count_end(record)
        if record.state is not State.SUCCEEDED:
            self.workflows.drop(run)
            self._gate.fail(run.name, record.state)
            self._gate.fail(unit.work.name, record.state)
        elif run.kind is Kind.TASK:
            self._gate.meet(run.name)
        if unit.is_over:
            if unit.failure is None:
                unit.success = self._outbox.now
                self._gate.meet(unit.work.name)
            self._outbox.put(unit.conclusion())
