"""The turn: decide, store, and only then act. The process may die between any two of its steps.

There is no asyncio here, and the engine is the clock, so that a simulation can show it.

What fills the disk of a home, and what to do about it.

From the stored facts to the events that tell a new scheduler where the last one stood.
"""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

from moorage.engine.base import DetachedEngine
from moorage.model.attempt import Attempt, Kind, Record, State, Submitter
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.garbage_collection import collector_paused
from moorage.model.reasons import Verbatim
from moorage.model.schedule import Objective
from moorage.model.wording import size
from moorage.model.work import Service
from moorage.model.workload import Workload
from moorage.report.reasons import describe
from moorage.scheduler.actions import (
    Action,
    Amended,
    Inspect,
    PlanWorkflows,
    Probe,
    RecordAttempt,
    Send,
    Solve,
    Start,
    Stop,
    WorkFinished,
)
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import (
    Cancelled,
    Delayed,
    Ended,
    Event,
    NodesDrained,
    Ready,
    Started,
    Submitted,
)
from moorage.scheduler.scheduler import Scheduler
from moorage.server.errors import StoreError
from moorage.server.policies import Policies
from moorage.server.store.codec import encode
from moorage.server.store.database import journal_of
from moorage.server.store.migrations import STALE_PROBES
from moorage.server.store.reader import StoreReader
from moorage.server.store.store import Store
from moorage.server.work import Item, Summary, WorkIndex, id_in, name_in

_BLOCK = 512
_MOST_FILES = 100_000
"""How many are looked at, since the server answers nobody meanwhile."""


def full_disk_advice(store: Path, disk: os.statvfs_result) -> str:
    """Names what is largest in its home. Anyone may read it, so it names no file of a user's."""
    home = store.parent
    if disk.f_files and not disk.f_favail:
        return f"It has no inodes left. Remove files from it, such as old logs in {home / 'logs'}."
    taken: Counter[str] = Counter()
    for path, length in islice(_files_in(home), _MOST_FILES):
        taken[path] += length
    whole = disk.f_blocks * disk.f_frsize
    share = f"The home takes {size(taken.total())} of its {size(whole)}"
    taken.pop(str(journal_of(store)), None)  # That is the room which the store keeps in hand.
    if 4 * taken.total() < whole:
        return f"{share}, so make room outside the home."
    ((path, length),) = taken.most_common(1)
    remedy = "Make room on the disk, or move the home to a larger one."
    if Path(path).is_dir():
        remedy = "Its owner or root can remove files from that folder."
    elif Path(path).parent != home:
        remedy = "Its owner or root can empty it with `truncate -s 0`."
    return f"{share}, and the most of that is {path}, with {size(length)}. {remedy}"


def _files_in(home: Path) -> Iterator[tuple[str, int]]:
    """Each file's path and bytes. One that lies in a user's folder goes by that folder's path."""
    folders = [(str(home), 0, "")]
    while folders:
        folder, depth, shown = folders.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                path = entry.path if depth < 2 else shown
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, depth + 1, path))
                    yield path, entry.stat(follow_symlinks=False).st_blocks * _BLOCK


_RECENT = 50_000
"""The attempts from which a new scheduler learns who has had their share."""


def new_scheduler(archive: StoreReader, allocator: Allocator, objective: Objective) -> Scheduler:
    return Scheduler(
        allocator,
        objective,
        first_attempt=archive.next_id("attempts"),
        recent=archive.ended_attempts(most=_RECENT),
        forgets=True,
    )


def restored(archive: StoreReader) -> tuple[WorkIndex, list[Event]]:
    roster = WorkIndex()
    for item in archive.unfinished():
        roster.put(item)
    pasts: dict[int, list[Record]] = defaultdict(list)
    for record in archive.attempts_of_unfinished():
        roster.note(record)
        pasts[id_in(record.attempt.name)].append(record)
    events: list[Event] = []
    for item in roster.items.values():
        events.append(arrival(item, roster, archive, pasts.get(item.id, ())))
        if item.cancelled:
            events.append(Cancelled(item.work.name, item.cancelled))
    return roster, events


