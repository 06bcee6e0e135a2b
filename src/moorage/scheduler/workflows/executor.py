"""Follows a plan: sends each task's data to its node, and lets it go when its turn has come.

What is known of a planned workflow and its tasks while they run.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from moorage.model.history import Ints
from moorage.model.outcome import PlannedVsActual
from moorage.model.schedule import Slot, Transfer, WorkflowPlan
from moorage.model.work import Task, Workflow
from moorage.scheduler.actions import Outbox, Send
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.submissions import JobState, Submission


@dataclass(slots=True, eq=False)
class WorkflowState:
    workflow: Workflow
    unit: Submission
    legs: dict[str, "TaskState"] = field(default_factory=dict)
    """By task, parents first, without those that can no longer succeed."""
    transfers: dict[tuple[str, str], Transfer] = field(default_factory=dict)
    """Those of the plan, by parent and child."""
    arrival: float = 0.0
    """When all that it comes after had succeeded."""
    plans: int = 0
    promised: float | None = None

    @property
    def over(self) -> bool:
        return all(leg.succeeded for leg in self.legs.values())

    @property
    def promise(self) -> PlannedVsActual:
        end = self.unit.success
        reached = None if end is None else end - self.unit.submit
        return PlannedVsActual(self.promised, reached, self.plans - 1)

    def adopt(self, plan: WorkflowPlan | None, origin: float) -> dict["TaskState", Slot | None]:
        """The new slot of each task that has not begun. The plan's times count from `origin`."""
        slots = {leg: None for leg in self.legs.values() if not leg.begun}
        if plan is None or not slots:
            return dict(slots)
        self.plans += 1
        if self.promised is None and all(t.name in plan.tasks for t in self.workflow.tasks):
            self.promised = plan.makespan
        self.transfers = {
            (each.parent, each.child): each._replace(end=each.end + origin)
            for each in plan.transfers
        }
        found = ((leg, plan.tasks.get(leg.task.name)) for leg in slots)
        return {leg: slot and shifted(slot, origin) for leg, slot in found}


@dataclass(slots=True, eq=False)
class TaskState:
    """A task on its way through a plan. Times are on the scheduler's clock."""

    flow: WorkflowState
    run: JobState
    task: Task
    children: list["TaskState"] = field(default_factory=list)
    planned: Slot | None = None
    """None until a plan has a node for it."""
    begun: Slot | None = None
    """Of the attempt that runs or has succeeded. Its end is at first a guess."""
    succeeded: bool = False
    inbound: set[int] = field(default_factory=set)
    """The transfers to its planned node that have not arrived."""
    data_due: float = 0.0
    """When they should have."""


def shifted(slot: Slot, seconds: float) -> Slot:
    return slot._replace(start=slot.start + seconds, end=slot.end + seconds)


def flow_of(workflow: Workflow, runs: list[JobState]) -> WorkflowState:
    flow = WorkflowState(workflow, runs[0].unit)
    legs = {run.task.name: TaskState(flow, run, run.task) for run in runs if run.task}
    for name in workflow.parents_first():
        leg = flow.legs[name] = legs[name]
        for parent in leg.task.parents:
            legs[parent].children.append(leg)
    return flow


