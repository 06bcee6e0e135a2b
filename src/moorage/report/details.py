"""The terms over time and the largest groups, in a few lines of a terminal."""

from collections.abc import Sequence
from statistics import fmean

from moorage.model.breakdown import Group
from moorage.model.resources import GPU
from moorage.model.results import Outcome
from moorage.report.groups import Named, group_table, kinds, periods_to_draw
from moorage.report.terms import term_name
from moorage.report.text import points
from moorage.report.writer import MOST_ROWS, Writer

_BLOCKS, _ASCII = "▁▂▃▄▅▆▇█", "_.:-=+*#"
_LONGEST_LINE = 50
_SHOWN = {"Class": "", "Partition": "Partition ", "User": "User "}
_MOST_GROUPS, _MOST_WITH_GPUS = 4, 12


def show_details(outcome: Outcome, out: Writer) -> None:
    _terms(outcome, out)
    divided = {kind: groups for kind, groups in kinds(outcome) if kind in _SHOWN}
    named = [
        (_SHOWN[kind] + name, group)
        for kind, groups in divided.items()
        for name, group in _largest(groups)
    ]
    if named:
        out.table("", *group_table(named))
    if len(named) < sum(map(len, divided.values())):
        time = "GPU or core time" if any(map(_gpu_seconds, named)) else "core time"
        out.notes([f"These have the most {time}. --report and --json show more."], "dim")


def _largest(groups: Named) -> Named:
    """Those with the most GPU time, and then those with the most core time."""
    by_gpus = sorted(filter(_gpu_seconds, groups), key=_gpu_seconds, reverse=True)[:_MOST_WITH_GPUS]
    return [*by_gpus, *(each for each in groups[:_MOST_GROUPS] if each not in by_gpus)]


def _gpu_seconds(named: tuple[str, Group]) -> float:
    return named[1].metrics.resource_seconds.get(GPU, 0.0)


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
