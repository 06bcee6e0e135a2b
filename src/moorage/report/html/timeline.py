"""The sections on what ran where and when, and on the use of resources over time.

The timeline has a bar for each attempt, or shaded strips if there are too many.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from markupsafe import Markup

from moorage.metrics.runs import ran
from moorage.metrics.windows import Spans
from moorage.model.attempt import Kind, State
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History, Ints, Mask
from moorage.model.resources import CPU, MEMORY, MILLI, UNLIMITED
from moorage.model.wording import amount, duration, number
from moorage.report.html import gantt
from moorage.report.html.charts import Clock, wait_began
from moorage.report.html.gantt import Bar, Gantt, Heat, Strips
from moorage.report.html.sections import fragment
from moorage.report.text import node_list, resource_name, state_name

_MOST_BARS = 1_500
_MOST_ATTEMPT_NODES = 600_000
"""Listing more pairs of an attempt and a node takes seconds, so strips then go by job size."""
_ANYWHERE = "cluster"
_FAILED = (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY, State.LOST)

_PERIODS = 360
_MOST_RESOURCES = 6
_SIZES = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))


def timeline_section(history: History, cluster: Cluster, clock: Clock) -> Markup:
    history = history.select(ran(history))
    widths = np.array([len(text) and text.count(" ") + 1 for text in history.nodes.values])
    node_counts = widths[history.nodes.codes]
    if bars := _gantt(history, cluster, clock, node_counts):
        return fragment("timeline", clock=clock, gantt=bars, heat=None)
    located = (
        len(cluster.nodes) > 1 and node_counts.all() and node_counts.sum() <= _MOST_ATTEMPT_NODES
    )
    by_node = _by_node(history, cluster, clock, node_counts) if located else None
    groups = [*_by_size(history, clock, by_node), _failures(history, clock)]
    return fragment("timeline", clock=clock, gantt=None, heat=Heat.of(clock, groups))


def failed(history: History) -> Mask:
    return np.isin(history.state.values, _FAILED)[history.state.codes]


def _gantt(history: History, cluster: Cluster, clock: Clock, node_counts: Ints) -> Gantt | None:
    """Give each node a lane, or use one lane if a few attempts spread over many nodes."""
    if len(history) > _MOST_BARS:
        return None
    bars = list(_bars(history, clock))
    if node_counts.sum() <= _MOST_BARS and (by_node := gantt.pack(_lanes(history, cluster, bars))):
        return by_node
    together = gantt.pack({_ANYWHERE: bars})
    return together if together and together.named else None


def _lanes(history: History, cluster: Cluster, bars: list[Bar]) -> dict[str, list[Bar]]:
    lanes: dict[str, list[Bar]] = defaultdict(list)
    for bar, nodes in zip(bars, history.nodes.tolist(), strict=True):
        for node in set(nodes.split()) or {_ANYWHERE}:
            lanes[node].append(bar)
    order = sorted(lanes, key=lambda node: (cluster.index.get(node, len(cluster.nodes)), node))
    return {node: lanes[node] for node in order}


def _bars(history: History, clock: Clock) -> Iterator[Bar]:
    times = np.c_[wait_began(history), history.start, np.maximum(history.start, history.end)]
    for row, (eligible, start, end) in enumerate(times.tolist()):
        state = history.state.at(row)
        joint = "for" if state == State.RUNNING else "after"
        details = (
            f"{state_name(state).capitalize()} {joint} {duration(end - start)}",
            f"Started at {clock.moment(start)}, after waiting {duration(start - eligible)}",
            *_details(history, row),
        )
        tone = "failed" if state in _FAILED else history.kind.at(row)
        left, right = clock.share(start), clock.share(end)
        yield Bar(history.name.at(row), tone, clock.share(eligible), left, right, details)


def _details(history: History, row: int) -> Iterator[str]:
    nodes = history.nodes.at(row).split()
    yield amount(CPU, int(history.cpu[row])) + (f" on {node_list(nodes)}" if nodes else "")
    if history.attempt[row] > 1:
        yield f"Attempt {history.attempt[row]}"
    if np.nan_to_num(history.exit_code[row]):
        yield f"Exit code {history.exit_code[row]:.0f}"
    if user := history.user.at(row):
        yield f"User {user}"


def _by_node(history: History, cluster: Cluster, clock: Clock, node_counts: Ints) -> Strips | None:
    """Split each attempt's cores evenly over its nodes. None if a name is not a node."""
    names = chain.from_iterable(text.split(" ") for text in history.nodes.tolist())
    node = np.array([cluster.index.get(name, -1) for name in names], dtype=np.int64)
    if (node < 0).any():
        return None
    rows = np.repeat(np.arange(len(history)), node_counts)
    labels, band = gantt.bands(list(cluster.index))
    spans = Spans(clock.edges(gantt.PERIODS), history.start[rows], history.end[rows])
    busy = spans.levels((history.cpu / node_counts)[rows], band[node], len(labels))
    capacity = np.bincount(band, [each.capacity.cpu for each in cluster.nodes])
    percent = np.minimum(100 * busy / np.maximum(capacity, 1)[:, None], 100)
    return replace(
        gantt.strips("Running, by node", "job", "% of cores", labels, percent), darkest=100
    )


def _by_size(history: History, clock: Clock, by_node: Strips | None) -> list[Strips]:
    """Group attempts by their cores, in factors of four, with the widest first."""
    cores = history.cpu / MILLI
    powers, size = np.unique(-np.ceil(np.log2(np.maximum(cores, 1)) / 2), return_inverse=True)
    labels = [_range(cores[size == index]) for index in range(len(powers))]
    waiting = Spans(clock.edges(gantt.PERIODS), wait_began(history), history.start)
    running = Spans(clock.edges(gantt.PERIODS), history.start, history.end)
    busy = running.levels(cores, size, len(labels))
    queued = waiting.levels(np.where(history.kind.equal(Kind.SERVICE), 0.0, 1.0), size, len(labels))
    return [
        by_node or gantt.strips("Running, by cores of the job", "job", " cores", labels, busy),
        gantt.strips("Waiting, by cores of the job", "wait", " jobs", labels, queued),
    ]


def _range(cores: Floats) -> str:
    least, most = number(cores.min()), number(cores.max())
    return least if least == most else f"{least}\N{EN DASH}{most}"


def _failures(history: History, clock: Clock) -> Strips:
    counts, _ = np.histogram(history.end[failed(history)], clock.edges(gantt.PERIODS))
    return gantt.strips("Failed", "failed", " runs", ["all"], counts[None, :].astype(np.float64))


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


def usage_section(
    history: History, cluster: Cluster, clock: Clock, *, queue: bool = True
) -> Markup:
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
    """Return the times of all changes if they are few, and equal periods otherwise."""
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
    """Return the cluster's total of a resource, or 0 if that is unknown or unlimited."""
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
