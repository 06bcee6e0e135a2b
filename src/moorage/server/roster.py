"""The unfinished work in memory, with running totals, so that no question costs a whole queue."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from moorage.model.attempt import Kind, Record, State
from moorage.model.work import Job, Service
from moorage.scheduler.actions import Concluded
from moorage.scheduler.events import Delayed, Started
from moorage.server.items import Item, Summary, id_in, name_in, request_of, size_of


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


class Roster:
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

    def outcome(self, item: Item, verdict: Concluded, now: float) -> Summary:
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
