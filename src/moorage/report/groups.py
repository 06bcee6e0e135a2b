"""The parts of a breakdown that are shown, for the terminal and for a page."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.model.breakdown import Group, Period
from moorage.model.resources import GPU
from moorage.model.results import Outcome
from moorage.model.wording import duration
from moorage.report.comparison import Column, Row, table
from moorage.report.terms import group_name, term_name
from moorage.report.text import hours, percent, points, rounded

_JOBS: Column[Group] = Column("Jobs", lambda group: group.jobs)
_CORE_HOURS: Column[Group] = Column("Core hours", lambda g: g.metrics.core_seconds, hours)
_GPU_HOURS: Column[Group] = Column(
    "GPU hours", lambda group: group.metrics.resource_seconds.get(GPU) or None, hours
)
_WAITS: Sequence[Column[Group]] = (
    Column("Mean wait", lambda group: group.metrics.mean_wait, duration),
    Column("Longest wait", lambda group: group.metrics.max_wait, duration),
    Column("Slowdown", lambda group: group.metrics.mean_bounded_slowdown, rounded),
    Column("Score", lambda group: group.efficiency.score, points),
)
_IN_USE: Sequence[Column[Group]] = (
    Column("Cores in use", lambda group: group.metrics.utilization, percent),
    Column("GPUs in use", lambda g: g.metrics.resource_utilization.get(GPU) or None, percent),
)

_FEWEST_PERIODS = 3

Named = Sequence[tuple[str, Group]]


def periods_to_draw(outcome: Outcome) -> Sequence[Period]:
    """Not those at the end in which the last jobs only drain, and none if too few are left."""
    periods = list(outcome.breakdown.over_time)
    while periods and periods[-1].efficiency.terms["started_jobs"] is None:
        periods.pop()
    return periods if len(periods) >= _FEWEST_PERIODS else ()


def kinds(outcome: Outcome) -> Iterator[tuple[str, Named]]:
    """Each way to divide the jobs that does divide them, with its groups."""
    parts = outcome.breakdown
    if classes := [(term_name(g.name or "", outcome.scoring), g) for g in parts.by_class]:
        yield "Class", classes
    others: Mapping[str, Sequence[Group]] = {
        "Partition": parts.by_partition,
        "Cores": parts.by_size,
        "Account": parts.by_account,
        "User": parts.by_user,
    }
    for kind, groups in others.items():
        if len(groups) > 1:
            yield kind, [(group_name(group), group) for group in groups]


def group_table(groups: Named, *, in_use: bool = False) -> tuple[list[str], list[Row]]:
    return table(groups, [_JOBS, _CORE_HOURS, _GPU_HOURS, *(_IN_USE if in_use else ()), *_WAITS])
