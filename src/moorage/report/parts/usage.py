"""Use over time: a chart for each resource, and one for the queue."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.efficiency.runs import ran
from moorage.efficiency.spans import Spans
from moorage.model.attempt import Kind
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History
from moorage.model.resources import CPU, MEMORY, MILLI, UNLIMITED
from moorage.report.html import fragment
from moorage.report.parts.clock import Clock, wait_began
from moorage.report.text import resource_name

_PERIODS = 360
_MOST_RESOURCES = 6
_SIZES = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    values: list[float]


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    capacity: float | None = None


def section(history: History, cluster: Cluster, clock: Clock, *, queue: bool = True) -> Markup:
    history = history.select(ran(history))
    edges, exact = _edges(history, clock)
    data = {
        "span": clock.span,
        "step": clock.step,
        "ticks": [label for _, label in clock.ticks],
        "edges": (edges - clock.origin).round(6).tolist(),
        "periods": clock.periods(edges),
        "charts": [
            *_resources(history, cluster, edges),
            *(_queue(history, edges) if queue else ()),
        ],
    }
    return fragment(
        "usage", data=data, queue=queue, period=None if exact else clock.span / _PERIODS
    )


def _edges(history: History, clock: Clock) -> tuple[Floats, bool]:
    """The times of all changes if they are few, and equal periods if not."""
    if 3 * len(history) > _PERIODS:
        return clock.edges(_PERIODS), False
    return np.unique(np.r_[clock.origin, wait_began(history), history.start, history.end]), True


def _resources(history: History, cluster: Cluster, edges: Floats) -> Iterator[Chart]:
    spans = Spans(edges, history.start, history.end)
    is_job = (~history.kind.equal(Kind.SERVICE)).astype(np.int64)
    held = {CPU: history.cpu, MEMORY: history.memory, **history.resources}
    for resource in [name for name in held if held[name].any()][:_MOST_RESOURCES]:
        levels = spans.levels(held[resource].astype(np.float64), is_job, 2)
        capacity = _capacity(resource, history, cluster)
        unit, scale = _unit(resource, capacity or float(levels.max()))
        names = (("Services", "service"), ("Jobs and tasks", "job"))
        series = [
            Series(name, tone, (level / scale).round(3).tolist())
            for (name, tone), level in zip(names, levels, strict=True)
            if level.any()
        ]
        if series:
            yield Chart(resource_name(resource) + unit, series, capacity / scale or None)


def _capacity(resource: str, history: History, cluster: Cluster) -> int:
    """0 when it is unknown, or has no limit."""
    total = cluster.total(resource) or (history.cluster_cpu if resource == CPU else 0)
    return total if total < UNLIMITED else 0


def _unit(resource: str, most: float) -> tuple[str, int]:
    if resource != MEMORY:
        return "", MILLI
    unit, scale = next((size for size in _SIZES if most >= 2 * size[1]), _SIZES[-1])
    return f", {unit}", scale


def _queue(history: History, edges: Floats) -> Iterator[Chart]:
    is_job = ~history.kind.equal(Kind.SERVICE)
    waiting = Spans(edges, wait_began(history), history.start).level(is_job.astype(np.float64))
    if waiting.round(3).any():
        yield Chart("Queue", [Series("Jobs waiting", "wait", waiting.round(3).tolist())])
