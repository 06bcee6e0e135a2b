"""Unfolds jobs, arrays and workflows into the runs that the queue takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.cluster import Node
from moorage.model.ring import RingProcess
from moorage.model.work import Job, Task, TaskSpec, Workflow
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.reasons import fate_of
from moorage.workflow.problem import seconds_on

RETRIED = (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY, State.LOST)
"""The ends that use up a retry."""


@dataclass(slots=True, eq=False)
class Submission:
    """A submission, which has succeeded when all its runs have."""

    work: Job | Workflow
    submit: float
    held: bool = False
    cancelled: str | None = None
    """Why, if it was."""
    runs: "tuple[JobState, ...]" = ()
    waiting: "dict[JobState, None]" = field(default_factory=dict)
    running: "dict[JobState, RunningAttempt]" = field(default_factory=dict)
    failure: Record | None = None
    """Of the first run that did not succeed."""
    ended: dict[State, int] = field(default_factory=dict)
    success: float | None = None
    """When the last of them succeeded."""
    first_ticket: int | None = None

    @property
    def is_over(self) -> bool:
        return not (self.waiting or self.running)

    def count_end(self, record: Record) -> None:
        """A run has had its last attempt."""
        self.ended[record.state] = self.ended.get(record.state, 0) + 1
        if record.state is not State.SUCCEEDED:
            self.failure = self.failure or record

    def conclusion(self) -> WorkFinished:
        name, failure = self.work.name, self.failure
        if failure is None:
            return WorkFinished(name, State.SUCCEEDED, exit_code=0)
        if self.cancelled is not None:
            return WorkFinished(name, State.CANCELLED, self.cancelled)
        part = failure.attempt.name
        reason = failure.reason if part == name else f"{part} {fate_of(failure)}"
        return WorkFinished(name, failure.state, reason, failure.exit_code)


@dataclass(slots=True, eq=False)
class RunningAttempt:
    """An attempt that runs."""

    run: "JobState"
    record: Record
    cause: str = ""
    """Of its start. Unknown if an earlier scheduler started it."""
    stop: str = ""
    """Why it was told to stop, if it was."""
    recalled: bool = False
    began: bool = False
    """True once the engine has told the time of its start."""


@dataclass(slots=True, eq=False)
class JobState:
    """A job, one index of an array, or a task, over all its attempts."""

    unit: Submission
    work_id: int
    kind: Kind
    name: str
    step: TaskSpec
    rank: int = 0
    """Its place in the queue among the runs of its unit."""
    index: int | None = None
    task: Task | None = None
    eligible: float | None = None
    joined: float = 0.0
    """When it last joined the queue."""
    ticket: int | None = None
    """Its own place, once it has gone to the back of the queue."""
    tries: int = 0
    failures: int = 0
    fate: str = ""
    """What became of its last attempt, in words."""

    @property
    def work(self) -> Job | Workflow:
        return self.unit.work

    def count_attempt(self, record: Record) -> None:
        """It has ended."""
        self.failures += record.state in RETRIED
        self.fate = fate_of(record)

    def attempt(self, attempt_id: int, shares: Sequence[tuple[Node, int]] = ()) -> Attempt:
        """Count one more try."""
        self.tries += 1
        step, task = self.step, self.task
        timed = task and task.is_timed and shares
        if isinstance(step.process, RingProcess):
            ranks = {name: rank for rank, name in enumerate(step.process.shares)}
            shares = sorted(shares, key=lambda share: ranks[share[0].name])
        return Attempt(
            id=attempt_id,
            work_id=self.work_id,
            kind=self.kind,
            name=self.name,
            number=self.tries,
            index=self.index,
            user=self.unit.work.user,
            partition=step.partition,
            account=self.unit.work.account,
            qos=self.unit.work.qos,
            request=step.request,
            count=step.count,
            shares=tuple((node.name, members) for node, members in shares),
            time_limit=step.time_limit,
            runtime=seconds_on(task, shares[0][0]) if task and timed else step.runtime,
            process=step.process,
        )

    def record(
        self, attempt: Attempt, state: State, *, start: float | None = None, reason: str = ""
    ) -> Record:
        return Record(
            attempt=attempt,
            state=state,
            submit=self.unit.submit,
            eligible=self.eligible,
            start=start,
            reason=reason,
        )


def runs_of(unit: Submission, ids: Iterator[int]) -> Iterator[tuple[JobState, tuple[str, ...]]]:
    """Each run, with the names of what it comes after."""
    work = unit.work
    if isinstance(work, Workflow):
        yield from _tasks_of(unit, work, next(ids))
    elif work.array is None:
        yield JobState(unit, next(ids), Kind.JOB, work.name, work.step), work.after
    else:
        for rank, index in enumerate(work.array):
            name = f"{work.name}[{index}]"
            yield JobState(unit, next(ids), Kind.JOB, name, work.step, rank, index), work.after


def _tasks_of(
    unit: Submission, workflow: Workflow, work_id: int
) -> Iterator[tuple[JobState, tuple[str, ...]]]:
    """Longest remaining path first."""
    remaining = workflow.remaining_paths({t.name: _expected(t) for t in workflow.tasks})
    for rank, task in enumerate(sorted(workflow.tasks, key=lambda task: -remaining[task.name])):
        parents = tuple(f"{workflow.name}/{parent}" for parent in task.parents)
        name = f"{workflow.name}/{task.name}"
        run = JobState(unit, work_id, Kind.TASK, name, task.step, rank, task=task)
        yield run, parents or workflow.after


def _expected(task: Task) -> float:
    """Where nothing is known every task counts the same, and the deepest chain goes first."""
    if task.step.runtime is not None:
        return task.step.runtime
    return min(task.runtime_on.values(), default=task.step.time_limit or 1.0)