class PlanExecutor:
    """A task joins the queue only once the plan's other tasks leave room for it on its node.

    So it waits in the queue for other work alone, and never blocks a task that is bound for
    another node. Turns put parents before children, so the lowest can always go in the end.
    """

    def __init__(self, allocator: Allocator, outbox: Outbox) -> None:
        self.ready: dict[TaskState, None] = {}
        """Their parents have succeeded, and they are held back here."""
        self._allocator = allocator
        self._outbox = outbox
        self._lanes: dict[str, deque[TaskState]] = defaultdict(deque)
        self._let_go: dict[TaskState, str] = {}
        self._taken: dict[str, Ints] = {}
        self._transfers: dict[int, TaskState] = {}
        self._stirred: dict[str, None] = {}

    @property
    def awaits_data(self) -> bool:
        return bool(self._transfers)

    def still_due(self, slots: Mapping[TaskState, Slot | None]) -> set[TaskState]:
        """Those in the queue that a new plan has first on the same node. They keep their age."""
        kept, closed = set(), set()
        planned = [(slot, leg) for leg, slot in slots.items() if slot]
        for slot, leg in sorted(planned, key=lambda each: each[0].turn):
            if slot.node not in closed and self._let_go.get(leg) == slot.node:
                kept.add(leg)
            else:
                closed.add(slot.node)
        return kept

    def follow(self, slots: Mapping[TaskState, Slot | None]) -> None:
        """Take a new plan for all the tasks that have not begun."""
        lanes = defaultdict(list)
        for leg, slot in slots.items():
            old, leg.planned = leg.planned, slot
            if slot and leg not in self._let_go:
                lanes[slot.node].append((slot.turn, leg))
            if not (old and slot and old.node == slot.node):
                self._forget_transfers(leg)
                parents = filter(None, map(leg.flow.legs.get, leg.task.parents))
                self._send((parent, leg) for parent in parents)
        self._lanes.clear()
        for node, lane in lanes.items():
            self._lanes[node].extend(leg for _, leg in sorted(lane, key=lambda each: each[0]))
        self._stirred = dict.fromkeys(lanes)

    def hold(self, leg: TaskState) -> None:
        self.ready[leg] = None
        self._stir(leg)

    def due(self) -> Iterator[TaskState]:
        """Those whose turn has come, each bound to its node."""
        stirred, self._stirred = self._stirred, {}
        for node in stirred:
            lane = self._lanes[node]
            while lane and (lane[0].planned is None or self._may_go(lane[0], node)):
                if (leg := lane.popleft()).planned:
                    del self.ready[leg]
                    self._let_go[leg] = node
                    self._taken[node] = self._demand(leg) + self._taken.get(node, 0)
                    leg.run.step = replace(leg.run.step, nodes=frozenset([node]))
                    yield leg

    def vacate(self, leg: TaskState) -> None:
        """It has left the queue, or its attempt has ended."""
        if (node := self._let_go.pop(leg, None)) is not None:
            self._taken[node] -= self._demand(leg)
            self._stirred[node] = None
            leg.run.step = leg.task.step

    def retry(self, leg: TaskState) -> None:
        """It keeps its node, where its data is, and goes next."""
        assert leg.planned
        self._lanes[leg.planned.node].appendleft(leg)

    def drop(self, leg: TaskState) -> None:
        self.vacate(leg)
        self._stir(leg)
        self._forget_transfers(leg)
        self.ready.pop(leg, None)
        leg.planned = None

    def send_results(self, parent: TaskState) -> None:
        self._send((parent, child) for child in parent.children)

    def deliver(self, transfer: int) -> None:
        if leg := self._transfers.pop(transfer, None):
            leg.inbound.remove(transfer)
            self._stir(leg)

    def is_crowded_out(self, leg: TaskState) -> bool:
        """Whether it lacks room in the queue, and not merely its turn there or a quota."""
        room = self._allocator.everything.free[self._allocator.cluster.index[self._let_go[leg]]]
        return bool((self._demand(leg) > room).any())

    def why(self, leg: TaskState) -> str:
        assert leg.planned
        node = leg.planned.node
        if leg.inbound:
            return f"waits for its data to reach {node}"
        first = next(each for each in self._lanes[node] if each.planned)
        if first is leg:
            return f"is next on {node}, and waits for tasks there to end"
        return f"is planned on {node}, where {first.run.name} goes first"

    def _may_go(self, leg: TaskState, node: str) -> bool:
        if leg.inbound or leg not in self.ready:
            return False
        taken = self._taken.get(node)
        if taken is None or not taken.any():
            return True
        room = self._allocator.services.free[self._allocator.cluster.index[node]]
        return bool((taken + self._demand(leg) <= room).all())

    def _demand(self, leg: TaskState) -> Ints:
        return np.array(self._allocator.cluster.vector(leg.task.step.request), dtype=np.int64)

    def _stir(self, leg: TaskState) -> None:
        if leg.planned:
            self._stirred[leg.planned.node] = None

    def _send(self, edges: Iterable[tuple[TaskState, TaskState]]) -> None:
        for parent, child in edges if self._allocator.cluster.network else ():
            if not (parent.succeeded and parent.begun and child.planned):
                continue
            source, target = parent.begun.node, child.planned.node
            if source != target and (size := child.task.parents[parent.task.name]):
                transfer = self._outbox.serial()
                self._transfers[transfer] = child
                child.inbound.add(transfer)
                planned = child.flow.transfers.get((parent.task.name, child.task.name))
                turn, end = (planned.turn, planned.end) if planned else (0, 0.0)
                child.data_due = max(child.data_due, end)
                cause = f"{child.run.name} is planned on {target}"
                self._outbox.put(Send(transfer, source, target, size, turn, cause))

    def _forget_transfers(self, leg: TaskState) -> None:
        leg.data_due = 0.0
        while leg.inbound:
            del self._transfers[leg.inbound.pop()]
