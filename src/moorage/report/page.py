"""A result as a self-contained page."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from markupsafe import Markup

from moorage.efficiency.runs import so_far
from moorage.model.comparison import Comparison
from moorage.model.results import Outcome
from moorage.report import summary
from moorage.report.html import document
from moorage.report.parts import (
    gains,
    overview,
    placement,
    ring_courses,
    score,
    sizing,
    tables,
    timeline,
    usage,
    waits,
)
from moorage.report.parts.clock import Clock
from moorage.report.scenarios import of_scenarios, scenario_table
from moorage.report.text import RECORDED

_FEWEST_JOBS = 20
"""The timeline shows fewer better than any figure about them does."""


def outcome_page(outcome: Outcome, *, title: str) -> str:
    return document(title, _outcome_sections(outcome, title))


def comparison_page(comparison: Comparison[Outcome], *, title: str) -> str:
    return document(title, _comparison_sections(comparison, title))


def _outcome_sections(outcome: Outcome, title: str) -> Iterator[Markup]:
    gist = summary.of_outcome(outcome)
    # A terminal has shown these when the run began.
    gist = replace(gist, notes=(*(f"Warning: {each}" for each in outcome.warnings), *gist.notes))
    history = so_far(outcome.history)
    clock = Clock.of(history, outcome.period)
    yield overview.opening(gist, title, clock.began if clock else "")
    if gist.problems:
        yield overview.problems(gist.problems)
    yield overview.assumptions(gist.assumptions)
    yield from ring_courses.sections(outcome.rings)
    if outcome.placement:
        yield placement.section(outcome.cluster, outcome.services, outcome.placement)
    if outcome.availability:
        yield tables.availability(outcome)
    if clock:
        yield timeline.section(history, outcome.cluster, clock)
        yield usage.section(history, outcome.cluster, clock)
    if outcome.usage:
        yield sizing.section(outcome.usage)
    if outcome.jobs or outcome.efficiency.score is not None:
        yield from _score_sections(outcome, clock)


def _score_sections(outcome: Outcome, clock: Clock | None) -> Iterator[Markup]:
    yield score.terms(outcome.efficiency, outcome.scoring)
    if clock:
        yield score.over_time(outcome, clock)
    if outcome.jobs >= _FEWEST_JOBS or outcome.recorded:
        yield _waits({"Replayed" if outcome.recorded else "Jobs": outcome})
    yield from score.by_group(outcome)
    yield score.all_figures(outcome.metrics, outcome.scoring)


def _comparison_sections(comparison: Comparison[Outcome], title: str) -> Iterator[Markup]:
    gist, outcomes = of_scenarios(comparison), comparison.scenarios
    first = next(iter(outcomes))
    labels, rows = scenario_table(comparison)
    lead = f"Changes are against {first}, and bold marks the best of a column."
    if comparison.first.recorded:
        lead += " What was recorded holds outages and rules that no replay knows of."
    yield overview.opening(gist, title)
    yield tables.section("comparison", "Side by side", lead, ["", *labels], rows)
    yield overview.assumptions(gist.assumptions)
    scores = {name: outcome.efficiency for name, outcome in outcomes.items()}
    yield score.terms_side_by_side(scores, comparison.first.scoring)
    yield _waits(outcomes)
    yield gains.section(comparison.changes, first)


def _waits(outcomes: Mapping[str, Outcome]) -> Markup:
    histories = {name: outcome.history for name, outcome in outcomes.items()}
    if recorded := next(iter(outcomes.values())).recorded:
        histories[RECORDED] = recorded.history
    return waits.section(histories)
