"""A plan, or a comparison of plans, as a self-contained page."""

from collections.abc import Iterator
from dataclasses import asdict

from markupsafe import Markup

from moorage.model.comparison import Comparison
from moorage.model.plan import Plan
from moorage.model.wording import number
from moorage.report import plan_summary
from moorage.report.columns import Cell, Row
from moorage.report.html import placement, rings, workflows
from moorage.report.html.sections import document, fragment, opening, problems, section
from moorage.report.plan_summary import optimality, table_of
from moorage.report.text import percent

_OBJECTIVES = {
    "violations": "How far soft constraints are missed, by weight.",
    "fragmentation": "The share of nodes with room left that is too little to use.",
    "balance": "How unevenly the nodes are loaded.",
    "nodes": "The share of nodes that are put to use.",
    "moves": "The share of running replicas that move.",
}


def plan_page(plan: Plan, *, title: str = "Plan") -> str:
    return document(title, _plan_sections(plan, title))


def comparison_page(comparison: Comparison[Plan], *, title: str) -> str:
    columns, rows = table_of(comparison)
    sections = [fragment("comparison", title=title, columns=columns, rows=rows)]
    if planned := {name: plan for name, plan in comparison.scenarios.items() if plan.workflows}:
        sections.append(workflows.side_by_side(planned))
    return document(title, sections)


def _plan_sections(plan: Plan, title: str) -> Iterator[Markup]:
    summary = plan_summary.of_plan(plan)
    yield opening(summary, title)
    if summary.problems:
        yield problems(summary.problems)
    if plan.services or not (plan.workflows or plan.rings):
        yield placement.section(plan.cluster, plan.services, plan.placement)
    if plan.moves:
        yield _moves(plan)
    if plan.placement:
        yield _objectives(plan)
        yield _worst_shares(plan)
    if plan.workflows:
        yield workflows.section(plan)
    if plan.rings:
        yield rings.section(plan)


def _moves(plan: Plan) -> Markup:
    rows = [Row(move.container, [Cell(move.source), Cell(move.target)]) for move in plan.moves]
    noun = "pod" if plan.of_pods else "container"
    lead = f"In this order every move is legal. New {noun}s start after the last."
    return section("moves", "Moves", lead, [noun.capitalize(), "From", "To"], rows)


def _objectives(plan: Plan) -> Markup:
    rows = [
        Row(name, [Cell(f"{value:.3f}", min(value, 1)), Cell(_OBJECTIVES[name])])
        for name, value in asdict(plan.objectives).items()
    ]
    verdict = f" The placement is {optimality(plan)}." if optimality(plan) else ""
    lead = f"Lower is better. All are shown, whatever the policy's weights.{verdict}"
    return section("objectives", "Objectives", lead, ["Objective", "Value", ""], rows)


def _worst_shares(plan: Plan) -> Markup:
    """List the most exposed services first. Those of one replica come last."""
    sizes = {name: sum(map(len, layout.values())) for name, layout in plan.placement.items()}
    groups = list(next(iter(plan.worst_share.values()), ()))
    ranked = sorted(
        plan.worst_share.items(), key=lambda each: (sizes[each[0]] == 1, -sum(each[1].values()))
    )
    rows = [
        Row(name, [Cell(number(sizes[name])), *(Cell(percent(s), s) for s in shares.values())])
        for name, shares in ranked
    ]
    whole, parts = ("Workload", "Pods") if plan.of_pods else ("Service", "Containers")
    lead = f"The largest share of each {whole.lower()} that one node, or one set of a group, holds."
    labels = [whole, parts, *(f"One {group}" for group in groups)]
    return section("exposure", "What one failure would take", lead, labels, rows)
