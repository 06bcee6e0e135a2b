"""Steers workflows by one joint plan, and asks for another when that no longer holds.

Tells when events are so far from the plan that another is worth making.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from moorage.model.attempt import Record
from moorage.model.cluster import Cluster
from moorage.model.schedule import Objective, Slot, WorkflowPlan
from moorage.model.work import Task
from moorage.scheduler.actions import Outbox, PlanWorkflows
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.submissions import JobState
from moorage.scheduler.workflows.executor import PlanExecutor, TaskState, WorkflowState
from moorage.scheduler.workflows.forecast import Forecast
from moorage.workflow.problem import seconds_on

_OF_THE_WHOLE = 0.05
_OF_A_TASK = 0.25
_LEAST_SECONDS = 0.1


class Drift:
    """A difference counts if it is large both for the task and for the workflows as a whole.

    What has taken longer than its horizon is measured by its age, so replanning grows rare.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fastest = max(cluster.nodes, key=lambda node: node.speed)
        self._horizon = self._since = 0.0
        self._by_node: dict[str, float] = defaultdict(float)
        self._alarms: dict[TaskState, float] = {}

    @property
    def next_alarm(self) -> float | None:
        return min(self._alarms.values(), default=None)

    def rescale(self, flows: Collection[WorkflowState]) -> None:
        """Their horizon is their longest chain, or their work spread over all cores."""
        chains = []
        for flow in flows:
            lengths = {task.name: self._length(task) for task in flow.workflow.tasks}
            chains.append(max(flow.workflow.remaining_paths(lengths).values()))
        self._horizon = max(*chains, self._spread(t for f in flows for t in f.workflow.tasks))
        self._since = min(flow.arrival for flow in flows)

    def leisure(self, legs: Iterable[TaskState]) -> float:
        """A wait that is short beside the time for which these keep all cores busy."""
        return _OF_THE_WHOLE * self._spread(leg.task for leg in legs if not leg.begun)

    def forgive(self) -> None:
        """A new plan allows for all that has happened."""
        self._by_node.clear()

    def span(self, now: float) -> float:
        return max(self._horizon, now - self._since)

    def patience(self, now: float) -> float:
        return max(_OF_THE_WHOLE * self.span(now), _LEAST_SECONDS)

    def watch(self, leg: TaskState, now: float) -> None:
        """Raise an alarm if it takes far too long to start or, once it has begun, to end."""
        if leg.begun:
            self._alarms[leg] = leg.begun.end + self._slack(leg, now)
        elif leg.planned:
            self._alarms[leg] = max(leg.planned.start, now) + self.patience(now)

    def ignore(self, leg: TaskState) -> None:
        self._alarms.pop(leg, None)

    def overdue(self, now: float) -> list[TaskState]:
        return [leg for leg, alarm in self._alarms.items() if alarm <= now]

    def surprises(self, leg: TaskState, now: float) -> Iterator[str]:
        """Of a task that has just succeeded. Small errors count once they add up on a node."""
        assert leg.begun
        node, error = leg.begun.node, now - leg.begun.end
        cores = self._cluster.nodes[self._cluster.index[node]].capacity.cpu
        self._by_node[node] += error * leg.task.step.request.cpu / max(cores, 1)
        if abs(error) > (slack := self._slack(leg, now)):
            yield f"{leg.run.name} ended far {'later' if error > 0 else 'sooner'} than expected"
        if abs(self._by_node[node]) > slack:
            yield f"{node} is far {'behind' if self._by_node[node] > 0 else 'ahead of'} the plan"

    def _slack(self, leg: TaskState, now: float) -> float:
        assert leg.begun
        return max(self.patience(now), _OF_A_TASK * (leg.begun.end - leg.begun.start))

    def _length(self, task: Task) -> float:
        return min([seconds_on(task, self._fastest), *task.runtime_on.values()])

    def _spread(self, tasks: Iterable[Task]) -> float:
        work = sum(self._length(task) * task.step.request.cpu for task in tasks)
        pace = sum(node.capacity.cpu * node.speed for node in self._cluster.nodes)
        return work * self._fastest.speed / pace if pace else 0.0


class StrictDrift(Drift):
    """For a plan that is of use only while its times are true."""

    def patience(self, now: float) -> float:
        return 0.0

    def _slack(self, leg: TaskState, now: float) -> float:
        assert leg.begun
        return _OF_THE_WHOLE * (leg.begun.end - leg.begun.start) + 1e-6


