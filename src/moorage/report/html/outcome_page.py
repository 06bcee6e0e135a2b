"""An outcome, or a comparison of outcomes, as a self-contained page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from markupsafe import Markup

from moorage.metrics.runs import so_far
from moorage.model.comparison import Comparison
from moorage.model.outcome import Outcome, Sizing
from moorage.model.wording import duration, plural
from moorage.report import scorecard, summary
from moorage.report.comparison import of_scenarios, scenario_table
from moorage.report.html import placement, rings, score, sections, timeline, waits
from moorage.report.html.charts import Clock
from moorage.report.html.sections import document, fragment
from moorage.report.text import RECORDED

_MOST_SHOWN, _MOST_LISTED = 12, 500
_OVERUSE = 1.05

_FEWEST_JOBS = 20
"""With fewer jobs, the timeline shows their waits better than a chart of them does."""


def outcome_page(outcome: Outcome, *, title: str) -> str:
    return document(title, _outcome_sections(outcome, title))


def comparison_page(comparison: Comparison[Outcome], *, title: str) -> str:
    return document(title, _comparison_sections(comparison, title))


def _outcome_sections(outcome: Outcome, title: str) -> Iterator[Markup]:
    overview = summary.of_outcome(outcome)
    # A terminal shows the warnings when the run begins, so they are not in the summary.
    overview = replace(
        overview, notes=(*(f"Warning: {each}" for each in outcome.warnings), *overview.notes)
    )
    history = so_far(outcome.history)
    clock = Clock.of(history, outcome.period)
    yield sections.opening(overview, title, clock.began if clock else "")
    if overview.problems:
        yield sections.problems(overview.problems)
    yield sections.assumptions(overview.assumptions)
    yield from rings.rebalancing_sections(outcome.rings)
    if outcome.placement:
        yield placement.section(outcome.cluster, outcome.services, outcome.placement)
    if outcome.availability:
        yield sections.availability(outcome)
    if clock:
        yield timeline.timeline_section(history, outcome.cluster, clock)
        yield timeline.usage_section(history, outcome.cluster, clock)
    if outcome.usage:
        yield _sizing_section(outcome.usage)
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
    overview, outcomes = of_scenarios(comparison), comparison.scenarios
    first = next(iter(outcomes))
    labels, rows = scenario_table(comparison)
    lead = f"Changes are against {first}, and bold marks the best of a column."
    if comparison.first.recorded:
        lead += " The recorded schedule reflects outages and rules that no replay knows of."
    yield sections.opening(overview, title)
    yield sections.section("comparison", "Side by side", lead, ["", *labels], rows)
    yield sections.assumptions(overview.assumptions)
    scores = {name: outcome.efficiency for name, outcome in outcomes.items()}
    yield score.terms_side_by_side(scores, comparison.first.scoring)
    yield _waits(outcomes)
    yield waits.gains_section(comparison.changes, first)


def _waits(outcomes: Mapping[str, Outcome]) -> Markup:
    histories = {name: outcome.history for name, outcome in outcomes.items()}
    if recorded := next(iter(outcomes.values())).recorded:
        histories[RECORDED] = recorded.history
    return waits.waits_section(histories)


@dataclass(frozen=True)
class _Gauge:
    text: str
    share: float | None
    """The fraction of the request that was used, or None without a request."""
    tone: str


@dataclass(frozen=True)
class _SizingRow:
    name: str
    about: str
    cores: _Gauge
    memory: _Gauge
    throttled: str
    suggestion: str
    judged: bool


def _sizing_section(usage: Mapping[str, Sizing]) -> Markup:
    """Show what each piece of work used against its request, and what it should request."""
    rows = [_sizing_row(name, sizing) for name, sizing in islice(usage.items(), _MOST_LISTED)]
    first, folded = rows[:_MOST_SHOWN], rows[_MOST_SHOWN:]
    return fragment("sizing", first=first, folded=folded, unlisted=len(usage) - len(rows))


def _sizing_row(name: str, sizing: Sizing) -> _SizingRow:
    asked, used = sizing.requested, sizing.used
    about = [plural(sizing.attempts, "attempt")] if sizing.attempts > 1 else []
    if sizing.cpu_seconds is not None:
        about.append(f"{duration(sizing.cpu_seconds)} of CPU")
    over = (used.cpu or 0) > _OVERUSE * (asked.cpu or 0)
    memory_tone = "failed" if sizing.out_of_memory else "task"
    return _SizingRow(
        name=name,
        about=", ".join(about),
        cores=_Gauge(
            scorecard.cores(sizing), _share(used.cpu, asked.cpu), "wait" if over else "job"
        ),
        memory=_Gauge(scorecard.memory(sizing), _share(used.memory, asked.memory), memory_tone),
        throttled=scorecard.throttled(sizing),
        suggestion=scorecard.suggestion(sizing),
        judged=(sizing.suggested.cpu, sizing.suggested.memory) != (None, None),
    )


def _share(used: float | None, asked: float | None) -> float | None:
    return min(used / asked, 1.0) if asked and used is not None else None
