"""The turn: decide, store, and only then act. The process may die between any two of its steps.

There is no asyncio here, and the engine is the clock, so that a simulation can show it.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from moorage.engines.protocol import LastingEngine
from moorage.model.attempt import Attempt, Kind, Record, State, Submitter
from moorage.model.cluster import Cluster
from moorage.model.collector import collector_paused
from moorage.model.schedule import Objective
from moorage.model.workload import Workload
from moorage.scheduler.actions import (
    Action,
    Amended,
    Concluded,
    Inspect,
    Keep,
    Plan,
    Probe,
    Send,
    Solve,
    Start,
    Stop,
)
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Delayed, Ended, Event, NodesDrained, Started
from moorage.scheduler.scheduler import Scheduler
from moorage.server.codec import encode
from moorage.server.disk import full_disk_advice
from moorage.server.items import Item, Summary, id_in, name_in
from moorage.server.policies import Policies
from moorage.server.refusals import StoreError
from moorage.server.restoring import check_groups, new_scheduler, restored
from moorage.server.roster import Roster
from moorage.server.store import Store

DRAINED = "drained"
_LONG_QUEUE = 5_000
_RETRY = 1.0
"""Seconds between two tries at a full disk."""
_ADVICE_LASTS = 60.0
"""Seconds between two looks at what fills a disk."""
_UNACCOUNTED = "exit status unknown: the home was removed or restored while it ran"


class Solver(Protocol):
    """Sees to it that `Proposed` or `Planned` comes in a later turn."""

    def ask(self, action: Solve | Plan) -> None: ...

    def forget(self) -> None:
        """The scheduler that asked is gone, and the next must not get its answers."""


@dataclass(frozen=True)
class Site:
    """What `serve` was started with."""

    cluster: Cluster
    files: Workload
    objective: Objective = Objective.MAKESPAN


class _Amendment(NamedTuple):
    """A service that the scheduler has changed, as its update advanced or was rolled back."""

    before: Item
    after: Item


class Core:
    scheduler: Scheduler

    def __init__(self, store: Store, engine: LastingEngine, solver: Solver, site: Site) -> None:
        self.store = store
        self.engine = engine
        self.site = site
        self.started = engine.now()
        self.policies = Policies(store, site.cluster, site.files, engine.now())
        self.roster = Roster()
        self.revision = 0
        self.totals = dict.fromkeys((state for state in State if state.final), 0)
        self.listeners: list[Callable[[Sequence[Summary]], None]] = []
        """Called after every turn, with the work whose end it has stored."""
        self.fault: Exception | None = None
        """What broke off a turn. Only the store is to be trusted then, until `restore`."""
        self._solver = solver
        self._failure: str | None = None
        self._advice: tuple[float, str] | None = None
        """On a full disk, with the time at which it was worked out."""
        self._unstored: list[Record | Summary | _Amendment] = []
        self._untold: list[Action] = []
        self._unacknowledged: list[int] = []
        self.unstarted: dict[int, Attempt] = {}
        """Stored as running, but held back from the engine until their logs have room."""

    @property
    def drained(self) -> frozenset[str]:
        stored = self.store.recall(DRAINED) or {"nodes": []}
        return frozenset(stored["nodes"]) & self.site.cluster.index.keys()

    @property
    def trouble(self) -> str | None:
        if self.store.has_room:
            self._advice = None
            return self._failure
        home, now = self.store.path.parent, self.engine.now()
        if not self._advice or now > self._advice[0] + _ADVICE_LASTS:
            self._advice = now, full_disk_advice(self.store.path, self.store.disk)
        return f"The disk of {home} is full. {self._advice[1]}"

    @property
    def next_wakeup(self) -> float | None:
        retry = self.engine.now() + _RETRY if self._failure or self.unstarted else None
        return min((t for t in (self.scheduler.next_wakeup, retry) if t is not None), default=None)

    def restore(self, *, after_loss: bool = False) -> None:
        """Begin from the stored facts alone: at the start, under a new policy, after a fault.

        An attempt that the engine does not know has not started yet, and starts now. But
        `after_loss` of the keeper's records or of later commits it may have run, and is lost.
        """
        self.fault = None
        with self._noting_faults():
            self._restore(after_loss)

    def turn(self, events: Sequence[Event] = ()) -> None:
        """After a fault it does nothing: the store and the engine will tell it all again."""
        if self.fault is None:
            with self._noting_faults():
                self._turn(events)

    def catch_up(self) -> None:
        """Raises `StoreError` unless all that was decided is stored. Later facts build on it."""
        if self._failure:
            self.turn()
        if self._failure:
            raise StoreError(self._failure)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            self.fault = fault
            for listener in self.listeners:
                listener(())
            raise

    def _restore(self, after_loss: bool) -> None:
        self._solver.forget()
        self._unstored, self._untold, self._unacknowledged = [], [], []
        was_long = len(self.roster.items) > _LONG_QUEUE
        self.scheduler, self.roster = self._new_scheduler(), Roster()
        if was_long:
            gc.collect()  # or it would stay in memory beside its copy
        with collector_paused():
            self.roster, events = restored(self.store)
            check_groups(events, self.site.cluster)
            running = {key: record.attempt for key, record in self.roster.running.items()}
            self.engine.share(self.policies.policy.cpu)
            self.engine.limit_logs(self.policies.policy.log_limit)
            never_started = self.engine.adopt(map(_as_its_user_knows_it, running.values()))
            self.unstarted = {attempt.id: running[attempt.id] for attempt in never_started}
            if after_loss:
                events += [Ended(each, State.LOST, None, _UNACCOUNTED) for each in self.unstarted]
                self.unstarted = {}
            self.turn([*events, NodesDrained(self.drained), *self.engine.poll()])

    def _turn(self, events: Sequence[Event]) -> None:
        now = self.engine.now()
        self._unacknowledged += [event.attempt for event in events if isinstance(event, Ended)]
        for event in events:
            if isinstance(event, Started | Delayed):
                self.roster.correct(event)
        for action in self.scheduler.handle(now, events):
            self._note(action, now)
        outcomes = [fact for fact in self._unstored if isinstance(fact, Summary)]
        stored = self._commit(now)
        for outcome in outcomes if stored else ():
            self.roster.remove(outcome.id)
        self.revision += 1
        for listener in self.listeners:
            listener(outcomes if stored else ())
        if stored:
            self._act()
        if delays := list(self._new_delays()):
            self.turn(delays)

    def _new_delays(self) -> Iterator[Delayed]:
        """The attempts that have been given nodes, and that the engine could not be told of."""
        untold = (action.attempt for action in self._untold if isinstance(action, Start))
        for attempt in (*self.unstarted.values(), *untold):
            record = self.roster.running.get(attempt.id)
            if record and record.state is State.RUNNING:
                disk = "starts once the disk has room"
                reason = "starts once the store can be written" if self.store.has_room else disk
                yield Delayed(attempt.id, attempt.name, reason)

    def _new_scheduler(self) -> Scheduler:
        allocator = Allocator(self.site.cluster, self.policies.policy, self.site.files.constraints)
        return new_scheduler(self.store, allocator, self.site.objective)

    def _note(self, action: Action, now: float) -> None:
        match action:
            case Start():
                record = self._running(action, now)
                self._untold.append(action)
            case Keep():
                record = action.record
                self.totals[record.state] += 1
            case Concluded():
                item = self.roster.items[id_in(action.name)]
                item.outcome = self.roster.outcome(item, action, now)
                self._unstored.append(item.outcome)
                return
            case Amended():
                self._amend(action)
                return
            case _:
                self._untold.append(action)
                return
        self.roster.note(record)
        self._unstored.append(record)

    def _amend(self, action: Amended) -> None:
        before = self.roster.items[id_in(action.service.name)]
        work = replace(action.service, after=before.work.after, priority=before.work.priority)
        after = replace(before, work=work)
        if action.restores is not None:
            after.environment = self.store.environment_id(before, action.restores)
        after.stored_bytes = len(encode(work))
        self.roster.put(after)
        self._unstored.append(_Amendment(before, after))

    def _running(self, start: Start, now: float) -> Record:
        submit = self.roster.items[id_in(start.attempt.name)].submit
        eligible = now if start.eligible is None else start.eligible
        return Record(
            attempt=start.attempt, state=State.RUNNING, submit=submit, eligible=eligible, start=now
        )

    def _commit(self, now: float) -> bool:
        """If it fails, a later turn tries again, and until then the engine keeps the ends."""
        try:
            if self._unstored:
                with self.store.transaction():
                    for fact in self._unstored:
                        if isinstance(fact, Record):
                            self.store.put_record(fact, now)
                        elif isinstance(fact, Summary):
                            self.store.put_outcome(fact)
                        else:
                            self.store.put_change(*fact)
        except StoreError as error:
            self._failure = str(error)
            return False
        self._failure, self._unstored = None, []
        return True

    def _act(self) -> None:
        actions, self._untold = self._untold, []
        withdrawn = self._tell(actions)
        self._start_what_is_due()
        if self._unacknowledged:
            self.engine.acknowledge(self._unacknowledged)
            self._unacknowledged = []
        if withdrawn:
            self.turn(withdrawn)

    def _tell(self, actions: Iterable[Action]) -> list[Event]:
        """Gives the ends of those that were stopped before the engine had heard of them."""
        withdrawn: list[Event] = []
        for action in actions:
            match action:
                case Start():
                    self.unstarted[action.attempt.id] = action.attempt
                case Stop() if self.unstarted.pop(action.attempt, None):
                    end = Ended(action.attempt, State.CANCELLED, None, action.cause, ran=False)
                    withdrawn.append(end)
                case Stop():
                    self.engine.stop(action.attempt)
                case Probe():
                    self.engine.probe(action.attempt)
                case Inspect():
                    self.engine.inspect(action.attempt)
                case Send():
                    self.engine.send(action)
                case Solve() | Plan():
                    self._solver.ask(action)
        return withdrawn

    def _start_what_is_due(self) -> None:
        """A job would fail at its first line of output on a full disk. A service is missed."""
        room = not self.unstarted or self.store.has_room
        for attempt in [a for a in self.unstarted.values() if room or a.kind is Kind.SERVICE]:
            item = self.roster.items[id_in(attempt.name)]
            inherited = self.store.environment(item, attempt.revision)
            submitter = Submitter(item.uid, inherited.variables, inherited.umask)
            self.engine.start(_as_its_user_knows_it(self.unstarted.pop(attempt.id)), submitter)


def _as_its_user_knows_it(attempt: Attempt) -> Attempt:
    return replace(attempt, name=name_in(attempt.name))
