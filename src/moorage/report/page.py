"""A result as a self-contained page."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from moorage.model.comparison import Comparison
from moorage.model.results import Outcome
from moorage.report import summary
from moorage.report.comparison import COLUMNS, comparison_table
from moorage.report.html import document, fragment
from moorage.report.parts import (
    overview,
    placement,
    score,
    sizing,
    tables,
    timeline,
    usage,
)
from moorage.report.parts.clock import Clock


def outcome_page(outcome: Outcome, *, title: str) -> str:
    return document(title, _outcome_sections(outcome, title))


def comparison_page(comparison: Comparison[Outcome], *, title: str) -> str:
    columns, rows = comparison_table(comparison.scenarios, COLUMNS)
    return document(title, [fragment("comparison", title=title, columns=columns, rows=rows)])


def _outcome_sections(outcome: Outcome, title: str) -> Iterator[Markup]:
    gist = summary.of_outcome(outcome)
    # A terminal has shown these when the run began.
    gist = replace(gist, notes=(*(f"Warning: {each}" for each in outcome.warnings), *gist.notes))
    clock = Clock.of(outcome.history)
    yield overview.opening(gist, title, clock.began if clock else "")
    if gist.problems:
        yield overview.problems(gist.problems)
    if outcome.placement:
        yield placement.section(outcome.cluster, outcome.services, outcome.placement)
    if outcome.availability:
        yield tables.availability(outcome)
    if clock:
        yield timeline.section(outcome.history, outcome.cluster, clock)
        yield usage.section(outcome.history, outcome.cluster, clock)
    if outcome.usage:
        yield sizing.section(outcome.usage)
    if outcome.jobs or outcome.efficiency.score is not None:
        yield score.section(outcome.efficiency, outcome.metrics)
