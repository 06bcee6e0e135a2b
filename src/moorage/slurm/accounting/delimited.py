"""Splits the rows of `sacct -P` or `-p`, as sacct wrote them or a spreadsheet saved them.

sacct escapes nothing, so a row may have too many cells, or several lines.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.model.wording import plural
from moorage.slurm.accounting.cells import FREE_TEXT, TIMES, Row, field_name

_NUMBER = r"[0-9.,]*[KM]?"
_DURATION = r"[0-9:.,\-]*(?: [AP]M)?|UNLIMITED|Partition_Limit|INVALID"
_TIME = r"[0-9][0-9\-/.,:+ TAPMZ]{7,}|(?:[0-9]+[- ])?[A-Z][a-z]+[- ][0-9][0-9,: APM]{7,}"
_HOSTS = r"[A-Za-z](?>[\w.\-]|\[[0-9,\-]*\])++"
_SHAPES = {
    **dict.fromkeys(TIMES, rf"{_TIME}|Unknown|None|0|"),
    **dict.fromkeys(("NCPUS", "AllocCPUS"), r"[0-9]" + _NUMBER),
    **dict.fromkeys(("ReqCPUS", "NNodes", "AllocNodes", "UID"), _NUMBER),
    **dict.fromkeys(("Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"), _DURATION),
    **dict.fromkeys(("JobID", "JobIDRaw"), r"[0-9][\w.,+]*(?:\[[^\]]*(?:\]|\.\.\.))?"),
    **dict.fromkeys(("AllocTRES", "ReqTRES"), r"(?>[^=,]+=[^=,]*(?:,|$))*+"),
    **dict.fromkeys(("Suspended", "SystemCPU", "TotalCPU", "UserCPU", "CPUTime"), _DURATION),
    **dict.fromkeys(("GID", "Priority", "NTasks", "WCKeyID", "CPUTimeRAW"), _NUMBER),
    "User": r"[^\s\"'=]*",
    "State": r"[A-Z_]+(?: by -?[0-9]+)?",
    "ExitCode": r"[0-9:.,]*(?: [AP]M)?",
    "ReqMem": r"[0-9.,]*[KMGTP]?[cn?]?",
    "NodeList": rf"[^\[\]=,]*|{_HOSTS}(?>,{_HOSTS})*+",
}
_TESTS = {name: re.compile(shape).fullmatch for name, shape in _SHAPES.items()}
_NEVER_EMPTY = frozenset({"State", "JobID", "JobIDRaw", *TIMES})
_LISTS = ("JobID", "Flags", "AllocGRES", "ReqGRES", "Licenses", "Reason")
_BY_LIKELIHOOD = (
    {"SubmitLine"},
    {"JobName"},
    {"Comment", "AdminComment", "Constraints"},
    FREE_TEXT,
)
"""Where shapes leave it open, a stray delimiter goes to the first of these that can hold it."""
_MOST_STEPS = 100_000

_SPREADSHEET_DELIMITERS = (",", ";", "\t")
_MOST_LINES = 500
"""The most lines that one row may have."""
_MOST_STRAY = 200
"""The most delimiters within the cells of a row that has several lines."""


class Delimited:
    """Reads the rows of a delimited export."""

    def __init__(
        self, source: Source, names: tuple[str, ...], delimiter: str, errors: Diagnostics
    ) -> None:
        self._source, self._delimiter, self._errors = source, delimiter, errors
        self._width = len(names)
        while not names[-1] and len(names) > 1:
            names = names[:-1]
        self._names = names
        self._aligner = Aligner(names, delimiter)

    def rows(self, above: int) -> Iterator[Row]:
        """Yield the rows after line `above`. Consecutive irregular lines are resolved together."""
        delimiter, width = self._delimiter, self._width
        anchor, is_in_place = self._aligner.anchor, self._aligner.is_in_place
        quotes = delimiter in _SPREADSHEET_DELIMITERS or '"' in self._source.head[max(above - 1, 0)]
        previous: Row | None = None
        irregular: list[tuple[int, str]] = []
        for number, whole in islice(enumerate(self._source.lines(), start=1), above, None):
            line = whole.rstrip("\r\n")
            cells = line.split(delimiter)
            if len(cells) != width or not is_in_place(cells[anchor]) or (quotes and '"' in line):
                cells = [] if self._ends_in_quotes(line) else self.cells_of(line) or []
                if not cells:
                    irregular.append((number, line))
                    continue
            if irregular and not self._aligner.may_begin(cells):
                irregular.append((number, line))
                continue
            if irregular:
                yield from self._joined(previous, irregular)
                irregular.clear()
            elif previous:
                yield previous
            previous = number, cells
        yield from self._joined(previous, irregular)

    def cells_of(self, text: str) -> list[str] | None:
        """Return the cells of the text, or None unless it is one whole row."""
        cells = self._split(text)
        if len(cells) == self._width and self._aligner.is_in_place(cells[self._aligner.anchor]):
            return cells
        named = len(self._names)
        if len(cells) < named:
            return None
        # `-p` ends a row with the delimiter, and a spreadsheet pads it to the longest.
        for kept in range(max(len(cells) - (self._width - named), named), len(cells) + 1):
            if not "".join(cells[kept:]).strip() and (row := self._aligner.align(cells[:kept])):
                return row + [""] * (self._width - named)
        return None

    def _ends_in_quotes(self, text: str) -> bool:
        """True if the text ends within a spreadsheet's quotes, as where a cell holds a newline."""
        if self._delimiter not in _SPREADSHEET_DELIMITERS or text.count('"') % 2 == 0:
            return False
        return _csv_cells(text, self._delimiter) is None and bool(
            _csv_cells(text + '"', self._delimiter)
        )

    def _split(self, text: str) -> list[str]:
        return _csv_cells(text, self._delimiter) or text.split(self._delimiter)

    def _joined(self, previous: Row | None, lines: list[tuple[int, str]]) -> Iterator[Row]:
        """Yield the row above these lines, and the rows that the lines make up."""
        first, rest = 0, []
        while first < len(lines):
            number, text = lines[first]
            below = range(first + 1, min(first + _MOST_LINES, len(lines)))
            row, taken = self._row_from(text, (lines[each][1] for each in below))
            if not row and previous and self._continues_row(text):
                rest.append(text)
            elif row := row or self._single_line_row(text, number):
                yield from self._completed(previous, rest)
                previous, rest = (number, row), []
            first += taken
        yield from self._completed(previous, rest)

    def _continues_row(self, text: str) -> bool:
        """True if the line is the rest of the row above.

        A row looks whole too early if nothing with a shape follows its broken cell.
        """
        cells = self._split(text)
        is_row = len(cells) == self._width or self._aligner.may_begin(cells)
        return not is_row and not FREE_TEXT.isdisjoint(self._names[self._aligner.anchor :])

    def _completed(self, previous: Row | None, rest: list[str]) -> Iterator[Row]:
        """Yield a row with its further lines.

        Lines without a delimiter cannot be told from a prompt, and move no cell, so they are
        dropped.
        """
        if previous and self._delimiter in "".join(rest):
            text = "\n".join([self._delimiter.join(previous[1]), *rest])
            yield previous[0], self.cells_of(text) or previous[1]
        elif previous:
            yield previous

    def _row_from(self, text: str, below: Iterator[str]) -> tuple[list[str] | None, int]:
        """Return the row that the text makes up with the next few lines, and its line count."""
        most, delimiter = self._width + _MOST_STRAY, self._delimiter
        if self._errors.full or not text or FREE_TEXT.isdisjoint(self._names):
            return None, 1
        if delimiter not in text and self._names[0] not in FREE_TEXT:
            return None, 1
        for taken, line in enumerate(below, start=2):
            text += "\n" + line
            own = self._split(line)
            is_row = len(own) == self._width and self._aligner.may_begin(own)
            if is_row or text.count(delimiter) > most:
                break
            if not self._ends_in_quotes(text) and (row := self.cells_of(text)):
                cells = zip(self._names, row, strict=False)
                if all(name in FREE_TEXT for name, cell in cells if "\n" in cell):
                    return row, taken
        return None, 1

    def _single_line_row(self, text: str, number: int) -> list[str] | None:
        """Return a line as a row, or report it.

        A row with the right number of cells is passed on, so that the cell at fault gets named.
        """
        cells = self._split(text)
        header = tuple(map(field_name, cells[: len(self._names)])) == self._names
        if header or not any(map(str.strip, cells[1:])):
            return None  # Files were joined; or this is blank, a prompt, or a message of sacct's.
        if len(cells) == self._width:
            return cells
        if row := self.cells_of(text):
            return row
        has = plural(len(cells), "cell")
        cause = f"this row has {has}, which cannot be matched to the {len(self._names)} columns."
        self._errors.add(self._source.at(number), cause, "Mend or remove it.")
        return None


