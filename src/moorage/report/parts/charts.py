"""Bar and line charts of any figures. `assets/charts.js` draws them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

from moorage.model.wording import duration
from moorage.report.html import fragment
from moorage.report.text import clipped, percent, points, rounded

Unit = Literal["duration", "share", "score", "number"]

_WORDED: Mapping[Unit, Callable[[float], str]] = {
    "duration": duration,
    "share": percent,
    "score": points,
    "number": rounded,
}
_TIMES = ((86_400, "d"), (3_600, "h"), (60, "m"), (1, "s"))
_COLOURS = 8
_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]
    tone: str = ""
    """A colour of `page.css`. By default, the series of a chart take one each, in turn."""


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


def bars(
    title: str, labels: Sequence[str], series: Sequence[Series], unit: Unit, columns: int = 1
) -> Chart:
    return _chart("bar", title, labels, series, unit, columns)


def lines(
    title: str, labels: Sequence[str], series: Sequence[Series], unit: Unit, columns: int = 1
) -> Chart:
    return _chart("line", title, labels, series, unit, columns)


def section(key: str, heading: str, lead: str, charts: Iterable[Chart]) -> Markup:
    """Charts with nothing to show are left out. A name has one colour in all, as in the legend."""
    shown = [c for c in charts if any(v is not None for each in c.series for v in each.values)]
    if not shown:
        return Markup()
    tones = {each.name: each.tone for chart in shown if chart.series[1:] for each in chart.series}
    return fragment("charts", key=key, heading=heading, lead=lead, charts=shown, tones=tones)


def _chart(
    kind: Literal["bar", "line"],
    title: str,
    labels: Sequence[str],
    series: Sequence[Series],
    unit: Unit,
    columns: int,
) -> Chart:
    most = max((value or 0 for each in series for value in each.values), default=0)
    scale, suffix = _axis(unit, most)
    drawn, turn = [], 0
    for each in series:
        values = [None if value is None else round(value / scale, 4) for value in each.values]
        texts = ["-" if value is None else _WORDED[unit](value) for value in each.values]
        tone = each.tone or f"s{turn % _COLOURS}"
        turn += not each.tone
        drawn.append(_Drawn(clipped(each.name, _LONGEST_LABEL), values, tone, texts))
    top = 1 / scale if unit in ("share", "score") and most <= 1 else None
    short = [clipped(label, _LONGEST_LABEL) for label in labels]
    return Chart(kind, title, short, drawn, suffix, top, columns)


def _axis(unit: Unit, most: float) -> tuple[float, str]:
    """What one on the axis stands for, and its sign."""
    if unit == "duration":
        return next((time for time in _TIMES if most >= 3 * time[0]), _TIMES[-1])
    return (0.01, "%") if unit == "share" else (1, "")
