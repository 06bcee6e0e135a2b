"""Finds the period that sacct was asked for, which its export does not state.

`sacct -S -E` lists every job that waited or ran in the period, with its whole run. Before and
after the period the export has only those few jobs, so the cluster looks nearly idle there.

A whole log also ends with a few long jobs, so a thin end alone does not show a cut.
"""

import numpy as np

from moorage.model.history import History
from moorage.model.period import Interval
from moorage.model.queueing import DAY, WEEK

_FEWEST_RUNS = 200
"""With fewer, the first end and the last submission may lie far from the period's bounds."""
_FEWEST_MISSED = 10
"""So many runs must be missed before the first end."""
_MOST_FILLED = 0.9
"""The mean use before the first end, as a share of the use then, if the export was cut there."""
_NEARLY_IDLE = 0.5
_NOTABLY_BUSIER = 1.02


def selected_period(history: History) -> Interval | None:
    """From the first end to the last submission, if the export was cut there and that matters."""
    ended = history.end[~np.isnan(history.end)]
    if not history.excerpt or len(ended) < _FEWEST_RUNS:
        return None
    period = Interval(float(ended.min()), float(history.eligible.max()))
    whole = Interval(float(history.start.min()), history.latest)
    # Over nearly the same time, the mean use cannot be that much higher.
    if period.seconds < DAY or whole.seconds <= _NOTABLY_BUSIER * period.seconds:
        return None
    lead = Interval(whole.since, period.since)
    if not (_begins_cut(history, lead, period) or _ends_cut(history, period)):
        return None
    busier = _mean_cpu(history, period) > _NOTABLY_BUSIER * _mean_cpu(history, whole)
    return period if busier else None


def _begins_cut(history: History, lead: Interval, period: Interval) -> bool:
    """Whether short runs are missed in the `lead`, from the first start to the first end.

    At the rate at which they start in the period, many would have begun and ended there. A whole
    log lacks them only if its first jobs have filled the cluster.
    """
    in_period = (history.start >= period.since) & (history.start <= period.until)
    leeway = np.fmax(lead.seconds - (history.end - history.start)[in_period], 0.0)
    if leeway.sum() < _FEWEST_MISSED * period.seconds:
        return False
    held = float(history.cpu[history.start < lead.until].sum())
    return _mean_cpu(history, lead) < _MOST_FILLED * held


def _ends_cut(history: History, period: Interval) -> bool:
    """Whether jobs went on waiting for days on a cluster that looks idle, behind unlisted ones."""
    drain = Interval(period.until, float(history.start.max()))
    if drain.seconds < DAY or period.seconds < WEEK:
        return False
    return _mean_cpu(history, drain) < _NEARLY_IDLE * _mean_cpu(history, period)


def _mean_cpu(history: History, period: Interval) -> float:
    start = np.maximum(history.start, period.since)
    end = np.fmin(history.start + history.runtime, period.until)
    return float((history.cpu * np.maximum(end - start, 0)).sum()) / period.seconds
