"""The plain figures of a history: use, waits, slowdown, flow and stretch."""

import numpy as np

from moorage.efficiency.holdings import Holdings, Shares
from moorage.efficiency.runs import Runs
from moorage.model.history import Floats, Mask
from moorage.model.resources import CPU, MEMORY
from moorage.model.scorecard import Metrics

SHORTEST = 10.0
"""In slowdown and stretch, shorter work counts as this many seconds."""


def metrics(holdings: Holdings, runs: Runs, in_class: Mask, used: Shares, charged: Mask) -> Metrics:
    """`charged` are the rows of `holdings` whose core and resource time is summed."""
    wait = runs.wait
    slowdown = np.maximum(1.0, (wait + runs.runtime) / np.maximum(runs.runtime, SHORTEST))
    completion, flow, stretch = _units(runs)
    named = [name for name in holdings.amounts if name not in (CPU, MEMORY)]
    return Metrics(
        utilization=used[CPU],
        core_seconds=holdings.held_seconds(CPU, charged),
        makespan=holdings.span(holdings.work),
        mean_wait=_mean(wait),
        max_wait=_max(wait),
        mean_class_wait=_mean(wait[in_class]),
        mean_bounded_slowdown=_mean(slowdown),
        resource_utilization={name: share for name, share in used.items() if name != CPU},
        resource_seconds={name: holdings.held_seconds(name, charged) for name in named},
        sum_completion=_sum(completion),
        max_flow=_max(flow),
        sum_flow=_sum(flow),
        max_stretch=_max(stretch),
        sum_stretch=_sum(stretch),
    )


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
