"""State machines for the parts of work, and the log that tells what happened to each."""

from collections import deque
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorage.model.identity import PartId
from moorage.model.reasons import AnyReason

LOG_LENGTH = 10_000
"""The number of transitions that a scheduler remembers."""

_State = TypeVar("_State", bound=StrEnum)


class Transition(NamedTuple):
    time: float
    name: str
    before: StrEnum
    after: StrEnum
    cause: AnyReason


class TransitionLog:
    """The latest transitions of all jobs and replicas, oldest first."""

    def __init__(self) -> None:
        # These are the fields of each `Transition`. A plain tuple is much quicker to make.
        self.entries: deque[tuple[object, ...]] = deque(maxlen=LOG_LENGTH)

    def story(self, name: str) -> list[Transition]:
        """Return the transitions of one part, or of all parts of some work."""
        wanted = PartId.parse(name)
        transitions = map(Transition._make, self.entries)
        return [each for each in transitions if wanted.includes(PartId.parse(each.name))]


class Stateful(Protocol[_State]):
    state: _State

    @property
    def name(self) -> str: ...


class Lifecycle(Generic[_State]):
    """A table of the states that may follow each state. Nothing else assigns to `state`."""

    def __init__(self, table: Mapping[_State, Collection[_State]], log: TransitionLog) -> None:
        self._table = table
        self._log = log

    def move(self, part: Stateful[_State], to: _State, now: float, cause: AnyReason = "") -> None:
        assert to in self._table[part.state], f"{part.name} may not go from {part.state} to {to}"
        self._log.entries.append((now, part.name, part.state, to, cause))
        part.state = to