def check_groups(events: Iterable[Event], cluster: Cluster) -> None:
    """The nodes may have changed since. One constraint over no group would fail every search."""
    arrivals = (event for event in events if isinstance(event, Submitted))
    for work in (work for each in arrivals for work in (each.work, *each.earlier)):
        if not isinstance(work, Service):
            continue
        constraints = work.constraints + (work.rollback_to.constraints if work.rollback_to else ())
        for term in (term for constraint in constraints for term in constraint.terms()):
            if term.scope not in cluster.scopes:
                raise InputError.of(
                    f"The service {work.name} of {work.user} has a constraint over the group "
                    f"{term.scope}, which these nodes lack.",
                    "Declare that group again, until the service is changed or cancelled.",
                )


def arrival(
    item: Item, roster: WorkIndex, archive: StoreReader, past: Sequence[Record] = ()
) -> Submitted:
    """What it comes after and has ended is left out: a failure would have skipped it by now."""
    work, since = item.work, item.released
    if over := [name for name in work.after if id_in(name) not in roster.items]:
        work = replace(work, after=tuple(n for n in work.after if id_in(n) in roster.items))
        ends = (archive.end_of(id_in(name)) or 0.0 for name in over)
        since = max(since or item.submit, *ends)
    return Submitted(
        work,
        id=item.id,
        at=item.submit,
        since=since,
        held=item.held_by is not None,
        past=tuple(past),
        earlier=tuple(_earlier(item, archive, past)),
    )


def _earlier(item: Item, archive: StoreReader, past: Sequence[Record]) -> Iterator[Service]:
    if isinstance(item.work, Service):
        last = {record.attempt.name: record.attempt.revision for record in past}
        in_use = sorted(set(last.values()) - {item.work.revision})
        yield from filter(None, (archive.revision(item.id, revision) for revision in in_use))


DRAINED = "drained"
DISK_FULL = Verbatim("starts once the disk has room", "disk")
_STORE_UNWRITABLE = Verbatim("starts once the store can be written", "disk")
_LONG_QUEUE = 5_000
_RETRY = 1.0
"""Seconds between two tries at a full disk."""
_ADVICE_LASTS = 60.0
"""Seconds between two looks at what fills a disk."""
_UNACCOUNTED = "exit status unknown: the home was removed or restored while it ran"


class Solver(Protocol):
    """Sees to it that `Proposed` or `Planned` comes in a later turn."""

    def ask(self, action: Solve | PlanWorkflows) -> None: ...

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

    def __init__(self, store: Store, engine: DetachedEngine, solver: Solver, site: Site) -> None:
        self.store = store
        self.engine = engine
        self.site = site
        self.started = engine.now()
        self.policies = Policies(store, site.cluster, site.files, engine.now())
        self.roster = WorkIndex()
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
        self.scheduler, self.roster = self._new_scheduler(), WorkIndex()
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
            adopted = running.keys() - self.unstarted.keys()
            if after_loss:
                events += [Ended(each, State.LOST, None, _UNACCOUNTED) for each in self.unstarted]
                self.unstarted = {}
            news = self.engine.poll()
            self.turn([*events, NodesDrained(self.drained), *news])
        self._restart_stale_probes(news, adopted)

    def _restart_stale_probes(self, news: Sequence[Event], adopted: set[int]) -> None:
        """Stops the replicas that cannot become ready, as an upgrade has removed their probe."""
        stale = set((self.store.recall(STALE_PROBES) or {}).get("attempts", ()))
        stale -= {event.attempt for event in news if isinstance(event, Ready)}
        for attempt in stale & adopted:
            self.engine.stop(attempt)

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
                reason = _STORE_UNWRITABLE if self.store.has_room else DISK_FULL
                yield Delayed(attempt.id, attempt.name, reason)

    def _new_scheduler(self) -> Scheduler:
        allocator = Allocator(self.site.cluster, self.policies.policy, self.site.files.constraints)
        return new_scheduler(self.store, allocator, self.site.objective)

    def _note(self, action: Action, now: float) -> None:
        match action:
            case Start():
                record = self._running(action, now)
                self._untold.append(action)
            case RecordAttempt():
                record = action.record
                self.totals[record.state] += 1
            case WorkFinished():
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
        after = replace(before, work=replace(work, rollback_reason=describe(work.rollback_reason)))
        if action.restores is not None:
            after.environment = self.store.environment_id(before, action.restores)
        after.stored_bytes = len(encode(after.work))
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
                case Solve() | PlanWorkflows():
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
