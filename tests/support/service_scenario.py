"""A scenario for services under a server: commands, drains, and rebuilds from the stored facts."""

import copy
from dataclasses import replace

from invariants import Watchdog
from moorage.model import service_reasons as why
from moorage.model.attempt import Kind, Record, State
from moorage.scheduler.actions import (
    Amended,
    Inspect,
    Probe,
    RecordAttempt,
    Start,
    Stop,
    WorkFinished,
)
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import (
    Cancelled,
    Ended,
    Held,
    Inspected,
    NodesDown,
    NodesDrained,
    Ready,
    Released,
    Reprioritized,
    Revised,
    Submitted,
)
from moorage.scheduler.scheduler import Scheduler
from scenario import Scenario

REPLACEMENTS = (why.Replaced(), why.Drained())


class ServiceWatchdog(Watchdog):
    """Judges each start by what runs beside it, and each replica by the revision that it runs."""

    def __init__(self, cluster, operator=()):
        super().__init__(cluster, operator)
        self.revisions = {}  # by service and revision
        self._predecessors = {}  # their keys among the members, by attempt id

    def hear(self, events):
        super().hear(events)
        for event in events:
            work = getattr(event, "work", None) or getattr(event, "service", None)
            if hasattr(work, "revision"):
                self.revisions[work.name, work.revision] = self.work[work.name] = work

    def see(self, actions):
        for action in actions:
            if isinstance(action, RecordAttempt) and action.record.attempt.kind is Kind.SERVICE:
                attempt = action.record.attempt
                self.members.pop(self._predecessors.pop(attempt.id, attempt.name), None)
            if isinstance(action, Amended):
                self.hear([action])
        started = [action.attempt for action in actions if isinstance(action, Start)]
        for attempt in started:
            self._starting = attempt
            self._admit(attempt)
        self._check_capacity()
        for attempt in started:
            self._check_maxima(attempt)

    def _admit(self, attempt):
        """Only a replica of a later revision may start beside one of its name."""
        namesakes = [other for other in self.alive.values() if other.name == attempt.name]
        if not namesakes or attempt.kind is not Kind.SERVICE:
            super()._admit(attempt)
            return
        (old,) = namesakes
        assert old.revision < attempt.revision, "started twice"
        if old.id not in self._predecessors:
            key = self._predecessors[old.id] = f"{old.name}/{old.id}"
            self.members[key] = [each._replace(key=key) for each in self.members.pop(old.name)]
        del self.alive[old.id]
        super()._admit(attempt)
        self.alive[old.id] = old

    def _tags_and_rules(self, name):
        owner = name.partition("/")[0]
        if self._starting.kind is not Kind.SERVICE:
            return super()._tags_and_rules(name)
        latest, self.work[owner] = self.work[owner], self.revisions[owner, self._starting.revision]
        found = super()._tags_and_rules(name)
        self.work[owner] = latest
        return found

    def _check_maxima(self, attempt):
        """A minimum can lapse at any time, as its target may crash."""
        for member in self.members[attempt.name]:
            for rule in member.rules:
                if all(term.max is not None and not term.min for term in rule.terms()):
                    holds = (all(self._holds(t, member) for t in each) for each in rule.options)
                    assert any(holds), f"{attempt.name} breaks: {rule}"


