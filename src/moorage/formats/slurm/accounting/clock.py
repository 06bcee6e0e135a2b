"""When each job waited and ran, on one steady clock.

sacct prints local times without a zone, so they jump by an hour twice a year. Elapsed does not:
the jobs that ran through a change show when it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from moorage.formats.slurm.accounting import cells
from moorage.formats.slurm.accounting.fields import TIMES
from moorage.formats.slurm.accounting.records import Records
from moorage.model.history import Floats, Mask
from moorage.model.period import Calendar
from moorage.model.wording import plural

_HOUR, _DAY = 3_600, 86_400
_SLACK = 60
"""A spreadsheet may have cut off the seconds."""
_LIKELY_HOURS = (2, 3, 1, 0, 4)
_FIRST_SUNDAY = 3
"""Among the days since 1970."""
_MOST_TRIED = 10


@dataclass(frozen=True)
class Times:
    submit: Floats
    eligible: Floats
    start: Floats
    runtime: Floats
    calendar: Calendar = field(default_factory=Calendar)


def times_of(records: Records) -> Times:
    absent = np.full(len(records), np.nan)
    submit, eligible, start, end = (records.times.get(name, absent).copy() for name in TIMES)
    submit = np.where(np.isnan(submit), eligible, submit)
    eligible = np.where(np.isnan(eligible), submit, eligible)
    elapsed = _elapsed(records, end - start)
    times = Times(submit, eligible, start, np.where(np.isnan(elapsed), end - start, elapsed))
    _note_lost_seconds(records, times)
    excess = end - start - elapsed
    # The latest first, so that the readings before it are still as they were printed.
    changes = [] if records.unix else sorted(_changes(start, end, excess), reverse=True)
    for at, step in changes:
        excess[(abs(excess - step) <= _SLACK) & (start < at) & (end >= at + step)] = np.nan
        _undo(times, at, step, steady_past=(abs(excess) <= _SLACK) & (end >= at))
    if changes:
        days = ", ".join(f"{datetime.fromtimestamp(at, UTC):%F}" for at, _ in reversed(changes))
        records.assume(f"Elapsed shows that the clocks changed on {days}, which is allowed for.")
    if paused := int((abs(excess) > _SLACK).sum()):
        records.assume(
            f"for {plural(paused, 'job')}, as for one that was suspended, Elapsed is not the time"
            " from Start to End. It is taken as the runtime."
        )
    return replace(times, calendar=Calendar(naive=not records.unix, changes=tuple(changes[::-1])))


def _elapsed(records: Records, spans: Floats) -> Floats:
    """NaN where End has to tell: fixed width cuts a long one, and a spreadsheet can spoil all."""

    def parse(text: str) -> float:
        return np.nan if text.endswith("+") else cells.seconds(text)

    elapsed = records.numbers(parse, "ElapsedRaw", "Elapsed")
    column = records.text("ElapsedRaw", "Elapsed")
    # sacct writes hours, minutes and seconds. Of two parts, we cannot know which one is gone.
    shortened = column.where(lambda text: text.count(":") == 1)
    return np.where(shortened & ~np.isnan(spans), np.nan, elapsed)


def _note_lost_seconds(records: Records, times: Times) -> None:
    known = np.concatenate([times.submit, times.start])
    known = known[~np.isnan(known)]
    if len(known) >= 10 and not (known % 60).any():
        records.assume("its times have no seconds, so each wait may be off by up to a minute.")


def _changes(start: Floats, end: Floats, excess: Floats) -> Iterator[tuple[float, int]]:
    """What the clock read when it was changed, and how far it was put forward."""
    steady = abs(excess) <= _SLACK
    for step in (_HOUR, -_HOUR):
        through = abs(excess - step) <= _SLACK
        starts, latest = start[through], end[through] - step
        while starts.size:
            together = starts <= latest.min()
            together[latest.argmin()] = True
            for at in _likely_moments(starts[together].max(), latest.min()):
                # One job may have been suspended for an hour. A change of the clock spares none.
                if not (steady & (start < min(at, at + step)) & (end >= at)).any():
                    yield at, step
                    break
            starts, latest = starts[~together], latest[~together]


def _likely_moments(after: float, until: float) -> list[float]:
    """Clocks are changed on the hour, in the small hours, and nearly everywhere on a Sunday."""
    days = range(int(after // _DAY), int(min(until, after + 366 * _DAY) // _DAY) + 1)
    ordered = sorted(days, key=lambda day: day % 7 != _FIRST_SUNDAY)
    moments = (day * _DAY + hour * _HOUR for day in ordered for hour in _LIKELY_HOURS)
    return [float(moment) for moment in moments if after < moment <= until][:_MOST_TRIED]


def _undo(times: Times, at: float, step: int, steady_past: Mask) -> None:
    """When clocks go back an hour comes twice, and the order of a job's times tells which it is."""
    columns = (times.start, times.eligible, times.submit)
    start_twice, *others_twice = ((at + step <= column) & (column < at) for column in columns)
    second = start_twice & (steady_past | (times.start < times.eligible))
    for column in columns:
        column[column >= at] -= step
    times.start[second] -= step
    for column, following, twice in zip(columns[1:], columns, others_twice, strict=False):
        column[twice & (column - step <= following)] -= step
