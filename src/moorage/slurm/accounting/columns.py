"""Turns an export's rows into columns, with one entry for each job and none for its steps.

Text is dictionary-encoded, so that each distinct cell is parsed once. Times may be as sacct prints
them, or as a spreadsheet saved them again. A time without a zone is read as if it were in UTC.
"""

import math
import re
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress, count, islice
from typing import TypeVar

import numpy as np

from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.model.history import Floats, Ints, Labels, Mask
from moorage.slurm.accounting.cells import ALTERNATIVES, EXPORT_AGAIN, TIMES, Export

_EMPTY_FOR_STEPS = ("User", "Partition", "Timelimit", "TimelimitRaw")
_SAVED_AS_NUMBER = re.compile(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]0+)?|\d[.,]\d+E\+\d+")
_MANGLED_STEP = re.compile(r"^\d+,\d+$|\+$")
_PLAIN_IDS = re.compile(r"[0-9_\0]*")

UNREADABLE = math.inf

_NO_TIME = frozenset(["", "0", "unknown", "none", "n/a", "na", "nan", "nat", "null", "(null)"])
_DATE_AND_TIME = re.compile(
    r"(?P<date>[a-z0-9][a-z0-9./, -]{4,30}?)\.?[T ,]+"
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?\s*(?P<half>[AP]M)?"
    r"\s*(?:Z|UTC|(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?",
    re.IGNORECASE,
)
_DATE_PART = re.compile(r"(\d+|marras|[a-z]{3})[a-z]*")
"""A number, or a month's first three letters. The Finnish November must not pass for March."""
_ORDERS = ("day", "month", "year")
"""What a date can begin with. Of two orders that fit a file equally well, the earlier is taken."""
_EPOCH = re.compile(r"(\d(?:\D?\d{3}){3})(?:[.,]0*)?", re.ASCII)
_SERIAL = re.compile(r"[3-6]\d{4}[.,]\d+", re.ASCII)
_SERIAL_OF_1970 = 25_569
_ISO, _UNIX = b"0000-00-00T00:00:00", b"0000000000"
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")

_T = TypeVar("_T")

_BATCH = 256
"""Rows that are turned into columns at once. Few enough to stay in the processor's cache."""
_HIGH_CARDINALITY = ("JobName", "NodeList", "Elapsed", "ElapsedRaw")


@dataclass(frozen=True)
class Columns:
    """The jobs of an export, column by column, and what was assumed in reading them."""

    source: Source
    errors: Diagnostics
    lines: Ints
    texts: dict[str, Labels]
    times: dict[str, Floats]
    unix: bool
    by_end: bool
    assumptions: list[str] = field(default_factory=list)
    replay_assumptions: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, *names: str) -> Labels:
        """Return the first of these columns that the export has, or else empty cells."""
        found = (self.texts[name] for name in names if name in self.texts)
        return next(found, None) or Labels.repeat("", len(self))

    def parsed(self, parse: Callable[[str], _T], *names: str) -> tuple[list[_T], Ints]:
        """Parse a column's distinct cells, and return them with each row's code.

        A cell that cannot be parsed is reported, and counts as empty.
        """
        name = next((name for name in names if name in self.texts), names[0])
        column = self.text(name)
        meanings, refused = [], np.zeros(len(column.values), dtype=np.bool_)
        for code, text in enumerate(column.values):
            try:
                meanings.append(parse(text))
            except ValueError:
                meanings.append(parse(""))
                refused[code] = True
        self.refuse(refused[column.codes], name, column, "sacct does not write", "Mend the row.")
        return meanings, column.codes

    def numbers(self, parse: Callable[[str], float], *names: str) -> Floats:
        meanings, codes = self.parsed(parse, *names)
        return np.array(meanings, dtype=np.float64)[codes]

    def refuse(self, rows: Mask, name: str, column: Labels, which: str, remedy: str) -> None:
        """Report bad cells once for the column, since one cause has as a rule spoiled them all."""
        if (bad := np.flatnonzero(rows)).size:
            row, more = int(bad[0]), len(bad) - 1
            cause = f"{name} is {quoted(column.at(row))}, which {which}."
            cause += f" So it is in {more:,} more of the rows." if more else ""
            self.errors.add(self.source.at(int(self.lines[row])), cause, remedy)

    def assume(self, sentence: str, *, for_replay: bool = False) -> None:
        assumptions = self.replay_assumptions if for_replay else self.assumptions
        assumptions.append(f"{self.source.name}: {sentence}")


