"""Two schedulers around one allocator, as a function from events to actions.

Hands a user's order to the scheduler that has the work.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count
from typing import NamedTuple

from moorage.model.attempt import Kind, Record, State, WorkStatus
from moorage.model.garbage_collection import collector_paused
from moorage.model.outcome import NamedPlacement, PlannedVsActual
from moorage.model.reasons import AnyReason
from moorage.model.schedule import Objective
from moorage.model.work import Service
from moorage.scheduler.actions import Action, Outbox, Start, WorkFinished
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.dependencies import DependencyTracker
from moorage.scheduler.events import (
    Cancelled,
    Delayed,
    Delivered,
    Ended,
    Event,
    ExternalLoadChanged,
    Held,
    Inspected,
    NodesDown,
    NodesDrained,
    Order,
    Planned,
    Proposed,
    Ready,
    Refused,
    Released,
    Reprioritized,
    Revised,
    Shutdown,
    Started,
    Submitted,
)
from moorage.scheduler.explain import JobExplainer
from moorage.scheduler.external_load import ExternalLoad
from moorage.scheduler.jobs import Jobs
from moorage.scheduler.lifecycle import Transition
from moorage.scheduler.services.services import Services
from moorage.scheduler.submissions import Submission


def apply_command(order: Order, jobs: Jobs, services: Services) -> None:
    if unit := jobs.units.get(order.name):
        _for_jobs(order, jobs, unit)
    else:
        _for_a_service(order, services)


def _for_jobs(order: Order, jobs: Jobs, unit: Submission) -> None:
    match order:
        case Cancelled():
            jobs.cancel(unit, order.reason)
        case Held():
            jobs.lobby.hold(unit)
        case Released() if unit.held:
            jobs.lobby.release(unit)
        case Reprioritized() if order.priority != unit.work.priority:
            jobs.lobby.reprioritize(unit, order.priority)


def _for_a_service(order: Order, services: Services) -> None:
    match order:
        case Cancelled():
            services.cancel(order.name, order.reason)
        case Held():
            services.hold(order.name)
        case Released():
            services.release(order.name)
        case Reprioritized():
            services.reprioritize(order.name, order.priority)
        case Revised():
            services.revise(order.service)


_NEWS = (Delayed, Started, Ready, Inspected, Delivered, Ended, Refused)
_KINDS = (*_NEWS, Submitted, Proposed, Planned, Shutdown)
_ORDER: dict[type, int] = {kind: place for place, kind in enumerate(_KINDS)}
_KEPT_OUT = "waits for other people's work to leave room for it"


class Counts(NamedTuple):
    """How much work is under way."""

    jobs_running: int
    jobs_handed_over: int
    """Those that wait in the engine's own queue."""
    services_running: int
    services_starting: int
    services_waiting: int


