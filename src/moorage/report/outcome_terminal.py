"""Prints an outcome or a comparison in a terminal, in a few lines however large it is."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from moorage.metrics.right_sizing import SHORTEST_TELLING
from moorage.model.comparison import Comparison
from moorage.model.outcome import Outcome
from moorage.model.resources import GPU
from moorage.model.ring import When
from moorage.model.scorecard import Group
from moorage.model.wording import duration
from moorage.report import rebalancing, scorecard, summary
from moorage.report.comparison import of_scenarios, scenario_table
from moorage.report.queue_screen import Screen
from moorage.report.scorecard import Named, group_table, kinds, periods_to_draw, term_name
from moorage.report.tables import MOST_PROBLEMS, MOST_ROWS, Writer
from moorage.report.text import points

_BLOCKS, _ASCII = "▁▂▃▄▅▆▇█", "_.:-=+*#"
_LONGEST_SPARKLINE = 50
_SHOWN = {"Class": "", "Partition": "Partition ", "User": "User "}
_MOST_GROUPS, _MOST_WITH_GPUS = 4, 12

_MOST_RINGS = 3


def show_outcome(outcome: Outcome, screen: Screen, *, title: str, details: bool = False) -> None:
    out, overview = Writer(screen), summary.of_outcome(outcome)
    out.opening(overview, title)
    if details:
        _show_details(outcome, out)
    _show_rebalancing(outcome, out)
    out.rows("Used against requested", _usage_rows(outcome))
    out.problems(overview.problems)
    out.notes(overview.notes)
    out.assumptions(overview.assumptions)
    if outcome.logs:
        out.screen.line()
        out.path("Logs: ", str(outcome.logs))


def show_comparison(comparison: Comparison[Outcome], screen: Screen, *, title: str) -> None:
    out, overview = Writer(screen), of_scenarios(comparison)
    out.opening(overview, title)
    out.table("", *scenario_table(comparison))
    out.notes(overview.notes)
    out.assumptions(overview.assumptions)


def _show_details(outcome: Outcome, out: Writer) -> None:
    _show_terms(outcome, out)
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
    """Return the groups with the most GPU time, and then those with the most core time."""
    by_gpus = sorted(filter(_gpu_seconds, groups), key=_gpu_seconds, reverse=True)[:_MOST_WITH_GPUS]
    return [*by_gpus, *(each for each in groups[:_MOST_GROUPS] if each not in by_gpus)]


def _gpu_seconds(named: tuple[str, Group]) -> float:
    return named[1].metrics.resource_seconds.get(GPU, 0.0)


def _show_terms(outcome: Outcome, out: Writer) -> None:
    periods = periods_to_draw(outcome)
    marks = _BLOCKS if out.screen.can_show(_BLOCKS) else _ASCII
    rows = [
        (
            term_name(term, outcome.scoring),
            f"{points(value)}  {_sparkline([p.efficiency.terms[term] for p in periods], marks)}",
        )
        for term, value in outcome.efficiency.terms.items()
        if value is not None
    ]
    heading = "Terms" + (", and over time" if periods else " (over time with a shorter --window)")
    out.rows(heading, rows[: 2 * MOST_ROWS])
    out.rest(len(rows) - 2 * MOST_ROWS)


def _sparkline(values: Sequence[float | None], marks: str) -> str:
    """Draw values from 0 to 1 as marks. If there are many, a mark is the mean of several."""
    each = -(-len(values) // _LONGEST_SPARKLINE) or 1
    chunks = (values[first : first + each] for first in range(0, len(values), each))
    known = ([value for value in chunk if value is not None] for chunk in chunks)
    return "".join(marks[round(fmean(some) * (len(marks) - 1))] if some else " " for some in known)


def _show_rebalancing(outcome: Outcome, out: Writer) -> None:
    rebalanced = [(name, ring) for name, ring in outcome.rings.items() if ring.courses]
    for name, ring in rebalanced[:_MOST_RINGS]:
        out.table(f"Rebalancing {name}", *rebalancing.rule_table(ring))
        moves = ring.courses[When.IT_PAYS].moves
        rows = [(duration(move.at), rebalancing.sentence(move)) for move in moves[:MOST_PROBLEMS]]
        out.rows("Moves when it pays", rows)
        out.rest(len(moves) - len(rows))
    out.rest(len(rebalanced) - _MOST_RINGS)


def _usage_rows(outcome: Outcome) -> list[tuple[str, str]]:
    """List the work that ran out of memory, and then the work that took the most CPU time."""
    notable = (
        (name, each)
        for name, each in sorted(outcome.usage.items(), key=lambda item: not item[1].out_of_memory)
        if each.out_of_memory or each.seconds >= SHORTEST_TELLING
    )
    return [(name, scorecard.sentence(each)) for name, each in islice(notable, MOST_PROBLEMS)]