def unwrapped(source: Source, head: list[str], delimiter: str) -> Source:
    """Undo a spreadsheet that did not know the delimiter: it pads rows, or quotes them.

    `head` begins with the header.
    """
    outer = head[0][-1]
    if delimiter in _SPREADSHEET_DELIMITERS:
        return source
    if outer not in _SPREADSHEET_DELIMITERS:
        if not any(line.count('"') == 2 and line[0] == line[-1] == '"' for line in head):
            return source
        outer = ","
    rows = (_csv_cells(line, outer) or [line] for line in source.lines())
    text = "".join(outer.join(row).rstrip(outer + "\r\n") + "\n" for row in rows)
    return replace(source, data=text.encode())


def _csv_cells(text: str, delimiter: str) -> list[str] | None:
    """Split a line as CSV if it has valid quotes. To sacct, quotes are ordinary characters."""
    if '"' in text and len(delimiter) == 1:
        with suppress(csv.Error):
            return next(csv.reader([text], delimiter=delimiter, strict=True))
    return None


class Aligner:
    """Finds the columns in a row that has too many cells.

    Times, states and numbers have shapes, and stand where the shapes say. What is left over between
    them belongs to the columns that can hold the delimiter.
    """

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._delimiter = delimiter
        self._tests = [_TESTS.get(name) for name in names]
        self._names = names
        self._commas = delimiter == ","
        self._elastic_sets = _elastic_sets(names, commas=self._commas)
        never_empty = [i for i, name in enumerate(names) if name in _NEVER_EMPTY]
        self.anchor = never_empty[-1] if never_empty else 0
        """The last column whose shape shows that those before it are in place."""
        self.is_in_place: Callable[[str], object] = self._tests[self.anchor] or (lambda _: True)

    def may_begin(self, cells: Sequence[str]) -> bool:
        """True if the cells look like the start of a row."""
        test = self._tests[0]
        return bool(test(cells[0].strip())) if test else 2 * len(cells) > len(self._tests)

    def align(self, cells: Sequence[str]) -> list[str] | None:
        """Return one cell for each column, or None if the shapes do not allow it."""
        rows = (self._search(cells, elastic) for elastic in self._elastic_sets)
        return next(filter(None, rows), None)

    def _search(self, cells: Sequence[str], elastic: frozenset[str]) -> list[str] | None:
        row: list[str] = []
        choices = [(0, iter(self._ends(cells, 0, 0, elastic)))]
        failed: set[tuple[int, int]] = set()
        for _ in range(_MOST_STEPS):
            column, (start, ends) = len(row), choices[-1]
            end = next(ends, None)
            if end is None:
                if not row:
                    break
                failed.add((column, start))
                del choices[-1], row[-1]
            elif (column + 1, end) not in failed:
                text, test = self._delimiter.join(cells[start:end]), self._tests[column]
                if test is None or test(text.strip(" ")):
                    row.append(text)
                    if len(row) == len(self._tests):
                        return row
                    choices.append((end, iter(self._ends(cells, column + 1, end, elastic))))
        return None

    def _ends(
        self, cells: Sequence[str], column: int, start: int, elastic: frozenset[str]
    ) -> Iterable[int]:
        """Return where the column may end if it begins at `start`, the likeliest first."""
        name, after = self._names[column], len(self._names) - column - 1
        latest = len(cells) - after
        if self._commas and "TRES" in name:
            ends = range(min(latest, start + max(_pairs(cells[start:]), 1)), start, -1)
        elif self._commas and name == "NodeList":
            ends = range(latest, start, -1)
        elif name in elastic:
            ends = range(start + 1, latest + 1)
        else:
            ends = range(start + 1, min(latest, start + 1) + 1)
        return ends if after else [latest] * (latest in ends)


def _elastic_sets(names: Sequence[str], *, commas: bool) -> list[frozenset[str]]:
    """Return ever larger sets of the columns that may hold the delimiter."""
    elastic, sets = frozenset(_LISTS if commas else ()), []
    # Only a job that never ran has several partitions.
    for more in (*_BY_LIKELIHOOD, {"Partition"} if commas else set[str]()):
        elastic = elastic.union(more)
        sets.append(elastic.intersection(names))
    return list(dict.fromkeys(sets))


def _pairs(cells: Sequence[str]) -> int:
    """Count the cells that can be one list of TRES. The next list begins where a key repeats."""
    keys: set[str] = set()
    for cell in cells:
        key, equals, _ = cell.partition("=")
        if not equals or key in keys:
            break
        keys.add(key)
    return len(keys)
