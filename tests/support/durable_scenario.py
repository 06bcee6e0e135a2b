"""A scenario that stores what a server would, and can rebuild its scheduler from that."""

from dataclasses import replace
from itertools import count

from moorage.model.attempt import Record, State
from moorage.model.policy import Policy, with_preset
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


class DurableScenario(Scenario):
    """Takes jobs and workflows. Its scheduler forgets work that has finished."""

    def __init__(self, cluster, preset="easy", **policy):
        self.policy = with_preset(Policy(**policy), preset)
        super().__init__(cluster, policy=self.policy)
        self.cluster = cluster
        self.scheduler = Scheduler(Allocator(cluster, self.policy), forgets=True)
        self.submissions = {}  # what would be submitted again, by name
        self.attempts = {}  # records by id
        self.cancelled = {}
        self.finished = {}
        self.drained = frozenset()
        self.stops = []
        self._ids = count(1)

    def submit(self, *work, held=False):
        events = [Submitted(each, next(self._ids), self.now, held=held) for each in work]
        self.submissions |= {event.work.name: event for event in events}
        self.tell(*events)
        self.confirm()

    def cancel(self, name):
        self.cancelled[name] = Cancelled(name)
        self.tell(Cancelled(name))

    def hold(self, name):
        self._note(name, held=True)
        self.tell(Held(name))

    def release(self, name):
        if name in self.submissions and self.submissions[name].held:
            self._note(name, held=False, since=self.now)
        self.tell(Released(name))

    def prioritize(self, name, priority):
        if name in self.submissions:
            self._note(name, work=replace(self.submissions[name].work, priority=priority))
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
        work = [
            replace(submission, past=self._past(submission.id))
            for submission in self.submissions.values()
        ]
        self.tell(NodesDrained(self.drained), *work, *self.cancelled.values(), *events)

    def stopped(self):
        return sorted(self.attempts[attempt].attempt.name for attempt in self.stops)

    def _past(self, work_id):
        return tuple(r for r in self.attempts.values() if r.attempt.work_id == work_id)

    def _note(self, name, **changes):
        if name in self.submissions:
            self.submissions[name] = replace(self.submissions[name], **changes)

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
                self._finish(action)

    def _owner(self, attempt):
        return next(
            submission
            for submission in self.submissions.values()
            if submission.id == attempt.work_id
        )

    def _finish(self, action):
        assert action.name not in self.finished, "finished twice"
        self.finished[action.name] = action
        del self.submissions[action.name]
        for name, submission in self.submissions.items():
            if action.name in submission.work.after and action.state is State.SUCCEEDED:
                after = tuple(each for each in submission.work.after if each != action.name)
                self._note(name, work=replace(submission.work, after=after), since=self.now)
