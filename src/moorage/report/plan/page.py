"""A plan as a self-contained page."""

from collections.abc import Iterator

from markupsafe import Markup

from moorage.model.comparison import Comparison
from moorage.model.plan import Plan
from moorage.report.comparison import comparison_table
from moorage.report.html import document, fragment
from moorage.report.parts import (
    overview,
    placement,
    workflows,
)
from moorage.report.plan import summary, tables
from moorage.report.plan.comparison import COLUMNS


def plan_page(plan: Plan) -> str:
    return document("Plan", _plan_sections(plan))


def comparison_page(comparison: Comparison[Plan], *, title: str) -> str:
    columns, rows = comparison_table(comparison.scenarios, COLUMNS)
    return document(title, [fragment("comparison", title=title, columns=columns, rows=rows)])


def _plan_sections(plan: Plan) -> Iterator[Markup]:
    gist = summary.of_plan(plan)
    yield overview.opening(gist, "Plan")
    if gist.problems:
        yield overview.problems(gist.problems)
    yield placement.section(plan.cluster, plan.services, plan.placement)
    if plan.moves:
        yield tables.moves(plan)
    if plan.placement:
        yield tables.objectives(plan)
        yield tables.worst_shares(plan)
    if plan.workflows:
        yield workflows.section(plan.workflows, plan.cluster)
