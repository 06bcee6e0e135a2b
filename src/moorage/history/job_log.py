"""A job log as every reader returns it, and how several logs are joined into one.

Joining removes the runs that two exports share, and infers what no log states: the period that was
exported, and the cluster's size. Logs of other schedulers are recognized, in order to refuse them.
"""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from moorage.files.diagnostics import printable, shown
from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.model.history import Calendar, History, Interval, Ints, Labels, Mask
from moorage.model.queue_policy import DAY, WEEK
from moorage.model.resources import CPU, MILLI
from moorage.model.wording import amount, some

_BRIEF_SHARE, _BRIEF_SECONDS = 0.001, 2 * 3_600

REPEATED = "listed twice"

_ZONE_STEP, _WIDEST_ZONES = 900, 26 * 3_600
_TRUNCATED_ID = re.compile(r"\+$|E\+")
"""Fixed width or a spreadsheet has cut such a number short, so several jobs may have it."""

_FEWEST_RUNS = 200
"""With fewer runs, the first end and the last submission may lie far from the period's bounds."""
_FEWEST_MISSED = 10
"""So many runs must be missing before the first end."""
_MOST_FILLED = 0.9
"""The mean use before the first end, as a share of the use then, if the export was cut there."""
_NEARLY_IDLE = 0.5
_NOTABLY_BUSIER = 1.02

_FOREIGN_LOGS = {
    "an accounting log of PBS or Torque": re.compile(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];"),
    "a log of LSF": re.compile(r'"(?:JOB|EVENT|MBD)_[A-Z_0-9]+" "'),
    "an accounting file of Grid Engine": re.compile(r"(?:[^:\s]+:){5}\d+:(?:[^:\n]*:){30}"),
}
_COLUMN_NAME = re.compile(r"(?:[^\W\d][\w .()/%#-]*(?:: \d+)?)?")
_FEWEST_COLUMNS = 3
_CONVERT = (
    "Convert it to CSV with the columns kind,name,user,submit,start,end,cpu,state and times in "
    "seconds, as in job,17,ana,0,60,3600,4,succeeded. Or convert it to SWF."
)


@dataclass(frozen=True)
class Log:
    """A history, with what was dropped and assumed in reading it."""

    history: History
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows could not be used, by reason."""
    assumptions: tuple[str, ...] = ()
    """Sentences on what the file left open, and how it was read."""
    replay_assumptions: tuple[str, ...] = ()
    """The assumptions that only a replay rests on."""
    size_estimate: str = ""
    """The sentence that says so, if `join` had to estimate the cluster's size."""
    slurm_cluster: str | None = None
    """The cluster's name in a log of Slurm's, or "" if it gives none. None for any other log."""


def join(logs: Sequence[Log]) -> Log:
    """Concatenate logs. The cluster is the largest that any of them gives, or else estimated."""
    log = logs[0] if len(logs) == 1 else _without_overlap(_chained(logs), logs)
    if period := selected_period(log.history):
        log = replace(log, history=replace(log.history, selected=period))
    if log.history.cluster_cpu or not (cpu := estimated_cpu(log.history)):
        return log
    sentence = (
        f"The log does not give its cluster's size, so that is estimated as {amount(CPU, cpu)},"
        " the most that it shows in use. Give the nodes, or --nodes, if there were more."
    )
    return replace(log, history=replace(log.history, cluster_cpu=cpu), size_estimate=sentence)


def _chained(logs: Sequence[Log]) -> Log:
    parts = [log.history for log in logs]
    named = any(part.job_name for part in parts)
    columns: dict[str, Any] = {
        "id": _distinct_ids(parts),
        "resources": _resources(parts),
        "job_name": _labels([part.title for part in parts]) if named else None,
        "cluster_cpu": max(part.cluster_cpu for part in parts),
        "calendar": _calendar(parts),
        "excerpt": all(part.excerpt for part in parts),
        "selected": None,
        "exported_at": None,
    }
    for name in {column.name for column in fields(History)} - columns.keys():
        pieces = [getattr(part, name) for part in parts]
        columns[name] = _labels(pieces) if isinstance(pieces[0], Labels) else np.concatenate(pieces)
    dropped = sum((Counter(log.dropped) for log in logs), Counter[str]())
    assumptions = dict.fromkeys(each for log in logs for each in log.assumptions)
    for_replay = dict.fromkeys(each for log in logs for each in log.replay_assumptions)
    return Log(History(**columns), dict(dropped), tuple(assumptions), tuple(for_replay))


