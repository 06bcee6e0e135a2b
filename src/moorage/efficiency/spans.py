"""Averages over periods of time."""

import numpy as np

from moorage.model.history import Floats, Ints


class Spans:
    """Intervals of time laid over periods, so that what they hold can be averaged in each."""

    def __init__(self, edges: Floats, since: Floats, until: Floats) -> None:
        self._widths = np.diff(edges)
        since = np.clip(since, edges[0], edges[-1])
        self._opens = self._locate(edges, since)
        self._closes = self._locate(edges, np.clip(until, since, edges[-1]))

    def level(self, amounts: Floats) -> Floats:
        """The mean amount held in each period."""
        row: Floats = self.levels(amounts, np.zeros(len(amounts), dtype=np.int64), 1)[0]
        return row

    def levels(self, amounts: Floats, groups: Ints, group_count: int) -> Floats:
        """The same, with a row for each group of intervals."""
        shape = (group_count, len(self._widths))
        steps, unearned = np.zeros(shape), np.zeros(shape)
        for sign, (period, late) in ((1, self._opens), (-1, self._closes)):
            cells = groups * shape[1] + period
            steps += sign * np.bincount(cells, amounts, steps.size).reshape(shape)
            unearned += sign * np.bincount(cells, amounts * late, steps.size).reshape(shape)
        return np.maximum(np.cumsum(steps, axis=1) - unearned, 0.0)

    def _locate(self, edges: Floats, times: Floats) -> tuple[Ints, Floats]:
        """The period of each time, and how much of that period had gone by."""
        period = np.searchsorted(edges[1:-1], times, side="right")
        return period, (times - edges[period]) / self._widths[period]
