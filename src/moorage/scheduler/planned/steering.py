"""Steers workflows by one joint plan, and asks for another when that no longer holds."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from moorage.model.attempt import Record
from moorage.model.schedule import Objective, Slot, WorkflowPlan
from moorage.scheduler.actions import Plan
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.outbox import Outbox
from moorage.scheduler.planned.course import Course
from moorage.scheduler.planned.drift import Drift, StrictDrift
from moorage.scheduler.planned.flows import Flow, Leg
from moorage.scheduler.planned.forecast import Forecast
from moorage.scheduler.runs import Run

_FEW = 8
"""Among more workflows than this, arrivals are gathered, or each would have all planned again."""


@dataclass(frozen=True)
class Queue:
    """The side of the jobs' scheduler that a plan works through."""

    enqueue: Callable[[Run], None]
    recall: Callable[[Run], None]
    running: Mapping[Run, Record]


class Steering:
    """While a new plan is being made, the old one is followed."""

    def __init__(
        self, allocator: Allocator, outbox: Outbox, queue: Queue, objective: Objective
    ) -> None:
        self.legs: dict[Run, Leg] = {}
        """All that are steered and have not concluded."""
        self.course = Course(allocator, outbox)
        self._allocator = allocator
        self._outbox = outbox
        self._queue = queue
        self._objective = objective
        # With no node to choose, a plan can only hold tasks back, which pays only if it is exact.
        self._fragile = len(allocator.cluster.nodes) == 1 and objective is Objective.MAKESPAN
        self._drift = (StrictDrift if self._fragile else Drift)(allocator.cluster)
        self._flows: list[Flow] = []
        self._newcomers: list[Flow] = []
        self._queued: dict[Leg, bool] = {}  # whether each is watched yet
        self._origin = 0.0
        self._forecast: Forecast | None = None
        self._asked: tuple[int, list[Flow]] | None = None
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

    def add(self, flow: Flow) -> None:
        if not self.legs:
            self._origin = flow.unit.submit - flow.workflow.submit
            self._forecast = None
            self._quiet_until = self._gathering_until = 0.0
        self._flows.append(flow)
        self._newcomers.append(flow)
        self.legs |= {leg.run: leg for leg in flow.legs.values()}

    def hold(self, leg: Leg) -> None:
        self.course.hold(leg)
        left_out = not (leg.planned or leg.flow in self._newcomers)
        if left_out and self._allocator.can_hold(leg.run.step):
            self._ask(f"{leg.run.name} has no node yet", urgent=True)

    def started(self, leg: Leg, record: Record) -> None:
        now, attempt = self._outbox.now, record.attempt
        del self._queued[leg]
        leg.begun = Slot(attempt.shares[0][0], now, now + (attempt.runtime or 0.0))
        self._drift.watch(leg, now)

    def succeeded(self, leg: Leg) -> None:
        assert leg.begun
        for surprise in self._drift.surprises(leg, self._outbox.now):
            self._ask(surprise)
        leg.begun, leg.succeeded = leg.begun._replace(end=self._outbox.now), True
        del self.legs[leg.run]
        self._release(leg)
        self.course.send_results(leg)

    def failed(self, leg: Leg, *, again: bool) -> None:
        leg.begun = None
        self._release(leg)
        self._ask(f"{leg.run.name} did not succeed")
        if again:
            self.course.retry(leg)

    def drop(self, leg: Leg) -> None:
        self._release(leg)
        self.course.drop(leg)
        del self.legs[leg.run], leg.flow.legs[leg.task.name]
        if leg.flow in self._newcomers and leg.flow.over:  # withdrawn before its first plan
            self._newcomers.remove(leg.flow)

    def other_ended(self, run: Run) -> None:
        now = self._outbox.now
        until = self._forecast.others.get(run, now) if self._forecast else now
        if until - now > self._drift.patience(now):
            self._ask(f"{run.name} has left its nodes sooner than expected")

    def receive(self, serial: int, plans: Mapping[str, WorkflowPlan]) -> None:
        if self._asked is None or self._asked[0] != serial:
            return
        (_, flows), self._asked = self._asked, None
        self._newcomers = [flow for flow in self._newcomers if flow not in flows]
        slots: dict[Leg, Slot | None] = {}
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

    def why(self, leg: Leg) -> str:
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
        self._outbox.put(Plan(self._asked[0], problem, span, len(self._newcomers), cause))

    def _others(self) -> dict[Run, Record]:
        return {run: record for run, record in self._queue.running.items() if run not in self.legs}

    def _recall(self, but: Container[Leg] = ()) -> None:
        for leg in [leg for leg in self._queued if leg not in but]:
            self._queue.recall(leg.run)
            self._release(leg)
            self.course.hold(leg)

    def _release(self, leg: Leg) -> None:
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
