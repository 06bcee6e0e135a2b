"""An export's jobs as columns. Text is held as codes, so each distinct cell is parsed once.

Turns a column of text into codes, one batch of cells after another.

Tells jobs from their steps, which hold nothing of their own.

Points in time, as sacct prints them and as spreadsheets print them again.

A time without a zone becomes the seconds that it would be in UTC.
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


class FewValues:
    """For users, states and the like."""

    def __init__(self) -> None:
        self._known: dict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")

    def add(self, cells: Sequence[str]) -> None:
        _append(self._codes, list(map(self._known.__getitem__, cells)))

    def labels(self) -> Labels:
        return _trimmed(Labels(np.array(self._codes, dtype=np.int64), list(self._known)))


class ManyValues:
    """For numbers and names. A dictionary of a million misses the processor's cache at every turn.

    Cells are told apart by their hashes, of which two in a million agree once in 37 million logs.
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
    """`fromlist` takes about twice as long."""
    column.frombytes(struct.pack(f"{len(numbers)}{column.typecode}", *numbers))


def _trimmed(column: Labels) -> Labels:
    trimmed = list(map(str.strip, column.values))
    return column if trimmed == column.values else Labels.of(trimmed)[column.codes]


_OF_JOBS_ONLY = ("User", "Partition", "Timelimit", "TimelimitRaw")
_SAVED_AS_NUMBER = re.compile(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]0+)?|\d[.,]\d+E\+\d+")
_SPOILED_STEP = re.compile(r"^\d+,\d+$|\+$")
_PLAIN_IDS = re.compile(r"[0-9_\0]*")


class JobFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._id = next((names.index(n) for n in ("JobID", "JobIDRaw") if n in names), None)
        self._raw = names.index("JobIDRaw") if "JobIDRaw" in names else None
        self._owners = [names.index(name) for name in _OF_JOBS_ONLY if name in names]
        self._last = ""

    def ids(self, lines: Sequence[int], rows: Sequence[Sequence[str]]) -> list[str]:
        """Each row's job number, or else its line. It is empty for a step."""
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
        if self._owners and not owned and (job in ("", self._last) or _SPOILED_STEP.search(job)):
            return ""
        if not job.isdigit() and (number := _SAVED_AS_NUMBER.fullmatch(job)) and number[1]:
            job = re.sub(r"\D", "", number[1])
        self._last = job
        return job or str(line)


UNREADABLE = math.inf

_NO_TIME = frozenset(["", "0", "unknown", "none", "n/a", "na", "nan", "nat", "null", "(null)"])
_DATE = re.compile(
    r"(\d{1,4})[-/.] ?(\d{1,2})[-/.] ?(\d{1,4})\.?[T ,]+"
    r"(\d{1,2})[:.](\d\d)(?:[:.](\d\d)(?:[.,]\d+)?)?\s*([AP]M)?"
    r"\s*(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_NAMED_MONTH = re.compile(
    r"(?:(\d\d?)[- ])?([a-z]{3})[a-z.]*[- ](?(1)|(\d\d?),? )(\d{4}|\d\d)(,? .*)", re.IGNORECASE
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH = re.compile(r"(\d(?:\D?\d{3}){3})(?:[.,]0*)?", re.ASCII)
_SERIAL = re.compile(r"[3-6]\d{4}[.,]\d+", re.ASCII)
_SERIAL_OF_1970 = 25_569
_ISO, _UNIX = b"0000-00-00T00:00:00", b"0000000000"
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Timestamps:
    """Reads sacct's own two forms at once. Others wait until the whole file has been seen."""

    def __init__(self) -> None:
        self._others: dict[str, int] = defaultdict(count(1).__next__)
        self.unix = False
        """Whether they are Unix times, which know nothing of daylight saving."""

    def read(self, cells: Sequence[str]) -> Floats:
        """A cell that has to wait is given as its number among `others`, negated."""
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

    def meanings(self, *, day_first: bool) -> Floats:
        """Of `others`: NaN for no time, or `UNREADABLE`."""
        return np.array([_meaning(text.strip(), day_first) for text in self._others], dtype=float)


def _meaning(text: str, day_first: bool) -> float:
    if match := _DATE.fullmatch(_month_as_number(text)):
        try:
            return _of_date(match, day_first)
        except ValueError:
            return UNREADABLE
    if text.lower() in _NO_TIME:
        return math.nan
    if _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400)
    if match := _EPOCH.fullmatch(text):
        return float(re.sub(r"\D", "", match[1]))
    return float(text) if re.fullmatch(r"[0-9]{9}", text) else UNREADABLE


def _month_as_number(text: str) -> str:
    """`13-Jun-25 8:00` and `June 13, 2025 8:00` become `2025-6-13 8:00`."""
    match = _NAMED_MONTH.fullmatch(text)
    if not match or match[2].lower() not in _MONTHS:
        return text
    year = match[4] if len(match[4]) == 4 else "20" + match[4]
    return f"{year}-{_MONTHS.index(match[2].lower()) + 1}-{match[1] or match[3]}{match[5]}"


