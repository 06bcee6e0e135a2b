"""Prints a plan, or a comparison of plans, in a few lines of a terminal."""

from itertools import chain, islice

from moorage.model.comparison import Comparison
from moorage.model.outcome import NamedPlacement
from moorage.model.plan import Plan
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.model.wording import duration, plural
from moorage.report import plan_summary
from moorage.report.columns import Cell, Row
from moorage.report.plan_summary import table_of
from moorage.report.queue_screen import Screen
from moorage.report.tables import MOST_ROWS, Writer
from moorage.report.text import node_list, pace, percent


def show_plan(plan: Plan, screen: Screen, *, title: str = "Plan") -> None:
    out, summary = Writer(screen), plan_summary.of_plan(plan)
    out.opening(summary, title)
    running = {service.name for service in plan.services if plan.of_pods and service.runs_today}
    placement = {name: layout for name, layout in plan.placement.items() if name not in running}
    if plan.of_pods:  # Users know their pods, and not the containers that stand for them.
        placement = {n: {"": tuple(chain(*layout.values()))} for n, layout in placement.items()}
    if sum(map(len, placement.values())) <= 2 * MOST_ROWS:
        out.rows("New pods" if plan.of_pods else "Services", _placement_rows(placement))
    else:
        out.notes(
            [f"--report and --json show where each {'pod' if plan.of_pods else 'service'} goes."]
        )
    moves = [(m.container, f"{m.source} to {m.target}") for m in plan.moves[: 2 * MOST_ROWS]]
    out.rows("Moves, in this order", moves, wrap=False)
    out.rest(len(plan.moves) - len(moves))
    _show_workflows(plan, out)
    _show_rings(plan, out)
    # A remedy applies only to the services that it was found for, even if others read the same.
    remedied = ((name, reason) for name, reason in plan.reasons.items() if reason.remedies)
    out.problems(
        summary.problems, {name: (*reason.shared_by[:1], name)[0] for name, reason in remedied}
    )
    out.notes(summary.notes)


def show_comparison(comparison: Comparison[Plan], screen: Screen, *, title: str) -> None:
    out = Writer(screen)
    out.side_by_side(title, *table_of(comparison))
    out.notes(comparison.first.notes)


def _show_workflows(plan: Plan, out: Writer) -> None:
    rows = [(name, _about(each)) for name, each in islice(plan.workflows.items(), MOST_ROWS)]
    out.rows("Workflows", rows)
    out.rest(len(plan.workflows) - len(rows))
    if len(plan.workflows) != 1:
        return
    (only,) = plan.workflows.values()
    path: list[str | None] = list(only.critical_path)
    if len(path) > MOST_ROWS:
        path[MOST_ROWS // 2 : 1 - MOST_ROWS // 2] = [None]
    out.rows(
        f"Critical path: {plan_summary.critical_path(only)}",
        [
            (name, _when(only.tasks[name])) if name else ("...", "")
            for name in path
            if only.makespan
        ],
    )


def _show_rings(plan: Plan, out: Writer) -> None:
    if len(plan.rings) != 1:
        rows = [
            (name, plan_summary.about(each)) for name, each in islice(plan.rings.items(), MOST_ROWS)
        ]
        out.rows("Rings", rows)
        out.rest(len(plan.rings) - len(rows))
        return
    (only,) = plan.rings.values()
    ranks = zip(only.nodes, only.shares, only.computing, only.sending, strict=True)
    members = [
        Row(node, [Cell(percent(share)), Cell(pace(computing)), Cell(pace(sending))])
        for node, share, computing, sending in islice(ranks, 2 * MOST_ROWS)
    ]
    out.table("In this order", ["Share", "Computes", "Sends"], members)
    out.rest(len(only.nodes) - len(members))


def _about(workflow: WorkflowPlan) -> str:
    since = f" from {duration(workflow.release)}" if workflow.release else ""
    nodes = len({slot.node for slot in workflow.tasks.values()})
    where = f"{plural(len(workflow.tasks), 'task')} on {plural(nodes, 'node')}"
    return f"{duration(workflow.makespan)}{since}, {plan_summary.against_bound(workflow)}; {where}"


def _when(slot: Slot) -> str:
    return f"{duration(slot.end - slot.start)} on {slot.node}, from {duration(slot.start)}"


def _placement_rows(placement: NamedPlacement) -> list[tuple[str, str]]:
    return [
        (service if len(containers) == 1 else f"{service}/{container}", node_list(nodes, 6))
        for service, containers in placement.items()
        for container, nodes in containers.items()
    ]
