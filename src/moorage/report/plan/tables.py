"""A plan's sections that are one table each: moves, objectives and exposure."""

from dataclasses import asdict

from markupsafe import Markup

from moorage.model.plan import Plan
from moorage.model.wording import number
from moorage.report.comparison import Cell, Row
from moorage.report.parts.tables import section
from moorage.report.plan.summary import optimality
from moorage.report.text import percent

_OBJECTIVES = {
    "violations": "How far soft constraints are missed, by weight.",
    "fragmentation": "The share of nodes with room left that is too little to use.",
    "balance": "How unevenly the nodes are loaded.",
    "nodes": "The share of nodes that are put to use.",
    "moves": "The share of running replicas that move.",
}


def moves(plan: Plan) -> Markup:
    rows = [Row(move.container, [Cell(move.source), Cell(move.target)]) for move in plan.moves]
    noun = "pod" if plan.of_pods else "container"
    lead = f"In this order every move is legal. New {noun}s start after the last."
    return section("moves", "Moves", lead, [noun.capitalize(), "From", "To"], rows)


def objectives(plan: Plan) -> Markup:
    rows = [
        Row(name, [Cell(f"{value:.3f}", min(value, 1)), Cell(_OBJECTIVES[name])])
        for name, value in asdict(plan.objectives).items()
    ]
    verdict = f" The placement is {optimality(plan)}." if optimality(plan) else ""
    lead = f"Lower is better. All are shown, whatever the policy's weights.{verdict}"
    return section("objectives", "Objectives", lead, ["Objective", "Value", ""], rows)


def worst_shares(plan: Plan) -> Markup:
    """The most exposed come first, and among them the largest."""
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
