"""How a policy is judged on the periods of the search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moorage.advisor import goals
from moorage.advisor.crew import Check
from moorage.advisor.evidence import FEWEST_WIDE
from moorage.advisor.stretch import Stretch, waits
from moorage.model.advice import Goal
from moorage.model.history import Floats, History
from moorage.model.queueing import QueuePolicy

# The search takes only these shares of the margin. The rest is for what the future does otherwise.
_IN_THE_WORST_PERIOD, _ON_AVERAGE = 0.6, 0.2

_QUIET = 0.6
"""A period's waits count as at least this share of the busiest one's, or noise would veto all."""


@dataclass(frozen=True)
class Merit:
    gains: Floats
    """In each period."""
    excess: float
    """By what share the most strained guard is over what the search allows."""

    @property
    def gain(self) -> float:
        """The mean less its standard error, so that a steady gain beats a lucky one."""
        return float(self.gains.mean() - self.gains.std() / math.sqrt(len(self.gains)))


class Judge:
    def __init__(
        self, stretch: Stretch, goal: Goal, margin: float, current: Sequence[History]
    ) -> None:
        self._stretch, self._goal = stretch, goal
        self._figures = self._figures_of(current)
        guarded = self._guarded(current)
        usual = np.maximum(guarded, np.maximum(_QUIET * guarded.max(axis=0), 1.0))
        self._most_in_each = (1 + _IN_THE_WORST_PERIOD * margin) * usual
        self._most_on_average = (1 + _ON_AVERAGE * margin) * np.maximum(guarded.mean(axis=0), 1.0)
        self.longest_wait = float(guarded[:, 0].max())

    def merit(self, queue: QueuePolicy, check: Check) -> Merit:
        periods = self._stretch.replay(queue, check)
        guarded = self._guarded(periods)
        strain = np.vstack([guarded / self._most_in_each, guarded.mean(0) / self._most_on_average])
        gains = goals.gain(self._goal, self._figures, self._figures_of(periods))
        return Merit(gains, max(0.0, float(strain.max()) - 1))

    def _figures_of(self, periods: Sequence[History]) -> Floats:
        return np.array([goals.figure(self._goal, self._stretch.site, each) for each in periods])

    def _guarded(self, periods: Sequence[History]) -> Floats:
        """For each period, the longest wait and the wide jobs' mean wait."""
        rows = []
        for history, period in zip(periods, self._stretch.periods, strict=True):
            wait = waits(history)
            # A handful of wide jobs counts for less than a period that has its fill of them.
            wide = wait[period.wide].sum() / max(period.wide.sum(), FEWEST_WIDE)
            rows.append((wait.max(), wide))
        return np.array(rows)
