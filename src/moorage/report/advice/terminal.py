"""Advice on one screen: what to change, the gain, who loses, and how far to trust it."""

from collections.abc import Sequence

from rich.console import Console

from moorage.model.advice import Advice, Evidence, Verdict
from moorage.model.breakdown import Change
from moorage.model.wording import duration, number, plural
from moorage.report.advice import summary
from moorage.report.comparison import Cell, Row
from moorage.report.text import change
from moorage.report.writer import Writer

_USERS_EACH_WAY = 3


def show_advice(advice: Advice, console: Console, *, title: str) -> None:
    out, gist = Writer(console), summary.of_advice(advice)
    out.opening(gist, title)
    out.notes(gist.notes)
    if advice.changes:
        console.print()
        console.print(
            summary.where_to_change(advice), style="bold", highlight=False, soft_wrap=True
        )
    for line in (advice.diff or "").splitlines():
        out.path("", line.expandtabs())
    for edit in () if advice.diff else advice.changes:
        if edit.old:
            out.path("  - ", edit.old)
        if edit.new:
            out.path("  + ", edit.new)
    heading = f"Of {summary.held_out(advice)}"
    measures = list(summary.measures(advice))
    if advice.tested:
        rows = [Row(m.label, [Cell(m.current), Cell(m.tested), Cell(m.change)]) for m in measures]
        console.print()
        labels = ["Current", summary.tested_name(advice), ""]
        out.side_by_side(heading, labels, rows)
    else:
        out.rows(heading, [(m.label, m.current) for m in measures])
    if advice.tested and advice.verdict is Verdict.CHANGE:
        console.print()
        _show_groups(advice.tested, out)
    out.rows("How far to trust it", summary.trust(advice))
    out.assumptions(advice.assumptions)


def _show_groups(tested: Evidence, out: Writer) -> None:
    groups = tested.groups
    winners = [user for user in groups.users if user.after < user.before][:_USERS_EACH_WAY]
    losers = [user for user in groups.users if user.after > user.before][-_USERS_EACH_WAY:]
    title = (
        f"Mean wait: shorter for {plural(groups.users_better, 'user')}, "
        f"longer for {number(groups.users_worse)}"
    )
    rows = [*_rows(groups.sizes, "cores: "), *_rows([*winners, *losers], "user: ")]
    out.side_by_side(title, ["Jobs", "Current", "Advised", ""], rows)


def _rows(groups: Sequence[Change], prefix: str) -> list[Row]:
    return [
        Row(
            prefix + group.name,
            [
                Cell(number(group.jobs)),
                Cell(duration(group.before)),
                Cell(duration(group.after)),
                Cell(
                    change(group.before, group.after) if group.before else "",
                    best=group.after < group.before,
                ),
            ],
        )
        for group in groups
    ]
