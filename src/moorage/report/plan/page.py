"""A plan as a self-contained page."""

from collections.abc import Iterator

from markupsafe import Markup

from moorage.model.comparison import Comparison
from moorage.model.plan import Plan
from moorage.report.html import document, fragment
from moorage.report.parts import (
    overview,
    placement,
    rings,
    workflows,
)
from moorage.report.plan import summary, tables
from moorage.report.plan.comparison import table_of


def plan_page(plan: Plan, *, title: str = "Plan") -> str:
    return document(title, _plan_sections(plan, title))


def comparison_page(comparison: Comparison[Plan], *, title: str) -> str:
    columns, rows = table_of(comparison)
    sections = [fragment("comparison", title=title, columns=columns, rows=rows)]
    if planned := {name: plan for name, plan in comparison.scenarios.items() if plan.workflows}:
        sections.append(workflows.side_by_side(planned))
    return document(title, sections)


def _plan_sections(plan: Plan, title: str) -> Iterator[Markup]:
    gist = summary.of_plan(plan)
    yield overview.opening(gist, title)
    if gist.problems:
        yield overview.problems(gist.problems)
    if plan.services or not (plan.workflows or plan.rings):
        yield placement.section(plan.cluster, plan.services, plan.placement)
    if plan.moves:
        yield tables.moves(plan)
    if plan.placement:
        yield tables.objectives(plan)
        yield tables.worst_shares(plan)
    if plan.workflows:
        yield workflows.section(plan)
    if plan.rings:
        yield rings.section(plan)
