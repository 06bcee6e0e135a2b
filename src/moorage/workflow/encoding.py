"""Numbers the tasks and edges of a workflow problem, and states its objective in those numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.model.resources import Resources
from moorage.model.schedule import Objective
from moorage.model.work import Task, TaskSpec, Workflow
from moorage.search.arrays import reals_of
from moorage.workflow.arrays import LinkCost, NetworkCosts, ProblemArrays
from moorage.workflow.graph import Graph
from moorage.workflow.problem import Hold, WorkflowProblem, costs_of

_NOTHING = Resources(cpu=0)

_SHORTEST = 10.0
"""In stretch, a shorter workflow counts as this many seconds."""


@dataclass(frozen=True)
class Encoding:
    """A problem with the numbers of its tasks, its arrays and its compiled graph."""

    problem: WorkflowProblem
    arrays: ProblemArrays
    graph: Graph
    numbers: list[dict[str, int]]
    """The number of each task, by workflow."""
    names: list[str]
    owner: Ints
    """Each task's workflow. A barrier belongs to the one that it follows, a hold to none: -1."""

    @cached_property
    def mirror(self) -> Graph:
        return Graph(self.arrays.mirrored())

    def bottom_levels(self, seconds: Floats, transfer: LinkCost) -> Floats:
        return np.asarray(self.graph.bottom_levels(reals_of(seconds), *transfer))

    def top_levels(self, seconds: Floats, transfer: LinkCost) -> Floats:
        """Return the longest chain before each task's start."""
        levels: Floats = np.asarray(self.mirror.bottom_levels(reals_of(seconds), *transfer))
        return levels - seconds

    def by_priority(self, priority: Floats) -> Ints:
        """Order the tasks from the highest down. No child may be higher than its parent."""
        order = np.asarray(self.graph.topological)
        return order[np.argsort(-priority[order], kind="stable")]

    def greatest(self, values: Floats) -> Floats:
        """Return the greatest value among each workflow's tasks."""
        most = np.full(len(self.numbers) + 1, -np.inf)
        np.maximum.at(most, self.owner, values)
        return most[:-1]


@dataclass(frozen=True)
class Goal:
    """An objective, which is the sum or the greatest of the workflows' weighted ends."""

    weight: Floats
    since: Floats
    """The time from which each workflow's end counts."""
    summed: bool

    @classmethod
    def of(cls, encoding: Encoding) -> Goal:
        objective = encoding.problem.objective
        since = np.array([each.submit for each in encoding.problem.workflows], np.float64)
        weight = np.ones_like(since)
        if objective in (Objective.MAKESPAN, Objective.SUM_COMPLETION):
            since[:] = since.min()
        if objective in (Objective.MAX_STRETCH, Objective.SUM_STRETCH):
            weight /= np.maximum(critical_paths(encoding), _SHORTEST)
        summed = (Objective.SUM_COMPLETION, Objective.SUM_FLOW, Objective.SUM_STRETCH)
        return cls(weight, since, objective in summed)

    @property
    def is_last_end(self) -> bool:
        """Whether all that counts is when the last task ends."""
        alike = np.ptp(self.since) == np.ptp(self.weight) == 0
        return bool(alike and (len(self.weight) == 1 or not self.summed))

    def value(self, ends: Floats) -> float:
        terms = self.terms(ends)
        return float(terms.sum() if self.summed else terms.max())

    def terms(self, ends: Floats) -> Floats:
        return self.weight * (ends - self.since)


def encode(problem: WorkflowProblem) -> Encoding:
    workflows = problem.workflows
    begun, barriers, pending = _begun(problem), _barriers(problem), _pending(problem)
    parts = [*begun, *barriers, *pending]
    tasks = [task for part in parts for task in part.tasks]
    names, numbers = [task.name for task in tasks], _numbers(parts, len(workflows))
    owner = np.repeat([part.owner for part in parts], [len(part.tasks) for part in parts])
    fixed = sum(len(part.tasks) for part in begun)
    first_pending = fixed + len(barriers)
    release = np.array([max(each.submit, problem.now) for each in workflows], np.float64)[owner]
    release[:fixed] = problem.now
    edges = _edges(tasks, (map(numbers[at].__getitem__, _parents(part)) for at, part in parts))
    if barriers:
        barrier_of = {
            workflows[barrier.owner].name: task for task, barrier in enumerate(barriers, fixed)
        }
        awaited = [[barrier_of[n] for n in each.after if n in barrier_of] for each in workflows]
        edges = _with_barriers(edges, awaited, owner, first_pending)
    costs = costs_of(tasks, problem, fixed, first_pending)
    arrays = ProblemArrays(
        costs, NetworkCosts.of(problem.cluster), problem.now, fixed, first_pending, release, *edges
    )
    return Encoding(problem, arrays, Graph(arrays), numbers[:-1], names, owner)


