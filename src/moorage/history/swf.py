"""Job logs in the Standard Workload Format of the Parallel Workloads Archive.

A line that begins with a semicolon is a comment, and any other is 18 numbers, -1 where unknown.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from zoneinfo import ZoneInfo

import numpy as np

from moorage.files import limits
from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.history.job_log import Log
from moorage.model.attempt import Kind, State
from moorage.model.errors import InputError
from moorage.model.history import (
    UNIX_TIMES,
    Calendar,
    Floats,
    History,
    Ints,
    Labels,
    Mask,
    unmeasured,
)
from moorage.model.resources import MILLI
from moorage.model.wording import plural

_FIELDS = 18
_NUMBER, _SUBMIT, _WAIT, _RUNTIME, _ALLOCATED = range(5)
_REQUESTED, _ESTIMATE, _STATUS, _USER = 7, 8, 10, 11

# For each field that is used: its name, the largest size it may have, and whether it is whole.
_USED = {
    _NUMBER: ("the job number", 2**53, True),
    _SUBMIT: ("the submit time", limits.SECONDS, False),
    _WAIT: ("the wait", limits.SECONDS, False),
    _RUNTIME: ("the runtime", limits.SECONDS, False),
    _ALLOCATED: ("the number of processors", limits.UNITS, True),
    _REQUESTED: ("the requested number of processors", limits.UNITS, True),
    _ESTIMATE: ("the requested time", limits.SECONDS, False),
    _STATUS: ("the status", limits.WHOLE, True),
    _USER: ("the user", 2**53, True),
}
# Each part of a checkpointed job has a row: 2 if it goes on; for the last, 3, or 4 if it failed.
_FAILED, _CANCELLED, _PARTS, _CONTINUED = (0, 4), 5, (2, 3, 4), 2

_VALUE = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_OPENING = re.compile(r"\s*(?:;|(?:-?[0-9][0-9.,]*+(?:\s+|$)){10})")
_HEADER = re.compile(r"\s*;\s*(\w+)\s*:\s*(\S+)")


def is_swf(source: Source) -> bool:
    return _title_lines(source) is not None


def read_swf(source: Source, errors: Diagnostics) -> Log | None:
    cluster_cpu = _header_size(source, errors) * MILLI
    columns = _fields(source)
    if columns is None or not all(_usable(columns[field], field).all() for field in _USED):
        _report_bad_rows(source, errors)
        return None
    _fill_in_submit_times(columns)
    width = np.where(columns[_REQUESTED] > 0, columns[_REQUESTED], columns[_ALLOCATED])
    unusable = {
        "part of a job that has its own row": _summarized(columns),
        "no submit time": columns[_SUBMIT] < 0,
        "no runtime": columns[_RUNTIME] <= 0,
        "no processors": width <= 0,
    }
    kept, dropped = np.ones(len(width), dtype=np.bool_), {}
    for reason, faulty in unusable.items():
        if count := int((kept & faulty).sum()):
            dropped[reason] = count
        kept &= ~faulty
    columns = {field: values[kept] for field, values in columns.items()}
    history = _history(columns, width[kept], cluster_cpu)
    return Log(replace(history, calendar=_calendar(source, history)), dropped)


def _summarized(columns: dict[int, Floats]) -> Mask:
    """Mark the parts of those checkpointed jobs that the log also lists as a whole."""
    parts = np.isin(columns[_STATUS], _PARTS)
    if parts.any():
        parts &= np.isin(columns[_NUMBER], columns[_NUMBER][~parts])
    return parts


def _fill_in_submit_times(columns: dict[int, Floats]) -> None:
    """Give each later part of a job a submit time: the end of the part before."""
    submit, ends = columns[_SUBMIT], dict[float, float]()
    for row in np.flatnonzero(np.isin(columns[_STATUS], _PARTS)).tolist():
        number = columns[_NUMBER][row]
        if submit[row] < 0:
            submit[row] = ends.get(number, -1)
        if submit[row] >= 0:
            ends[number] = (
                submit[row] + max(columns[_WAIT][row], 0) + max(columns[_RUNTIME][row], 0)
            )


def _calendar(source: Source, history: History) -> Calendar:
    """Read the calendar from the header. A log in Unix times needs no UnixStartTime."""
    header = {match[1].lower(): match[2] for _, match in _header(source)}
    start, zone = header.get("unixstarttime", ""), None
    relative = history.submit.max(initial=0) < UNIX_TIMES[0]
    with suppress(KeyError, ValueError, OSError):
        zone = ZoneInfo(header["timezonestring"])
    return Calendar(float(start) if relative and re.fullmatch(r"[0-9]{1,10}", start) else 0.0, zone)


def _title_lines(source: Source) -> int | None:
    """Count the lines above the log, or return None if the source is no log."""
    for position, line in enumerate(source.head):
        if _OPENING.match(line):
            # A row that is cut short is a fault to report, and not a title to pass over.
            above = source.head[:position]
            return next((i for i, text in enumerate(above) if _is_numbers(text)), position)
    return None


def _is_numbers(line: str) -> bool:
    fields = line.split()
    return len(fields) > 1 and all(map(_VALUE.fullmatch, fields[:2]))


def _body(source: Source) -> Iterator[tuple[int, str]]:
    return islice(enumerate(source.lines(), start=1), _title_lines(source), None)


def _rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    for number, line in _body(source):
        if fields := line.partition(";")[0].split():
            yield number, fields


def _header(source: Source) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the lines like `; Key: value` above the first row, each with its number."""
    for number, line in _body(source):
        if line.partition(";")[0].strip():
            break
        if match := _HEADER.match(line):
            yield number, match


