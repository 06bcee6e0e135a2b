"""Puts the rest of the workflows, and the cluster as it stands, to a planner."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from moorage.model.attempt import Kind, Record
from moorage.model.resources import Resources
from moorage.model.schedule import Objective, Slot
from moorage.model.work import Task, TaskSpec, Workflow
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.submissions import JobState
from moorage.scheduler.workflows.executor import TaskState, WorkflowState, shifted
from moorage.workflow.problem import Hold, WorkflowProblem, seconds_on


class Forecast:
    """Leaves out the tasks that no node can take at present, and all that come after them."""

    def __init__(
        self, allocator: Allocator, objective: Objective, origin: float, now: float
    ) -> None:
        """The problem's times count from `origin`."""
        self.others: dict[JobState, float] = {}
        """When each piece of other work was taken to end."""
        self._allocator = allocator
        self._objective = objective
        self._origin, self._now = origin, now
        self._closed, self._free = allocator.closed, allocator.services.free.copy()
        self._confinement = _Confinement(allocator)
        self._misfits: dict[Hashable, TaskSpec] = {}

    def problem(
        self, flows: Iterable[WorkflowState], others: Mapping[JobState, Record], span: float
    ) -> WorkflowProblem:
        workflows, begun, earlier = [], {}, {}
        for flow in flows:
            slots = self._begun(flow.legs.values())
            tasks = [t for task in self._tasks_of(flow) for t in self._with_data(task, flow, slots)]
            if tasks:
                submit = flow.unit.submit - self._origin
                workflows.append(replace(flow.workflow, tasks=(*tasks,), submit=submit, after=()))
                begun[flow.workflow.name] = slots
                if planned := self._planned(flow, tasks):
                    earlier[flow.workflow.name] = planned
        self.others = {run: self._guess_end(record, span) for run, record in others.items()}
        holds = [
            Hold(node, run.step.request, self.others[run] - self._origin)
            for run, record in others.items()
            for node in record.attempt.member_nodes
        ]
        free = self._free.copy()
        free[list(self._closed), 0] = -1
        cluster, now = self._allocator.cluster, self._now - self._origin
        if all(workflow.submit >= now for workflow in workflows):
            now = 0.0  # it binds nothing, and so this is the very problem that `plan` solves
        return WorkflowProblem(
            workflows, cluster, free, self._objective, now, begun, holds, earlier
        )

    def change(self) -> str | None:
        """What is no longer so in the cluster."""
        if self._closed != self._allocator.closed:
            return "nodes have closed or opened"
        if not np.array_equal(self._free, self._allocator.services.free):
            return "services have come or gone"
        if any(map(self._allocator.can_hold, self._misfits.values())):
            return "there is room for a task that had none"
        return None

    def _guess_end(self, record: Record, span: float) -> float:
        """A job goes by its limit, as in the queue. Without one, it lasts as long again."""
        attempt, start = record.attempt, record.start or 0.0
        length = attempt.runtime if attempt.kind is Kind.TASK else None
        if length is not None and start + length > self._now:
            return start + length
        if attempt.time_limit is not None:
            return max(start + attempt.time_limit, self._now)
        return self._now + max(self._now - start, span)

    def _tasks_of(self, flow: WorkflowState) -> tuple[Task, ...]:
        kept: dict[str, Task] = {}
        for name, leg in flow.legs.items():
            if leg.begun:
                kept[name] = leg.task
            elif all(parent in kept for parent in leg.task.parents) and self._fits(leg):
                kept[name] = self._within_limit(self._confinement.of(leg.task))
        return tuple(kept[task.name] for task in flow.workflow.tasks if task.name in kept)

    def _with_data(self, task: Task, flow: WorkflowState, begun: dict[str, Slot]) -> Iterator[Task]:
        """Data that was sent to its node comes from a stand-in there, so that moving it costs."""
        leg = flow.legs[task.name]
        if self._allocator.cluster.network and leg.planned and not leg.begun:
            sent = {name: size for name, size in task.parents.items() if flow.legs[name].succeeded}
            if size := sum(sent.values()):
                name, now = f"{task.name}\0data", self._now - self._origin
                arrival = max(leg.data_due - self._origin, now) if leg.inbound else now
                begun[name] = Slot(leg.planned.node, now, arrival)
                yield Task(name=name, step=TaskSpec(request=Resources(cpu=0), runtime=0.0))
                task = replace(task, parents={**task.parents, **dict.fromkeys(sent, 0), name: size})
        yield task

    def _fits(self, leg: TaskState) -> bool:
        step = leg.task.step
        if self._allocator.refusal(step, leg.flow.workflow):
            return False
        if not (fits := self._allocator.can_hold(step)):
            self._misfits[_kind(step)] = step
        return fits

    def _within_limit(self, task: Task) -> Task:
        """One that overruns its limit wherever it fits still needs a node to do so on."""
        if (limit := task.step.time_limit) is None:
            return task
        step, nodes = task.step, self._allocator.cluster.nodes
        fast = frozenset(node.name for node in nodes if seconds_on(task, node) <= limit)
        if len(fast) < len(nodes):
            fast = fast if step.nodes is None else fast & step.nodes
            if not (fast and self._allocator.can_hold(replace(step, nodes=fast))):
                return replace(task, step=replace(task.step, time_limit=None))
        return task

    def _planned(self, flow: WorkflowState, tasks: Iterable[Task]) -> dict[str, Slot]:
        legs = filter(None, (flow.legs.get(task.name) for task in tasks))
        return {
            leg.task.name: shifted(leg.planned, -self._origin)
            for leg in legs
            if leg.planned and not leg.begun
        }

    def _begun(self, legs: Iterable[TaskState]) -> dict[str, Slot]:
        slots = {}
        for leg in legs:
            if slot := leg.begun:
                end = slot.end if leg.succeeded else max(slot.end, self._now)
                slots[leg.task.name] = shifted(slot._replace(end=end), -self._origin)
        return slots


def confined(workflow: Workflow, allocator: Allocator) -> Workflow:
    """The same, with each task kept off the nodes where the services forbid its tags."""
    return replace(workflow, tasks=tuple(map(_Confinement(allocator).of, workflow.tasks)))


class _Confinement:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._nodes: dict[Hashable, frozenset[str]] = {}

    def of(self, task: Task) -> Task:
        step = task.step
        if not (step.tags and self._allocator.everything.watchers(step.tags)):
            return task
        if (kind := _kind(step)) not in self._nodes:
            self._nodes[kind] = frozenset(
                name
                for name in step.nodes or self._allocator.cluster.index
                if self._allocator.can_hold(replace(step, nodes=frozenset([name])))
            )
        return replace(task, step=replace(step, nodes=self._nodes[kind]))


def _kind(step: TaskSpec) -> Hashable:
    return step.request, step.tags, step.partition, step.nodes
