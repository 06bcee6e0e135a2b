"""The settings that a search may turn, each over a ladder of round values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from moorage.model.queueing import DAY, HOUR, MINUTE, QueuePolicy

Value = Any
Rungs = tuple[int, ...]
"""A policy, as the place of each knob on its ladder."""

DURATIONS = (
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 18, 24, 36)),
    *(n * DAY for n in (2, 3, 4, 5, 7, 10, 14, 21, 30, 60)),
)


def round_numbers(least: float, most: float) -> list[float]:
    """As in 0.1, 0.2, 0.5, 1, 2."""
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5))
    return [number for number in numbers if least <= number <= most]


def durations(least: float, most: float) -> list[float]:
    return [each for each in DURATIONS if least <= each <= most]


@dataclass(frozen=True)
class Knob:
    path: str
    """Of a field of the queue's policy, as in `order.size`."""
    ladder: Sequence[Value]

    def nearest(self, value: Value) -> int:
        if value in self.ladder:
            return self.ladder.index(value)
        distances = [abs(_height(rung) - _height(value)) for rung in self.ladder]
        return distances.index(min(distances))


class Space:
    """The policies that differ from the current one in these knobs alone, and make sense."""

    def __init__(
        self,
        current: QueuePolicy,
        ladders: Mapping[str, Iterable[Value]],
        sensible: Callable[[QueuePolicy], bool] = lambda _: True,
    ) -> None:
        self._current, self._sensible = current, sensible
        self.knobs = [
            Knob(path, sorted(dict.fromkeys([*values, _get(current, path)]), key=_height))
            for path, values in ladders.items()
        ]
        self.origin = self.nearest(current)

    def nearest(self, queue: QueuePolicy) -> Rungs:
        return tuple(knob.nearest(_get(queue, knob.path)) for knob in self.knobs)

    def policy(self, rungs: Rungs) -> QueuePolicy:
        queue = self._current
        for knob, rung in zip(self.knobs, rungs, strict=True):
            queue = _set(queue, knob.path, knob.ladder[rung])
        return queue

    def admits(self, rungs: Rungs) -> bool:
        return rungs != self.origin and self._sensible(self.policy(rungs))

    def turned(self, rungs: Rungs) -> list[int]:
        """The knobs that are not where they are today."""
        return [at for at, rung in enumerate(rungs) if rung != self.origin[at]]


def _height(value: Value) -> float:
    """For sorting. None means no limit, and what is no number has no order."""
    if value is None:
        return math.inf
    return value if isinstance(value, int | float) else 0


def _get(queue: QueuePolicy, path: str) -> Value:
    return reduce(getattr, path.split("."), queue)


def _set(owner: Value, path: str, value: Value) -> Value:
    name, _, rest = path.partition(".")
    return replace(owner, **{name: _set(getattr(owner, name), rest, value) if rest else value})
