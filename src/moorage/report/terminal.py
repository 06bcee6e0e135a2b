"""A result as a few lines in a terminal. They stay few however large the result is."""

from itertools import islice

from rich.console import Console

from moorage.efficiency.sizing import SHORTEST_TELLING
from moorage.model.comparison import Comparison
from moorage.model.results import Outcome
from moorage.model.ring_courses import When
from moorage.model.wording import duration
from moorage.report import ring_courses, sizing, summary
from moorage.report.details import show_details
from moorage.report.scenarios import of_scenarios, scenario_table
from moorage.report.writer import MOST_PROBLEMS, Writer

_MOST_RINGS = 3


def show_outcome(outcome: Outcome, console: Console, *, title: str, details: bool = False) -> None:
    out, gist = Writer(console), summary.of_outcome(outcome)
    out.opening(gist, title)
    if details:
        show_details(outcome, out)
    _show_rebalancing(outcome, out)
    out.rows("Used against requested", _usage_rows(outcome))
    out.problems(gist.problems)
    out.notes(gist.notes)
    out.assumptions(gist.assumptions)
    if outcome.logs:
        console.print()
        out.path("Logs: ", str(outcome.logs))


def show_comparison(comparison: Comparison[Outcome], console: Console, *, title: str) -> None:
    out, gist = Writer(console), of_scenarios(comparison)
    out.opening(gist, title)
    out.table("", *scenario_table(comparison))
    out.notes(gist.notes)
    out.assumptions(gist.assumptions)


def _show_rebalancing(outcome: Outcome, out: Writer) -> None:
    played = [(name, ring) for name, ring in outcome.rings.items() if ring.courses]
    for name, ring in played[:_MOST_RINGS]:
        out.table(f"Rebalancing {name}", *ring_courses.ways_table(ring))
        moves = ring.courses[When.IT_PAYS].moves
        rows = [(duration(move.at), ring_courses.sentence(move)) for move in moves[:MOST_PROBLEMS]]
        out.rows("Moves when it pays", rows)
        out.rest(len(moves) - len(rows))
    out.rest(len(played) - _MOST_RINGS)


def _usage_rows(outcome: Outcome) -> list[tuple[str, str]]:
    """Work that ran out of memory, and then that which took the most CPU time."""
    telling = (
        (name, each)
        for name, each in sorted(outcome.usage.items(), key=lambda item: not item[1].out_of_memory)
        if each.out_of_memory or each.seconds >= SHORTEST_TELLING
    )
    return [(name, sizing.sentence(each)) for name, each in islice(telling, MOST_PROBLEMS)]
