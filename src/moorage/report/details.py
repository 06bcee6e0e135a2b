"""The terms over time and the largest groups, in a few lines of a terminal."""

from collections.abc import Sequence
from statistics import fmean

from moorage.model.results import Outcome
from moorage.report.groups import group_table, kinds, periods_to_draw
from moorage.report.terms import term_name
from moorage.report.text import points
from moorage.report.writer import MOST_ROWS, Writer

_BLOCKS, _ASCII = "▁▂▃▄▅▆▇█", "_.:-=+*#"
_LONGEST_LINE = 50
_SHOWN = {"Class": "", "Partition": "Partition ", "User": "User "}
_MOST_GROUPS = 4


def show_details(outcome: Outcome, out: Writer) -> None:
    _terms(outcome, out)
    named = [
        (_SHOWN[kind] + name, group)
        for kind, groups in kinds(outcome)
        if kind in _SHOWN
        for name, group in groups[:_MOST_GROUPS]
    ]
    if named:
        out.table("", *group_table(named))
        out.notes(["These have the most core time. --report and --json show more."], "dim")


def _terms(outcome: Outcome, out: Writer) -> None:
    periods = periods_to_draw(outcome)
    marks = _BLOCKS if out.can_show(_BLOCKS) else _ASCII
    rows = [
        (
            term_name(term, outcome.scoring),
            f"{points(value)}  {_line([each.efficiency.terms[term] for each in periods], marks)}",
        )
        for term, value in outcome.efficiency.terms.items()
        if value is not None
    ]
    heading = "Terms" + (", and over time" if periods else " (over time with a shorter --window)")
    out.rows(heading, rows[: 2 * MOST_ROWS])
    out.rest(len(rows) - 2 * MOST_ROWS)


def _line(values: Sequence[float | None], marks: str) -> str:
    """A mark for each value from 0 to 1, or for each few of them."""
    each = -(-len(values) // _LONGEST_LINE) or 1
    chunks = (values[first : first + each] for first in range(0, len(values), each))
    known = ([value for value in chunk if value is not None] for chunk in chunks)
    return "".join(marks[round(fmean(some) * (len(marks) - 1))] if some else " " for some in known)
