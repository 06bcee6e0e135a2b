"""Writes to a terminal in a few lines, which stay few however large the result is."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.model.wording import number
from moorage.report.comparison import Row
from moorage.report.summary import Problem, Summary
from moorage.report.text import clipped, plain

_STYLES = {"good": "bold green", "neutral": "bold", "bad": "bold red"}
MOST_ROWS = 8
MOST_PROBLEMS = 5
_LONGEST_NAME = 32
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

    def rows(self, heading: str, rows: Sequence[tuple[str, str]]) -> None:
        if not rows:
            return
        self._console.print()
        self._line(Text(heading, "bold"))
        names = [self._text(clipped(name, _LONGEST_NAME)) for name, _ in rows]
        width = max(name.cell_len for name in names)
        for name, (_, about) in zip(names, rows, strict=True):
            lead = Text("  ") + name + " " * (width - name.cell_len + 2)
            self._line(self._text(about), lead)

    def side_by_side(self, title: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        table = Table("", box=None, pad_edge=False, padding=(0, 1, 0, 0))
        for label in labels:
            table.add_column(label.replace(" ", "\n", 1), justify="right")
        for row in rows:
            cells = (Text(cell.text, "bold green" if cell.best else "") for cell in row.cells)
            table.add_row(self._text(row.name, "bold"), *cells)
        self._console.print(self._text(title, "dim"), table)

    def problems(self, problems: Sequence[Problem]) -> None:
        alike: dict[tuple[str, str], list[Problem]] = defaultdict(list)
        for problem in problems:
            alike[problem.what, problem.reason].append(problem)
        shown = list(islice(alike.values(), MOST_PROBLEMS))
        if shown:
            self._console.print()
        for first, *others in shown:
            names = clipped(first.name, 2 * _LONGEST_NAME)
            names += f" and {number(len(others))} more" if others else ""
            self._line(self._text(f"{names}: ", "bold") + self._text(first.what, "red"))
            if first.reason:
                self._line(self._text(first.reason), Text("  "))
            if first.log:
                self.path("  log: ", first.log)
        self.rest(len(problems) - sum(map(len, shown)))

    def notes(self, notes: Sequence[str]) -> None:
        if notes:
            self._console.print()
        for note in notes[:MOST_ROWS]:
            self._line(self._text(note))
        self.rest(len(notes) - MOST_ROWS)

    def path(self, lead: str, path: str) -> None:
        """Never wrapped or cut, so that it can be copied."""
        self._console.print(
            Text.assemble((lead, "dim")) + self._encodable(plain(path)), soft_wrap=True
        )

    def rest(self, count: int) -> None:
        if count > 0:
            self._line(Text(f"... and {number(count)} more; --json lists them all.", "dim"))

    def _line(self, text: Text, lead: Text | None = None) -> None:
        """Wrapped at spaces, with further lines indented as far as the lead."""
        lead = lead or Text()
        for line in text.wrap(self._console, max(20, self._console.width - lead.cell_len)):
            line.rstrip()
            self._console.print(lead + line, soft_wrap=True)
            lead = Text(" " * lead.cell_len)

    def _text(self, text: str, style: str = "") -> Text:
        return Text.assemble((self._encodable(clipped(text, _LONGEST_SENTENCE)), style))

    def _encodable(self, text: str) -> str:
        encoding = self._console.encoding
        return text.encode(encoding, "backslashreplace").decode(encoding)
