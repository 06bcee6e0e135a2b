"""The time axis that the pictures of one page share."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, pairwise
from typing import Self

import numpy as np

from moorage.efficiency.runs import ran
from moorage.model.history import Floats, History
from moorage.model.period import UNIX_TIMES, Interval
from moorage.model.queueing import DAY, HOUR, MINUTE
from moorage.model.wording import duration

_STEPS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 30, 60, 90, 180, 365)),
)
_MOST_STEPS = 7


@dataclass(frozen=True)
class Clock:
    origin: float
    span: float

    @classmethod
    def of(cls, history: History, period: Interval | None = None) -> Self | None:
        """The period, or else from the first submission to the last end. None for no time."""
        if period and period.seconds:
            return cls(period.since, period.seconds)
        rows = ran(history)
        first = np.fmin(history.submit, history.start)[rows].min(initial=np.inf)
        last = history.end[rows].max(initial=-np.inf)
        return cls(float(first), float(last - first)) if last > first else None

    @property
    def began(self) -> str:
        return f"from {self._date(0):%Y-%m-%d %H:%M} UTC" if self._dated else ""

    @property
    def step(self) -> float:
        """A round time between ticks."""
        return self.round_step(_MOST_STEPS)

    def round_step(self, most: int) -> float:
        """The least round time of which so many cover the span."""
        least = self.span / most
        ages = (n * 10**power * _STEPS[-1] for power in count() for n in (2, 5, 10))
        return next(step for steps in (_STEPS, ages) for step in steps if step >= least)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each with its share of the span."""
        times = [n * self.step for n in range(int(self.span / self.step + 1e-9) + 1)]
        if self._dated and self.step >= DAY:
            return [(time / self.span, f"{self._date(time):%Y-%m-%d}") for time in times]
        return [(time / self.span, duration(time) if time else "0") for time in times]

    def moment(self, time: float) -> str:
        if self._dated and self.span > DAY:
            return f"{self._date(time - self.origin):%Y-%m-%d %H:%M}"
        return duration(time - self.origin)

    def label(self, time: float, step: float) -> str:
        """For an axis with steps of this length."""
        if self._dated and step >= DAY:
            return f"{self._date(time - self.origin):%Y-%m-%d}"
        return self.moment(time) if time > self.origin or self._dated else "0"

    def periods(self, edges: Floats) -> list[str]:
        moments = [self.moment(edge) for edge in edges.tolist()]
        return [f"{since} to {until}" for since, until in pairwise(moments)]

    def share(self, time: float) -> float:
        return min(max((time - self.origin) / self.span, 0.0), 1.0)

    def edges(self, periods: int) -> Floats:
        """Of equal periods; fewer if the clock cannot tell that many apart."""
        return np.unique(np.linspace(self.origin, self.origin + self.span, periods + 1))

    @property
    def _dated(self) -> bool:
        return UNIX_TIMES[0] < self.origin and self.origin + self.span < UNIX_TIMES[1]

    def _date(self, elapsed: float) -> datetime:
        return datetime.fromtimestamp(self.origin + elapsed, UTC)


def wait_began(history: History) -> Floats:
    """For rows that started; the start itself where no wait is known."""
    return np.fmin(np.fmax(history.eligible, history.submit), history.start)
