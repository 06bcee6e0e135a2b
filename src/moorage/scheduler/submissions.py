"""What the scheduler knows about submitted jobs and workflows, and how it restores that.

A submission is a job, an array or a workflow. It expands into entries: one for the job, for each
index or for each task. `jobs.py` moves the entries from state to state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from moorage.model import job_reasons as why
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.cluster import Node
from moorage.model.identity import PartId
from moorage.model.reasons import AnyReason, Reason
from moorage.model.ring import RingProcess
from moorage.model.work import Job, Task, TaskSpec, Workflow
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.events import Submitted
from moorage.workflow.problem import seconds_on

RETRIED = (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY, State.LOST)
"""The ends that use up a retry."""


class JobState(StrEnum):
    """Where a job stands in the scheduler. `jobs.TRANSITIONS` says what each state means."""

    BLOCKED = auto()
    HELD = auto()
    PLANNED = auto()
    QUEUED = auto()
    HANDED_OVER = auto()
    DELAYED = auto()
    RUNNING = auto()
    FINISHED = auto()

    @classmethod
    def waiting(cls) -> tuple["JobState", ...]:
        """Return the states of a job that waits for an attempt, the nearest to a start first."""
        return cls.QUEUED, cls.PLANNED, cls.BLOCKED, cls.HELD


@dataclass(slots=True, eq=False)
class Submission:
    """A job, an array or a workflow. It has succeeded when all its jobs have."""

    work: Job | Workflow
    submit: float
    held: bool = False
    cancelled: AnyReason | None = None
    jobs: "tuple[JobEntry, ...]" = ()
    waiting: "dict[JobEntry, None]" = field(default_factory=dict)
    """All and only its jobs that are in one of the waiting states."""
    running: "dict[JobEntry, RunningAttempt]" = field(default_factory=dict)
    """All and only its jobs that are handed over, delayed or running."""
    ended: dict[State, int] = field(default_factory=dict)
    """How many of its jobs have finished in each way."""
    failure: Record | None = None
    """The last record of the first job that did not succeed."""
    succeeded_at: float | None = None
    first_ticket: int | None = None

    @property
    def is_over(self) -> bool:
        return not (self.waiting or self.running)

    def count_end(self, record: Record) -> None:
        """Count the last attempt of one of its jobs."""
        self.ended[record.state] = self.ended.get(record.state, 0) + 1
        if record.state is not State.SUCCEEDED:
            self.failure = self.failure or record

    def result(self) -> WorkFinished:
        name, failure = self.work.name, self.failure
        if failure is None:
            return WorkFinished(name, State.SUCCEEDED, exit_code=0)
        if self.cancelled is not None:
            return WorkFinished(name, State.CANCELLED, self.cancelled)
        reason: AnyReason = failure.reason
        if failure.attempt.name != name:
            reason = why.PartFailed(failure.attempt.name, why.EndedAs(failure.state, reason))
        return WorkFinished(name, failure.state, reason, failure.exit_code)


@dataclass(slots=True, eq=False)
class JobEntry:
    """A job, one index of an array, or a task, over all its attempts."""

    submission: Submission
    work_id: int
    kind: Kind
    name: str
    step: TaskSpec
    rank: int = 0
    """Its place in the queue among the jobs of its submission."""
    index: int | None = None
    task: Task | None = None
    state: JobState = JobState.BLOCKED
    eligible: float | None = None
    """The time since which nothing but the cluster has held it back."""
    queued_since: float = 0.0
    ticket: int | None = None
    """A place of its own, once it has gone to the back of the queue."""
    tries: int = 0
    failures: int = 0
    last_end: why.EndedAs | None = None

    @property
    def work(self) -> Job | Workflow:
        return self.submission.work

    def count_attempt(self, record: Record) -> None:
        """Count an attempt that has ended."""
        self.failures += record.state in RETRIED
        self.last_end = why.EndedAs(record.state, record.reason)

    def next_attempt(self, attempt_id: int, shares: Sequence[tuple[Node, int]] = ()) -> Attempt:
        """Count one more try, and describe it for an engine."""
        self.tries += 1
        spec, task, work = self.step, self.task, self.work
        timed = task and task.is_timed and shares
        if isinstance(spec.process, RingProcess):
            ranks = {name: rank for rank, name in enumerate(spec.process.shares)}
            shares = sorted(shares, key=lambda share: ranks[share[0].name])
        return Attempt(
            id=attempt_id,
            work_id=self.work_id,
            kind=self.kind,
            name=self.name,
            number=self.tries,
            index=self.index,
            user=work.user,
            partition=spec.partition,
            account=work.account,
            qos=work.qos,
            request=spec.request,
            count=spec.count,
            shares=tuple((node.name, members) for node, members in shares),
            time_limit=spec.time_limit,
            runtime=seconds_on(task, shares[0][0]) if task and timed else spec.runtime,
            process=spec.process,
        )

    def record(
        self, attempt: Attempt, state: State, *, start: float | None = None, reason: AnyReason = ""
    ) -> Record:
        return Record(
            attempt=attempt,
            state=state,
            submit=self.submission.submit,
            eligible=self.eligible,
            start=start,
            reason=reason,
        )


@dataclass(slots=True, eq=False)
class RunningAttempt:
    """An attempt that was given to the engine, and has not ended."""

    job: JobEntry
    record: Record
    start_cause: Reason | None = None
    """None if an earlier scheduler started it, or the engine's own queue."""
    stop_cause: AnyReason = ""
    """Why it was told to stop, if it was."""
    recalled: bool = False
    start_is_known: bool = False
    """True once the engine has reported the time of its start."""


