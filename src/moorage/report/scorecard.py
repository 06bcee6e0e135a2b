"""Words and tables for the score's terms, the groups of a breakdown, and right-sizing."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.model.outcome import Group, Outcome, Period, Sizing
from moorage.model.policy import CLASS_WAIT, WIDE, JobClass, Scoring
from moorage.model.resources import GPU, MILLI
from moorage.model.wording import duration, number, plural, size, some
from moorage.report.comparison_table import Column, Row, table
from moorage.report.text import hours, percent, points, rounded

_NAMES = {
    "utilization": "Utilization",
    "first_job": "First job",
    "started_jobs": "Started jobs",
    "started_users": "Started users",
}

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


def term_name(term: str, scoring: Scoring) -> str:
    """Return the display name of a term. A site's own terms keep the names that it gave them."""
    if term == CLASS_WAIT:
        return "Wide jobs" if scoring.job_class == WIDE else "Chosen class"
    return _NAMES.get(term, term)


def meaning(term: str, scoring: Scoring) -> str:
    if job_class := {CLASS_WAIT: scoring.job_class, **scoring.classes}.get(term):
        return f"How soon jobs {', '.join(_conditions(job_class))} start."
    return {
        "utilization": "The share of all core time that was in use.",
        "first_job": "How soon each user's earliest job starts.",
        "started_jobs": "The share of a window's queued jobs that start in it.",
        "started_users": "The share of a window's queued users who get a start.",
    }.get(term, "The site's own function.")


def settings(scoring: Scoring) -> str:
    window, patience = duration(scoring.window), duration(scoring.patience)
    return f"A window is {window}, and a wait of {patience} scores 0.5."


def group_name(group: Group) -> str:
    return plural(group.members, "other") if group.name is None else group.name or "(none)"


def _conditions(job_class: JobClass) -> Iterator[str]:
    if job_class == WIDE:
        yield "of over a quarter of the cluster"
    for words, cpu in (("at least", job_class.min_cpu), ("at most", job_class.max_cpu)):
        if cpu is not None:
            yield f"of {words} {plural(cpu / MILLI, 'core')}"
    lists = {"of": job_class.users, "of account": job_class.accounts, "named": job_class.names}
    yield from (f"{words} {some(names)}" for words, names in lists.items() if names)


def suggestion(sizing: Sizing) -> str:
    """Return the keys to change, as a workload file has them. Empty if the request fits."""
    asked, better = sizing.requested, sizing.suggested
    keys = []
    if better.cpu is not None and round(better.cpu * MILLI) != round((asked.cpu or 0) * MILLI):
        keys.append(f"cpu: {better.cpu:g}")
    if better.memory is not None and better.memory != asked.memory:
        keys.append(f"memory: {size(better.memory).replace(',', '')}")
    return ", ".join(keys)


def cores(sizing: Sizing) -> str:
    """Compare the cores that were used with the request, as in `0.98 of 2 cores`."""
    if sizing.used.cpu is None:
        return ""
    return f"{number(sizing.used.cpu, 2)} of {plural(sizing.requested.cpu or 0, 'core')}"


def memory(sizing: Sizing) -> str:
    """Compare the memory that was used with the request, as in `300Mi of 1Gi`."""
    used, asked = sizing.used.memory, sizing.requested.memory
    if used is None:
        return ""
    peak = size(used if used < 10 * 2**20 else round(used / 2**20) * 2**20)
    return f"{peak} of {size(asked)}" if asked else peak


def throttled(sizing: Sizing) -> str:
    seconds = sizing.throttled_seconds or 0
    return duration(seconds) if seconds >= 0.001 else ""


def sentence(sizing: Sizing) -> str:
    held_back = throttled(sizing)
    used = [cores(sizing), memory(sizing), held_back and f"throttled for {held_back}"]
    advice = suggestion(sizing)
    return ", ".join(filter(None, used)) + (f"; try {advice}" if advice else "")


def periods_to_draw(outcome: Outcome) -> Sequence[Period]:
    """Return the periods before the last jobs merely drain, or none if they are too few."""
    periods = list(outcome.breakdown.over_time)
    while periods and periods[-1].efficiency.terms["started_jobs"] is None:
        periods.pop()
    return periods if len(periods) >= _FEWEST_PERIODS else ()


def kinds(outcome: Outcome) -> Iterator[tuple[str, Named]]:
    """Yield each way of grouping the jobs that gives several groups, with those groups."""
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
