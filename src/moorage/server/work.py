"""One piece of submitted work: a job, an array, a workflow or a service.

The unfinished work in memory, with running totals, so that no question costs a whole queue.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from moorage.model.attempt import Kind, Record, State
from moorage.model.reasons import AnyReason
from moorage.model.resources import CPU, MEMORY, Resources
from moorage.model.work import Container, Job, Service, TaskSpec, Work, Workflow
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.events import Delayed, Started

KINDS: Mapping[str, type[Work]] = {"job": Job, "workflow": Workflow, "service": Service}
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def label(item: int, name: str) -> str:
    """What the scheduler calls it, so that names never clash."""
    return f"{item}:{name}"


def id_in(labelled: str) -> int:
    return int(labelled.partition(":")[0])


def name_in(labelled: str) -> str:
    return labelled.partition(":")[2]


def size_of(work: Work) -> int:
    """Its indices, tasks or replicas."""
    if isinstance(work, Service):
        return work.size
    if isinstance(work, Workflow):
        return len(work.tasks)
    assert isinstance(work, Job)
    return len(work.array) if work.array else 1


def members_of(work: Work) -> Sequence[TaskSpec | Container]:
    """All in it that has a `request` and a `count`."""
    if isinstance(work, Service):
        return work.containers
    if isinstance(work, Workflow):
        return [task.step for task in work.tasks]
    assert isinstance(work, Job)
    return [work.step]


def request_of(work: Work) -> Resources | None:
    """Of one job over all its members, or of a whole service."""
    if isinstance(work, Workflow):
        return None
    total: Counter[str] = Counter()
    for each in members_of(work):
        total.update({name: amount * each.count for name, amount in each.request.items()})
    cpu, memory = total.pop(CPU), total.pop(MEMORY)
    return Resources(cpu, memory, tuple(sorted((+total).items())))


@dataclass(frozen=True, slots=True)
class Environment:
    """What work inherits from the process that submitted it."""

    variables: Mapping[str, str]
    umask: int = 0o022


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """How an item stands, or how it ended."""

    id: int
    name: str
    kind: str
    user: str
    state: State
    priority: int
    submit: float
    request: Resources | None = None
    time_limit: float | None = None
    nodes: tuple[str, ...] = ()
    exit_code: int | None = None
    start: float | None = None
    end: float | None = None
    reason: AnyReason = ""
    parts: Mapping[str, int] = field(default_factory=dict)
    lost_output: str = ""
    """What is missing from the logs of the last attempt that lost any, and why."""


@dataclass(slots=True, eq=False)
class Item:
    id: int
    uid: int
    work: Work
    """Its name and its `after` are labels."""
    submit: float
    environment: int | None = None
    """Its row in the store. None before it is stored, and after it has been erased."""
    stored_bytes: int = 0
    held_by: int | None = None
    released: float | None = None
    cancelled: str | None = None
    outcome: Summary | None = None
    max_priority: int = 0
    """The highest that its owner may give it: what the operator last gave it, or else 0."""

    @property
    def name(self) -> str:
        return name_in(self.work.name)

    @property
    def kind(self) -> str:
        return _KIND_NAMES[type(self.work)]


@dataclass(slots=True)
class _Progress:
    """Of an item that has had an attempt."""

    running: dict[int, Record] = field(default_factory=dict)
    delayed: set[int] = field(default_factory=set)
    """Those of `running` that have their nodes, and whose commands have not begun."""
    done: Counter[State] = field(default_factory=Counter)
    start: float | None = None
    """The earliest of the attempts that have ended."""
    end: float | None = None
    nodes: dict[str, None] = field(default_factory=dict)
    """Of all its attempts."""
    lost_output: str = ""


class WorkIndex:
    def __init__(self) -> None:
        self.items: dict[int, Item] = {}
        """By id, in its order."""
        self.services: dict[int, Item] = {}
        self.running: dict[int, Record] = {}
        """By attempt."""
        self.parts: Counter[tuple[str, State]] = Counter()
        """That have not ended, by user."""
        self.by_state: Counter[tuple[str, State]] = Counter()
        """Whole items, by user."""
        self.stored_bytes: Counter[str] = Counter()
        self._progress: dict[int, _Progress] = {}

    def put(self, item: Item) -> None:
        """A new item, or a changed copy of one."""
        if before := self.items.get(item.id):
            self._tally(before, -1)
        self.items[item.id] = item
        if isinstance(item.work, Service):
            self.services[item.id] = item
        self._tally(item, 1)

    def remove(self, item: int) -> None:
        self._tally(self.items.pop(item), -1)
        self.services.pop(item, None)
        self._progress.pop(item, None)

    def note(self, record: Record) -> None:
        """An attempt has started, or ended, or was given up."""
        attempt = record.attempt
        item = self.items[id_in(attempt.name)]
        self._tally(item, -1)
        progress = self._progress.get(item.id) or self._progress.setdefault(item.id, _Progress())
        progress.delayed.discard(attempt.id)
        if record.state is State.WAITING:
            progress.delayed.add(attempt.id)
        if record.state.final:
            progress.running.pop(attempt.id, None)
            self.running.pop(attempt.id, None)
            if record.last and attempt.kind is not Kind.SERVICE:
                progress.done[record.state] += 1
        else:
            progress.running[attempt.id] = self.running[attempt.id] = record
        if record.lost_output:
            whole = attempt.name == item.work.name
            part = "" if whole else f"{name_in(attempt.name)}: "
            progress.lost_output = part + record.lost_output
        if record.start is not None and record.state.final:
            progress.start = min(progress.start or record.start, record.start)
            progress.end = max(progress.end or 0.0, record.end or 0.0) or None
            progress.nodes |= dict.fromkeys(node for node, _ in attempt.shares)
        self._tally(item, 1)

    def correct(self, event: Started | Delayed) -> None:
        """The engine says that an attempt has not begun yet, or when it did."""
        if (record := self.running.get(event.attempt)) is None:
            return
        if isinstance(event, Delayed):
            self.note(event.pause(record))
        elif event.at is not None:
            self.note(event.open(record))

    def starts(self) -> dict[int, float | None]:
        return {attempt: record.start for attempt, record in self.running.items()}

    def running_of(self, item: int) -> list[Record]:
        progress = self._progress.get(item)
        return list(progress.running.values()) if progress else []

    def state_of(self, item: Item) -> State:
        progress = self._progress.get(item.id)
        runs = progress and len(progress.running) > len(progress.delayed)
        return State.RUNNING if runs else _idle_state(item)

    def unfinished_parts(self, user: str | None = None) -> int:
        return sum(count for (whose, _), count in self.parts.items() if user in (None, whose))

    def summary(self, item: Item) -> Summary:
        if item.outcome:
            return item.outcome
        progress = self._progress.get(item.id) or _Progress()
        step = item.work.step if isinstance(item.work, Job) else None
        begun = [each for each in progress.running.values() if each.start is not None]
        nodes = (node for each in begun for node, _ in each.attempt.shares)
        starts = (progress.start, *(each.start for each in begun))
        parts = (*self._open_parts(item), *progress.done.items())
        return Summary(
            id=item.id,
            name=item.name,
            kind=item.kind,
            user=item.work.user,
            state=self.state_of(item),
            priority=item.work.priority,
            submit=item.submit,
            request=request_of(item.work),
            time_limit=step.time_limit if step else None,
            nodes=tuple(dict.fromkeys(nodes)),
            start=min(filter(None, starts), default=None),
            parts={state.value: count for state, count in parts if count},
            lost_output=progress.lost_output,
        )

    def outcome(self, item: Item, verdict: WorkFinished, now: float) -> Summary:
        progress = self._progress.get(item.id) or _Progress()
        rest = Counter({verdict.state: size_of(item.work) - progress.done.total()})
        return replace(
            self.summary(item),
            state=verdict.state,
            reason=verdict.reason,
            exit_code=verdict.exit_code,
            nodes=tuple(progress.nodes),
            end=now if verdict.state is State.CANCELLED else progress.end or now,
            parts={state.value: count for state, count in (progress.done + rest).items()},
        )

    def _open_parts(self, item: Item) -> Iterator[tuple[State, int]]:
        idle = size_of(item.work)
        if progress := self._progress.get(item.id):
            running = len(progress.running) - len(progress.delayed)
            idle -= running + progress.done.total()
            yield State.RUNNING, running
        yield _idle_state(item), max(idle, 0)  # A service that shrinks has too many for a while.

    def _tally(self, item: Item, sign: int) -> None:
        self.by_state[item.work.user, self.state_of(item)] += sign
        self.stored_bytes[item.work.user] += sign * item.stored_bytes
        for state, count in self._open_parts(item):
            self.parts[item.work.user, state] += sign * count


def _idle_state(item: Item) -> State:
    return State.WAITING if item.held_by is None else State.HELD
