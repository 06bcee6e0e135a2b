"""The sections of a result in a terminal. They stay short however large the result is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from moorage.model.wording import number
from moorage.report.columns import Row
from moorage.report.queue_screen import GAP, Piece, Screen, Span
from moorage.report.summary import Problem, Summary
from moorage.report.text import abridged

MOST_ROWS = 8
MOST_PROBLEMS = 5

_VERDICT_STYLES = {"good": "bold green", "neutral": "bold", "bad": "bold red"}
_CHANGE_STYLES = {"good": "green", "neutral": "", "bad": "red"}
_WIDEST_NAME_COLUMN = 32
"""A longer name is not shortened. It pushes the rest of its row aside."""
_LONGEST_SENTENCE = 1200


class Writer:
    """Prints the sections of one result on a screen."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen

    def opening(self, summary: Summary, title: str) -> None:
        """Print the verdict, the title and the headline figures."""
        self._sentence(summary.verdict, style=_VERDICT_STYLES[summary.tone])
        self._sentence("; ".join(filter(None, [title, summary.setting])), style="dim")
        figures: list[list[Piece]] = [
            ["", each.label, Span(each.value, "bold"), Span(each.note, "dim")]
            for each in summary.figures
        ]
        if figures:
            self.screen.line()
            self.screen.table(figures, right=[2])

    def heading(self, text: str) -> None:
        self.screen.line()
        self._sentence(text, style="bold")

    def rows(self, heading: str, rows: Sequence[tuple[str, str]], *, wrap: bool = True) -> None:
        """Print names, each with its text. Without `wrap`, a row is one line however long it is."""
        if not rows:
            return
        self.heading(heading)
        end = [] if wrap else [""]  # Only the last column wraps.
        cells = [["", name, abridged(text, _LONGEST_SENTENCE), *end] for name, text in rows]
        self.screen.table(cells, widest=max(_WIDEST_NAME_COLUMN, self.screen.width // 2))

    def side_by_side(self, title: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        self._sentence(title, style="dim")
        self._grid("", labels, rows)

    def table(self, corner: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        # Labels of one word leave their upper line empty, which already sets the table off.
        if any(" " in label for label in labels):
            self.screen.line()
        self._grid(corner, labels, rows)

    def problems(self, problems: Sequence[Problem], kinds: Mapping[str, str] | None = None) -> None:
        """Print equal problems as one, unless `kinds` maps their names to different values."""
        alike: dict[tuple[str, str, str], list[Problem]] = defaultdict(list)
        for problem in problems:
            alike[problem.what, problem.reason, (kinds or {}).get(problem.name, "")].append(problem)
        shown = list(islice(alike.values(), MOST_PROBLEMS))
        if shown:
            self.screen.line()
        for first, *others in shown:
            names = first.name + (f" and {number(len(others))} more" if others else "")
            self.screen.line(Span(f"{names}: ", "bold"), Span(first.what, "red"))
            self._sentence(first.reason, "  ")
            if first.log:
                self.path("  log: ", first.log)
        self.rest(len(problems) - sum(map(len, shown)))

    def notes(self, notes: Sequence[str], style: str = "") -> None:
        if notes:
            self.screen.line()
        for note in notes[:MOST_ROWS]:
            self._sentence(note, style=style)
        self.rest(len(notes) - MOST_ROWS)

    def assumptions(self, sentences: Sequence[str]) -> None:
        if sentences:
            self.heading("Assumed")
        for sentence in sentences[:MOST_ROWS]:
            self._sentence(sentence, "- ")
        self.rest(len(sentences) - MOST_ROWS)

    def path(self, lead: str, path: str) -> None:
        """Print text that is never wrapped or shortened, so that it can be copied."""
        self.screen.line(Span(lead, "dim"), path)

    def rest(self, count: int) -> None:
        """Say how many entries were not shown, if any."""
        if count > 0:
            self._sentence(f"... and {number(count)} more; --json lists them all.", style="dim")

    def _sentence(self, text: str, lead: str = "", style: str = "") -> None:
        self.screen.sentence(abridged(text, _LONGEST_SENTENCE), lead, style)

    def _grid(self, corner: str, labels: Sequence[str], rows: Sequence[Row]) -> None:
        """Print each change under its value. Columns that do not fit go into a further table."""
        names: list[Piece] = ["", Span(corner, "bold")]
        columns: list[list[Piece]] = [[*_two_lines(label)] for label in labels]
        for row in rows:
            changed = any(cell.change for cell in row.cells)
            names += [Span(row.name, "bold"), *[""] * changed]
            for column, cell in zip(columns, row.cells, strict=True):
                column.append(Span(cell.text, "bold green" if cell.best else ""))
                column += [Span(cell.change, _CHANGE_STYLES[cell.tone])] * changed
        shown = [names]
        for column in columns:
            width = sum(len(GAP) + max(map(self.screen.width_of, c)) for c in [*shown, column])
            if len(shown) > 1 and 0 < self.screen.width < width - len(GAP):
                self._columns(shown)
                self.screen.line()
                shown = [names]
            shown.append(column)
        self._columns(shown)

    def _columns(self, columns: Sequence[Sequence[Piece]]) -> None:
        rows = [(*row, "") for row in zip(*columns, strict=True)]
        self.screen.table(rows, right=range(1, len(columns)))


def _two_lines(label: str) -> tuple[str, str]:
    first, _, rest = label.partition(" ")
    return (first, rest) if rest else ("", first)