def _of_date(match: re.Match[str], day_first: bool) -> float:
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    if len(match[1]) < 4:
        day, month, year = (year, month, day) if day_first else (month, year, day)
        year += 2000 if year < 100 else 0
    if match[7]:
        hour = hour % 12 + 12 * (match[7].upper() == "PM")
    ahead = int(match[9] or 0) * 3600 + int(match[10] or 0) * 60
    moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    # Some tools write "never" as the first moment of 1970, in their own zone.
    return moment - (-ahead if match[8] == "-" else ahead) if moment > 86_400 else math.nan


_T = TypeVar("_T")

_BATCH = 256
"""Rows that are turned into columns at once. Few enough to stay in the processor's cache."""
_VARIED = ("JobName", "NodeList", "Elapsed", "ElapsedRaw")


@dataclass(frozen=True)
class Records:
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
        """The first of these columns that is there, or else empty cells."""
        found = (self.texts[name] for name in names if name in self.texts)
        return next(found, None) or Labels.repeat("", len(self))

    def parsed(self, parse: Callable[[str], _T], *names: str) -> tuple[list[_T], Ints]:
        """What the distinct cells mean, and their codes. One that is refused counts as empty."""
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
        """Once for the column: what spoiled one cell has as a rule spoiled them all."""
        if (spoiled := np.flatnonzero(rows)).size:
            row, more = int(spoiled[0]), len(spoiled) - 1
            cause = f"{name} is {quoted(column.at(row))}, which {which}."
            cause += f" So it is in {more:,} more of the rows." if more else ""
            self.errors.add(self.source.at(int(self.lines[row])), cause, remedy)

    def assume(self, sentence: str, *, for_replay: bool = False) -> None:
        said = self.replay_assumptions if for_replay else self.assumptions
        said.append(f"{self.source.name}: {sentence}")


def gather(export: Export, source: Source, errors: Diagnostics) -> Records:
    names, width = export.names, len(export.names)
    firsts = (next((name for name in each if name in names), None) for each in ALTERNATIVES)
    coders = {name: ManyValues() if name in _VARIED else FewValues() for name in firsts if name}
    times = {name: array("d") for name in TIMES if name in names}
    ids, lines, stamps = ManyValues(), array("q"), Timestamps()
    has_rows = False
    for batch_lines, batch_ids, cells in _batches(export):
        has_rows = True
        lines.extend(batch_lines)
        ids.add(batch_ids)
        for name, coder in coders.items():
            coder.add(cells[names.index(name) :: width])
        for name, column in times.items():
            column.frombytes(stamps.read(cells[names.index(name) :: width]).tobytes())
    if has_rows and not lines:
        cause = "this export holds only job steps, such as 5.batch, and no jobs. -X gives those."
        raise InputError.of(cause, EXPORT_AGAIN, source.at())
    texts = {"JobID": ids.labels()} | {name: coders.pop(name).labels() for name in list(coders)}
    moments = {name: np.asarray(column) for name, column in times.items()}
    records = Records(source, errors, np.asarray(lines), texts, moments, stamps.unix, export.by_end)
    _settle_times(records, stamps)
    return records


def _batches(export: Export) -> Iterator[tuple[Iterable[int], list[str], list[str]]]:
    """The lines and the ids of some jobs, and all their cells, row after row."""
    finder = JobFinder(export.names)
    while batch := list(islice(export.rows, _BATCH)):
        lines, rows = zip(*batch, strict=True)
        ids = finder.ids(lines, rows)
        cells: list[str] = []
        for row in compress(rows, ids):
            cells += row
        yield compress(lines, ids), list(filter(None, ids)), cells


def _settle_times(records: Records, stamps: Timestamps) -> None:
    """Put in the cells that had to wait, now that the file can show whether 03/04 is in March."""
    texts = stamps.others
    readings = [stamps.meanings(day_first=first) for first in (True, False)]
    meanings = min(readings, key=_implausibility)
    differing = np.flatnonzero((readings[0] != readings[1]) & ~np.isnan(meanings))
    if differing.size and UNREADABLE not in np.concatenate(readings):
        first = "day" if meanings is readings[0] else "month"
        records.assume(
            f"dates like {quoted(texts[differing[0]])} are read with the {first} first,"
            " which makes the log no longer than the other way would."
        )
    for name, values in records.times.items():
        waited = values < 0
        codes = np.where(waited, -values - 1, 0).astype(np.int64)
        values[waited] = meanings[codes[waited]]
        which = "is not a date with a time of day"
        records.refuse(values == UNREADABLE, name, Labels(codes, texts), which, EXPORT_AGAIN)
        values[values == UNREADABLE] = np.nan


def _implausibility(meanings: Floats) -> tuple[int, float]:
    known = meanings[np.isfinite(meanings)]
    return int((meanings == UNREADABLE).sum()), float(np.ptp(known)) if known.size else 0
