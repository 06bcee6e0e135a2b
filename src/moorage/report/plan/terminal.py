"""A plan as a few lines in a terminal."""

from itertools import islice

from rich.console import Console

from moorage.model.comparison import Comparison
from moorage.model.plan import Plan
from moorage.model.results import NamedPlacement
from moorage.model.wording import duration
from moorage.report.comparison import comparison_table
from moorage.report.plan import summary
from moorage.report.plan.comparison import COLUMNS
from moorage.report.text import node_list
from moorage.report.writer import MOST_ROWS, Writer


def show_plan(plan: Plan, console: Console) -> None:
    out, gist = Writer(console), summary.of_plan(plan)
    out.opening(gist, "Plan")
    if sum(map(len, plan.placement.values())) <= 2 * MOST_ROWS:
        out.rows("Services", _placement_rows(plan.placement))
    else:
        out.notes(["--report and --json show where each service goes."])
    moves = [(m.container, f"{m.source} to {m.target}") for m in plan.moves[: 2 * MOST_ROWS]]
    out.rows("Moves, in this order", moves)
    out.rest(len(plan.moves) - len(moves))
    workflows = [
        (name, f"{duration(workflow.makespan)}, {summary.against_bound(workflow)}")
        for name, workflow in islice(plan.workflows.items(), MOST_ROWS)
    ]
    out.rows("Workflows", workflows)
    out.rest(len(plan.workflows) - len(workflows))
    out.problems(gist.problems)
    out.notes(gist.notes)


def show_comparison(comparison: Comparison[Plan], console: Console, *, title: str) -> None:
    Writer(console).side_by_side(title, *comparison_table(comparison.scenarios, COLUMNS))


def _placement_rows(placement: NamedPlacement) -> list[tuple[str, str]]:
    return [
        (service if len(containers) == 1 else f"{service}/{container}", node_list(nodes, 6))
        for service, containers in placement.items()
        for container, nodes in containers.items()
    ]
