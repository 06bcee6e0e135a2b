"""Unfolds jobs, arrays and workflows into the runs that the queue takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.cluster import Node
from moorage.model.work import Job, Step, Task, Workflow
from moorage.workflow.problem import seconds_on


@dataclass(slots=True, eq=False)
class Unit:
    """A submission, which has succeeded when all its runs have."""

    work: Job | Workflow
    submit: float
    size: int
    succeeded: int = 0
    success: float | None = None
    """When the last of them succeeded."""
    first_ticket: int | None = None


@dataclass(slots=True, eq=False)
class Run:
    """A job, one index of an array, or a task, over all its attempts."""

    unit: Unit
    work_id: int
    kind: Kind
    name: str
    step: Step
    rank: int = 0
    """Its place in the queue among the runs of its unit."""
    index: int | None = None
    task: Task | None = None
    eligible: float | None = None
    tries: int = 0

    def attempt(self, attempt_id: int, shares: Sequence[tuple[Node, int]] = ()) -> Attempt:
        """Count one more try."""
        self.tries += 1
        step, task = self.step, self.task
        timed = task and task.is_timed and shares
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


def runs_of(
    work: Job | Workflow, ids: Iterator[int], now: float
) -> Iterator[tuple[Run, tuple[str, ...]]]:
    """Each run, with the names of what it comes after."""
    if isinstance(work, Workflow):
        yield from _tasks_of(work, next(ids), now)
    elif work.array is None:
        yield Run(Unit(work, now, 1), next(ids), Kind.JOB, work.name, work.step), work.after
    else:
        unit = Unit(work, now, len(work.array))
        for rank, index in enumerate(work.array):
            name = f"{work.name}[{index}]"
            yield Run(unit, next(ids), Kind.JOB, name, work.step, rank, index), work.after


def _tasks_of(
    workflow: Workflow, work_id: int, now: float
) -> Iterator[tuple[Run, tuple[str, ...]]]:
    """Longest remaining path first."""
    unit = Unit(workflow, now, len(workflow.tasks))
    remaining = workflow.remaining_paths({t.name: _expected(t) for t in workflow.tasks})
    for rank, task in enumerate(sorted(workflow.tasks, key=lambda task: -remaining[task.name])):
        parents = tuple(f"{workflow.name}/{parent}" for parent in task.parents)
        name = f"{workflow.name}/{task.name}"
        run = Run(unit, work_id, Kind.TASK, name, task.step, rank, task=task)
        yield run, parents or workflow.after


def _expected(task: Task) -> float:
    """Where nothing is known every task counts the same, and the deepest chain goes first."""
    if task.step.runtime is not None:
        return task.step.runtime
    return min(task.runtime_on.values(), default=task.step.time_limit or 1.0)
