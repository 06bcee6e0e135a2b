"""The sections on waits: charts of one or more schedules, and who gains or loses by a change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.metrics.breakdown import mean_waits, sizes
from moorage.metrics.runs import Runs
from moorage.model.history import History, Labels
from moorage.model.outcome import WaitChange, WaitChanges
from moorage.model.wording import duration, number
from moorage.report.html import charts
from moorage.report.html.charts import Chart, Clock, Series
from moorage.report.html.sections import fragment
from moorage.report.summary import who_gains
from moorage.report.text import RECORDED, clipped

_MOST_PERIODS = 60
_WAIT_LIMITS = (1, 10, 60, 600, 3_600, 6 * 3_600, 86_400, 7 * 86_400)
_MOST_LIMITS = 6

_USERS_EACH_WAY = 5
_LONGEST_NAME = 40


def waits_section(histories: Mapping[str, History]) -> Markup:
    """Chart the waits, unless no job waited. The schedule named `RECORDED` is drawn in grey."""
    waits = _Waits(histories)
    lead = "Over time, a job counts in the period in which its wait began."
    return charts.section("waits", "Waits", lead, waits.charts())


class _Waits:
    def __init__(self, histories: Mapping[str, History]) -> None:
        self._histories = histories
        self._runs = {name: Runs.of(history) for name, history in histories.items()}

    def charts(self) -> Iterator[Chart]:
        if longest := self._most(lambda runs: runs.wait.max()):
            yield self._by_size()
            yield self._started_within(longest)
            yield from self._over_time()

    def _by_size(self) -> Chart:
        largest = int(self._most(lambda runs: runs.cpu.max()))
        bands = {name: sizes(history.cpu, largest) for name, history in self._histories.items()}
        means = {name: mean_waits(bands[name], runs) for name, runs in self._runs.items()}
        every = next(iter(bands.values())).values
        labels = [band for band in every if any(band in each for each in means.values())]
        return charts.chart(
            "bar", "Mean wait, by cores", labels, _series(means, labels), "duration", 2
        )

    def _started_within(self, longest: float) -> Chart:
        limits = _WAIT_LIMITS[: int(np.searchsorted(_WAIT_LIMITS, longest)) + 1][-_MOST_LIMITS:]
        series = [
            _named(name, [_share_within(runs, limit) for limit in limits])
            for name, runs in self._runs.items()
        ]
        labels = list(map(duration, limits))
        return charts.chart("bar", "Jobs that started within", labels, series, "share", 2)

    def _over_time(self) -> Iterator[Chart]:
        first = -self._most(lambda runs: -runs.submit.min())
        clock = Clock(first, self._most(lambda runs: runs.eligible.max()) - first)
        if clock.span < 1:
            return
        # Each period needs enough jobs for a mean.
        step = clock.round_step(min(_MOST_PERIODS, max(4, int(self._most(len)) // 10)))
        labels = [clock.label(first + n * step, step) for n in range(int(clock.span // step) + 1)]
        # Two periods may have the same label, so their numbers are the keys.
        keys, means = list(map(str, range(len(labels)))), {}
        for name, runs in self._runs.items():
            period = np.zeros(len(self._histories[name]), dtype=np.int64)
            period[runs.row] = (runs.eligible - first) // step
            means[name] = mean_waits(Labels(period, keys), runs)
        title = f"Mean wait, in periods of {duration(step)}"
        yield charts.chart("line", title, labels, _series(means, keys), "duration")

    def _most(self, value: Callable[[Runs], float]) -> float:
        return max((float(value(runs)) for runs in self._runs.values() if len(runs)), default=0.0)


def _series(means: Mapping[str, Mapping[str, tuple[int, float]]], keys: list[str]) -> list[Series]:
    return [
        _named(name, [each[key][1] if key in each else None for key in keys])
        for name, each in means.items()
    ]


def _share_within(runs: Runs, limit: float) -> float | None:
    return float((runs.wait <= limit).mean()) if len(runs) else None


def _named(name: str, values: list[float | None]) -> Series:
    return Series(name, values, "recorded" if name == RECORDED else "")


@dataclass(frozen=True)
class _Bar:
    name: str
    jobs: str
    less: float
    more: float
    """`less` and `more` are fractions of the largest change in the list."""
    waits: str


def gains_section(changes: Mapping[str, WaitChanges], against: str) -> Markup:
    """Show who waits less and who waits more, unless no wait changed."""
    panels = [
        (name, who_gains(each), {"Cores": _bars(each.sizes), "User": _bars(_extremes(each.users))})
        for name, each in changes.items()
        if any(change.before != change.after for change in (*each.sizes, *each.users))
    ]
    return fragment("gains", panels=panels, against=against) if panels else Markup()


def _extremes(users: Sequence[WaitChange]) -> list[WaitChange]:
    better = [each for each in users if each.after < each.before]
    return [*better[:_USERS_EACH_WAY], *users[len(better) :][-_USERS_EACH_WAY:]]


def _bars(changes: Sequence[WaitChange]) -> list[_Bar]:
    largest = max((abs(each.after - each.before) for each in changes), default=0) or 1
    return [
        _Bar(
            clipped(each.name, _LONGEST_NAME) or "(none)",
            number(each.jobs),
            max(each.before - each.after, 0) / largest,
            max(each.after - each.before, 0) / largest,
            f"{duration(each.before)} → {duration(each.after)}",
        )
        for each in changes
    ]
