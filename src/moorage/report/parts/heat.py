"""Strips whose shade is an amount over time: the timeline of what has too many bars to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.report.parts.clock import Clock
from moorage.report.text import plain, rounded

PERIODS = 144
_MOST_BANDS = 32


@dataclass(frozen=True)
class Strips:
    title: str
    tone: str
    unit: str
    """Follows a value in a tooltip."""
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
    """Few enough runs of neighboring nodes to give each a strip: their names, and each node's."""
    size = -(-len(nodes) // _MOST_BANDS)
    runs = [nodes[first : first + size] for first in range(0, len(nodes), size)]
    labels = [plain(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}") for run in runs]
    return labels, np.arange(len(nodes)) // size
