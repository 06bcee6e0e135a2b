"""The scheduler of workflows whose runtimes are known. It stands between the gate and the queue."""

from collections.abc import Mapping
from dataclasses import replace

from moorage.model.attempt import Record, State
from moorage.model.outcome import PlannedVsActual
from moorage.model.schedule import Objective, WorkflowPlan
from moorage.model.work import Task, Workflow
from moorage.scheduler.actions import Outbox
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.submissions import JobState, Submission
from moorage.scheduler.workflows.executor import WorkflowState, flow_of
from moorage.scheduler.workflows.replanner import Queue, Replanner


class Workflows:
    """Those of one priority share a plan, to which those of another are other work."""

    def __init__(
        self, allocator: Allocator, outbox: Outbox, queue: Queue, objective: Objective | None
    ) -> None:
        """Without an objective, nothing is planned."""
        self._allocator = allocator
        self._outbox = outbox
        self._queue = queue
        self._objective = objective
        self._steerings: dict[int, Replanner] = {}
        self._expected: dict[Submission, WorkflowState] = {}
        self._flows: dict[Submission, WorkflowState] = {}

    @property
    def idle(self) -> bool:
        return all(steering.idle for steering in self._steerings.values())

    @property
    def next_wakeup(self) -> float | None:
        times = (steering.next_wakeup for steering in self._steerings.values())
        return min((time for time in times if time is not None), default=None)

    @property
    def promises(self) -> dict[str, PlannedVsActual]:
        return {flow.workflow.name: flow.promise for flow in self._flows.values() if flow.plans}

    @property
    def priority_being_planned(self) -> int | None:
        """The highest among the workflows that wait for their first plan."""
        planning = (priority for priority, each in self._steerings.items() if each.makes_first_plan)
        return max(planning, default=None)

    def expect(self, unit: Submission) -> None:
        work = unit.work
        if self._objective and isinstance(work, Workflow) and all(map(self._can_plan, work.tasks)):
            self._expected[unit] = flow_of(work, list(unit.runs))

    def revise(self, unit: Submission) -> None:
        """Its priority has changed while no plan steered it."""
        if flow := self._expected.get(unit):
            flow.workflow = replace(flow.workflow, priority=unit.work.priority)

    def forget(self, unit: Submission) -> None:
        self._expected.pop(unit, None)
        self._flows.pop(unit, None)

    def steers(self, unit: Submission) -> bool:
        return unit in self._flows and not self._flows[unit].over

    def holds(self, run: JobState) -> bool:
        """Whether it has passed the gate, and waits here for its turn."""
        steering = self._steering_of(run)
        return steering is not None and steering.legs[run] in steering.course.ready

    def take(self, run: JobState) -> bool:
        """Whether this run, which has passed the gate, is held here until its turn."""
        if flow := self._expected.pop(run.unit, None):
            self._arrive(flow)
        if steering := self._steering_of(run):
            steering.hold(steering.legs[run])
        return steering is not None

    def let_go(self) -> None:
        for steering in self._steerings.values():
            steering.let_go()

    def review(self) -> None:
        for steering in self._steerings.values():
            steering.review()

    def started(self, run: JobState, record: Record) -> None:
        if steering := self._steering_of(run):
            steering.started(steering.legs[run], record)

    def ended(self, run: JobState, state: State, *, again: bool) -> None:
        for steering in self._steerings.values():
            if (leg := steering.legs.get(run)) is None:
                steering.other_ended(run)
            elif state is State.SUCCEEDED:
                steering.succeeded(leg)
            else:
                steering.failed(leg, again=again)

    def drop(self, run: JobState) -> None:
        """It will never succeed."""
        if steering := self._steering_of(run):
            steering.drop(steering.legs[run])
        elif run.task and (flow := self._expected.get(run.unit)):
            del flow.legs[run.task.name]

    def receive(self, serial: int, plans: Mapping[str, WorkflowPlan]) -> None:
        for steering in self._steerings.values():
            steering.receive(serial, plans)

    def deliver(self, transfer: int) -> None:
        for steering in self._steerings.values():
            steering.course.deliver(transfer)

    def close(self) -> None:
        self._steerings.clear()
        self._expected.clear()

    def why(self, run: JobState) -> str | None:
        """Why it is held here, if it is."""
        steering = self._steering_of(run)
        return steering.why(steering.legs[run]) if steering and self.holds(run) else None

    def _can_plan(self, task: Task) -> bool:
        """A restored task may name nodes that are gone."""
        return task.is_timed and task.runtime_on.keys() <= self._allocator.cluster.index.keys()

    def _arrive(self, flow: WorkflowState) -> None:
        assert self._objective
        priority, flow.arrival = flow.workflow.priority, self._outbox.now
        if priority not in self._steerings:
            steering = Replanner(self._allocator, self._outbox, self._queue, self._objective)
            self._steerings[priority] = steering
        self._steerings[priority].add(flow)
        self._flows[flow.unit] = flow

    def _steering_of(self, run: JobState) -> Replanner | None:
        steering = self._steerings.get(run.unit.work.priority)
        return steering if steering and run in steering.legs else None
