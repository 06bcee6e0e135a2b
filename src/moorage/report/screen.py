"""Writes lines, wrapped sentences and tables to a terminal, a pipe or a file.

Every command prints through `Screen`. It does not use rich's console and tables, because loading
them adds 22 ms to `moorage status` and `submit` where a bare Python starts in 7 ms, and because
rich's tables shorten or fold the names that users want to paste.
"""

import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, TextIO

from moorage.report.text import plain

GAP = "  "
"""The space between two columns."""

_SGR_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_MIN_WRAP_WIDTH = 24


class Span(NamedTuple):
    """Text with a style, such as `red` or `bold green`."""

    text: str
    style: str = ""


Piece = str | Span


class Screen:
    """A stream of styled text. Control characters are escaped, and no word is ever broken.

    Text is wrapped at `width`. By default that is the terminal's, and a pipe is not wrapped.
    """

    def __init__(self, stream: TextIO, width: int | None = None) -> None:
        self._stream = stream
        self._encoding = stream.encoding or "utf-8"
        self._colored = (
            stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        if width is None:
            width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
        self.width = width
        """The number of columns, or 0 if lines may be of any length."""

    def line(self, *pieces: Piece) -> None:
        """Print one line, however long it is."""
        self._write([self._escaped(piece) for piece in pieces])

    def sentence(self, text: str, lead: str = "", style: str = "") -> None:
        """Print `lead` and the text, which is wrapped at spaces and indented as far as the lead."""
        if text:
            self._write_wrapped([Span(lead)], self._escaped(Span(text, style)))

    def hint(self, text: str) -> None:
        """Suggest what to do next, but only on a terminal: a script has no use for it."""
        if self._stream.isatty():
            self.sentence(text, style="dim")

    def table(
        self, rows: Sequence[Sequence[Piece]], right: Container[int] = (), widest: int | None = None
    ) -> None:
        """Print aligned columns. The last one wraps, or goes under its row if there is no room.

        The columns whose positions are in `right` are aligned to the right. A cell that is wider
        than `widest` does not widen its column, and pushes the rest of its own row aside.
        """
        escaped = [[self._escaped(cell) for cell in row] for row in rows]
        sizes = [[_cell_width(cell.text) for cell in row[:-1]] for row in escaped]
        widths = [
            max((size for size in column if widest is None or size <= widest), default=0)
            for column in zip(*sizes, strict=True)
        ]
        for (*cells, note), own_sizes in zip(escaped, sizes, strict=True):
            lead = []
            for position, cell in enumerate(cells):
                padding = Span(" " * (widths[position] - own_sizes[position]))
                lead += [*((padding, cell) if position in right else (cell, padding)), Span(GAP)]
            room = self.width - sum(_cell_width(span.text) for span in lead)
            if self.width and note.text and room < min(_MIN_WRAP_WIDTH, _cell_width(note.text)):
                self._write(lead)
                lead = [Span(" " * widths[0] + GAP)]
            self._write_wrapped(lead, note)

    def width_of(self, piece: Piece) -> int:
        """Return the number of columns that the piece takes when it is printed."""
        return _cell_width(self._escaped(piece).text)

    def can_show(self, text: str) -> bool:
        return self._escaped(text).text == text

    def _escaped(self, piece: Piece) -> Span:
        text, style = (piece, "") if isinstance(piece, str) else piece
        encoded = plain(text).encode(self._encoding, "backslashreplace")
        return Span(encoded.decode(self._encoding), style)

    def _write_wrapped(self, lead: Sequence[Span], span: Span) -> None:
        indent = sum(_cell_width(each.text) for each in lead)
        room = max(_MIN_WRAP_WIDTH, self.width - indent)
        for line in _wrap(span.text, room) if self.width else [span.text]:
            self._write([*lead, Span(line, span.style)])
            lead = [Span(" " * indent)]

    def _write(self, spans: Sequence[Span]) -> None:
        self._stream.write("".join(map(self._painted, spans)).rstrip(" ") + "\n")

    def _painted(self, span: Span) -> str:
        if not (self._colored and span.style and span.text):
            return span.text
        codes = ";".join(_SGR_CODES[word] for word in span.style.split())
        return f"\x1b[{codes}m{span.text}\x1b[0m"


def _wrap(text: str, width: int) -> Iterator[str]:
    """Break text at spaces. A word that is too long gets a line to itself, and stays whole."""
    line = ""
    for word in re.findall(r" *[^ ]+ *", text):
        if line and _cell_width(line + word.rstrip(" ")) > width:
            yield line.rstrip(" ")
            line = ""
        line += word
    yield line.rstrip(" ")


def _cell_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