def critical_paths(encoding: Encoding) -> Floats:
    """Return each workflow's longest chain, with every task on its best node or as it ran."""
    problem, seconds = encoding.problem, encoding.arrays.costs.least
    if not encoding.arrays.first_pending:
        return encoding.greatest(encoding.bottom_levels(seconds, LinkCost()))
    paths = []
    for workflow, numbers in zip(problem.workflows, encoding.numbers, strict=True):
        lengths = {name: float(seconds[task]) for name, task in numbers.items()}
        lengths |= {
            name: s.end - s.start for name, s in problem.begun.get(workflow.name, {}).items()
        }
        paths.append(max(workflow.remaining_paths(lengths).values()))
    return np.array(paths)


class _Part(NamedTuple):
    owner: int
    tasks: Sequence[Task]


def _begun(problem: WorkflowProblem) -> list[_Part]:
    parts = [_Part(-1, [_remainder_of("", hold, problem.now) for hold in problem.holds])]
    for at, workflow in enumerate(problem.workflows):
        if slots := problem.begun.get(workflow.name):
            pairs = ((task, slots[task.name]) for task in workflow.tasks if task.name in slots)
            holds = {task.name: Hold(s.node, task.step.request, s.end) for task, s in pairs}
            parts.append(_Part(at, [_remainder_of(*each, problem.now) for each in holds.items()]))
    return parts


def _remainder_of(name: str, hold: Hold, now: float) -> Task:
    step = TaskSpec(request=hold.request if hold.until > now else _NOTHING)
    return Task(name=name, step=step, runtime_on={hold.node: max(0.0, hold.until - now)})


def _barriers(problem: WorkflowProblem) -> list[_Part]:
    awaited = {name for workflow in problem.workflows for name in workflow.after}
    workflows = enumerate(problem.workflows)
    return [_Part(at, [_barrier(each, problem)]) for at, each in workflows if each.name in awaited]


def _pending(problem: WorkflowProblem) -> list[_Part]:
    parts = []
    for at, workflow in enumerate(problem.workflows):
        slots = problem.begun.get(workflow.name)
        tasks = [t for t in workflow.tasks if t.name not in slots] if slots else workflow.tasks
        parts.append(_Part(at, tasks))
    return parts


def _numbers(parts: list[_Part], workflows: int) -> list[dict[str, int]]:
    """Number each workflow's tasks by name. The last entry is for the holds."""
    numbers: list[dict[str, int]] = [{} for _ in range(workflows + 1)]
    first = 0
    for owner, tasks in parts:
        numbers[owner].update(zip([task.name for task in tasks], count(first)))
        first += len(tasks)
    return numbers


def _barrier(workflow: Workflow, problem: WorkflowProblem) -> Task:
    """Make a task that takes nothing and follows all of the workflow. It has no name."""
    parents = dict.fromkeys((task.name for task in workflow.tasks), 0)
    anywhere = {problem.cluster.nodes[0].name: 0.0}
    return Task(name="", step=TaskSpec(request=_NOTHING), parents=parents, runtime_on=anywhere)


def _parents(tasks: Sequence[Task]) -> Iterable[str]:
    return chain.from_iterable([task.parents for task in tasks])


def _edges(tasks: list[Task], parents: Iterable[Iterable[int]]) -> tuple[Ints, Ints, Floats]:
    inputs = [task.parents for task in tasks]
    child = np.repeat(np.arange(len(tasks)), np.fromiter(map(len, inputs), np.int64, len(tasks)))
    parent = np.fromiter(chain.from_iterable(parents), np.int64, len(child))
    sizes = chain.from_iterable(each.values() for each in inputs)
    return parent, child, np.fromiter(sizes, np.float64, len(child))


def _with_barriers(
    edges: tuple[Ints, Ints, Floats], barriers: list[list[int]], owner: Ints, first_pending: int
) -> tuple[Ints, Ints, Floats]:
    """Put the barriers that a workflow waits for before each of its tasks without a parent."""
    parent, child, size = edges
    sources = np.setdiff1d(np.arange(first_pending, len(owner)), child)
    more = [(barrier, task) for task in sources for barrier in barriers[owner[task]]]
    before, after = np.array(more, np.int64).reshape(-1, 2).T
    at = np.searchsorted(child, after)
    return np.insert(parent, at, before), np.insert(child, at, after), np.insert(size, at, 0.0)