def _without_overlap(whole: Log, logs: Sequence[Log]) -> Log:
    """Drop the runs that two of Slurm's exports both hold, as they do at a period's boundary.

    Only Slurm's job ids tell that two rows are one run, since any other log may count from 1.
    """
    of_slurm = np.array([log.slurm_cluster is not None for log in logs])
    if not of_slurm.any():
        return whole
    clusters = sorted({log.slurm_cluster for log in logs if log.slurm_cluster})
    if len(clusters) > 1:
        sentence = (
            f"The logs of the clusters {some(map(shown, clusters))} are taken as one cluster's."
        )
        return replace(whole, assumptions=(*whole.assumptions, sentence), slurm_cluster="")
    file = np.repeat(np.arange(len(logs)), [len(log.history) for log in logs])
    history = on_one_clock(whole.history, file, among=of_slurm[file])
    again = repeated(history, among=of_slurm[file])
    dropped = Counter(whole.dropped) + Counter({REPEATED: int(again.sum())})
    history = history.select(~again) if again.any() else history
    return replace(whole, history=history, dropped=dict(dropped), slurm_cluster="".join(clusters))


def _calendar(parts: Sequence[History]) -> Calendar:
    """Return the first log's calendar, with the changes of the clocks that any log shows."""
    changes = {at // DAY: (at, step) for part in parts for at, step in part.calendar.changes}
    first = parts[0].calendar
    return replace(first, changes=tuple(sorted(changes.values()))) if first.naive else first


def _distinct_ids(parts: Sequence[History]) -> Ints:
    shifted, unused = [], 0
    for part in parts:
        ids = part.id + max(unused - int(part.id.min(initial=unused)), 0)
        unused = int(ids.max(initial=unused - 1)) + 1
        shifted.append(ids)
    return np.concatenate(shifted)


def _resources(parts: Sequence[History]) -> dict[str, Ints]:
    names = sorted({name for part in parts for name in part.resources})
    return {
        name: np.concatenate([part.resources.get(name, np.zeros_like(part.cpu)) for part in parts])
        for name in names
    }


def _labels(pieces: Sequence[Labels]) -> Labels:
    merged = Labels.of(value for piece in pieces for value in piece.values)
    starts = np.cumsum([0, *(len(piece.values) for piece in pieces[:-1])])
    codes = [piece.codes + start for piece, start in zip(pieces, starts, strict=True)]
    return merged[np.concatenate(codes)]


def estimated_cpu(history: History) -> int:
    """Return the most cores in use at once, ignoring brief peaks, or 0 if nothing started.

    Rounded times, suspended jobs and a change of the clocks all make runs seem to overlap.
    """
    end = history.end
    if (running := history.running).any():
        end = np.where(running, np.fmin(history.start + history.runtime, history.latest), end)
    ran = end >= history.start
    if not ran.any():
        return 0
    cpu = history.cpu[ran]
    moments = np.concatenate([end[ran], history.start[ran]])
    order = np.argsort(moments, kind="stable")
    in_use = np.cumsum(np.concatenate([-cpu, cpu])[order])[:-1]
    levels, level = np.unique(in_use, return_inverse=True)
    seconds = np.bincount(level, weights=np.diff(moments[order]))
    at_or_above = np.cumsum(seconds[::-1])[::-1]
    brief = min(_BRIEF_SHARE * seconds[levels > 0].sum(), _BRIEF_SECONDS)
    peak = max(int(levels[at_or_above > brief].max(initial=0)), int(cpu.max()))
    return -(-peak // MILLI) * MILLI


def repeated(history: History, among: Mask) -> Mask:
    """Mark the rows that repeat another row's run, and know no more of its end."""
    earlier, later = _same_job_pairs(history, among)
    same = (history.start[earlier] == history.start[later]) & (
        history.submit[earlier] == history.submit[later]
    )
    again = np.zeros(len(history), dtype=np.bool_)
    again[later[same]] = True
    return again


def on_one_clock(history: History, file: Ints, among: Mask) -> History:
    """Shift files onto one clock, by the runs that they share.

    One file may be in summer time, or in Unix time.
    """
    earlier, later = _same_job_pairs(history, among)
    swap = file[earlier] > file[later]
    earlier, later = np.where(swap, later, earlier), np.where(swap, earlier, later)
    apart = history.start[earlier] - history.start[later]
    wait, running = history.start - history.submit, history.running
    unended = (running[earlier] | running[later]) & (wait[earlier] == wait[later])
    shared = unended | (history.runtime[earlier] == history.runtime[later])
    shared &= apart % _ZONE_STEP == 0
    shared &= (abs(apart) <= _WIDEST_ZONES) & (file[earlier] != file[later])
    shift = np.full(int(file.max(initial=0)) + 1, np.nan)
    pairs, votes = np.unique(
        np.column_stack([file[earlier], file[later], apart])[shared], axis=0, return_counts=True
    )
    links = [(int(a), int(b), gap) for a, b, gap in pairs[np.argsort(-votes, kind="stable")]]
    while np.isnan(shift).any():
        link = next((x for x in links if np.isnan(shift[x[0]]) != np.isnan(shift[x[1]])), None)
        if link is None:
            shift[np.isnan(shift).argmax()] = 0
        elif np.isnan(shift[link[1]]):
            shift[link[1]] = shift[link[0]] + link[2]
        else:
            shift[link[0]] = shift[link[1]] - link[2]
    by = shift[file]
    return replace(
        history,
        submit=history.submit + by,
        eligible=history.eligible + by,
        start=history.start + by,
        end=history.end + by,
    )


def _same_job_pairs(history: History, among: Mask) -> tuple[Ints, Ints]:
    """Pair each row with the next to start that has the same job id and user."""
    rows = np.flatnonzero(among)
    name, user = history.name.codes, history.user.codes
    rows = rows[np.bincount(name[rows])[name[rows]] > 1]
    intact = [not _TRUNCATED_ID.search(text) for text in history.name[rows].tolist()]
    rows = rows[np.flatnonzero(intact)]
    # Of one run, the row that has ended comes first, and then the one that has run the longest.
    unknown = np.where(history.running, -np.nan_to_num(history.runtime), -np.inf)[rows]
    rows = rows[np.lexsort((unknown, history.start[rows], user[rows], name[rows]))]
    earlier, later = rows[:-1], rows[1:]
    same = (name[earlier] == name[later]) & (user[earlier] == user[later])
    return earlier[same], later[same]


def selected_period(history: History) -> Interval | None:
    """Find the period that sacct was asked for, if the export was cut there and that matters.

    `sacct -S -E` lists every job that waited or ran in the period, with its whole run. Before and
    after the period the export has only those few jobs, so the cluster looks nearly idle there. The
    period is taken to run from the first end to the last submission. A whole log also ends with a
    few long jobs, so a thin end alone does not show a cut.
    """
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
    """True if short runs are missing from the `lead`, from the first start to the first end.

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
    """True if jobs went on waiting for days, behind unlisted ones, on a cluster that looks idle."""
    drain = Interval(period.until, float(history.start.max()))
    if drain.seconds < DAY or period.seconds < WEEK:
        return False
    return _mean_cpu(history, drain) < _NEARLY_IDLE * _mean_cpu(history, period)


def _mean_cpu(history: History, period: Interval) -> float:
    start = np.maximum(history.start, period.since)
    end = np.fmin(history.start + history.runtime, period.until)
    return float((history.cpu * np.maximum(end - start, 0)).sum()) / period.seconds


def refuse_foreign_log(source: Source) -> None:
    """Raise `InputError` if the source is another scheduler's log, or a table of other columns."""
    lines = [line for line in source.head if line.strip() and not line.startswith(("#", ";"))]
    for what, pattern in _FOREIGN_LOGS.items():
        if lines and pattern.match(lines[0]):
            raise InputError.of(f"is {what}, which moorage does not read.", _CONVERT, source.at())
    if names := _column_names(lines):
        cause = (
            f"is a table whose columns ({printable(some(names))}) are neither sacct's nor "
            "those of a history."
        )
        raise InputError.of(cause, _CONVERT, source.at())


def _column_names(lines: list[str]) -> list[str]:
    """Return the header of a delimited table, or nothing if the lines are no such table."""
    for delimiter in ",;\t|":
        with suppress(csv.Error, ValueError):
            header, row = csv.reader(lines[:2], delimiter=delimiter)
            named = all(_COLUMN_NAME.fullmatch(name.strip()) for name in header)
            if named and len(header) == len(row) >= _FEWEST_COLUMNS:
                return [name.strip() for name in header if name.strip()]
    return []
