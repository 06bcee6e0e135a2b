"""Tells a member's pace from noisy timings."""

import math
from collections import deque
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_FEWEST = 5
_MOST = 64
_SIGMAS_IN_A_STEP = 0.954
"""The median distance between two draws of normal noise."""
_ERROR_OF_A_MEDIAN = 1.253
"""Against that of a mean."""


class Pace(NamedTuple):
    """Seconds for a row."""

    likely: float
    at_best: float
    """It is no lower, by three standard errors."""


class Gauge:
    """Works in logarithms, since noise multiplies, and in medians, which a stall does not move."""

    def __init__(self) -> None:
        self._all: deque[float] = deque(maxlen=_MOST)
        self._since_change: deque[float] = deque(maxlen=_MOST)

    def read(self, seconds_a_row: float) -> Pace | None:
        """Take one more timing. There is no pace until a few are in."""
        for samples in (self._all, self._since_change):
            samples.append(math.log(seconds_a_row))
        if len(self._all) < _FEWEST:
            return None
        # From each timing to the next, so that a change of pace does not count as noise.
        noise = median(abs(a - b) for a, b in pairwise(self._all)) / _SIGMAS_IN_A_STEP
        noise *= 1 + 2 * _FEWEST / len(self._all)  # A few timings may agree by luck.
        level, latest = median(self._since_change), list(self._all)[-_FEWEST:]
        if min(latest) > level + 2 * noise or max(latest) < level - 2 * noise:
            self._since_change, level = deque(latest, _MOST), median(latest)
        error = _ERROR_OF_A_MEDIAN * noise / math.sqrt(len(self._since_change))
        return Pace(math.exp(level), math.exp(level - 3 * error))
