"""Writes to a terminal in a few lines, which stay few however large the result is."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from moorage.model.wording import number
from moorage.report.columns import Row
from moorage.report.summary import Problem, Summary
from moorage.report.text import abridged, plain

_STYLES = {"good": "bold green", "neutral": "bold", "bad": "bold red"}
_CHANGES = {"good": "green", "neutral": "", "bad": "red"}
MOST_ROWS = 8
MOST_PROBLEMS = 5
_WIDEST_COLUMN = 32
"""Of names. A longer one is not shortened, and pushes the rest of its row aside."""
_NARROWEST = 20
_LONGEST_SENTENCE = 1200


class Writer:
    """Prints only `Text`, in which nothing is markup."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def opening(self, gist: Summary, title: str) -> None:
        self._line(self._text(gist.verdict, _STYLES[gist.tone]))
        self._line(self._text("; ".join(filter(None, [title, gist.setting])), "dim"))
        if gist.figures:
            self._console.print()
        labels = max((len(figure.label) for figure in gist.figures), default=0)
        values = max((len(figure.value) for figure in gist.figures), default=0)
        for figure in gist.figures:
            line = self._text(f"  {figure.label:{labels}}  ")
            line += self._text(f"{figure.value:>{values}}", "bold")
            self._line(line + self._text(figure.note and f"  {figure.note}", "dim"))

    def rows(self, heading: str, rows: Sequence[tuple[str, str]], *, wrap: bool = True) -> None:
        """Without `wrap`, each row is one line however long it is."""
        if not rows:
            return
        self._console.print()
        self._line(Text(heading, "bold"))
        names = [self._text(name) for name, _ in rows]
        widest = max(_WIDEST_COLUMN, self._console.width // 2)
        width = max((name.cell_len for name in names if name.cell_len <= widest), default=0)
        for name, (_, about) in zip(names, rows, strict=True):
            lead = Text("  ") + name + " " * (max(width - name.cell_len, 0) + 2)
            if wrap and name.cell_len <= widest:
                self._line(self._text(about), lead)
            else:
                self._print([lead + self._text(about)])

    def side_by_side(self, title: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        self._line(self._text(title, "dim"))
        self._columns("", labels, rows)

    def table(self, corner: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        # Labels of one word leave their upper line empty, which sets the table off already.
        if any(" " in label for label in labels):
            self._console.print()
        self._columns(corner, labels, rows)

    def _columns(self, corner: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        """A change stands under its value. Columns that do not fit go into a further table."""
        names = [Text(), self._text(corner, "bold")]
        columns = [[*map(self._text, _two_lines(label))] for label in labels]
        for row in rows:
            changed = any(cell.change for cell in row.cells)
            names += [self._text(row.name, "bold"), *[Text()] * changed]
            for column, cell in zip(columns, row.cells, strict=True):
                column.append(self._text(cell.text, "bold green" if cell.best else ""))
                column += [self._text(cell.change, _CHANGES[cell.tone])] * changed
        lead = _aligned(names, "left")
        lines = lead
        for column in columns:
            cells = _aligned(column, "right")
            width = lines[0].cell_len + 2 + cells[0].cell_len
            if lines is not lead and width > self._console.width:
                self._print([*lines, Text()])
                lines = lead
            lines = [line + "  " + cell for line, cell in zip(lines, cells, strict=True)]
        self._print(lines)

    def _print(self, lines: Sequence[Text]) -> None:
        for line in lines:
            line.rstrip()
            self._console.print(line, soft_wrap=True)

    def can_show(self, text: str) -> bool:
        return self._encodable(text) == text

    def problems(self, problems: Sequence[Problem], kinds: Mapping[str, str] | None = None) -> None:
        """Those that read the same are shown as one, unless their names have different `kinds`."""
        alike: dict[tuple[str, str, str], list[Problem]] = defaultdict(list)
        for problem in problems:
            alike[problem.what, problem.reason, (kinds or {}).get(problem.name, "")].append(problem)
        shown = list(islice(alike.values(), MOST_PROBLEMS))
        if shown:
            self._console.print()
        for first, *others in shown:
            names = first.name + (f" and {number(len(others))} more" if others else "")
            self._line(self._text(f"{names}: ", "bold") + self._text(first.what, "red"))
            if first.reason:
                self._line(self._text(first.reason), Text("  "))
            if first.log:
                self.path("  log: ", first.log)
        self.rest(len(problems) - sum(map(len, shown)))

    def notes(self, notes: Sequence[str], style: str = "") -> None:
        if notes:
            self._console.print()
        for note in notes[:MOST_ROWS]:
            self._line(self._text(note, style))
        self.rest(len(notes) - MOST_ROWS)

    def assumptions(self, sentences: Sequence[str]) -> None:
        if sentences:
            self._console.print()
            self._line(Text("Assumed", "bold"))
        for sentence in sentences[:MOST_ROWS]:
            self._line(self._text(sentence), Text("- "))
        self.rest(len(sentences) - MOST_ROWS)

    def path(self, lead: str, path: str) -> None:
        """Never wrapped or cut, so that it can be copied."""
        self._console.print(
            Text.assemble((lead, "dim")) + self._encodable(plain(path)), soft_wrap=True
        )

    def rest(self, count: int) -> None:
        if count > 0:
            self._line(Text(f"... and {number(count)} more; --json lists them all.", "dim"))

    def _line(self, text: Text, lead: Text | None = None) -> None:
        """Wrapped only at spaces, with further lines indented as far as the lead."""
        lead = lead or Text()
        width = max(_NARROWEST, self._console.width - lead.cell_len)
        for line in text.divide(_breaks(text.plain, width)):
            line.rstrip()
            self._console.print(lead + line, soft_wrap=True)
            lead = Text(" " * lead.cell_len)

    def _text(self, text: str, style: str = "") -> Text:
        return Text.assemble((self._encodable(abridged(text, _LONGEST_SENTENCE)), style))

    def _encodable(self, text: str) -> str:
        encoding = self._console.encoding
        return text.encode(encoding, "backslashreplace").decode(encoding)


def _breaks(text: str, width: int) -> Iterator[int]:
    """Where further lines begin. A word that is too long has a line to itself, and stays whole."""
    used = 0
    for word in re.finditer(r" *[^ ]+ *", text):
        if used and used + cell_len(word[0].rstrip(" ")) > width:
            yield word.start()
            used = 0
        used += cell_len(word[0])


def _two_lines(label: str) -> tuple[str, str]:
    first, _, rest = label.partition(" ")
    return (first, rest) if rest else ("", first)


def _aligned(cells: Sequence[Text], side: Literal["left", "right"]) -> list[Text]:
    width = max(cell.cell_len for cell in cells)
    copies = [cell.copy() for cell in cells]
    for cell in copies:
        cell.align(side, width)
    return copies
