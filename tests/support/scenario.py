"""Drives the scheduler by hand, as an engine would, and watches every decision."""

import math

from invariants import Watchdog
from moorage.model.attempt import Kind, State
from moorage.model.identity import PartId
from moorage.model.policy import Policy, with_preset
from moorage.scheduler.actions import RecordAttempt, Solve, Start, Stop
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import (
    Ended,
    NodesDown,
    Proposed,
    Ready,
    Refused,
    Shutdown,
    Started,
    Submitted,
)
from moorage.scheduler.scheduler import Scheduler
from moorage.scheduler.services.proposal import propose
from moorage.search.budget import Budget


class Scenario:
    """Jobs end by themselves at their runtime or limit. The solver answers only when told to."""

    def __init__(self, cluster, preset="easy", constraints=(), policy=None):
        policy = policy or with_preset(Policy(), preset)
        self.scheduler = Scheduler(Allocator(cluster, policy, tuple(constraints)))
        self.watchdog = Watchdog(cluster, constraints)
        self.now = 0
        self.solving = None
        self.cycles = 0
        self.running = {}  # by attempt id
        self.stopping = set()
        self.starts = []  # (time, action)
        self.records = []
        self._ends = {}
        self._unconfirmed = []
        self._reports = 0

    def tell(self, *events):
        self.watchdog.hear(events)
        for event in events:
            if isinstance(event, Ended | Refused):
                self.running.pop(event.attempt, None)
                self._ends.pop(event.attempt, None)
                self.stopping.discard(event.attempt)
        actions = self.scheduler.handle(self.now, events)
        self.watchdog.see(actions)
        self.scheduler.check_invariants()
        for action in actions:
            self._perform(action)

    def submit(self, *work):
        self.tell(*map(Submitted, work))
        self.confirm()

    def confirm(self):
        """Report what was started as running, and what was stopped as ended."""
        while self._unconfirmed or self.stopping:
            started, self._unconfirmed = self._unconfirmed, []
            self.tell(*map(Started, started), *(Ended(a, State.CANCELLED) for a in self.stopping))

    def answer(self):
        """Return the solver's answer to the evaluation in flight."""
        action, self.solving = self.solving, None
        return Proposed(action.evaluation, propose(action.snapshot, Budget(steps=2_000)))

    def finish_solving(self):
        if self.solving:
            self.tell(self.answer())
            self.confirm()

    def solve_until_quiet(self):
        while self.solving:
            self.finish_solving()

    def advance(self, seconds):
        until = self.now + seconds
        while (due := self.next_due()) <= until:
            self.now = due
            self.tell(*(event for end, event in self._ends.values() if end == due))
            self.confirm()
        self.now = until

    def next_due(self):
        wakeup = self.scheduler.next_wakeup
        times = [end for end, _ in self._ends.values()] + ([] if wakeup is None else [wakeup])
        return min(times, default=math.inf)

    def end(self, name, state=State.SUCCEEDED):
        self.tell(Ended(self._attempt(name), state, int(state is not State.SUCCEEDED)))
        self.confirm()

    def refuse(self, name, *others):
        self.tell(Refused(self._attempt(name)), *others)
        self.confirm()

    def ready(self, name):
        self.tell(Ready(self._attempt(name)))
        self.confirm()

    def take_down(self, *nodes):
        """Report that exactly these nodes are down."""
        hit = [a.id for a in self.running.values() if set(a.member_nodes) & set(nodes)]
        self._reports += 1
        self.tell(NodesDown(frozenset(nodes), self._reports), *(Ended(a, State.LOST) for a in hit))
        self.confirm()

    def shut_down(self, interrupted=False):
        self.tell(Shutdown(interrupted))
        self.confirm()

    def state(self, name):
        if any(_is_part(attempt.name, name) for attempt in self.running.values()):
            return "running"
        last = [r for r in self.records if _is_part(r.attempt.name, name) and r.last]
        return last[-1].state if last else "waiting"

    def nodes(self, name):
        running = [a for a in self.running.values() if _is_part(a.name, name)]
        return sorted(node for attempt in running for node in attempt.member_nodes)

    def started(self, name):
        """Return the times at which it was started."""
        return [time for time, action in self.starts if action.attempt.name == name]

    def cause(self, name):
        return next(action.cause for _, action in self.starts if action.attempt.name == name)

    def reason(self, name):
        """Return why it waits, or why it did not succeed."""
        ended = {record.attempt.name: record.reason for record in self.records}
        return {**ended, **dict(self.scheduler.reasons())}[name]

    def details(self, name):
        return self.scheduler.why(name, self.now)

    def _attempt(self, name):
        return next(attempt.id for attempt in self.running.values() if attempt.name == name)

    def _perform(self, action):
        match action:
            case Start(attempt):
                self.running[attempt.id] = attempt
                self.starts.append((self.now, action))
                self._unconfirmed.append(attempt.id)
                self._schedule_end(attempt)
            case Stop(attempt):
                self.stopping.add(attempt)
            case Solve():
                self.solving = action
                self.cycles += 1
            case RecordAttempt(record):
                self.records.append(record)

    def _schedule_end(self, attempt):
        lengths = [t for t in (attempt.runtime, attempt.time_limit) if t is not None]
        if lengths and attempt.kind is not Kind.SERVICE:
            self._ends[attempt.id] = (
                self.now + min(lengths),
                Ended(attempt.id, State.SUCCEEDED, 0),
            )


def _is_part(attempt, work):
    return PartId.parse(work).includes(PartId.parse(attempt))