_FEW = 8
"""Among more workflows than this, arrivals are gathered, or each would have all planned again."""


@dataclass(frozen=True)
class Queue:
    """The side of the jobs' scheduler that a plan works through."""

    enqueue: Callable[[JobState], None]
    recall: Callable[[JobState], None]
    running: Mapping[JobState, Record]


class Replanner:
    """While a new plan is being made, the old one is followed."""

    def __init__(
        self, allocator: Allocator, outbox: Outbox, queue: Queue, objective: Objective
    ) -> None:
        self.legs: dict[JobState, TaskState] = {}
        """All that are steered and have not concluded."""
        self.course = PlanExecutor(allocator, outbox)
        self._allocator = allocator
        self._outbox = outbox
        self._queue = queue
        self._objective = objective
        # With no node to choose, a plan can only hold tasks back, which pays only if it is exact.
        self._fragile = len(allocator.cluster.nodes) == 1 and objective is Objective.MAKESPAN
        self._drift = (StrictDrift if self._fragile else Drift)(allocator.cluster)
        self._flows: list[WorkflowState] = []
        self._newcomers: list[WorkflowState] = []
        self._queued: dict[TaskState, bool] = {}  # whether each is watched yet
        self._origin = 0.0
        self._forecast: Forecast | None = None
        self._asked: tuple[int, list[WorkflowState]] | None = None
        self._cause: str | None = None  # of the next plan, if one is needed
        self._urgent = False
        self._quiet_until = self._gathering_until = 0.0

    @property
    def idle(self) -> bool:
        return not (self._asked or self._cause or self._newcomers or self.course.awaits_data)

    @property
    def makes_first_plan(self) -> bool:
        many = len(self._newcomers) * _FEW >= len(self._flows)
        return bool(self._newcomers) and (many or self._outbox.now >= self._gathering_until)

    @property
    def next_wakeup(self) -> float | None:
        patient = max(self._quiet_until, self._outbox.now) if self._cause else None
        gathered = self._gathering_until if self._newcomers else None
        times = (self._drift.next_alarm, patient, gathered)
        return None if self._asked else min((t for t in times if t is not None), default=None)

    def add(self, flow: WorkflowState) -> None:
        if not self.legs:
            self._origin = flow.unit.submit - flow.workflow.submit
            self._forecast = None
            self._quiet_until = self._gathering_until = 0.0
        self._flows.append(flow)
        self._newcomers.append(flow)
        self.legs |= {leg.run: leg for leg in flow.legs.values()}

    def hold(self, leg: TaskState) -> None:
        self.course.hold(leg)
        left_out = not (leg.planned or leg.flow in self._newcomers)
        if left_out and self._allocator.can_hold(leg.run.step):
            self._ask(f"{leg.run.name} has no node yet", urgent=True)

    def started(self, leg: TaskState, record: Record) -> None:
        now, attempt = self._outbox.now, record.attempt
        del self._queued[leg]
        leg.begun = Slot(attempt.shares[0][0], now, now + (attempt.runtime or 0.0))
        self._drift.watch(leg, now)

    def succeeded(self, leg: TaskState) -> None:
        assert leg.begun
        for surprise in self._drift.surprises(leg, self._outbox.now):
            self._ask(surprise)
        leg.begun, leg.succeeded = leg.begun._replace(end=self._outbox.now), True
        del self.legs[leg.run]
        self._release(leg)
        self.course.send_results(leg)

    def failed(self, leg: TaskState, *, again: bool) -> None:
        leg.begun = None
        self._release(leg)
        self._ask(f"{leg.run.name} did not succeed")
        if again:
            self.course.retry(leg)

    def drop(self, leg: TaskState) -> None:
        self._release(leg)
        self.course.drop(leg)
        del self.legs[leg.run], leg.flow.legs[leg.task.name]
        if leg.flow in self._newcomers and leg.flow.over:  # withdrawn before its first plan
            self._newcomers.remove(leg.flow)

    def other_ended(self, run: JobState) -> None:
        now = self._outbox.now
        until = self._forecast.others.get(run, now) if self._forecast else now
        if until - now > self._drift.patience(now):
            self._ask(f"{run.name} has left its nodes sooner than expected")

    def receive(self, serial: int, plans: Mapping[str, WorkflowPlan]) -> None:
        if self._asked is None or self._asked[0] != serial:
            return
        (_, flows), self._asked = self._asked, None
        self._newcomers = [flow for flow in self._newcomers if flow not in flows]
        slots: dict[TaskState, Slot | None] = {}
        for flow in flows:
            slots |= flow.adopt(plans.get(flow.workflow.name), self._origin)
        self._recall(but=self.course.still_due(slots))
        self._queued = dict.fromkeys(self._queued, False)
        self.course.follow(slots)

    def let_go(self) -> None:
        """Before the queue's pass."""
        if not self._asked:
            self._look_for_trouble()
        if self._fragile and self.legs and (self._cause or self._others()):
            self._abandon()
        for leg in self.course.due():
            self._queued[leg] = False
            self._queue.enqueue(leg.run)

    def review(self) -> None:
        """After the queue's pass, so that a new plan knows what has just started."""
        now = self._outbox.now
        for leg in [leg for leg, watched in self._queued.items() if not watched]:
            self._queued[leg] = True
            self._drift.watch(leg, now)
        if self._asked:
            return
        for leg in self._queued:
            if not self._allocator.can_hold(leg.run.step):
                self._ask(f"{leg.run.name} can no longer run where it is planned", urgent=True)
        if self._cause and all(leg.begun for leg in self.legs.values()):
            self._cause, self._urgent = None, False
        if self.makes_first_plan:
            self._request(f"{self._newcomers[0].workflow.name} has arrived")
        elif self._cause and (self._urgent or now >= self._quiet_until) and not self._fragile:
            self._quiet_until = now + self._drift.patience(now)
            self._request(self._cause)

    def why(self, leg: TaskState) -> str:
        if leg.planned:
            return self.course.why(leg)
        step = leg.run.step
        return (
            "is being planned"
            if self._allocator.can_hold(step)
            else self._allocator.why_never(step)
        )

    def _ask(self, cause: str, *, urgent: bool = False) -> None:
        self._cause = self._cause or cause
        self._urgent |= urgent

    def _look_for_trouble(self) -> None:
        if not (self.legs and self._forecast):
            return
        now = self._outbox.now
        for leg in self._drift.overdue(now):
            if leg.begun:
                leg.begun = leg.begun._replace(end=now + (now - leg.begun.start) / 2)
                self._ask(f"{leg.run.name} runs far longer than expected")
            elif self._fragile or self.course.is_crowded_out(leg):
                self._ask(f"other work keeps the node of {leg.run.name}")
            self._drift.watch(leg, now)
        if change := self._forecast.change():
            self._ask(change, urgent=True)

    def _request(self, cause: str) -> None:
        now = self._outbox.now
        self._flows = [flow for flow in self._flows if not flow.over]
        if self._newcomers and self._flows:
            self._drift.rescale(self._flows)
        self._gathering_until = now + self._drift.leisure(self.legs.values())
        span = self._drift.span(now)
        self._forecast = Forecast(self._allocator, self._objective, self._origin, now)
        self._cause, self._urgent = None, False
        self._drift.forgive()
        self._asked = (self._outbox.serial(), list(self._flows))
        problem = self._forecast.problem(self._flows, self._others(), span)
        self._outbox.put(PlanWorkflows(self._asked[0], problem, span, len(self._newcomers), cause))

    def _others(self) -> dict[JobState, Record]:
        return {run: record for run, record in self._queue.running.items() if run not in self.legs}

    def _recall(self, but: Container[TaskState] = ()) -> None:
        for leg in [leg for leg in self._queued if leg not in but]:
            self._queue.recall(leg.run)
            self._release(leg)
            self.course.hold(leg)

    def _release(self, leg: TaskState) -> None:
        self._queued.pop(leg, None)
        self._drift.ignore(leg)
        self.course.vacate(leg)

    def _abandon(self) -> None:
        """From here on the queue alone decides, as for a workflow without runtimes."""
        self._recall()
        ready = list(self.course.ready)
        for leg in list(self.legs.values()):
            self.drop(leg)
        self._flows, self._newcomers = [], []
        self._asked, self._cause, self._urgent = None, None, False
        for leg in ready:
            self._queue.enqueue(leg.run)
