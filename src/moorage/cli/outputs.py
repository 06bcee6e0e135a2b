"""Delivers a command's result: on the terminal, as JSON, and in files."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from moorage.cli.exit_status import tell
from moorage.files.output import check_writable, whole_file
from moorage.files.source import name_of
from moorage.loading.overwrite import check_replaceable
from moorage.model.comparison import Comparison
from moorage.model.errors import InputError
from moorage.model.outcome import Json, Outcome
from moorage.model.plan import Plan
from moorage.report.queue_screen import Screen


class Printable(Protocol):
    def to_dict(self) -> Json: ...


@dataclass(frozen=True)
class Outputs:
    """The outputs that a command's flags have asked for."""

    as_json: bool = False
    report: Path | None = None
    history: Path | None = None
    output: Path | None = None
    """The file for an advised policy."""
    dot: Path | None = None

    def check(self, files: Sequence[str]) -> None:
        """Refuse a bad output path before the work starts, and any path that is also an input."""
        read = {Path(os.path.realpath(file)) for file in files}  # `resolve` fails on a link loop.
        flags: dict[Path, str] = {}
        for flag, _, path in self._files():
            check_writable(path)
            remedy = "Write the result to another file."
            if path.resolve() in read:
                raise InputError.of(f"{path} is one of the files to read.", remedy)
            if (other := flags.setdefault(path.resolve(), flag)) != flag:
                raise InputError.of(f"{path} is given for both {other} and {flag}.", remedy)
            if self.as_json and path.exists() and os.path.samestat(path.stat(), os.fstat(1)):
                raise InputError.of(f"{path} is standard output, which --json keeps to itself.")
            check_replaceable(path, flag)

    def hand_over(
        self, result: Printable, page: Callable[[], str], show: Callable[[Screen], None]
    ) -> None:
        """Write the report, print the result, and name the files that were written."""
        if self.report:
            write(self.report, page())
        if self.as_json:
            print(json.dumps(result.to_dict()))
        else:
            show(Screen(sys.stdout, shutil.get_terminal_size().columns))
        sys.stdout.flush()
        for _, what, path in self._files():
            tell(f"{what}: {path}")

    def deliver_plan(self, plan: Plan, title: str) -> None:
        def page() -> str:
            from moorage.report.html.plan_page import plan_page

            return plan_page(plan, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.plan_terminal import show_plan

            show_plan(plan, screen, title=title)

        self.hand_over(plan, page, show)

    def deliver_plans(self, plans: Comparison[Plan], title: str) -> None:
        def page() -> str:
            from moorage.report.html.plan_page import comparison_page

            return comparison_page(plans, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.plan_terminal import show_comparison

            show_comparison(plans, screen, title=title)

        self.hand_over(plans, page, show)

    def deliver(self, outcome: Outcome, title: str, *, details: bool = False) -> None:
        def page() -> str:
            from moorage.report.html.outcome_page import outcome_page

            return outcome_page(outcome, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.outcome_terminal import show_outcome

            show_outcome(outcome, screen, title=title, details=details)

        if self.history:
            from moorage.history.csv_file import write_history

            with whole_file(self.history) as stream:
                write_history(outcome.history, stream)
        self.hand_over(outcome, page, show)

    def deliver_outcomes(self, outcomes: Comparison[Outcome], title: str) -> None:
        def page() -> str:
            from moorage.report.html.outcome_page import comparison_page

            return comparison_page(outcomes, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.outcome_terminal import show_comparison

            show_comparison(outcomes, screen, title=title)

        self.hand_over(outcomes, page, show)

    def _files(self) -> list[tuple[str, str, Path]]:
        files = (
            ("--history", "History", self.history),
            ("--output", "Policy", self.output),
            ("--dot", "Graph", self.dot),
            ("--report", "Report", self.report),
        )
        return [(flag, what, path) for flag, what, path in files if path]


def title_of(verb: str, files: Sequence[str]) -> str:
    names = (Path(name_of(file)).name for file in files)
    return f"{verb} of {', '.join(names) or 'what the server ran'}"


def write(path: Path, text: str) -> None:
    with whole_file(path) as stream:
        stream.write(text)
