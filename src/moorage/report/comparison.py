"""Several results as one table, for the terminal and for a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from moorage.model.results import Outcome
from moorage.model.wording import duration, number
from moorage.report.text import percent

Result = TypeVar("Result")


@dataclass(frozen=True)
class Cell:
    text: str
    share: float = 0.0
    """Of the largest value in its column."""
    best: bool = False
    """Whether it is the best in a column in which some are worse."""


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Column(Generic[Result]):
    label: str
    value: Callable[[Result], float | None]
    worded: Callable[[float], str] = number
    best: Callable[[list[float]], float] | None = min


def _lowest_availability(outcome: Outcome) -> float | None:
    return min((each.mean for each in outcome.availability.values()), default=None)


COLUMNS: Sequence[Column[Outcome]] = (
    Column("Left out", lambda outcome: len(outcome.unplaced)),
    Column("Hard broken", lambda outcome: len(outcome.faults)),
    Column("Lowest availability", _lowest_availability, lambda v: f"{number(100 * v)}%", max),
    Column("Cores in use", lambda outcome: outcome.metrics.utilization, percent, None),
    Column("Mean wait", lambda outcome: outcome.metrics.mean_wait, duration),
    Column("Efficiency", lambda outcome: outcome.efficiency.score, "{:.2f}".format, max),
)


def comparison_table(
    results: Mapping[str, Result], columns: Sequence[Column[Result]]
) -> tuple[list[str], list[Row]]:
    """The labels of the columns that apply, and a row for each scenario."""
    filled = {c.label: cells for c in columns if (cells := _cells(c, list(results.values())))}
    rows = zip(results, zip(*filled.values(), strict=True), strict=True)
    return list(filled), [Row(name, cells) for name, cells in rows]


def _cells(column: Column[Result], results: list[Result]) -> list[Cell]:
    values = [column.value(result) for result in results]
    known = [value for value in values if value is not None]
    if not known:
        return []
    best = column.best(known) if column.best and len(set(known)) > 1 else None
    return [
        Cell("-") if v is None else Cell(column.worded(v), v / (max(known) or 1), v == best)
        for v in values
    ]
