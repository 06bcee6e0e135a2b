"""The sections on the efficiency score: its terms, over time and by group, and all metrics."""

from collections.abc import Callable, Iterator, Mapping

from markupsafe import Markup

from moorage.model.outcome import Efficiency, Metrics, Outcome
from moorage.model.policy import CLASS_WAIT, Scoring
from moorage.model.wording import duration, plural
from moorage.report.html import charts, sections
from moorage.report.html.charts import Clock, Series
from moorage.report.html.sections import fragment
from moorage.report.scorecard import (
    group_table,
    kinds,
    meaning,
    periods_to_draw,
    settings,
    term_name,
)
from moorage.report.text import hours, percent, resource_name, rounded

_LEADS = {
    "Class": "The jobs whose waits are a term of the score.",
    "Partition": "Use is of the partition's nodes where they are known, or else of the cluster.",
    "Cores": "By the cores that a job takes in all.",
    "Account": "Those with the most core time first.",
    "User": "Those with the most core time first.",
}


def _long_duration(seconds: float) -> str:
    days = seconds / 86_400
    return duration(seconds) if days < 1000 else plural(round(days), "day")


_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "makespan": ("First submission to last end", duration),
    "core_seconds": ("Core hours of jobs and tasks", hours),
    "mean_wait": ("Mean wait", duration),
    "max_wait": ("Longest wait", duration),
    "mean_class_wait": ("Mean wait of {jobs}", duration),
    "mean_bounded_slowdown": ("Mean bounded slowdown", rounded),
    "max_flow": ("Longest flow, submission to end", duration),
    "sum_flow": ("Sum of flows", _long_duration),
    "max_stretch": ("Largest stretch", rounded),
    "sum_stretch": ("Sum of stretches", rounded),
    "sum_completion": ("Sum of completion times", _long_duration),
    "utilization": ("Cores in use", percent),
}


def terms(efficiency: Efficiency, scoring: Scoring) -> Markup:
    weights = {term: scoring.weights.get(term, 0.0) for term in efficiency.terms}
    rows = [
        (term_name(term, scoring), meaning(term, scoring) + _weight(term, weights), value)
        for term, value in efficiency.terms.items()
    ]
    return fragment("score", score=efficiency.score, terms=rows, settings=settings(scoring))


def terms_side_by_side(scores: Mapping[str, Efficiency], scoring: Scoring) -> Markup:
    found = [t for each in scores.values() for t, value in each.terms.items() if value is not None]
    keys = list(dict.fromkeys(found))
    labels = ["Efficiency", *(term_name(term, scoring) for term in keys)]
    series = [Series(name, [e.score, *map(e.terms.get, keys)]) for name, e in scores.items()]
    chart = charts.chart("bar", "The score and its terms", labels, series, "score")
    return charts.section("terms", "Efficiency", f"Higher is better. {settings(scoring)}", [chart])


def over_time(outcome: Outcome, clock: Clock) -> Markup:
    periods = periods_to_draw(outcome)
    if not periods:
        return Markup()
    step = periods[0].end - periods[0].start
    labels = [clock.label(period.start, step) for period in periods]
    figures = [("Efficiency", [period.efficiency.score for period in periods], "job")]
    for term in outcome.efficiency.terms:
        values = [period.efficiency.terms[term] for period in periods]
        figures.append((term_name(term, outcome.scoring), values, "service"))
    drawn = (
        charts.chart("line", name, labels, [Series("Score", values, tone)], "score", 3)
        for name, values, tone in figures
    )
    lead = f"The score and each of its terms, in periods of {duration(step)}."
    return charts.section("over-time", "Efficiency over time", lead, drawn)


def by_group(outcome: Outcome) -> Iterator[Markup]:
    for kind, groups in kinds(outcome):
        labels, rows = group_table(groups, in_use=kind == "Partition")
        what = "size" if kind == "Cores" else kind.lower()
        lead = f"{_LEADS[kind]} The score leaves utilization out."
        yield sections.section(f"by-{what}", f"By {what}", lead, [kind, *labels], rows)


def all_figures(metrics: Metrics, scoring: Scoring) -> Markup:
    return fragment("metrics", metrics=list(_rows(metrics, term_name(CLASS_WAIT, scoring).lower())))


def _weight(term: str, weights: Mapping[str, float]) -> str:
    if len(set(weights.values())) == 1:
        return ""
    return f" Weight {percent(weights[term] / sum(weights.values()))}."


def _rows(metrics: Metrics, jobs: str) -> Iterator[tuple[str, str]]:
    for key, (label, format_value) in _METRICS.items():
        if (value := getattr(metrics, key)) is not None:
            yield label.format(jobs=jobs), format_value(value)
    for resource, share in metrics.resource_utilization.items():
        if share is not None:
            yield f"{resource_name(resource)} in use", percent(share)
    for resource, seconds in metrics.resource_seconds.items():
        yield f"Hours of {resource_name(resource)}", hours(seconds)