def expand(
    submission: Submission, ids: Iterator[int]
) -> Iterator[tuple[JobEntry, tuple[str, ...]]]:
    """Yield each job of a submission, with the names of its dependencies."""
    work = submission.work
    if isinstance(work, Workflow):
        yield from _expand_workflow(submission, work, next(ids))
        return
    for rank, index in enumerate([None] if work.array is None else work.array):
        name = work.name if index is None else str(PartId(work.name, index=index))
        yield JobEntry(submission, next(ids), Kind.JOB, name, work.step, rank, index), work.after


def _expand_workflow(
    submission: Submission, workflow: Workflow, work_id: int
) -> Iterator[tuple[JobEntry, tuple[str, ...]]]:
    """Rank the tasks by their longest remaining path."""
    names = {task.name: str(PartId(workflow.name, task.name)) for task in workflow.tasks}
    remaining = workflow.remaining_paths({t.name: _expected_runtime(t) for t in workflow.tasks})
    for rank, task in enumerate(sorted(workflow.tasks, key=lambda task: -remaining[task.name])):
        job = JobEntry(submission, work_id, Kind.TASK, names[task.name], task.step, rank, task=task)
        yield job, tuple(names[parent] for parent in task.parents) or workflow.after


def _expected_runtime(task: Task) -> float:
    """Where nothing is known every task counts the same, and the deepest chain goes first."""
    if task.step.runtime is not None:
        return task.step.runtime
    return min(task.runtime_on.values(), default=task.step.time_limit or 1.0)


class Tickets:
    """Numbers jobs in the order of their arrival, which breaks ties in the queue."""

    def __init__(self) -> None:
        self._drawn = 0

    def draw(self, count: int = 1) -> int:
        """Return the first of so many new tickets."""
        self._drawn += count
        return self._drawn - count

    def of(self, job: JobEntry) -> int:
        """Return a job's ticket. A submission draws all of its own when the first is asked for."""
        if job.ticket is not None:
            return job.ticket
        submission = job.submission
        if submission.first_ticket is None:
            submission.first_ticket = self.draw(len(submission.jobs))
        return submission.first_ticket + job.rank


@dataclass(slots=True)
class _QueuePosition:
    drawn: float
    """When the job drew its ticket."""
    eligible: float
    as_retry: bool = False
    """True if it drew the ticket for a retry, and not with the rest of its submission."""
    unblocked: bool = False


class Restoration:
    """Works out from stored records where each job stood under an earlier scheduler.

    All restored work is gathered before any is queued, since only then is its order known.
    """

    def __init__(self) -> None:
        self._positions: dict[JobEntry, _QueuePosition] = {}

    def read(self, submission: Submission, event: Submitted) -> list[tuple[JobEntry, Record]]:
        """Return the last record of each job that has finished or runs, the first to end first."""
        since = max(submission.submit, event.since or submission.submit)
        for job in submission.jobs:
            self._positions[job] = _QueuePosition(since, since)
        if not event.past:
            return []
        latest = dict(self._replay(submission, event.past))
        ends = {job.name: record.end or since for job, record in latest.items()}
        for job in submission.jobs:
            parents = job.task.parents if job.task else ()
            names = (job.name, *(str(PartId(job.work.name, parent)) for parent in parents))
            self._positions[job].eligible = max(since, *(ends.get(name, since) for name in names))
        found = [(job, last) for job, last in latest.items() if last.last or not last.state.final]
        return sorted(found, key=lambda each: (each[1].end is None, each[1].end or 0.0))

    def defers(self, job: JobEntry) -> bool:
        """Return true if this job, whose dependencies have succeeded, is left to `finish`."""
        if position := self._positions.get(job):
            position.unblocked = True
        return position is not None

    def finish(self, tickets: Tickets) -> list[tuple[JobEntry, float]]:
        """Draw the tickets in their old order. Return the jobs to queue, the oldest first."""
        positions, self._positions = self._positions, {}
        present = [
            (job, position)
            for job, position in positions.items()
            if position.unblocked or job in job.submission.running
        ]
        # At one instant, retries came before arrivals.
        for job, position in sorted(present, key=lambda it: (it[1].drawn, not it[1].as_retry)):
            if position.as_retry:
                job.ticket = tickets.draw()
            tickets.of(job)
        unblocked = [(job, position.eligible) for job, position in present if position.unblocked]
        return sorted(unblocked, key=lambda each: each[1])

    def _replay(
        self, submission: Submission, past: Sequence[Record]
    ) -> Iterator[tuple[JobEntry, Record]]:
        jobs = {job.name: job for job in submission.jobs}
        for record in sorted(past, key=lambda record: record.attempt.number):
            job, end = jobs[record.attempt.name], record.end
            job.tries, job.eligible = record.attempt.number, record.eligible
            if record.state.final:
                job.count_attempt(record)
            position = self._positions[job]
            if record.state in RETRIED and job.kind is Kind.JOB and end and end > position.drawn:
                position.drawn, position.as_retry = end, True
            yield job, record
