"""How every command reads its files and hands over its result."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.api.loading import load
from moorage.api.scenarios import each_way
from moorage.cli.status import tell
from moorage.formats.flags import seconds_of_flag
from moorage.formats.output import check_writable, whole_file
from moorage.model.comparison import Comparison, Result
from moorage.model.errors import InputError
from moorage.model.plan import Plan
from moorage.model.results import Outcome
from moorage.model.workload import Workload

if TYPE_CHECKING:
    from rich.console import Console


@dataclass(frozen=True)
class Outputs:
    as_json: bool
    report: Path | None
    history: Path | None = None

    def check(self, files: Sequence[str]) -> None:
        """Refuse a bad path before the work starts, and never write over what is to be read."""
        taken = {Path(file).resolve(): "is one of the files to read" for file in files}
        for path in filter(None, (self.history, self.report)):
            check_writable(path)
            if conflict := taken.get(path.resolve()):
                raise InputError.of(f"{path} {conflict}.", "Write the result to another file.")
            if self.as_json and path.exists() and os.path.samestat(path.stat(), os.fstat(1)):
                raise InputError.of(f"{path} is standard output, which --json keeps to itself.")
            taken[path.resolve()] = "is given for both --history and --report"

    def deliver_plan(self, plan: Plan) -> None:
        if self.report:
            from moorage.report.plan.page import plan_page

            _write(self.report, plan_page(plan))
        if self.as_json:
            print(json.dumps(plan.to_dict()))
        else:
            from moorage.report.plan.terminal import show_plan

            show_plan(plan, _console())
        self._name_files()

    def deliver(self, outcome: Outcome, title: str) -> None:
        if self.history:
            from moorage.formats.history_csv import write_history

            with whole_file(self.history) as stream:
                write_history(outcome.history, stream)
        if self.report:
            from moorage.report.page import outcome_page

            _write(self.report, outcome_page(outcome, title=title))
        if self.as_json:
            print(json.dumps(outcome.to_dict()))
        else:
            from moorage.report.terminal import show_outcome

            show_outcome(outcome, _console(), title=title)
        self._name_files()

    def deliver_plans(self, comparison: Comparison[Plan], title: str) -> None:
        if self.report:
            from moorage.report.plan.page import comparison_page

            _write(self.report, comparison_page(comparison, title=title))
        if self.as_json:
            print(json.dumps(comparison.to_dict()))
        else:
            from moorage.report.plan.terminal import show_comparison

            show_comparison(comparison, _console(), title=title)
        self._name_files()

    def deliver_outcomes(self, comparison: Comparison[Outcome], title: str) -> None:
        if self.report:
            from moorage.report.page import comparison_page

            _write(self.report, comparison_page(comparison, title=title))
        if self.as_json:
            print(json.dumps(comparison.to_dict()))
        else:
            from moorage.report.terminal import show_comparison

            show_comparison(comparison, _console(), title=title)
        self._name_files()

    def _name_files(self) -> None:
        sys.stdout.flush()
        for what, path in (("History", self.history), ("Report", self.report)):
            if path:
                tell(f"{what}: {path}")


def read(
    files: Sequence[str], outputs: Outputs, nodes: str | None, policy: str | None = None
) -> Workload:
    outputs.check(files)
    with busy("Reading"):
        workload = load(*files, nodes=nodes, policy=policy)
    for warning in workload.warnings:
        tell(f"warning: {warning}")
    return workload


def names(flag: str) -> list[str]:
    """Those of a flag that takes several, with commas."""
    return list(dict.fromkeys(name.strip() for name in flag.split(",")))


def with_each(result_of: Callable[..., Result], **choices: Sequence[str]) -> Comparison[Result]:
    """Call `result_of` with every combination of the choices, as keywords."""
    with busy("Working"):
        comparison = each_way(result_of, choices)
    for name, refusal in comparison.refused.items():
        tell(f"warning: {name} is left out of the comparison: {refusal}")
    return comparison


def search_seconds(text: str) -> float:
    return seconds_of_flag("--search-time", text)


def note_missing_nodes(workload: Workload) -> None:
    if workload.cluster is None and workload.log is None and workload.work:
        tell("No nodes are given, so this machine is the one node.")
    elif workload.cluster is None and workload.log is not None and workload.log.resources:
        ignored = ", ".join(workload.log.resources)
        tell(f"No nodes are given, so only cores count, and not {ignored}.")


def title(verb: str, files: Sequence[str]) -> str:
    names = ("standard input" if file == "-" else Path(file).name for file in files)
    return f"{verb} of {', '.join(names)}"


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """A spinner, for someone who is watching."""
    if sys.stderr.isatty():
        with _console(stderr=True).status(doing):
            yield
    else:
        yield


def _console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr)


def _write(path: Path, text: str) -> None:
    with whole_file(path) as stream:
        stream.write(text)
