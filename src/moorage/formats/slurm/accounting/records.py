"""An export's jobs as columns. Text is held as codes, so each distinct cell is parsed once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TypeVar

import numpy as np

from moorage.formats.complaints import Complaints, quoted
from moorage.formats.slurm.accounting.fields import ALTERNATIVES, EXPORT_AGAIN, TIMES, Export, Row
from moorage.formats.slurm.accounting.timestamps import UNREADABLE, Timestamps
from moorage.formats.source import Source
from moorage.model.history import Floats, Ints, Labels, Mask

_T = TypeVar("_T")

_BATCH = 512
"""Rows that are turned into columns at once. Few enough to stay in the processor's cache."""
_OF_JOBS_ONLY = ("User", "Partition", "Timelimit", "TimelimitRaw")
_SAVED_AS_NUMBER = re.compile(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]0+)?|\d[.,]\d+E\+\d+")
_SPOILED_STEP = re.compile(r"^\d+,\d+$|\+$")


@dataclass(frozen=True)
class Records:
    source: Source
    errors: Complaints
    lines: Ints
    texts: Mapping[str, Labels]
    times: dict[str, Floats]
    unix: bool
    by_end: bool
    assumptions: list[str] = field(default_factory=list)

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

    def assume(self, sentence: str) -> None:
        self.assumptions.append(f"{self.source.name}: {sentence}")


def gather(export: Export, source: Source, errors: Complaints) -> Records:
    at = {name: export.names.index(name) for name in export.names}
    firsts = (next((name for name in names if name in at), None) for names in ALTERNATIVES)
    seen = {name: defaultdict[str, int](count().__next__) for name in ("JobID", *firsts) if name}
    codes: dict[str, list[Ints]] = {name: [] for name in (*seen, "line")}
    times: dict[str, list[Floats]] = {name: [] for name in TIMES if name in at}
    stamps, jobs = Timestamps(), _without_steps(export.rows, at)
    while batch := list(islice(jobs, _BATCH)):
        lines, ids, rows = zip(*batch, strict=True)
        cells = dict(zip(export.names, zip(*rows, strict=False), strict=False)) | {"JobID": ids}
        codes["line"].append(np.array(lines))
        for name, known in seen.items():
            coded = map(known.__getitem__, cells[name])
            codes[name].append(np.fromiter(coded, np.int64, len(batch)))
        for name, pieces in times.items():
            pieces.append(stamps.read(cells[name]))
    texts = {name: _labels(_whole(codes.pop(name)), list(seen.pop(name))) for name in list(seen)}
    columns = {name: np.concatenate([np.empty(0), *pieces]) for name, pieces in times.items()}
    records = Records(
        source, errors, _whole(codes["line"]), texts, columns, stamps.unix, export.by_end
    )
    _settle_times(records, stamps)
    return records


def _whole(pieces: list[Ints]) -> Ints:
    return np.concatenate([np.empty(0, dtype=np.int64), *pieces])


def _labels(codes: Ints, values: list[str]) -> Labels:
    if all(value == value.strip() for value in values):
        return Labels(codes, values)
    return Labels.of(map(str.strip, values))[codes]


def _without_steps(
    rows: Iterator[Row], at: Mapping[str, int]
) -> Iterator[tuple[int, str, Sequence[str]]]:
    """Each job's line, id and cells."""
    column, raw = at.get("JobID", at.get("JobIDRaw")), at.get("JobIDRaw")
    owners = [at[name] for name in _OF_JOBS_ONLY if name in at]
    last = ""
    for line, cells in rows:
        job = "" if column is None else cells[column]
        if raw is not None and job.endswith("+"):
            job = cells[raw]
        if not (job.isdigit() and owners and cells[owners[0]]):
            owned = any(cells[owner].strip() for owner in owners)
            if _is_step(job, last, owned=owned if owners else None):
                continue
            job = _as_sacct_wrote(job) or str(line)
        last = job
        yield line, job, cells


def _is_step(job: str, last: str, *, owned: bool | None) -> bool:
    """A step's id has a point. Where that is lost, it shows by having no user and no partition."""
    if "." in job and not (owned and (_SAVED_AS_NUMBER.fullmatch(job) or "[" in job)):
        return True
    # Fixed width cuts `1234567890_1.batch`, and a spreadsheet saves `4.0` as `4` or `4,0`.
    return owned is False and (job in ("", last) or bool(_SPOILED_STEP.search(job)))


def _as_sacct_wrote(job: str) -> str:
    match = _SAVED_AS_NUMBER.fullmatch(job)
    return re.sub(r"\D", "", match[1]) if match and match[1] else job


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
