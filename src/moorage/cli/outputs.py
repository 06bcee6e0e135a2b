"""Delivers a command's result: on the terminal, as JSON, and in files.

Keeps an output flag from overwriting an input file, as when the flag's value was forgotten.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from moorage.cli.exit_status import tell
from moorage.files.output import check_writable, is_regular_file, whole_file
from moorage.files.source import name_of
from moorage.model.comparison import Comparison
from moorage.model.errors import InputError
from moorage.model.outcome import Json, Outcome
from moorage.model.plan import Plan
from moorage.report.screen import Screen

_OPENING = 4096
_EARLIER_OUTPUT = {
    "--report": re.compile(rb"<!doctype html>"),
    "--history": re.compile(rb"kind,name,user,submit,start,end,"),
    "--dot": re.compile(rb"digraph .*\n  graph \[label=.*, labelloc=t\];\n"),
    "--output": re.compile(rb"# From moorage advise "),
}
"""How the file that each flag writes begins."""


def check_replaceable(path: Path, flag: str) -> None:
    """Refuse a file that moorage would read, unless the same flag has written it."""
    if not is_regular_file(path):
        return
    with path.open("rb") as stream:
        opening = stream.read(_OPENING)
    if _EARLIER_OUTPUT[flag].match(opening) and not (flag == "--output" and _was_extended(path)):
        return
    if content := _content(path):
        raise InputError.of(
            f"{flag} would replace {path}, which holds {content}.",
            f"Give {flag} the name of another file, or remove this one first.",
        )


def _was_extended(policy_file: Path) -> bool:
    """Return True if other sections have been added beside the advised policy."""
    text = policy_file.read_text(errors="replace")
    return len(re.findall(r"^[^\s#]", text, re.MULTILINE)) > 1


def _content(path: Path) -> str | None:
    """Say what the file holds, or return None for plain text that means nothing to moorage."""
    from moorage.importers.yarn.placement_spec import is_spec
    from moorage.loading.readers import read_input
    from moorage.spec.schema import File

    # A workload file with a mistake is still one, so it is searched for sections and not parsed.
    names = "|".join([*File.model_fields, "components"])  # The last is a Yarnfile's.
    section = re.compile(rf"(?:^[ \t]*|[{{,]\s*)[\"']?(?:{names})[\"']?\s*:", re.MULTILINE)
    found = read_input([path], None)
    texts = found.layer.workload_files
    if found.log:
        return "a job log"
    if found.slurm:
        return "Slurm's configuration"
    if found.kubernetes:
        return "Kubernetes objects"
    if found.layer.parts or any(section.search(each.text) or is_spec(each) for each in texts):
        return "a workload"
    return "other data" if found.errors else None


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
            from moorage.report.html.pages import plan_page

            return plan_page(plan, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.terminal import show_plan

            show_plan(plan, screen, title=title)

        self.hand_over(plan, page, show)

    def deliver_plans(self, plans: Comparison[Plan], title: str) -> None:
        def page() -> str:
            from moorage.report.html.pages import plan_comparison_page

            return plan_comparison_page(plans, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.terminal import show_plan_comparison

            show_plan_comparison(plans, screen, title=title)

        self.hand_over(plans, page, show)

    def deliver(self, outcome: Outcome, title: str, *, details: bool = False) -> None:
        def page() -> str:
            from moorage.report.html.pages import outcome_page

            return outcome_page(outcome, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.terminal import show_outcome

            show_outcome(outcome, screen, title=title, details=details)

        if self.history:
            from moorage.history.csv_file import write_history

            with whole_file(self.history) as stream:
                write_history(outcome.history, stream)
        self.hand_over(outcome, page, show)

    def deliver_outcomes(self, outcomes: Comparison[Outcome], title: str) -> None:
        def page() -> str:
            from moorage.report.html.pages import comparison_page

            return comparison_page(outcomes, title=title)

        def show(screen: Screen) -> None:
            from moorage.report.terminal import show_comparison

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
