"""Summarizes a comparison of simulations, for the terminal and for a page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from moorage.model.attempt import Kind
from moorage.model.comparison import Comparison
from moorage.model.outcome import Outcome
from moorage.model.policy import WIDE
from moorage.model.resources import GPU
from moorage.model.wording import duration, listed, plural, some
from moorage.report.comparison_table import Column, Row, table
from moorage.report.summary import Summary, cluster_size, dropped_rows
from moorage.report.text import RECORDED, fine_percent, percent, points, rounded

_MAKESPAN: Column[Outcome] = Column("Makespan", lambda outcome: outcome.metrics.makespan, duration)
_WORKFLOW_COLUMNS: Sequence[Column[Outcome]] = (
    _MAKESPAN,
    Column("Total flow", lambda outcome: outcome.metrics.sum_flow, duration),
    Column("Largest stretch", lambda outcome: outcome.metrics.max_stretch, rounded),
)
_EFFICIENCY: Column[Outcome] = Column(
    "Efficiency", lambda outcome: outcome.efficiency.score, lambda score: points(score, 3), max
)
_MEAN_WAIT: Column[Outcome] = Column("Mean wait", lambda o: o.metrics.mean_wait, duration)
_COMMON_COLUMNS: Sequence[Column[Outcome]] = (
    _EFFICIENCY,
    Column("Cores in use", lambda outcome: outcome.metrics.utilization, percent, None),
    Column("GPUs in use", lambda o: o.metrics.resource_utilization.get(GPU), percent, None),
    _MEAN_WAIT,
    Column("Longest wait", lambda outcome: outcome.metrics.max_wait, duration),
)
_SLOWDOWN: Column[Outcome] = Column("Slowdown", lambda o: o.metrics.mean_bounded_slowdown, rounded)


def _lowest_availability(outcome: Outcome) -> float | None:
    return min((each.mean for each in outcome.availability.values()), default=None)


_SERVICE_COLUMNS: Sequence[Column[Outcome]] = (
    Column("Left out", lambda outcome: len(outcome.unplaced)),
    Column("Hard broken", lambda outcome: len(outcome.faults)),
    Column("Lowest availability", _lowest_availability, fine_percent, max),
)


def scenario_table(comparison: Comparison[Outcome]) -> tuple[list[str], list[Row]]:
    """Return a row for each scenario, and one for the log's record of the first one's jobs."""
    first, rows = comparison.first, list(comparison.scenarios.items())
    if facts := first.recorded:
        bare = replace(first, unplaced={}, faults=(), availability={}, jobs=facts.jobs)
        rows.append((RECORDED, replace(bare, metrics=facts.metrics, efficiency=facts.efficiency)))
    return table(rows, list(_columns(comparison)), rivals=len(comparison.scenarios))


def of_scenarios(comparison: Comparison[Outcome]) -> Summary:
    outcomes = comparison.scenarios
    sizes = {cluster_size(outcome.cluster) for outcome in outcomes.values()}
    dropped = {name: (dropped_rows(outcome),) for name, outcome in outcomes.items()}
    notes = (*comparison.notes, *_by_scenario(dropped))
    if len(sizes) > 1:
        clusters = (f"{name}: {cluster_size(each.cluster)}" for name, each in outcomes.items())
        notes = ("; ".join(clusters) + ".", *notes)
    assumed = _by_scenario({name: outcome.assumptions for name, outcome in outcomes.items()})
    setting = sizes.pop() if len(sizes) == 1 else ""
    return Summary(_verdict(comparison), "neutral", setting, (), (), notes, tuple(assumed))


def _columns(comparison: Comparison[Outcome]) -> Iterator[Column[Outcome]]:
    outcomes, first = comparison.scenarios.values(), comparison.first
    if comparison.other_jobs:
        yield Column("Jobs run", lambda outcome: outcome.jobs, best=None)
    if any(outcome.services for outcome in outcomes):
        yield from _SERVICE_COLUMNS
    if _has_tasks(first):
        yield from _WORKFLOW_COLUMNS
    elif first.rings:
        yield _MAKESPAN
    yield from _COMMON_COLUMNS
    label = "Wide" if first.scoring.job_class == WIDE else "Class"
    yield Column(f"{label} wait", lambda outcome: outcome.metrics.mean_class_wait, duration)
    yield _SLOWDOWN


def _has_tasks(outcome: Outcome) -> bool:
    return bool(outcome.history.kind.equal(Kind.TASK).any())


def _verdict(comparison: Comparison[Outcome]) -> str:
    """Name the winners, but only if all scenarios did the same work and violated nothing."""
    outcomes = comparison.scenarios
    scenarios = plural(len(outcomes), "scenario")
    if comparison.other_jobs:
        return f"{scenarios}, which did not run the same jobs."
    criteria = {"the highest efficiency": _EFFICIENCY, "the shortest mean wait": _MEAN_WAIT}
    if _has_tasks(comparison.first) or comparison.first.rings:
        criteria = {"the shortest makespan": _MAKESPAN}
    if any(each.unplaced or each.faults or each.availability for each in outcomes.values()):
        criteria = {}
    won = defaultdict(list)
    for criterion, column in criteria.items():
        if winner := _winner(outcomes, column):
            won[winner].append(criterion)
    sentence = "; ".join(f"{name} has {listed(criteria_met)}" for name, criteria_met in won.items())
    return f"{sentence}." if won else f"{scenarios}, side by side."


def _winner(outcomes: Mapping[str, Outcome], column: Column[Outcome]) -> str | None:
    """Return the first scenario whose value prints like the best, or None if all do."""
    values = {name: v for name, each in outcomes.items() if (v := column.value(each)) is not None}
    if not column.best or len(values) < len(outcomes):
        return None
    best = column.worded(column.best(list(values.values())))
    winners = [name for name, value in values.items() if column.worded(value) == best]
    return winners[0] if len(winners) < len(values) else None


def _by_scenario(sentences: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Yield each sentence once, after the names of its scenarios unless it holds in all."""
    for sentence in filter(None, dict.fromkeys(s for own in sentences.values() for s in own)):
        names = [name for name, own in sentences.items() if sentence in own]
        yield sentence if len(names) == len(sentences) else f"{some(names)}: {sentence}"
