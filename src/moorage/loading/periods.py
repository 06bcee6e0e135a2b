"""Selects the period of a log that `since` and `until` name, and the rows in that period."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from moorage.files.quantities import Bound, When, bound_of
from moorage.metrics.runs import only, so_far
from moorage.model.errors import InputError
from moorage.model.history import Floats, History, Interval, Mask
from moorage.model.wording import duration
from moorage.model.workload import Workload

STILL_RUNNING = "still running"

_NOTABLE_GAP = 0.01
"""The fraction of a period that may lie outside the history without a note."""


def period_of(workload: Workload, since: When | None, until: When | None) -> Interval | None:
    """Return the period on the log's clock, or None if neither end is given."""
    first, last = bound_of("--since", since), bound_of("--until", until)
    log = workload.log
    if first is None and last is None:
        return None
    if log is None:
        cause = "--since and --until select from a job log or a history, and none is given."
        raise InputError.of(cause)
    if (whole := _extent(log)) is None:
        return None
    begins = whole.since if first is None else _seconds_at("--since", first, log, whole)
    ends = whole.until if last is None else _seconds_at("--until", last, log, whole)
    if isinstance(first, timedelta):
        begins = max(begins, whole.since)
    ends = min(ends, _known_until(log, whole))
    if begins >= ends:
        asked = f"The period {log.calendar.worded(Interval(begins, ends))}"
        raise InputError.of(f"{asked} is empty.", _extent_remedy(log, whole))
    return Interval(begins, ends)


def to_score(workload: Workload, period: Interval) -> Workload:
    """Keep the rows that ran in the period. Running work ends where the history does."""
    assert workload.log is not None
    log = so_far(workload.log, until=period.until)
    rows = _overlapping(log, np.where(np.isnan(log.start), log.submit, log.start), period)
    how = "Use is clipped to it, and the waits are those of the runs that started in it."
    return _narrowed(workload, period, only(log, rows), how)


def to_replay(workload: Workload, period: Interval | None) -> Workload:
    """Keep the rows that a replay needs.

    A period begins with its backlog: what is left of the runs under way, and the jobs that wait.
    Without a period, work that still runs is dropped.
    """
    if (log := workload.log) is None:
        return workload
    if period is None:
        dropped = Counter(workload.dropped) + Counter({STILL_RUNNING: int(log.running.sum())})
        return replace(workload, log=only(log, ~log.running), dropped=dict(dropped))
    log = so_far(log, until=period.until)
    arrival = np.where(np.isnan(log.eligible), log.submit, log.eligible)
    rows = np.flatnonzero(_overlapping(log, arrival, period))
    under_way = log.start[rows] < period.since
    log = log.select(rows[np.lexsort((arrival[rows], ~under_way))])
    done = np.fmax(period.since - log.start, 0.0)
    left = replace(
        log,
        submit=np.maximum(log.submit, period.since),
        eligible=np.maximum(log.eligible, period.since),
        start=log.start + done,
        runtime=log.runtime - done,
        time_limit=np.where(done > 0, np.maximum(log.time_limit - done, 1.0), log.time_limit),
    )
    how = "A replay begins with what then ran or waited, and counts those waits from there."
    return _narrowed(workload, period, left, how)


def _narrowed(workload: Workload, period: Interval, rows: History, how: str) -> Workload:
    log = workload.log
    assert log is not None
    whole = _extent(log) or period
    dates = log.calendar.worded(period)
    if not len(rows):
        raise InputError.of(f"No work ran {dates}.", _extent_remedy(log, whole))
    notes = (f"The period is the {duration(period.seconds)} {dates}. {how}", *_gaps(period, whole))
    return replace(workload, log=rows, assumptions=(*notes, *workload.assumptions))


def _gaps(period: Interval, whole: Interval) -> Iterator[str]:
    gaps = {"first": whole.since - period.since, "last": period.until - whole.until}
    for which, seconds in gaps.items():
        if seconds > _NOTABLE_GAP * period.seconds:
            yield f"The history shows no work in the {which} {duration(seconds)}, taken as idle."


def _overlapping(log: History, begins: Floats, period: Interval) -> Mask:
    """Select the rows that begin in the period or last into it, up to the log's last moment."""
    until = period.until if period.until < log.latest else np.inf
    rows: Mask = ((begins >= period.since) | (log.end > period.since)) & (begins < until)
    return rows


def _extent(log: History) -> Interval | None:
    """Return the time from the first start, or else the first submission, to the log's end."""
    if not len(log):
        return None
    starts = log.submit if np.isnan(log.start).all() else log.start
    return Interval(float(np.nanmin(starts)), log.latest)


def _known_until(log: History, whole: Interval) -> float:
    """Return the latest possible end of a period. Nothing is known after the export."""
    if log.exported_at is not None or (log.running & ~np.isnan(log.runtime)).any():
        return whole.until
    now = time.time() - log.calendar.epoch
    return now if log.calendar.has_date(whole.until) and whole.until <= now else np.inf


def _seconds_at(flag: str, bound: Bound, log: History, whole: Interval) -> float:
    if not isinstance(bound, datetime):
        return whole.until - bound.total_seconds()
    if not log.calendar.has_date(whole.until):
        cause = f"{flag} is a date, but this history counts seconds from a start that has none."
        raise InputError.of(cause, "Give a duration back from its end, as in 30d.")
    if log.calendar.naive and bound.utcoffset():
        cause = f"{flag} names a time zone, but this log has local times and names none."
        raise InputError.of(cause, "Write the time as the log does, without a zone.")
    return log.calendar.seconds_at(bound)


def _extent_remedy(log: History, whole: Interval) -> str:
    return f"The history lasts {log.calendar.worded(whole)}."
