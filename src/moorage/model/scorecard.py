"""The figures by which a history is judged: as a whole, over time, and for groups of jobs."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The usual measures of a schedule. A measure that is undefined is None."""

    utilization: float | None
    core_seconds: float
    makespan: float | None
    mean_wait: float | None
    max_wait: float | None
    mean_class_wait: float | None
    mean_bounded_slowdown: float | None
    resource_utilization: Mapping[str, float | None]
    resource_seconds: Mapping[str, float]
    """The same as `core_seconds`, for GPUs and other named resources."""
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
    """The number of attempts of jobs and tasks that both started and ended."""
    metrics: Metrics
    efficiency: Efficiency


@dataclass(frozen=True)
class Period(Scorecard):
    """The scorecard of some whole windows, and of the jobs that were submitted in them."""

    start: float
    end: float


@dataclass(frozen=True)
class Group(Scorecard):
    """The scorecard of the jobs of one user, account, partition, size or class."""

    name: str | None
    """None for the group that combines all those that are not listed."""
    members: int = 1
    """How many users, accounts or partitions it stands for."""


@dataclass(frozen=True)
class Breakdown:
    """The scorecards of the parts of a history."""

    over_time: tuple[Period, ...]
    by_user: tuple[Group, ...]
    by_account: tuple[Group, ...]
    by_partition: tuple[Group, ...]
    by_size: tuple[Group, ...]
    by_class: tuple[Group, ...]
    """Each class is named after its term."""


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
    """The users, from the one whose total wait falls most to the one whose total wait grows most.
    """
    users_better: int
    users_worse: int
