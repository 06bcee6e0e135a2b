"""Puts advice into words and figures, which the terminal and the page share, and prints it.

It says what to change, what that gains, who loses, and how far to trust it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.model.advice import Advice, Evidence, Goal, Replay, Verdict
from moorage.model.outcome import WaitChange
from moorage.model.queue_policy import WEEK
from moorage.model.wording import duration, listed, number, plural
from moorage.report.comparison_table import Cell, Row
from moorage.report.screen import Screen, Span
from moorage.report.summary import Summary, cluster_size
from moorage.report.terminal import SectionWriter
from moorage.report.text import change, percent, points, rounded

_GAINS = {
    Goal.EFFICIENCY: "the efficiency score rises",
    Goal.SLOWDOWN: "the mean slowdown falls",
    Goal.WAIT: "the mean wait falls",
}
_FAR_OFF = 2.0
"""If the replay's mean wait is off by this factor, it has missed something that matters."""
_SHORT_TEST = 2 * WEEK

_USERS_EACH_WAY = 3


@dataclass(frozen=True)
class Measure:
    """One figure of the held-out jobs, under the current policy and the tested one."""

    label: str
    current: str
    tested: str
    change: str


def show_advice(advice: Advice, screen: Screen, *, title: str) -> None:
    out, summary = SectionWriter(screen), of_advice(advice)
    out.opening(summary, title)
    out.notes(summary.notes)
    if advice.changes:
        screen.line()
        screen.line(Span(where_to_change(advice), "bold"))
    for line in (advice.diff or "").splitlines():
        out.path("", line.expandtabs())
    for edit in () if advice.diff else advice.changes:
        if edit.old:
            out.path("  - ", edit.old)
        if edit.new:
            out.path("  + ", edit.new)
    heading = f"Of {held_out(advice)}"
    measures = list(measures_of(advice))
    if advice.tested:
        rows = [Row(m.label, [Cell(m.current), Cell(m.tested), Cell(m.change)]) for m in measures]
        screen.line()
        labels = ["Current", tested_name(advice), ""]
        out.side_by_side(heading, labels, rows)
    else:
        out.rows(heading, [(m.label, m.current) for m in measures])
    if advice.tested and advice.verdict is Verdict.CHANGE:
        screen.line()
        _show_groups(advice.tested, out)
    out.rows("How far to trust it", trust(advice))
    out.assumptions(advice.assumptions)


def of_advice(advice: Advice) -> Summary:
    setting = cluster_size(advice.cluster)
    if advice.verdict is Verdict.KEEP or not advice.tested:
        return Summary("Keep the current settings.", "neutral", setting, (), (), (advice.reason,))
    what = plural(len(advice.changes), "line" if advice.in_slurm_conf else "setting")
    verdict = f"Change {what}: {_GAINS[advice.goal]} by {share(advice.tested.gain.share)}."
    return Summary(verdict, "good", setting, (), (), ())


def tested_name(advice: Advice) -> str:
    return "Advised" if advice.verdict is Verdict.CHANGE else "Rejected"


def where_to_change(advice: Advice) -> str:
    if advice.diff:
        return "In slurm.conf, which Slurm's own client has parsed with these changes"
    return "In slurm.conf" if advice.in_slurm_conf else "Under policy.queue"


def held_out(advice: Advice) -> str:
    """Describe the jobs on which the advice was tested."""
    jobs = f"{plural(advice.held_out.jobs, 'job')} ({duration(advice.held_out.seconds)})"
    return f"the last {jobs}, which the search never saw" if advice.search.periods else jobs


def measures_of(advice: Advice) -> Iterator[Measure]:
    """Yield the figures, that of the goal first. If nothing was tested, both sides are equal."""
    current = advice.held_out.current
    tested = advice.tested.replay if advice.tested else current
    figures: dict[Goal, tuple[str, Callable[[Replay], float | None], Callable[[float], str]]] = {
        Goal.EFFICIENCY: (
            "Efficiency",
            lambda r: r.card.efficiency.score,
            partial(points, places=3),
        ),
        Goal.SLOWDOWN: ("Mean slowdown", lambda r: r.card.metrics.mean_bounded_slowdown, rounded),
        Goal.WAIT: ("Mean wait", lambda r: r.card.metrics.mean_wait, duration),
    }
    for goal in sorted(figures, key=lambda goal: goal is not advice.goal):
        label, value, format_value = figures[goal]
        yield _measure(label, value(current) or 0.0, value(tested) or 0.0, format_value)
    before, after = (replay.card.metrics.max_wait or 0.0 for replay in (current, tested))
    yield _measure("Longest wait", before, after, duration)
    if advice.tested and (wide := advice.tested.guards.get("mean_wide_wait")):
        yield _measure("Wait of wide jobs", wide.current, wide.tested, duration)