def _header_size(source: Source, errors: Diagnostics) -> int:
    """Return the machine's processors, or 0 if the header does not say."""
    sizes: dict[str, int] = {}
    for number, match in _header(source):
        if match[1].lower() not in ("maxprocs", "maxnodes"):
            continue
        if re.fullmatch(r"-1|[0-9]{1,8}", match[2]) and int(match[2]) <= limits.UNITS:
            sizes.setdefault(match[1].lower(), max(int(match[2]), 0))
        else:
            cause = f"{match[1]} is {quoted(match[2])}, which is not the size of a machine."
            remedy = f"Write a whole number up to {limits.UNITS:,}, or remove the line."
            errors.add(source.at(number), cause, remedy)
    return sizes.get("maxprocs") or sizes.get("maxnodes", 0)


def _fields(source: Source) -> dict[int, Floats] | None:
    """Return the columns that are used, or None if a row is malformed."""
    if next(_rows(source), None) is None:
        return {field: np.empty(0) for field in _USED}
    for kind in (np.int64, np.float64):  # Most logs are whole numbers, which parse much faster.
        lines = islice(source.lines(), _title_lines(source), None)
        with suppress(ValueError), warnings.catch_warnings(action="error"):
            # Before version 2.3, numpy cuts a fraction short and only warns.
            rows = np.loadtxt(lines, dtype=kind, comments=";", ndmin=2)
            if rows.shape[1] != _FIELDS:
                break
            return {field: rows[:, field].astype(np.float64) for field in _USED}
    return None


def _usable(values: Floats, field: int) -> Mask:
    _, most, whole = _USED[field]
    usable: Mask = np.abs(values) <= most
    return usable & (values == np.floor(values)) if whole else usable


def _report_bad_rows(source: Source, errors: Diagnostics) -> None:
    """Report malformed rows. This goes through the file the slow way, which knows its lines."""
    before = len(errors)
    for number, fields in _rows(source):
        if error := _row_error(fields):
            remedy = "Mend the row, with -1 for what is unknown, or put a ; in front of it."
            if len(fields) > _FIELDS:
                remedy = "If every row has further fields, cut them off with: awk '!/^;/{NF=18}1'"
            errors.add(source.at(number), error, remedy)
    if len(errors) == before:
        raise InputError.of("is not rows of 18 numbers, as an SWF log is.", origin=source.at())


def _row_error(fields: list[str]) -> str | None:
    if len(fields) != _FIELDS:
        return f"this row has {plural(len(fields), 'field')}, and a row of an SWF log has 18."
    for field, text in enumerate(fields):
        if not _VALUE.fullmatch(text):
            return f"field {field + 1} is {quoted(text)}, which is not a number."
    for field, (name, most, whole) in _USED.items():
        value = float(fields[field])
        if abs(value) > most or (whole and not value.is_integer()):
            which = "out of range" if abs(value) > most else "not a whole number"
            return f"field {field + 1}, {name}, is {quoted(fields[field])}, which is {which}."
    return None


def _history(columns: dict[int, Floats], width: Floats, cluster_cpu: int) -> History:
    submit, runtime, status = columns[_SUBMIT], columns[_RUNTIME], columns[_STATUS]
    rows, count = len(submit), width.astype(np.int64)
    start = np.where(columns[_WAIT] >= 0, submit + columns[_WAIT], np.nan)
    states = np.select([np.isin(status, _FAILED), status == _CANCELLED], [1, 2], 0)
    ids, attempts = _attempts(columns)
    blank = Labels.repeat("", rows)
    return History(
        kind=Labels.repeat(Kind.JOB.value, rows),
        name=_labels(columns[_NUMBER]),
        user=_labels(columns[_USER]),
        submit=submit,
        eligible=submit.copy(),
        start=start,
        end=start + runtime,
        runtime=runtime,
        cpu=count * MILLI,
        memory=np.zeros(rows, dtype=np.int64),
        resources={},
        count=count,
        nodes=blank,
        state=Labels(states, [State.SUCCEEDED.value, State.FAILED.value, State.CANCELLED.value]),
        exit_code=np.full(rows, np.nan),
        id=ids,
        attempt=attempts,
        time_limit=np.where(columns[_ESTIMATE] > 0, columns[_ESTIMATE], runtime),
        critical_path=np.full(rows, np.nan),
        **unmeasured(rows),
        partition=blank,
        account=blank,
        qos=blank,
        cluster_cpu=cluster_cpu,
    )


def _attempts(columns: dict[int, Floats]) -> tuple[Ints, Ints]:
    """Return each row's id and attempt. A checkpointed job's parts are attempts of one job."""
    ids = np.arange(1, len(columns[_STATUS]) + 1, dtype=np.int64)
    attempts, unfinished = np.ones_like(ids), dict[float, int]()
    for row in np.flatnonzero(np.isin(columns[_STATUS], _PARTS)).tolist():
        if (before := unfinished.pop(columns[_NUMBER][row], None)) is not None:
            ids[row], attempts[row] = ids[before], attempts[before] + 1
        if columns[_STATUS][row] == _CONTINUED:
            unfinished[columns[_NUMBER][row]] = row
    return ids, attempts


def _labels(numbers: Floats) -> Labels:
    distinct, codes = np.unique(numbers.astype(np.int64), return_inverse=True)
    return Labels(codes, list(map(str, distinct.tolist())))
