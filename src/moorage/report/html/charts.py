"""Bar and line charts, which `assets/charts.js` draws, and the time axis that a page shares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, pairwise
from typing import Literal, Self

import numpy as np
from markupsafe import Markup

from moorage.metrics.runs import ran
from moorage.model.history import UNIX_TIMES, Floats, History, Interval
from moorage.model.queue_policy import DAY, HOUR, MINUTE
from moorage.model.wording import duration
from moorage.report.html.sections import fragment
from moorage.report.text import clipped, percent, points, rounded

Unit = Literal["duration", "share", "score", "number"]

_FORMATS: Mapping[Unit, Callable[[float], str]] = {
    "duration": duration,
    "share": percent,
    "score": points,
    "number": rounded,
}
_TIMES = ((86_400, "d"), (3_600, "h"), (60, "m"), (1, "s"))
_COLOURS = 8
_LONGEST_LABEL = 40

_STEPS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 30, 60, 90, 180, 365)),
)
_MOST_STEPS = 7


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]
    tone: str = ""
    """A colour of `page.css`. By default, each series of a chart takes the next colour."""


@dataclass(frozen=True)
class _Drawn(Series):
    texts: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    kind: Literal["bar", "line"]
    title: str
    labels: Sequence[str]
    series: Sequence[_Drawn]
    suffix: str
    top: float | None
    columns: int
    """How many such charts stand side by side, where there is room."""


def chart(
    kind: Literal["bar", "line"],
    title: str,
    labels: Sequence[str],
    series: Sequence[Series],
    unit: Unit,
    columns: int = 1,
) -> Chart:
    most = max((value or 0 for each in series for value in each.values), default=0)
    scale, suffix = _axis(unit, most)
    drawn, turn = [], 0
    for each in series:
        values = [None if value is None else round(value / scale, 4) for value in each.values]
        texts = ["-" if value is None else _FORMATS[unit](value) for value in each.values]
        tone = each.tone or f"s{turn % _COLOURS}"
        turn += not each.tone
        drawn.append(_Drawn(clipped(each.name, _LONGEST_LABEL), values, tone, texts))
    top = 1 / scale if unit in ("share", "score") and most <= 1 else None
    short = [clipped(label, _LONGEST_LABEL) for label in labels]
    return Chart(kind, title, short, drawn, suffix, top, columns)


def section(key: str, heading: str, lead: str, charts: Iterable[Chart]) -> Markup:
    """Render the charts that have data. A series has the same colour in all, as in the legend."""
    shown = [c for c in charts if any(v is not None for each in c.series for v in each.values)]
    if not shown:
        return Markup()
    tones = {each.name: each.tone for c in shown if c.series[1:] for each in c.series}
    return fragment("charts", key=key, heading=heading, lead=lead, charts=shown, tones=tones)


def _axis(unit: Unit, most: float) -> tuple[float, str]:
    """Return the value that one unit on the axis stands for, and its suffix."""
    if unit == "duration":
        return next((time for time in _TIMES if most >= 3 * time[0]), _TIMES[-1])
    return (0.01, "%") if unit == "share" else (1, "")


@dataclass(frozen=True)
class Clock:
    """The time axis that all pictures of one page share."""

    origin: float
    span: float

    @classmethod
    def of(cls, history: History, period: Interval | None = None) -> Self | None:
        """Span the period, or else the first submission to the last end. None if no time passed."""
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
        """Return the shortest round time of which `most` cover the span."""
        least = self.span / most
        ages = (n * 10**power * _STEPS[-1] for power in count() for n in (2, 5, 10))
        return next(step for steps in (_STEPS, ages) for step in steps if step >= least)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position of each tick as a fraction of the span, and its label."""
        times = [n * self.step for n in range(int(self.span / self.step + 1e-9) + 1)]
        if self._dated and self.step >= DAY:
            return [(time / self.span, f"{self._date(time):%Y-%m-%d}") for time in times]
        return [(time / self.span, duration(time) if time else "0") for time in times]

    def moment(self, time: float) -> str:
        if self._dated and self.span > DAY:
            return f"{self._date(time - self.origin):%Y-%m-%d %H:%M}"
        return duration(time - self.origin)

    def label(self, time: float, step: float) -> str:
        """Label a time on an axis with steps of this length."""
        if self._dated and step >= DAY:
            return f"{self._date(time - self.origin):%Y-%m-%d}"
        return self.moment(time) if time > self.origin or self._dated else "0"

    def periods(self, edges: Floats) -> list[str]:
        moments = [self.moment(edge) for edge in edges.tolist()]
        return [f"{since} to {until}" for since, until in pairwise(moments)]

    def share(self, time: float) -> float:
        return min(max((time - self.origin) / self.span, 0.0), 1.0)

    def edges(self, periods: int) -> Floats:
        """Return the edges of equal periods, or of fewer if a float cannot tell so many apart."""
        return np.unique(np.linspace(self.origin, self.origin + self.span, periods + 1))

    @property
    def _dated(self) -> bool:
        return UNIX_TIMES[0] < self.origin and self.origin + self.span < UNIX_TIMES[1]

    def _date(self, elapsed: float) -> datetime:
        return datetime.fromtimestamp(self.origin + elapsed, UTC)


def wait_began(history: History) -> Floats:
    """Return when the wait of each started row began. If that is unknown, it is the start."""
    return np.fmin(np.fmax(history.eligible, history.submit), history.start)