def trust(advice: Advice) -> list[tuple[str, str]]:
    """Return what speaks for and against the advice, as pairs of a heading and a sentence."""
    found = [*_on_evidence(advice), *_on_search(advice), ("Replay", _on_realism(advice))]
    if rows := sum(advice.dropped.values()):
        found.append(("Left out", f"{plural(rows, 'row')}: {', '.join(advice.dropped)}."))
    return found


def _on_evidence(advice: Advice) -> Iterator[tuple[str, str]]:
    if not advice.tested:
        return
    if advice.rejected_changes:
        lines = (edit.new or f"without {edit.old}" for edit in advice.rejected_changes)
        yield "Rejected", "; ".join(lines)
    gain = advice.tested.gain
    sentence = f"{share(gain.low)} to {share(gain.high)}, with 90% confidence."
    if advice.held_out.seconds < _SHORT_TEST:
        sentence += " The test covers under two weeks, and other weeks may differ by more."
    yield "Its gain" if advice.rejected_changes else "Gain", sentence
    margin = f"may grow by {percent(advice.margin)}"
    if "mean_wide_wait" in advice.tested.guards:
        yield "Guards", f"The longest wait and the wide jobs' mean wait {margin}."
    else:
        yield "Guards", f"The longest wait {margin}. There are too few wide jobs to judge theirs."


def _on_search(advice: Advice) -> Iterator[tuple[str, str]]:
    search = advice.search
    if not search.policies:
        return
    span = duration(search.periods[-1].until - search.periods[0].since)
    policies = "1 policy" if search.policies == 1 else f"{number(search.policies)} policies"
    sentence = f"{policies} on {len(search.periods)} earlier periods, of {span} together."
    if search.gains:
        sentence += f" There the best gained {listed([share(each) for each in search.gains])}."
    if advice.unused_jobs:
        sentence += f" A longer --search-time would use {plural(advice.unused_jobs, 'more job')}."
    yield "Search", sentence


def _on_realism(advice: Advice) -> str:
    if not advice.waits:
        return "The log records no starts, so the replay cannot be checked against them."
    recorded, replayed = advice.waits.recorded, advice.waits.replayed
    sentence = (
        f"These jobs really waited {duration(recorded.mean)} on average and "
        f"{duration(recorded.longest)} at most; in the replay of the current policy, "
        f"{duration(replayed.mean)} and {duration(replayed.longest)}."
    )
    low, high = sorted((recorded.mean, replayed.mean))
    if high > _FAR_OFF * low and high > low + 60:
        sentence += (
            " That is far apart: the replay lacks some of the site's rules, its outages, or the "
            "backlog of earlier jobs. "
            "So it cannot tell whether a change would help there, or how much."
        )
    return sentence


def _measure(
    label: str, current: float, tested: float, format_value: Callable[[float], str]
) -> Measure:
    moved = change(current, tested) if current else ""
    return Measure(label, format_value(current), format_value(tested), moved)


def share(gain: float) -> str:
    places = int(abs(gain) < 0.1)
    return number(round(100 * gain, places) + 0.0, places) + "%"


def _show_groups(tested: Evidence, out: SectionWriter) -> None:
    groups = tested.groups
    winners = [user for user in groups.users if user.after < user.before][:_USERS_EACH_WAY]
    losers = [user for user in groups.users if user.after > user.before][-_USERS_EACH_WAY:]
    title = (
        f"Mean wait: shorter for {plural(groups.users_better, 'user')}, "
        f"longer for {number(groups.users_worse)}"
    )
    rows = [*_rows(groups.sizes, "cores: "), *_rows([*winners, *losers], "user: ")]
    out.side_by_side(title, ["Jobs", "Current", "Advised", ""], rows)


def _rows(groups: Sequence[WaitChange], prefix: str) -> list[Row]:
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
