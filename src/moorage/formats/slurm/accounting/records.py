"""An export's jobs as columns. Text is held as codes, so each distinct cell is parsed once."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import TypeVar

import numpy as np

from moorage.formats.complaints import Complaints, quoted
from moorage.formats.slurm.accounting.coding import FewValues, ManyValues
from moorage.formats.slurm.accounting.fields import ALTERNATIVES, EXPORT_AGAIN, TIMES, Export
from moorage.formats.slurm.accounting.steps import JobFinder
from moorage.formats.slurm.accounting.timestamps import UNREADABLE, Timestamps
from moorage.formats.source import Source
from moorage.model.errors import InputError
from moorage.model.history import Floats, Ints, Labels, Mask

_T = TypeVar("_T")

_BATCH = 256
"""Rows that are turned into columns at once. Few enough to stay in the processor's cache."""
_VARIED = ("JobName", "NodeList", "Elapsed", "ElapsedRaw")


@dataclass(frozen=True)
class Records:
    source: Source
    errors: Complaints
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


def gather(export: Export, source: Source, errors: Complaints) -> Records:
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