class ServiceScenario(Scenario):
    def __init__(self, cluster, **options):
        super().__init__(cluster, **options)
        self.watchdog = ServiceWatchdog(cluster, self.watchdog.operator)
        self.cluster, self.policy = cluster, self.scheduler._allocator.policy
        self.scheduler = self._new_scheduler(1)
        self.stored = {}  # each live work's latest definition, id and submit time
        self.conclusions = {}
        self.held, self.cancelled, self.drained = set(), set(), frozenset()
        self.are_ready = set()
        self.exclusive = False
        """What the engine says of a replica that is inspected."""
        self.probed_again = []
        self._start_times, self._inspections = {}, []

    def submit(self, *work):
        for each in work:
            self.stored[each.name] = (each, len(self.stored) + len(self.conclusions) + 1, self.now)
        self.tell(*(Submitted(*self.stored[each.name]) for each in work))
        self.confirm()

    def launch(self, *work):
        self.submit(*work)
        self.solve_until_quiet()

    def command(self, event):
        self.tell(event)
        self.confirm()
        self.solve_until_quiet()

    def revised(self, service):
        old, *rest = self.stored[service.name]
        self.stored[service.name] = (service.updating(old), *rest)
        return Revised(self.stored[service.name][0])

    def scaled(self, name, count):
        service, *rest = self.stored[name]
        self.stored[name] = (service.scaled(service.containers[0].name, count), *rest)
        return Revised(self.stored[name][0])

    def answer(self):
        """A server's solver runs in another process, so its answer is made of copies."""
        return copy.deepcopy(super().answer())

    def confirm(self):
        super().confirm()
        while self._inspections:
            self.tell(Inspected(self._inspections.pop(), self.exclusive))
            super().confirm()

    def revise(self, service):
        self.command(self.revised(service))

    def scale(self, name, count):
        self.command(self.scaled(name, count))

    def drain(self, *nodes):
        self.command(NodesDrained(frozenset(nodes)))

    def wait(self, seconds):
        """Let time pass, with a solver that answers at once."""
        until = self.now + seconds
        self.solve_until_quiet()
        while self.next_due() <= until:
            self.advance(self.next_due() - self.now)
            self.solve_until_quiet()
        self.now = until

    def crash(self, name, code=1):
        self.tell(Ended(self._attempt(name), State.FAILED, code, f"exited with {code}"))
        self.confirm()

    def tell(self, *events):
        for event in events:
            self._store(event)
        super().tell(*events)

    def rebuild(self, *, reboot=False, cluster=None):
        """Replace the scheduler, as a server does. It forgets its stops, but those attempts end."""
        self.cluster = cluster or self.cluster
        going = [
            Record(
                attempt=a, state=State.RUNNING, submit=0, eligible=0, start=self._start_times[a.id]
            )
            for a in self.running.values()
        ]
        facts = sorted([*self.records, *going], key=lambda record: record.attempt.id)
        self.scheduler = self._new_scheduler(max((r.attempt.id for r in facts), default=0) + 1)
        self.solving, self._reports = None, self._reports + 1
        self.tell(
            NodesDrained(self.drained),
            NodesDown(self.watchdog.down, self._reports),
            *(self._resubmitted(name, facts) for name in self.stored),
            *(Cancelled(name) for name in self.stored if name in self.cancelled),
            *(
                Ended(a, State.LOST) if reboot else Ready(a)
                for a in self.running
                if reboot or a in self.are_ready
            ),
        )

    def replicas(self, name):
        """Return the running attempts of a service, by the name of each replica."""
        mine = (a for a in self.running.values() if a.name.startswith(f"{name}/"))
        return {attempt.name: attempt for attempt in sorted(mine, key=lambda a: a.name)}

    def revisions(self, name):
        """Return the revisions of a service's running attempts, ordered by replica."""
        mine = (a for a in self.running.values() if a.name.startswith(f"{name}/"))
        return [attempt.revision for attempt in sorted(mine, key=lambda a: a.name)]

    def main_reason(self, name):
        """Return the deciding reason among the details of some work."""
        first = self.scheduler.why(name, self.now)[0]
        return first.reason if isinstance(first, why.AboutItself) else first

    def _attempt(self, name):
        """Return the attempt of a replica, and the successor's if there are two."""
        return max(attempt.id for attempt in self.running.values() if attempt.name == name)

    def _new_scheduler(self, first_attempt):
        self._replaced = set()
        allocator = Allocator(self.cluster, self.policy, self.watchdog.operator)
        return Scheduler(allocator, first_attempt=first_attempt, forgets=True)

    def _resubmitted(self, name, facts):
        work, work_id, at = self.stored[name]
        past = tuple(record for record in facts if record.attempt.work_id == work_id)
        earlier = tuple(s for (n, _), s in self.watchdog.revisions.items() if n == name)[:-1]
        return Submitted(work, work_id, at, held=name in self.held, past=past, earlier=earlier)

    def _store(self, event):
        match event:
            case Held(name):
                self.held.add(name)
            case Released(name):
                self.held.discard(name)
            case Cancelled(name):
                self.cancelled.add(name)
            case Reprioritized(name, priority):
                work, *rest = self.stored[name]
                self.stored[name] = (replace(work, priority=priority), *rest)
            case NodesDrained(nodes):
                self.drained = nodes
            case Ready(attempt):
                self.are_ready.add(attempt)

    def _perform(self, action):
        super()._perform(action)
        match action:
            case Start(attempt):
                self._start_times[attempt.id] = self.now
            case Stop(attempt, cause) if cause in REPLACEMENTS:
                self._replaced = {a for a in self._replaced if a in self.running} | {attempt}
                owners = [self.running[each].work_id for each in self._replaced]
                assert len(set(owners)) == len(owners), "two at once"
            case Probe(attempt):
                self.are_ready.discard(attempt)
                self.probed_again.append(attempt)
            case Inspect(attempt):
                self._inspections.append(attempt)
            case Amended(service):
                self.stored[service.name] = (service, *self.stored[service.name][1:])
            case WorkFinished(name):
                assert name not in self.conclusions
                assert not self.replicas(name)
                self.conclusions[name] = action
                del self.stored[name]
