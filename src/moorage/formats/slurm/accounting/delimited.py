"""The rows of `sacct -P` or `-p`, as it wrote them or as a spreadsheet saved them again."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from moorage.formats.complaints import Complaints
from moorage.formats.slurm.accounting.alignment import Aligner
from moorage.formats.slurm.accounting.fields import FREE_TEXT, Row, field_name
from moorage.formats.source import Source
from moorage.model.wording import plural

_OF_SPREADSHEETS = (",", ";", "\t")
_MOST_LINES = 500
"""Of one row."""
_MOST_STRAY = 200
"""Delimiters within the cells of a row of several lines."""


def unwrapped(source: Source, head: list[str], delimiter: str) -> Source:
    """Undo a spreadsheet that did not know the delimiter: it pads rows, or quotes them.

    `head` begins with the header.
    """
    outer = head[0][-1]
    if delimiter in _OF_SPREADSHEETS:
        return source
    if outer not in _OF_SPREADSHEETS:
        if not any(line.count('"') == 2 and line[0] == line[-1] == '"' for line in head):
            return source
        outer = ","
    rows = (_csv_cells(line, outer) or [line] for line in source.lines())
    text = "".join(outer.join(row).rstrip(outer + "\r\n") + "\n" for row in rows)
    return replace(source, data=text.encode())


def _csv_cells(text: str, delimiter: str) -> list[str] | None:
    """If it has quotes that can be read as CSV. To sacct they are characters like any other."""
    if '"' in text and len(delimiter) == 1:
        with suppress(csv.Error):
            return next(csv.reader([text], delimiter=delimiter, strict=True))
    return None


class Delimited:
    def __init__(
        self, source: Source, names: tuple[str, ...], delimiter: str, errors: Complaints
    ) -> None:
        self._source, self._delimiter, self._errors = source, delimiter, errors
        self._width = len(names)
        while not names[-1] and len(names) > 1:
            names = names[:-1]
        self._names = names
        self._aligner = Aligner(names, delimiter)

    def rows(self, above: int) -> Iterator[Row]:
        """Nearly all are plain. A run of lines that are not is puzzled over together."""
        delimiter, width = self._delimiter, self._width
        witness, is_in_place = self._aligner.witness, self._aligner.is_in_place
        quotes = delimiter in _OF_SPREADSHEETS or '"' in self._source.head[max(above - 1, 0)]
        held: Row | None = None
        odd: list[tuple[int, str]] = []
        for number, whole in islice(enumerate(self._source.lines(), start=1), above, None):
            line = whole.rstrip("\r\n")
            cells = line.split(delimiter)
            if len(cells) != width or not is_in_place(cells[witness]) or (quotes and '"' in line):
                cells = [] if self._breaks_off(line) else self.cells_of(line) or []
                if not cells:
                    odd.append((number, line))
                    continue
            if odd and not self._aligner.may_begin(cells):
                odd.append((number, line))
                continue
            if odd:
                yield from self._joined(held, odd)
                odd.clear()
            elif held:
                yield held
            held = number, cells
        yield from self._joined(held, odd)

    def cells_of(self, text: str) -> list[str] | None:
        """None unless the text is one whole row."""
        cells = self._split(text)
        if len(cells) == self._width and self._aligner.is_in_place(cells[self._aligner.witness]):
            return cells
        named = len(self._names)
        if len(cells) < named:
            return None
        # `-p` ends a row with the delimiter, and a spreadsheet pads it to the longest.
        for kept in range(max(len(cells) - (self._width - named), named), len(cells) + 1):
            if not "".join(cells[kept:]).strip() and (row := self._aligner.align(cells[:kept])):
                return row + [""] * (self._width - named)
        return None

    def _breaks_off(self, text: str) -> bool:
        """Whether it ends within a spreadsheet's quotes, as where a cell holds a newline."""
        if self._delimiter not in _OF_SPREADSHEETS or text.count('"') % 2 == 0:
            return False
        return _csv_cells(text, self._delimiter) is None and bool(
            _csv_cells(text + '"', self._delimiter)
        )

    def _split(self, text: str) -> list[str]:
        return _csv_cells(text, self._delimiter) or text.split(self._delimiter)

    def _joined(self, held: Row | None, lines: list[tuple[int, str]]) -> Iterator[Row]:
        """The row above these lines, and those among them that have a newline in a cell."""
        first, rest = 0, []
        while first < len(lines):
            number, text = lines[first]
            below = range(first + 1, min(first + _MOST_LINES, len(lines)))
            row, taken = self._row_from(text, (lines[each][1] for each in below))
            if not row and held and self._carries_on(text):
                rest.append(text)
            elif row := row or self._as_it_stands(text, number):
                yield from self._completed(held, rest)
                held, rest = (number, row), []
            first += taken
        yield from self._completed(held, rest)

    def _carries_on(self, text: str) -> bool:
        """A row looks whole too early if nothing with a shape follows its broken cell."""
        cells = self._split(text)
        is_row = len(cells) == self._width or self._aligner.may_begin(cells)
        return not is_row and not FREE_TEXT.isdisjoint(self._names[self._aligner.witness :])

    def _completed(self, held: Row | None, rest: list[str]) -> Iterator[Row]:
        """Without a delimiter, the rest cannot be told from a prompt, and moves no cell."""
        if held and self._delimiter in "".join(rest):
            text = "\n".join([self._delimiter.join(held[1]), *rest])
            yield held[0], self.cells_of(text) or held[1]
        elif held:
            yield held

    def _row_from(self, text: str, below: Iterator[str]) -> tuple[list[str] | None, int]:
        """The row that the text makes up with the next few lines, and how many lines it has."""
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
            if not self._breaks_off(text) and (row := self.cells_of(text)):
                cells = zip(self._names, row, strict=False)
                if all(name in FREE_TEXT for name, cell in cells if "\n" in cell):
                    return row, taken
        return None, 1

    def _as_it_stands(self, text: str, number: int) -> list[str] | None:
        """A row with the right number of cells is passed on, and the cell at fault is named."""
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
