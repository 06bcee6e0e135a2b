"""Two schedulers around one allocator, as a function from events to actions."""

from collections.abc import Iterable, Iterator
from itertools import count

from moorage.model.attempt import Record, State
from moorage.model.schedule import Objective
from moorage.model.work import Job, Service, Work, Workflow
from moorage.scheduler.actions import Action
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import (
    Delivered,
    Ended,
    Event,
    NodesDown,
    Planned,
    Proposed,
    Ready,
    Shutdown,
    Started,
    Submitted,
)
from moorage.scheduler.gate import Gate
from moorage.scheduler.jobs import Jobs
from moorage.scheduler.outbox import Outbox
from moorage.scheduler.services import Services
from moorage.scheduler.standing import Standing

_KINDS = (NodesDown, Started, Ready, Delivered, Ended, Submitted, Proposed, Planned, Shutdown)
_ORDER = {kind: place for place, kind in enumerate(_KINDS)}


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
    ) -> None:
        """Workflows are planned for the objective. Without one, the queue alone places them.

        `recent` has the attempts that ended under earlier schedulers, for fair share. One that
        `forgets` keeps nothing of work that has concluded, so no later `after` may name it.
        """
        self._allocator = allocator
        self._outbox = Outbox(first_attempt)
        ahead = Gate()
        self._gate = Gate(listener=ahead)
        self._names: set[str] = set()
        self._ids = count(1)
        self._nodes_serial = 0
        self._closing: tuple[State, str] | None = None
        self.services = Services(allocator, self._gate, ahead, self._outbox, forgets=forgets)
        self.supervisor = self.services.supervisor
        self.jobs = Jobs(allocator, self._gate, self._outbox, self.services.cycles, objective)
        self.workflows = self.jobs.workflows

    def handle(self, now: float, events: Iterable[Event]) -> list[Action]:
        """Apply all ends, then all arrivals, then make one pass."""
        self._outbox.now = now
        for event in sorted(events, key=lambda event: _ORDER[type(event)]):
            self._apply(event)
        if self._closing is not None:
            self.jobs.close(*self._closing)
            self.services.close(*self._closing)
        else:
            self._make_pass()
        return self._outbox.take()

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
        return not (self.jobs.waiting and self.supervisor.awaited)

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
        yield from ((name, self.jobs.why(name)) for name in self.jobs.names_waiting())

    def standing(self, name: str) -> Standing | None:
        """Of a whole job, array, workflow or service. None once it has concluded."""
        raise NotImplementedError

    def why(self, name: str, now: float) -> list[str]:
        """Sentences on some work or a part of it, the deciding one first. None if it has ended."""
        raise NotImplementedError

    def estimated_starts(self, names: Iterable[str], now: float) -> dict[str, float]:
        """When the next part of each would start, for those of which that can be told."""
        raise NotImplementedError

    def check_invariants(self) -> None:
        self._allocator.check_invariants()

    def _apply(self, event: Event) -> None:
        match event:
            case Started() | Ready():
                self.supervisor.note_up(event.attempt, probed=isinstance(event, Ready))
            case Ended():
                self.jobs.end(event)
                self.supervisor.end(event)
            case Submitted():
                self._submit(event.work)
            case Proposed():
                self.services.cycles.receive(event.cycle, event.proposal)
            case Planned():
                self.workflows.receive(event.serial, event.plans)
            case Delivered():
                self.workflows.deliver(event.serial)
            case NodesDown() if event.serial > self._nodes_serial:
                self._nodes_serial = event.serial
                index = self._allocator.cluster.index
                self._allocator.set_down(frozenset(index[name] for name in event.nodes))
                self.services.nodes_changed()
            case Shutdown():
                self._shut_down(event.interrupted)

    def _submit(self, work: Work) -> None:
        if work.name in self._names:
            return
        self._names.add(work.name)
        if isinstance(work, Service):
            self.services.submit(work, next(self._ids), self._outbox.now)
        else:
            assert isinstance(work, Job | Workflow)
            self.jobs.submit(work, self._ids)

    def _make_pass(self) -> None:
        self._gate.settle()
        self.services.advance()
        self.jobs.dispatch()
        # Last, so that the solver and the planner see the jobs that have just started.
        self.workflows.review()
        self.services.cycles.begin_if_needed()

    def _shut_down(self, interrupted: bool) -> None:
        if self._closing is not None:
            return
        if interrupted:
            self._closing = (State.CANCELLED, "the run was interrupted")
        else:
            # What is stuck gives its own reason, and so do those that come after it.
            self.jobs.skip_crowded_out()
            self.services.skip_unplaced()
            self._gate.settle()
            self._closing = (State.SKIPPED, "all other work had ended before its turn came")
