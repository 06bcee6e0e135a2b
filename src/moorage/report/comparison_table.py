"""Turns several results into the cells of one table, for the terminal and for a page."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from moorage.model.wording import number
from moorage.report.text import change

Result = TypeVar("Result")


@dataclass(frozen=True)
class Cell:
    text: str
    share: float = 0.0
    """The value as a fraction of the largest in its column."""
    best: bool = False
    """True if it is the best value in a column that also has worse ones."""
    change: str = ""
    """The change from the first row."""
    tone: str = "neutral"
    """The change's tone: good, bad or neutral."""


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Column(Generic[Result]):
    """How to get, format and rank one figure of a result."""

    label: str
    value: Callable[[Result], float | None]
    worded: Callable[[float], str] = number
    best: Callable[[list[float]], float] | None = min


def table(
    results: Collection[tuple[str, Result]], columns: Sequence[Column[Result]], rivals: int = 0
) -> tuple[list[str], list[Row]]:
    """Return labels and rows, without empty columns. The first `rivals` rows are compared."""
    filled = {}
    for column in columns:
        values = [column.value(result) for _, result in results]
        if any(value is not None for value in values):
            filled[column.label] = _cells(column, values, rivals)
    rows = [
        Row(name, [cells[n] for cells in filled.values()]) for n, (name, _) in enumerate(results)
    ]
    return list(filled), rows


def _cells(column: Column[Result], values: list[float | None], rivals: int) -> list[Cell]:
    # A single value has nothing to be compared with, so it gets no bar.
    largest = (len(values) > 1 and max(value or 0 for value in values)) or math.inf
    known = [value for value in values[:rivals] if value is not None]
    best = column.best(known) if column.best and len(set(known)) > 1 else None

    def cell(index: int, value: float) -> Cell:
        text, share, first = column.worded(value), value / largest, values[0]
        if index >= rivals:
            return Cell(text, share)
        # A count gets no relative change.
        measure = column.worded is not number
        if not (measure and column.best and first and (moved := change(first, value))):
            return Cell(text, share, value == best)
        tone = "good" if column.best([first, value]) == value else "bad"
        return Cell(text, share, value == best, moved, tone)

    return [Cell("-") if value is None else cell(n, value) for n, value in enumerate(values)]
