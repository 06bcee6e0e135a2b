"""The scheduler of jobs and tasks: through the gate, the queue and their attempts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from moorage.model import wording
from moorage.model.attempt import Kind, Record, State
from moorage.model.schedule import Objective
from moorage.model.work import Job, Workflow
from moorage.scheduler.actions import Keep, Start, Stop
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.cycles import Cycles
from moorage.scheduler.events import Ended
from moorage.scheduler.gate import Gate
from moorage.scheduler.outbox import Outbox
from moorage.scheduler.runs import Run, runs_of
from moorage.scheduler.steering import Queue
from moorage.scheduler.workflows import Workflows

_RETRIED = (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY, State.LOST)


@dataclass(frozen=True, slots=True)
class _Underway:
    run: Run
    nodes: Iterable[int]


class Jobs:
    def __init__(
        self,
        allocator: Allocator,
        gate: Gate,
        outbox: Outbox,
        cycles: Cycles,
        objective: Objective | None,
    ) -> None:
        self._allocator = allocator
        self._gate = gate
        self._outbox = outbox
        self._cycles = cycles
        self._gated: dict[str, Run] = {}
        """Held back by the gate, or by a plan."""
        self._queued: dict[str, Run] = {}
        self._running: dict[Run, Record] = {}
        self._underway: dict[int, _Underway] = {}
        self._tickets = 0
        self._closed = False
        queue = Queue(self._let_in, self._recall, self._running)
        self.workflows = Workflows(allocator, outbox, queue, objective)

    @property
    def running(self) -> int:
        return len(self._underway)

    @property
    def waiting(self) -> int:
        return len(self._gated) + len(self._queued)

    def submit(self, work: Job | Workflow, ids: Iterator[int]) -> None:
        runs = dict(runs_of(work, ids, self._outbox.now))
        self.workflows.expect(list(runs))
        for run, after in runs.items():
            self._gated[run.name] = run
            self._gate.hold(run.name, after, partial(self._release, run), partial(self._skip, run))

    def dispatch(self) -> None:
        self.workflows.let_go()
        if self._head_must_wait():
            return
        for decision in self._allocator.dispatch(self._outbox.now):
            run = self._queued.pop(decision.entry.name)
            nodes = self._allocator.cluster.nodes
            shares = [(nodes[n], members) for n, members in sorted(decision.shares.items())]
            attempt = run.attempt(self._outbox.attempt_id(), shares)
            record = self._running[run] = run.record(attempt, State.RUNNING, start=self._outbox.now)
            self._underway[attempt.id] = _Underway(run, decision.shares)
            self.workflows.started(run, record)
            self._outbox.put(Start(attempt, self._allocator.cause_of(decision)))
            self._cycles.job_started(run.name, run.step.tags)

    def end(self, event: Ended) -> None:
        underway = self._underway.pop(event.attempt, None)
        if underway is None:
            return
        run = underway.run
        self._allocator.finish(run, self._outbox.now)
        self._cycles.job_ended(underway.nodes, run.step.tags)
        again = event.state in _RETRIED and run.tries <= run.step.retries and not self._closed
        record = event.close(self._running.pop(run), self._outbox.now, last=not again)
        self._outbox.put(Keep(record))
        self.workflows.ended(run, event.state, again=again)
        if not again:
            self._conclude(run, event.state)
        elif run.kind is Kind.TASK:  # it keeps its place, as the rest of its workflow waits
            self._admit(run)
        else:
            run.eligible = self._outbox.now
            self._enqueue(run, self._draw(1))

    def skip_crowded_out(self) -> None:
        planned = (run for run in self._gated.values() if self.workflows.why(run))
        for run in [*self._queued.values(), *planned]:
            if not self._allocator.can_hold(run.step):
                self._give_up(run, State.SKIPPED, self.why(run.name))

    def close(self, state: State, reason: str) -> None:
        """Give up all that waits, and stop all that runs."""
        self.workflows.close()
        for run in [*self._queued.values(), *self._gated.values()]:
            self._give_up(run, state, reason)
        if not self._closed:
            self._closed = True
            for attempt in self._underway:
                self._outbox.put(Stop(attempt, reason))

    def names_waiting(self) -> Iterator[str]:
        yield from self._queued
        yield from self._gated

    def why(self, name: str) -> str:
        if name in self._gated:
            planned = self.workflows.why(self._gated[name])
            return planned or f"waits for {wording.some(self._gate.missing(name))}"
        return self._allocator.why_waiting(self._queued[name])

    def _release(self, run: Run) -> None:
        if run.name not in self._gated:
            return
        run.eligible = self._outbox.now
        if reason := self._allocator.refusal(run.step, run.unit.work):
            self._give_up(run, State.SKIPPED, reason)
        else:
            self._admit(run)

    def _admit(self, run: Run) -> None:
        run.eligible = self._outbox.now
        self._gated[run.name] = run
        self._ticket_of(run)  # a workflow takes its place now, whenever its plan comes
        if not self.workflows.take(run):
            self._let_in(run)

    def _let_in(self, run: Run) -> None:
        del self._gated[run.name]
        self._enqueue(run, self._ticket_of(run))

    def _recall(self, run: Run) -> None:
        self._allocator.withdraw(run)
        self._gated[run.name] = self._queued.pop(run.name)

    def _head_must_wait(self) -> bool:
        """Work of a lower priority must not fill the cluster while a workflow is being planned."""
        if (priority := self.workflows.priority_being_planned) is None:
            return False
        head = self._allocator.head
        return head is not None and self._queued[head.name].unit.work.priority < priority

    def _skip(self, run: Run, reason: str) -> None:
        if run.name in self._gated:
            self._give_up(run, State.SKIPPED, reason)

    def _enqueue(self, run: Run, ticket: int) -> None:
        self._queued[run.name] = run
        self._allocator.enqueue(run, run.unit.work, ticket, self._outbox.now)

    def _ticket_of(self, run: Run) -> int:
        """An array or a workflow draws all its tickets when its first run becomes eligible."""
        if run.unit.first_ticket is None:
            run.unit.first_ticket = self._draw(run.unit.size)
        return run.unit.first_ticket + run.rank

    def _draw(self, tickets: int) -> int:
        self._tickets += tickets
        return self._tickets - tickets

    def _give_up(self, run: Run, state: State, reason: str) -> None:
        if self._queued.pop(run.name, None):
            self._allocator.withdraw(run)
        self._gated.pop(run.name, None)
        attempt = run.attempt(self._outbox.attempt_id())
        self._outbox.put(Keep(run.record(attempt, state, reason=reason)))
        self._conclude(run, state)

    def _conclude(self, run: Run, state: State) -> None:
        """Tell those that come after the run, or after the array or workflow that it is part of."""
        whole = run.unit.work.name
        if state is not State.SUCCEEDED:
            self.workflows.drop(run)
            self._gate.fail(run.name, state)
            self._gate.fail(whole, state)
            return
        run.unit.succeeded += 1
        if run.kind is Kind.TASK:
            self._gate.meet(run.name)
        if run.unit.succeeded == run.unit.size:
            run.unit.success = self._outbox.now
            self._gate.meet(whole)
