"""The plain figures of a history: use, waits, slowdown, flow and stretch."""

from collections.abc import Mapping

import numpy as np

from moorage.efficiency.runs import Runs, lengths, ran
from moorage.model.attempt import Kind
from moorage.model.history import Floats, History, Ints, Mask
from moorage.model.resources import CPU, MEMORY, MILLI
from moorage.model.scorecard import Metrics

Shares = Mapping[str, float | None]

SHORTEST = 10.0
"""In slowdown and stretch, shorter work counts as this many seconds."""


def counted(history: History) -> Mask:
    """The runs of jobs and tasks that started and ended."""
    return ran(history) & ~history.kind.equal(Kind.SERVICE)


def metrics(history: History, runs: Runs, in_class: Mask, used: Shares) -> Metrics:
    work = counted(history)
    seconds = lengths(history)[work]
    wait = runs.wait
    slowdown = np.maximum(1.0, (wait + runs.runtime) / np.maximum(runs.runtime, SHORTEST))
    completion, flow, stretch = _units(runs)
    return Metrics(
        utilization=used[CPU],
        core_seconds=float((history.cpu[work] / MILLI * seconds).sum()),
        makespan=span(history, work),
        mean_wait=_mean(wait),
        max_wait=_max(wait),
        mean_class_wait=_mean(wait[in_class]),
        mean_bounded_slowdown=_mean(slowdown),
        resource_utilization={name: share for name, share in used.items() if name != CPU},
        resource_seconds={
            name: float((amounts[work] / MILLI * seconds).sum())
            for name, amounts in history.resources.items()
        },
        sum_completion=_sum(completion),
        max_flow=_max(flow),
        sum_flow=_sum(flow),
        max_stretch=_max(stretch),
        sum_stretch=_sum(stretch),
    )


def span(history: History, rows: Mask) -> float | None:
    """From the first submission to the last end."""
    if not rows.any():
        return None
    first = np.fmin(history.submit, history.start)[rows].min()
    return float(np.maximum(history.start, history.end)[rows].max() - first)


def held(history: History, capacity: Mapping[str, int]) -> dict[str, Ints]:
    """What each row holds of each resource that the rows or the cluster have."""
    columns = {CPU: history.cpu, **history.resources}
    if MEMORY in capacity or history.memory.any():
        columns[MEMORY] = history.memory
    names = sorted({*columns, *capacity}, key=lambda name: (name != MEMORY, name))
    return {name: columns.get(name, np.broadcast_to(0, len(history))) for name in names}


def utilizations(history: History, capacity: Mapping[str, int], over: float | None) -> Shares:
    """The share of each resource that was in use, over so many seconds."""
    seconds = np.where(ran(history), lengths(history), 0.0)
    return {
        name: float((amounts * seconds).sum()) / (capacity[name] * over)
        if over and capacity.get(name)
        else None
        for name, amounts in held(history, capacity).items()
    }


def most_at_once(history: History, amounts: Ints) -> int:
    """What ends at a moment makes room for what starts at it."""
    rows = ran(history) & (amounts > 0)
    times = np.r_[history.end[rows], history.start[rows]]
    steps = np.r_[-amounts[rows], amounts[rows]][np.argsort(times, kind="stable")]
    return int(np.cumsum(steps).max(initial=0))


def _units(runs: Runs) -> tuple[Floats, Floats, Floats]:
    """Completion, flow and stretch of each job with its retries, and of each whole workflow."""
    end = runs.end
    alone = np.where(np.isnan(runs.critical_path), runs.runtime, runs.critical_path)
    submit = runs.submit
    if not np.diff(np.sort(runs.id)).all():
        order = np.lexsort((end, runs.id))
        firsts = np.flatnonzero(np.r_[True, np.diff(runs.id[order]) != 0])
        last = order[np.r_[firsts[1:], len(order)] - 1]
        end, alone, submit = end[last], alone[last], np.minimum.reduceat(submit[order], firsts)
    flow = end - submit
    return end - submit.min(initial=np.inf), flow, flow / np.maximum(alone, SHORTEST)


def _mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def _sum(values: Floats) -> float | None:
    return float(values.sum()) if len(values) else None


def _max(values: Floats) -> float | None:
    return float(values.max()) if len(values) else None
