"""Lines and tables that are quick to print: rich's console takes longer to load than to answer."""

import os
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, TextIO

from moorage.report.text import plain

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_GAP = "  "
_NARROWEST_NOTE = 24


class Span(NamedTuple):
    text: str
    style: str = ""


Piece = str | Span


class Screen:
    """All text goes through `plain`, so nothing in it can steer the terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colored = (
            stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self.width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
        """0 if lines may be of any length."""

    def line(self, *pieces: Piece) -> None:
        self._write([self._safe(piece) for piece in pieces])

    def sentence(self, text: str, lead: str = "", style: str = "") -> None:
        """Wrapped at spaces, with further lines indented as far as the lead."""
        for line in self._wrapped(self._safe(text).text, len(lead)):
            self._write([Span(lead), Span(line, style)])
            lead = " " * len(lead)

    def hint(self, text: str) -> None:
        """What to do next. A script has no use for it."""
        if self._stream.isatty():
            self.sentence(text, style="dim")

    def table(self, rows: Sequence[Sequence[Piece]], right: Sequence[int] = ()) -> None:
        """The last column wraps, or moves under its row if there is no room for it."""
        safe = [[self._safe(cell) for cell in row] for row in rows]
        columns = list(zip(*safe, strict=True))[:-1]
        widths = [max(_cells(cell.text) for cell in column) for column in columns]
        indent = sum(widths) + len(_GAP) * len(widths)
        for *cells, note in safe:
            lead = []
            for place, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                pad = Span(" " * (width - _cells(cell.text)))
                lead += [*((pad, cell) if place in right else (cell, pad)), Span(_GAP)]
            if self.width and self.width - indent < min(_NARROWEST_NOTE, _cells(note.text)):
                self._write(lead)
                self.sentence(note.text, " " * (widths[0] + len(_GAP)), note.style)
                continue
            for first, line in zip_longest([lead], self._wrapped(note.text, indent)):
                self._write([*(first or [Span(" " * indent)]), Span(line or "", note.style)])

    def _wrapped(self, text: str, indent: int) -> list[str]:
        if not self.width or indent + len(text) <= self.width:
            return [text] if text else []
        from textwrap import wrap

        room = max(_NARROWEST_NOTE, self.width - indent)
        return wrap(text, room, break_long_words=False, break_on_hyphens=False)

    def _safe(self, piece: Piece) -> Span:
        text, style = (piece, "") if isinstance(piece, str) else piece
        encoding = self._stream.encoding
        return Span(plain(text).encode(encoding, "backslashreplace").decode(encoding), style)

    def _write(self, spans: Sequence[Span]) -> None:
        self._stream.write("".join(map(self._painted, spans)).rstrip(" ") + "\n")

    def _painted(self, span: Span) -> str:
        if self._colored and span.style and span.text:
            return f"\x1b[{_CODES[span.style]}m{span.text}\x1b[0m"
        return span.text


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
