"""The figures by which a history is judged."""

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
