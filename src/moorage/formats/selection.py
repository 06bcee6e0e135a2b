"""Finds the period that sacct was asked for, which its export does not state.

`sacct -S -E` lists every job that waited or ran in the period, with its whole run. Before and
after the period the export has only those few jobs, so the cluster looks nearly idle there.
"""

import numpy as np

from moorage.model.history import History
from moorage.model.period import Interval
from moorage.model.queueing import DAY, WEEK

_FEWEST_RUNS = 200
"""With fewer, the first end and the last submission may lie far from the period's bounds."""
_QUIET_GAPS = 10
"""An export was cut if no job ends in its first so many mean gaps between two ends."""
_IF_CUT, _OTHERWISE = (DAY, 1.02), (2 * WEEK, 1.1)
"""How long the period must be, and by what factor busier than the whole export.

An export that begins on an idle cluster shows no cut. It may also be of a batch that has drained.
"""


def selected_period(history: History) -> Interval | None:
    """From the first end to the last submission, if the export was cut there and that matters."""
    ended = history.end[~np.isnan(history.end)]
    if not history.excerpt or len(ended) < _FEWEST_RUNS:
        return None
    period = Interval(float(ended.min()), float(history.eligible.max()))
    whole = Interval(float(history.start.min()), history.latest)
    begins_cut = period.since - whole.since >= _QUIET_GAPS * period.seconds / len(ended)
    shortest, factor = _IF_CUT if begins_cut else _OTHERWISE
    # Over nearly the same time, the mean use cannot be that much higher.
    if period.seconds < shortest or whole.seconds <= factor * period.seconds:
        return None
    return period if _mean_cpu(history, period) > factor * _mean_cpu(history, whole) else None


def _mean_cpu(history: History, period: Interval) -> float:
    start = np.maximum(history.start, period.since)
    end = np.fmin(history.start + history.runtime, period.until)
    return float((history.cpu * np.maximum(end - start, 0)).sum()) / period.seconds