class Scheduler:
    """Reads no clock, file or socket, and starts no thread: even solving is an action."""

    def __init__(
        self,
        allocator: Allocator,
        objective: Objective | None = None,
        *,
        first_attempt: int = 1,
        recent: Iterable[Record] = (),
        forgets: bool = False,
        engine_queues: bool = False,
    ) -> None:
        """Workflows are planned for the objective. Without one, the queue alone places them.

        `recent` has the attempts that ended under earlier schedulers, for fair share. One that
        `forgets` keeps nothing of work that has concluded, so no later `after` may name it.
        If the `engine_queues`, it is handed each job and task as soon as that is ready.
        """
        self.engine_queues = engine_queues
        self._allocator = allocator
        self._outbox = Outbox(first_attempt)
        ahead = DependencyTracker()
        self._gate = DependencyTracker(listener=ahead)
        self._names: set[str] = set()
        self._ids = count(1)
        self._delays: dict[int, tuple[str, str]] = {}
        self._nodes_serial = 0
        self._closing: tuple[State, str] | None = None
        self.services = Services(allocator, self._gate, ahead, self._outbox, forgets=forgets)
        self.supervisor = self.services.supervisor
        self.jobs = Jobs(
            allocator, self._gate, self._outbox, self.services.cycles, objective, lasting=forgets
        )
        self.workflows = self.jobs.workflows
        self._inquiry = JobExplainer(allocator, self._gate, self.jobs)
        self._crowd = ExternalLoad(allocator)
        self._forgets = forgets
        self._is_new = True
        for record in recent:
            if record.start is not None and record.end is not None:
                allocator.queue.intake.credit(record.attempt, record.start, record.end)

    def handle(self, now: float, events: Iterable[Event]) -> list[Action]:
        """Apply all ends, then all arrivals, then make one pass.

        Work is restored in the first call, by submissions that have a past or an earlier time.
        """
        self._outbox.now = now
        self._inquiry.note_change()
        self._take_in(list(events))
        if self._closing is not None:
            self.jobs.close(*self._closing)
            self.services.close(*self._closing)
        else:
            self._make_pass()
        actions = self._outbox.take()
        for action in actions:
            if isinstance(action, Start) and action.attempt.kind is Kind.SERVICE:
                self._allocator.start_replica(action.attempt, now, now)
            elif self._forgets and isinstance(action, WorkFinished):
                self._forget(action.name)
        return actions

    @property
    def next_wakeup(self) -> float | None:
        """When `handle` should be called even if nothing has happened."""
        times = (
            self.services.next_wakeup,
            self._allocator.next_wakeup,
            self.workflows.next_wakeup,
        )
        return min((time for time in times if time is not None), default=None)

    @property
    def settled(self) -> bool:
        """Whether every job that has not ended is stuck for good, unless new work arrives."""
        if self.jobs.running or not (self.services.cycles.idle and self.workflows.idle):
            return False
        if not self.jobs.waiting:
            return True
        return not (self.supervisor.awaited or self._job_is_kept_out() or self.service_is_kept_out)

    @property
    def service_is_kept_out(self) -> bool:
        """Whether one would have a place if other people's work left."""
        return any(map(self._crowd.keeps_out_service, self.services.without_a_place()))

    @property
    def is_serving(self) -> bool:
        """True while a service runs, or would run if the external load left."""
        return bool(self.services.running) or self.service_is_kept_out

    @property
    def is_placing_services(self) -> bool:
        return not self.services.idle

    @property
    def placement(self) -> NamedPlacement:
        return self.services.placement

    @property
    def unplaced(self) -> Mapping[str, AnyReason]:
        return self.services.unplaced

    @property
    def planned_vs_actual(self) -> dict[str, PlannedVsActual]:
        return self.workflows.promises

    def counts(self) -> Counts:
        jobs, services = self.jobs, self.services
        running = jobs.running - len(jobs.handed_over | jobs.delayed)
        up = services.running - services.starting
        return Counts(running, len(jobs.handed_over), up, services.starting, services.waiting)

    def story(self, name: str) -> list[Transition]:
        return self._outbox.transitions.story(name)

    def status(self, name: str) -> WorkStatus | None:
        return self.standing(name)

    @property
    def closing(self) -> bool:
        return self._closing is not None

    @property
    def finished(self) -> bool:
        """Whether it was shut down, and nothing runs any more."""
        return self.closing and not (self.jobs.running or self.supervisor.running)

    def reasons(self) -> Iterator[tuple[str, str]]:
        """All that waits, each with the reason."""
        yield from self.services.reasons()
        yield from self._delays.values()
        for run in self.jobs.lobby:
            kept_out = run in self.jobs.lobby.queued and self._crowd.keeps_out_job(run.step)
            yield run.name, _KEPT_OUT if kept_out else self._inquiry.brief(run)

    def standing(self, name: str) -> WorkStatus | None:
        """Of a whole job, array, workflow or service. None once it has concluded."""
        if unit := self.jobs.units.get(name):
            return None if unit.is_over else self._inquiry.standing(unit)
        return self.services.standing(name)

    def why(self, name: str, now: float) -> list[str]:
        """Sentences on some work or a part of it, the deciding one first. None if it is unknown."""
        return self._inquiry.why(name, now) or self.services.why(name)

    def estimated_starts(self, names: Iterable[str], now: float) -> dict[str, float]:
        """When the next part of each would start, for those of which that can be told."""
        return self._inquiry.estimated_starts(names, now)

    def check_invariants(self) -> None:
        self._allocator.check_invariants()

    def _job_is_kept_out(self) -> bool:
        if not self._crowd:
            return False
        lobby = self.jobs.lobby
        runs = chain(lobby.queued, filter(self.workflows.holds, lobby.gated))
        return any(self._crowd.keeps_out_job(run.step) for run in runs)

    def _take_in(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, NodesDown | NodesDrained):
                self._change_nodes(event)
            elif isinstance(event, ExternalLoadChanged):
                self._crowd.update(event)
                self.services.drain()
        if self._is_new:
            self._is_new = False
            self._restore([event for event in events if isinstance(event, Submitted)])
        # Orders go before ends, or cancelled work could be retried. Those for new work follow it.
        orders = [event for event in events if isinstance(event, Order)]
        early = [order for order in orders if order.name in self._names]
        late = [order for order in orders if order.name not in self._names]
        for order in early:
            apply_command(order, self.jobs, self.services)
        for event in sorted(
            (e for e in events if type(e) in _ORDER), key=lambda e: _ORDER[type(e)]
        ):
            self._apply(event)
        for order in late:
            apply_command(order, self.jobs, self.services)

    def _change_nodes(self, event: NodesDown | NodesDrained) -> None:
        index = self._allocator.cluster.index
        nodes = frozenset(index[name] for name in event.nodes if name in index)
        if isinstance(event, NodesDrained):
            self._allocator.set_drained(nodes)
            self.services.drain()
        elif event.serial > self._nodes_serial:
            self._nodes_serial = event.serial
            self._allocator.set_down(nodes)
            self.services.nodes_changed()

    def _restore(self, events: list[Submitted]) -> None:
        now = self._outbox.now
        if old := [event for event in events if event.past or event.submit_time(now) < now]:
            with collector_paused():
                for event in old:
                    self._submit(event, restored=True)
                self._gate.settle()
                self.jobs.line_up()

    def _apply(self, event: Event) -> None:
        """Take in news of an attempt, or else an event that concerns whole pieces of work."""
        match event:
            case Delayed():
                self._delays[event.attempt] = (event.name, event.reason)
                self.jobs.note_delay(event)
                self.supervisor.note_delay(event)
            case Started():
                self._delays.pop(event.attempt, None)
                self.jobs.note_start(event)
                self.supervisor.note_start(event)
            case Ready():
                self.supervisor.note_up(event.attempt, probed=True)
            case Inspected():
                self.supervisor.note_inspection(event)
            case Ended() | Refused():
                self._end(event)
            case _:
                self._apply_to_work(event)

    def _apply_to_work(self, event: Event) -> None:
        match event:
            case Submitted():
                self._submit(event)
            case Proposed():
                self.services.cycles.receive(event.cycle, event.proposal)
            case Planned():
                self.workflows.receive(event.serial, event.plans)
            case Delivered():
                self.workflows.deliver(event.serial)
            case Shutdown():
                self._shut_down(event.interrupted)

    def _end(self, event: Ended | Refused) -> None:
        self._delays.pop(event.attempt, None)
        end = event.at if isinstance(event, Ended) else None
        self._allocator.end_replica(event.attempt, end, self._outbox.now)
        for owner in (self.jobs, self.supervisor):
            if isinstance(event, Refused):
                owner.take_back(event.attempt)
            else:
                owner.end(event)

    def _submit(self, event: Submitted, *, restored: bool = False) -> None:
        work = event.work
        if work.name in self._names:
            return
        self._names.add(work.name)
        if isinstance(work, Service):
            work_id = next(self._ids) if event.id is None else event.id
            at = event.submit_time(self._outbox.now)
            self.services.submit(work, work_id, at, event.held, event.past, event.earlier)
            for record in event.past:
                if record.state is State.RUNNING and record.start is not None:
                    self._allocator.start_replica(record.attempt, record.start, self._outbox.now)
        else:
            self.jobs.submit(event, self._ids, restored=restored)

    def _forget(self, name: str) -> None:
        self._names.discard(name)
        self._gate.forget(name)
        if unit := self.jobs.units.get(name):
            self.jobs.forget(unit)

    def _make_pass(self) -> None:
        self._gate.settle()
        self.services.advance()
        if self.engine_queues:
            self.jobs.hand_over()
        else:
            self.jobs.dispatch()
        # Last, so that the solver and the planner see the jobs that have just started.
        self.workflows.review()
        self.services.cycles.begin_if_needed()
        self.jobs.stop_the_preempted()

    def _shut_down(self, interrupted: bool) -> None:
        if self._closing is not None:
            return
        if interrupted:
            self._closing = (State.CANCELLED, "the run was interrupted")
        else:
            # What is stuck gives its own reason, and so do those that come after it.
            self._skip_crowded_out()
            self.services.skip_unplaced()
            self._gate.settle()
            self._closing = (State.SKIPPED, "all other work had ended before its turn came")

    def _skip_crowded_out(self) -> None:
        lobby = self.jobs.lobby
        for run in [*lobby.queued, *filter(self.workflows.holds, lobby.gated)]:
            is_shut_out = run in lobby.queued and self._allocator.is_shut_out(run)
            if is_shut_out or not self._allocator.can_hold(run.step):
                self.jobs.give_up(run, State.SKIPPED, self._inquiry.brief(run))