def read_columns(export: Export, source: Source, errors: Diagnostics) -> Columns:
    names, width = export.names, len(export.names)
    firsts = (next((name for name in each if name in names), None) for each in ALTERNATIVES)
    encoders = {
        name: HashEncoder() if name in _HIGH_CARDINALITY else DictionaryEncoder()
        for name in firsts
        if name
    }
    times = {name: array("d") for name in TIMES if name in names}
    ids, lines, stamps = HashEncoder(), array("q"), Timestamps()
    has_rows = False
    for batch_lines, batch_ids, cells in _batches(export):
        has_rows = True
        lines.extend(batch_lines)
        ids.add(batch_ids)
        for name, encoder in encoders.items():
            encoder.add(cells[names.index(name) :: width])
        for name, column in times.items():
            column.frombytes(stamps.read(cells[names.index(name) :: width]).tobytes())
    if has_rows and not lines:
        cause = "this export holds only job steps, such as 5.batch, and no jobs. -X gives those."
        raise InputError.of(cause, EXPORT_AGAIN, source.at())
    texts = {"JobID": ids.labels()} | {name: encoders.pop(name).labels() for name in list(encoders)}
    moments = {name: np.asarray(column) for name, column in times.items()}
    columns = Columns(source, errors, np.asarray(lines), texts, moments, stamps.unix, export.by_end)
    _resolve_deferred_times(columns, stamps)
    return columns


def _batches(export: Export) -> Iterator[tuple[Iterable[int], list[str], list[str]]]:
    """Yield batches of jobs: their lines, their ids, and all their cells, row after row."""
    finder = JobFinder(export.names)
    while batch := list(islice(export.rows, _BATCH)):
        lines, rows = zip(*batch, strict=True)
        ids = finder.ids(lines, rows)
        cells: list[str] = []
        for row in compress(rows, ids):
            cells += row
        yield compress(lines, ids), list(filter(None, ids)), cells


class DictionaryEncoder:
    """Encodes a column with few distinct values, such as users or states."""

    def __init__(self) -> None:
        self._known: dict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")

    def add(self, cells: Sequence[str]) -> None:
        _append(self._codes, list(map(self._known.__getitem__, cells)))

    def labels(self) -> Labels:
        return _trimmed(Labels(np.array(self._codes, dtype=np.int64), list(self._known)))


class HashEncoder:
    """Encodes a column with many distinct values, such as ids or names.

    A dictionary of a million entries would miss the processor's cache at every turn. So cells are
    told apart by their hashes, of which two in a million agree once in 37 million logs.
    """

    def __init__(self) -> None:
        self._batches: list[str] = []
        self._hashes = array("q")

    def add(self, cells: Sequence[str]) -> None:
        if cells:
            self._batches.append("\0".join(cells))  # No source holds a NUL.
            _append(self._hashes, list(map(hash, cells)))

    def labels(self) -> Labels:
        _, firsts, inverse = np.unique(np.array(self._hashes), True, True)
        is_first = np.zeros(len(inverse), dtype=np.bool_)
        is_first[firsts] = True
        wanted = iter(is_first.tolist())
        values = [text for batch in self._batches for text in compress(batch.split("\0"), wanted)]
        return _trimmed(Labels((np.cumsum(is_first) - 1)[firsts][inverse], values))


def _append(column: "array[int]", numbers: list[int]) -> None:
    """Append numbers to an array. `fromlist` takes about twice as long."""
    column.frombytes(struct.pack(f"{len(numbers)}{column.typecode}", *numbers))


def _trimmed(column: Labels) -> Labels:
    trimmed = list(map(str.strip, column.values))
    return column if trimmed == column.values else Labels.of(trimmed)[column.codes]


class JobFinder:
    """Tells jobs from their steps, which hold nothing of their own."""

    def __init__(self, names: Sequence[str]) -> None:
        self._id = next((names.index(n) for n in ("JobID", "JobIDRaw") if n in names), None)
        self._raw = names.index("JobIDRaw") if "JobIDRaw" in names else None
        self._owners = [names.index(name) for name in _EMPTY_FOR_STEPS if name in names]
        self._last = ""

    def ids(self, lines: Sequence[int], rows: Sequence[Sequence[str]]) -> list[str]:
        """Return each row's job id, or else its line number. For a step it is empty."""
        if self._id is not None and self._owners:
            column, owner = self._id, self._owners[0]
            ids = [cells[column] if cells[owner] else "" for cells in rows]
            if all(ids) and _PLAIN_IDS.fullmatch("\0".join(ids)):
                self._last = ids[-1]
                return ids
        return list(map(self._id_of, lines, rows))

    def _id_of(self, line: int, cells: Sequence[str]) -> str:
        job = "" if self._id is None else cells[self._id].strip()
        if self._raw is not None and job.endswith("+"):
            job = cells[self._raw]
        owned = bool("".join([cells[owner] for owner in self._owners]).strip())
        if "." in job and not (owned and (_SAVED_AS_NUMBER.fullmatch(job) or "[" in job)):
            return ""
        # The point may be lost: fixed width cuts it off, and a spreadsheet saves `4.0` as `4`.
        if self._owners and not owned and (job in ("", self._last) or _MANGLED_STEP.search(job)):
            return ""
        if not job.isdigit() and (number := _SAVED_AS_NUMBER.fullmatch(job)) and number[1]:
            job = re.sub(r"\D", "", number[1])
        self._last = job
        return job or str(line)


