"""A scenario that keeps facts as a server does, and can build its scheduler anew from them."""

from dataclasses import replace
from itertools import count

from moorage.model.attempt import Record, State
from moorage.model.policy import Policy, with_preset
from moorage.report.reasons import describe
from moorage.scheduler.actions import RecordAttempt, Start, Stop, WorkFinished
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import (
    Cancelled,
    Held,
    NodesDrained,
    Released,
    Reprioritized,
    Submitted,
)
from moorage.scheduler.scheduler import Scheduler
from scenario import Scenario


class Kept(Scenario):
    """For jobs and workflows. Its scheduler forgets what has concluded."""

    def __init__(self, cluster, preset="easy", **policy):
        self.policy = with_preset(Policy(**policy), preset)
        super().__init__(cluster, policy=self.policy)
        self.cluster = cluster
        self.scheduler = Scheduler(Allocator(cluster, self.policy), forgets=True)
        self.facts = {}  # what would be submitted again, by name
        self.attempts = {}  # records by id
        self.cancelled = {}
        self.concluded = {}
        self.drained = frozenset()
        self.stops = []
        self._ids = count(1)

    def submit(self, *work, held=False):
        events = [Submitted(each, next(self._ids), self.now, held=held) for each in work]
        self.facts |= {event.work.name: event for event in events}
        self.tell(*events)
        self.confirm()

    def cancel(self, name):
        self.cancelled[name] = Cancelled(name)
        self.tell(Cancelled(name))

    def hold(self, name):
        self._note(name, held=True)
        self.tell(Held(name))

    def release(self, name):
        if name in self.facts and self.facts[name].held:
            self._note(name, held=False, since=self.now)
        self.tell(Released(name))

    def prioritize(self, name, priority):
        if name in self.facts:
            self._note(name, work=replace(self.facts[name].work, priority=priority))
        self.tell(Reprioritized(name, priority))

    def drain(self, *nodes):
        self.drained = frozenset(nodes)
        self.tell(NodesDrained(self.drained))

    def restart(self, *events, cluster=None, policy=None):
        self.cluster, self.policy = cluster or self.cluster, policy or self.policy
        self.scheduler = Scheduler(
            Allocator(self.cluster, self.policy),
            first_attempt=max(self.attempts, default=0) + 1,
            recent=[record for record in self.attempts.values() if record.state.final],
            forgets=True,
        )
        work = [replace(fact, past=self._past(fact.id)) for fact in self.facts.values()]
        self.tell(NodesDrained(self.drained), *work, *self.cancelled.values(), *events)

    def explain(self, name):
        return [describe(each) for each in self.details(name)]

    def stopped(self):
        return sorted(self.attempts[attempt].attempt.name for attempt in self.stops)

    def _past(self, work_id):
        return tuple(r for r in self.attempts.values() if r.attempt.work_id == work_id)

    def _note(self, name, **changes):
        if name in self.facts:
            self.facts[name] = replace(self.facts[name], **changes)

    def _perform(self, action):
        super()._perform(action)
        match action:
            case Start(attempt):
                times = {"submit": self._owner(attempt).at, "eligible": action.eligible}
                record = Record(attempt=attempt, state=State.RUNNING, start=self.now, **times)
                self.attempts[attempt.id] = record
            case RecordAttempt(record):
                self.attempts[record.attempt.id] = record
            case Stop(attempt):
                self.stops.append(attempt)
            case WorkFinished():
                self._conclude(action)

    def _owner(self, attempt):
        return next(fact for fact in self.facts.values() if fact.id == attempt.work_id)

    def _conclude(self, action):
        assert action.name not in self.concluded, "concluded twice"
        self.concluded[action.name] = action
        del self.facts[action.name]
        for name, fact in self.facts.items():
            if action.name in fact.work.after and action.state is State.SUCCEEDED:
                after = tuple(each for each in fact.work.after if each != action.name)
                self._note(name, work=replace(fact.work, after=after), since=self.now)
