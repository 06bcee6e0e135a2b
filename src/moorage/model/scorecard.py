"""The figures by which a history is judged.

The figures of a history for parts of it: periods of time, and groups of jobs.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """What is undefined is None."""

    utilization: float | None
    core_seconds: float
    makespan: float | None
    mean_wait: float | None
    max_wait: float | None
    mean_class_wait: float | None
    mean_bounded_slowdown: float | None
    resource_utilization: Mapping[str, float | None]
    resource_seconds: Mapping[str, float]
    """As `core_seconds`, for GPUs and the other resources that have a name."""
    sum_completion: float | None
    max_flow: float | None
    sum_flow: float | None
    max_stretch: float | None
    sum_stretch: float | None


@dataclass(frozen=True)
class Efficiency:
    """The weighted mean of the terms that are defined. All are from 0 to 1; higher is better."""

    score: float | None
    terms: Mapping[str, float | None]


@dataclass(frozen=True)
class Scorecard:
    jobs: int
    """Runs of jobs and tasks that started and ended."""
    metrics: Metrics
    efficiency: Efficiency


@dataclass(frozen=True)
class Period(Scorecard):
    """Some whole windows. Its jobs are those that were submitted in it."""

    start: float
    end: float


@dataclass(frozen=True)
class Group(Scorecard):
    name: str | None
    """None for all those together that are not listed."""
    members: int = 1
    """How many users, accounts or partitions it stands for."""


@dataclass(frozen=True)
class Breakdown:
    over_time: tuple[Period, ...]
    by_user: tuple[Group, ...]
    by_account: tuple[Group, ...]
    by_partition: tuple[Group, ...]
    by_size: tuple[Group, ...]
    by_class: tuple[Group, ...]
    """Each is named by its term."""


@dataclass(frozen=True)
class Change:
    """The mean wait of the same jobs in two schedules."""

    name: str
    jobs: int
    before: float
    after: float


@dataclass(frozen=True)
class Changes:
    """Who waits less and who more, over the jobs that ran in both schedules."""

    sizes: tuple[Change, ...]
    users: tuple[Change, ...]
    """From those who are spared the most waiting in all, to those who get the most added."""
    users_better: int
    users_worse: int