class Timestamps:
    """Parses sacct's own two forms at once, and defers others until the file has been seen."""

    def __init__(self) -> None:
        self._others: dict[str, int] = defaultdict(count(1).__next__)
        self.unix = False
        """True if they are Unix times, which know nothing of daylight saving."""

    def read(self, cells: Sequence[str]) -> Floats:
        """Parse a batch. A deferred cell is given as its number among `others`, negated."""
        values = np.full(len(cells), -1.0)
        with suppress(ValueError):  # Not ASCII, or the 30th of February.
            texts = np.array(cells, dtype=f"S{len(_ISO) + 1}")
            shapes = np.frombuffer(texts.tobytes().translate(_AS_ZEROS), dtype=texts.dtype)
            local, unix = shapes == _ISO, shapes == _UNIX
            values[local] = texts[local].astype("datetime64[s]").astype(np.int64)
            values[unix] = texts[unix].astype(np.int64)
            self.unix |= bool(unix.any())
        for row in np.flatnonzero(values <= 0).tolist():
            values[row] = -self._others[cells[row]]
        return values

    @property
    def others(self) -> list[str]:
        return list(self._others)

    def readings(self) -> dict[str, Floats]:
        """Parse the deferred cells in each order. NaN is no time, and `UNREADABLE` an error."""
        dates, seconds = [], []
        for text in map(str.strip, self._others):
            match = _DATE_AND_TIME.fullmatch(text)
            dates.append(match["date"] if match else "")
            seconds.append(_time_of_day(match) if match else _time_as_number(text))
        days = Labels.of(dates)
        midnights = {
            order: np.array([_midnight(date, order) if date else 0.0 for date in days.values])
            for order in _ORDERS
        }
        return {order: each[days.codes] + seconds for order, each in midnights.items()}


def _time_as_number(text: str) -> float:
    if text.lower() in _NO_TIME:
        return math.nan
    if _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400)
    if match := _EPOCH.fullmatch(text):
        return float(re.sub(r"\D", "", match[1]))
    return float(text) if re.fullmatch(r"[0-9]{9}", text) else UNREADABLE


def _time_of_day(match: re.Match[str]) -> float:
    """Return the seconds from midnight in UTC, or `UNREADABLE`."""
    hour, minute, second = int(match["hour"]), int(match["minute"]), int(match["second"] or 0)
    if half := match["half"]:
        if hour > 12 and (hour > 23 or half.upper() == "AM"):
            return UNREADABLE
        hour = hour % 12 + 12 * (half.upper() == "PM")
    if hour > 23 or minute > 59 or second > 59:
        return UNREADABLE
    offset = int(match["zone_hours"] or 0) * 3600 + int(match["zone_minutes"] or 0) * 60
    return hour * 3600 + minute * 60 + second + (offset if match["sign"] == "-" else -offset)


def _midnight(text: str, order: str) -> float:
    """Return the start of a date, read strictly in the given order, or `UNREADABLE`.

    dateutil's own parser would reorder the parts of a single date, and guess its century by today's
    date. Here the whole file decides the order, and two-digit years are those of POSIX.
    """
    from dateutil.parser import parserinfo

    try:
        first, middle, last = _DATE_PART.findall(text.lower())
        if len(first) == 4 or (order == "year" and len(last) < 4 and (first + middle).isdecimal()):
            year, month, day = first, middle, last
        elif first.isalpha() or (order == "month" and middle.isdecimal()):
            month, day, year = first, middle, last
        else:
            day, month, year = first, middle, last
        number = parserinfo().month(month) or int(month)
        form = "%y %m %d" if len(year) == 2 else "%Y %m %d"
        date = datetime.strptime(f"{year} {number} {day}", form).replace(tzinfo=UTC)
    except ValueError:
        return UNREADABLE
    if date.year < 1900:
        return UNREADABLE
    midnight = date.timestamp()
    # Some tools write "never" as the first moment of 1970, in their own zone.
    return midnight if midnight > 0 else math.nan


def _resolve_deferred_times(columns: Columns, stamps: Timestamps) -> None:
    """Fill in the deferred times, now that the file can show whether 03/04 is in March."""
    texts, readings = stamps.others, stamps.readings()
    order = min(readings, key=lambda order: _implausibility(readings[order]))
    meanings = readings[order]
    differing = np.zeros(len(texts), dtype=np.bool_)
    for other in readings.values():
        if UNREADABLE not in other:
            differing |= (other != meanings) & ~np.isnan(meanings)
    if differing.any():
        columns.assume(
            f"dates like {quoted(texts[differing.argmax()])} are read with the {order} first,"
            " which makes the log no longer than another order would."
        )
    for name, values in columns.times.items():
        deferred = values < 0
        codes = np.where(deferred, -values - 1, 0).astype(np.int64)
        values[deferred] = meanings[codes[deferred]]
        which = "is not a date with a time of day"
        columns.refuse(values == UNREADABLE, name, Labels(codes, texts), which, EXPORT_AGAIN)
        values[values == UNREADABLE] = np.nan


def _implausibility(meanings: Floats) -> tuple[int, float]:
    known = meanings[np.isfinite(meanings)]
    return int((meanings == UNREADABLE).sum()), float(np.ptp(known)) if known.size else 0
