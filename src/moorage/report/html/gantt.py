"""Gantt charts, and the heat strips that replace them when there are too many bars.

Bars are packed into rows so that none hides another bar, its wait or its name. The shade of a strip
is an amount over time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.report.html.charts import Clock
from moorage.report.text import clipped, plain, rounded

_LETTER = 0.0095
"""The fraction of the narrowest track that one letter of a name takes."""
_LONGEST_NAME = 28
_MOST_NAMED_ROWS = 72
_MOST_ROWS = 200
_MOST_LANES = 48

PERIODS = 144
_MOST_BANDS = 32


@dataclass(frozen=True)
class Bar:
    """One bar. Its times are fractions of the chart's span."""

    name: str
    tone: str
    eligible: float
    start: float
    end: float
    details: tuple[str, ...]

    @property
    def label(self) -> str:
        mark = "\N{MULTIPLICATION X} " if self.tone == "failed" else ""
        return mark + clipped(self.name, _LONGEST_NAME)

    @property
    def flipped(self) -> bool:
        """True if its name must stand before it, because there is no room on the right."""
        return self.start + self._label_width > 1

    def extent(self, *, named: bool) -> tuple[float, float]:
        if not named:
            return self.eligible, self.end
        if self.flipped:
            return min(self.eligible, self.start - self._label_width), self.end
        return self.eligible, max(self.end, self.start + self._label_width)

    @property
    def _label_width(self) -> float:
        return _LETTER * sum((1 if letter.isascii() else 2 for letter in self.label), 2)


@dataclass(frozen=True)
class Gantt:
    lanes: Mapping[str, list[list[Bar]]]
    named: bool

    @property
    def tones(self) -> set[str]:
        return {bar.tone for rows in self.lanes.values() for row in rows for bar in row}


def pack(lanes: Mapping[str, Sequence[Bar]], *, names: bool = True) -> Gantt | None:
    """Pack the bars with names if that stays short, or else without. None if it is too tall."""
    if len(lanes) > _MOST_LANES:
        return None
    for named, most in ((True, _MOST_NAMED_ROWS), (False, _MOST_ROWS)):
        if named and not names:
            continue
        packed = {name: rows(bars, most, named=named) for name, bars in lanes.items()}
        if sum(map(len, packed.values())) <= most:
            return Gantt(packed, named)
    return None


def rows(bars: Sequence[Bar], most: int, *, named: bool) -> list[list[Bar]]:
    """Put each bar into the first row with room. Stop once there are more rows than `most`."""
    packed: list[list[Bar]] = []
    free_from: list[float] = []
    extents = [(bar.extent(named=named), bar) for bar in bars]
    for (left, right), bar in sorted(extents, key=lambda x: (x[1].tone != "service", x[0])):
        row = next((i for i, free in enumerate(free_from) if free <= left), len(packed))
        if row == len(packed):
            packed.append([])
            free_from.append(right)
        packed[row].append(bar)
        free_from[row] = right
        if len(packed) > most:
            break
    return packed


@dataclass(frozen=True)
class Strips:
    title: str
    tone: str
    unit: str
    """The text after a value in a tooltip."""
    labels: list[str]
    values: list[list[float]]
    darkest: float

    @property
    def scale(self) -> str:
        one = self.darkest == 1 and self.unit.startswith(" ")
        return rounded(self.darkest) + (self.unit.removesuffix("s") if one else self.unit)


@dataclass(frozen=True)
class Heat:
    periods: list[str]
    groups: list[Strips]

    @classmethod
    def of(cls, clock: Clock, groups: Sequence[Strips]) -> Self:
        return cls(clock.periods(clock.edges(PERIODS)), [each for each in groups if each.darkest])


def strips(title: str, tone: str, unit: str, labels: Sequence[str], values: Floats) -> Strips:
    values = values.round(2)
    return Strips(title, tone, unit, list(labels), values.tolist(), float(values.max(initial=0)))


def bands(nodes: Sequence[str]) -> tuple[list[str], Ints]:
    """Divide the nodes into a few runs of neighbors. Return their labels, and each node's run."""
    size = -(-len(nodes) // _MOST_BANDS)
    runs = [nodes[first : first + size] for first in range(0, len(nodes), size)]
    labels = [plain(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}") for run in runs]
    return labels, np.arange(len(nodes)) // size
