"""Where runs wait: behind the gate or a plan, in the queue, or set aside."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from moorage.model.attempt import Record
from moorage.model.schedule import Objective
from moorage.scheduler.actions import Outbox
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.submissions import JobState, Submission
from moorage.scheduler.workflows.replanner import Queue
from moorage.scheduler.workflows.workflows import Workflows


class PendingJobs:
    """A run that waits is in exactly one of its three rooms, and among its unit's `waiting`."""

    def __init__(
        self,
        allocator: Allocator,
        outbox: Outbox,
        running: Mapping[JobState, Record],
        objective: Objective | None,
    ) -> None:
        self.gated: dict[JobState, None] = {}
        """Held back by the gate, or by a plan."""
        self.queued: dict[JobState, None] = {}
        self.parked: dict[JobState, None] = {}
        """Through the gate, but held, or refused by a cluster or a policy that has changed."""
        queue = Queue(self._let_in, self._recall, running)
        self.workflows = Workflows(allocator, outbox, queue, objective)
        self._allocator = allocator
        self._outbox = outbox
        self._tickets = 0

    def __len__(self) -> int:
        return len(self.queued) + len(self.gated) + len(self.parked)

    def __iter__(self) -> Iterator[JobState]:
        return iter([*self.queued, *self.gated, *self.parked])

    def enter(self, run: JobState) -> None:
        self.gated[run] = run.unit.waiting[run] = None

    def admit(self, run: JobState, at: float) -> None:
        """Nothing that it comes after holds it back, since this time."""
        self.enter(run)
        if run.unit.held or self._allocator.refusal(run.step, run.work):
            self.parked[run] = self.gated.pop(run)
            return
        run.eligible = at
        self.ticket_of(run)  # a workflow takes its place now, whenever its plan comes
        if not self.workflows.take(run):
            self._let_in(run, at)

    def note_start(self, run: JobState) -> None:
        del self.queued[run], run.unit.waiting[run]

    def remove(self, run: JobState) -> None:
        if run in self.queued:
            self._recall(run)
        self.gated.pop(run, None)
        self.parked.pop(run, None)
        del run.unit.waiting[run]

    def hold(self, unit: Submission) -> None:
        unit.held = True
        self._take_off_plan(unit)
        for run in unit.waiting:
            if run in self.queued:
                self._recall(run)
                self.admit(run, self._outbox.now)

    def release(self, unit: Submission) -> None:
        unit.held, unit.first_ticket = False, None
        for run in unit.runs:
            run.ticket = None
            if run in self.parked:
                del self.parked[run]
                self.admit(run, self._outbox.now)

    def reprioritize(self, unit: Submission, priority: int) -> None:
        self._take_off_plan(unit)
        unit.work = replace(unit.work, priority=priority)
        self.workflows.revise(unit)
        self._allocator.rerank(run for run in unit.waiting if run in self.queued)

    def ticket_of(self, run: JobState) -> int:
        """An array or a workflow draws all its tickets when its first run becomes eligible."""
        if run.ticket is not None:
            return run.ticket
        if run.unit.first_ticket is None:
            run.unit.first_ticket = self.draw(len(run.unit.runs))
        return run.unit.first_ticket + run.rank

    def draw(self, tickets: int = 1) -> int:
        self._tickets += tickets
        return self._tickets - tickets

    def _take_off_plan(self, unit: Submission) -> None:
        """From here on the queue alone places it."""
        if not self.workflows.steers(unit):
            return
        ready = [run for run in unit.waiting if run in self.queued or self.workflows.holds(run)]
        for run in [*unit.waiting, *unit.running]:
            if run in self.queued:
                self._recall(run)
            self.workflows.drop(run)
        for run in ready:
            self.admit(run, self._outbox.now)

    def _let_in(self, run: JobState, at: float | None = None) -> None:
        self.queued[run] = self.gated.pop(run)
        run.joined = self._outbox.now if at is None else at
        self._allocator.enqueue(run, self.ticket_of(run), run.joined)

    def _recall(self, run: JobState) -> None:
        self._allocator.withdraw(run)
        self.gated[run] = self.queued.pop(run)
