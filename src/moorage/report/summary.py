"""Summarizes an outcome as a verdict, figures, problems and notes, for the terminal and a page."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from moorage.metrics.runs import Holdings, most_at_once, so_far
from moorage.model.attempt import Kind, State
from moorage.model.cluster import Cluster
from moorage.model.history import History, Mask
from moorage.model.outcome import Outcome, PlannedVsActual, Recorded, Resumption, WaitChanges
from moorage.model.policy import TERMS
from moorage.model.resources import CPU, GPU, MILLI
from moorage.model.ring import RebalanceMove, RebalanceRule, RebalanceTrace, RingOutcome
from moorage.model.wording import duration, listed, number, plural, some
from moorage.report.comparison_table import Column, Row, table
from moorage.report.scorecard import term_name
from moorage.report.text import fine_percent, node_list, pace, percent, points, rounded, state_name

_MOST_NOTES = 6
RULE_NAMES = {
    RebalanceRule.NEVER: "Never",
    RebalanceRule.ALWAYS: "Always",
    RebalanceRule.IT_PAYS: "When it pays",
}
_RULE_COLUMNS: tuple[Column[RebalanceTrace], ...] = (
    Column("Makespan", lambda trace: trace.makespan, duration),
    Column("New shares", lambda trace: sum(m.kind == "shares" for m in trace.moves), best=None),
    Column("New rings", lambda trace: sum(m.kind == "ring" for m in trace.moves), best=None),
    Column("Moving data", lambda trace: trace.moving, duration, None),
)

Tone = Literal["good", "neutral", "bad"]


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Problem:
    """Something that went wrong: the name of the work, its state, and the reason."""

    name: str
    what: str
    reason: str
    log: str = ""


@dataclass(frozen=True)
class Summary:
    """What every view of a result begins with."""

    verdict: str
    tone: Tone
    setting: str
    """The size of the cluster."""
    figures: tuple[Figure, ...]
    problems: tuple[Problem, ...]
    """Causes come before their consequences."""
    notes: tuple[str, ...]
    assumptions: tuple[str, ...] = ()


def of_outcome(outcome: Outcome) -> Summary:
    problems = _problems(outcome)
    verdict, tone = _outcome_verdict(outcome, problems)
    figures = tuple(_outcome_figures(outcome))
    size, notes = cluster_size(outcome.cluster), _notes(outcome)
    return Summary(verdict, tone, size, figures, problems, notes, outcome.assumptions)


def _plan_notes(workflows: Mapping[str, PlannedVsActual]) -> Iterator[str]:
    for name, times in islice(workflows.items(), _MOST_NOTES):
        parts = ["had no plan for all its tasks", "did not succeed"]
        if times.promised is not None:
            parts[0] = f"was planned to take {duration(times.promised)}"
        if times.reached is not None:
            parts[1] = f"took {duration(times.reached)}"
        again = f", with {plural(times.replans, 'new plan')} on the way"
        yield f"{name} {' and '.join(parts)}{again if times.replans else ''}."
    if len(workflows) > _MOST_NOTES:
        yield f"--json has the planned times of all {number(len(workflows))} workflows."


def _resumption_notes(resumption: Resumption) -> Iterator[str]:
    skipped, total = resumption.skipped, len(resumption.skipped) + len(resumption.due)
    if skipped:
        yield (
            f"Skipped {number(len(skipped))} of {number(total)} "
            f"as done and unchanged ({some(skipped)})."
        )
    elif total:
        yield "Found nothing to skip."


def _ring_notes(rings: Mapping[str, RingOutcome]) -> Iterator[str]:
    for name, ring in rings.items():
        plan = ring.plan
        nodes = f"{plural(len(plan.nodes), 'node')} ({node_list(plan.nodes)})"
        in_all = f" and {pace(plan.makespan)} in all" if plan.iterations > 1 else ""
        yield f"{name} was planned on {nodes}, at {pace(plan.step)} a step{in_all}."


def who_gains(changes: WaitChanges) -> str:
    better, worse = changes.users_better, changes.users_worse
    falls = plural(better, "user") if better else "no user"
    return f"The mean wait falls for {falls}, and grows for {number(worse) if worse else 'none'}."


def cluster_size(cluster: Cluster) -> str:
    if not cluster.nodes:
        return ""
    cores = plural(cluster.total(CPU) / MILLI, "core")
    return cores if len(cluster.nodes) == 1 else f"{plural(len(cluster.nodes), 'node')}, {cores}"


def broken_rules(faults: Iterable[str]) -> tuple[Problem, ...]:
    return tuple(Problem("hard rule", "broken", fault) for fault in faults)


def _problems(outcome: Outcome) -> tuple[Problem, ...]:
    problems = [Problem(name, "left out", reason) for name, reason in outcome.unplaced.items()]
    for failure in sorted(outcome.failures, key=lambda each: each.state == State.SKIPPED):
        if failure.name not in outcome.unplaced:
            code = "" if failure.exit_code is None else f"exit code {failure.exit_code}"
            what, log = state_name(failure.state), str(failure.log or "")
            problems.append(Problem(failure.name, what, failure.reason or code, log))
    return (*problems, *broken_rules(outcome.faults))


def _outcome_verdict(outcome: Outcome, problems: tuple[Problem, ...]) -> tuple[str, Tone]:
    counts = _counted(Counter(problem.what for problem in problems))
    if outcome.interrupted:
        return f"Interrupted: {counts}." if counts else "Interrupted.", "neutral"
    if problems:
        return f"Not all work succeeded: {counts}.", "bad"
    history = outcome.history
    first_tries = _first_starts(history)
    jobs = first_tries & history.kind.equal(Kind.JOB)
    rings = history.name.where(lambda name: name in outcome.rings)
    done = {
        "job": int((jobs & ~rings).sum()),
        "ring": int((jobs & rings).sum()),
        "task": int((first_tries & history.kind.equal(Kind.TASK)).sum()),
        "service": len(outcome.placement) or _services_in(history),
    }
    work = listed([plural(count, kind) for kind, count in done.items() if count])
    if not work and outcome.resumed and not outcome.resumed.due:
        return "Nothing was left to run.", "good"
    if not work:
        return "No job ran.", "neutral"
    span = f" in {duration(seconds)}" if (seconds := _seconds_of(outcome)) else ""
    # The failures in a log are only counted.
    if _some_failed_for_good(history):
        return f"{work} ran{span}.", "neutral"
    return f"{work} succeeded{span}.", "good"


def _seconds_of(outcome: Outcome) -> float | None:
    return outcome.period.seconds if outcome.period else outcome.metrics.makespan


def _first_starts(history: History) -> Mask:
    """Select the first attempt that started, of each job and task."""
    started, names = ~np.isnan(history.start), history.name.codes
    first = np.full(len(history.name.values), np.iinfo(np.int64).max)
    np.minimum.at(first, names[started], history.attempt[started])
    rows: Mask = started & (history.attempt == first[names])
    return rows


def _services_in(history: History) -> int:
    return len(np.unique(history.id[history.kind.equal(Kind.SERVICE) & ~np.isnan(history.start)]))


def _some_failed_for_good(history: History) -> bool:
    """Return True if some work failed in its last attempt."""
    last = np.zeros(len(history.name.values), dtype=np.int64)
    np.maximum.at(last, history.name.codes, history.attempt)
    final = history.attempt == last[history.name.codes]
    return bool((final & ~history.state.equal(State.SUCCEEDED)).any())


def _outcome_figures(outcome: Outcome) -> Iterator[Figure]:
    metrics = outcome.metrics
    if outcome.efficiency.score is not None:
        yield Figure("Efficiency", points(outcome.efficiency.score), f"of 1{_lowest_term(outcome)}")
    yield from _use_figures(outcome)
    if metrics.mean_wait is not None and metrics.max_wait is not None:
        longest = f"longest {duration(metrics.max_wait)}"
        yield Figure("Mean wait", duration(metrics.mean_wait), longest)
    if outcome.recorded:
        yield _recorded_wait(outcome.recorded, outcome.jobs)
    if metrics.mean_bounded_slowdown is not None:
        yield Figure("Slowdown", rounded(metrics.mean_bounded_slowdown), "1 is the best")
    if outcome.availability:
        name, worst = min(outcome.availability.items(), key=lambda e: (e[1].at_end, e[1].mean))
        note = f"of {name}, the lowest; {percent(worst.lowest)} at its worst moment"
        if worst.at_end < 1:
            note = f"of {name}, and falling: {percent(1 - worst.at_end)} of it is down for good"
        yield Figure("Availability", fine_percent(worst.mean), note)


def _lowest_term(outcome: Outcome) -> str:
    """Name the lowest of the terms that have a weight."""
    scoring, terms = outcome.scoring, outcome.efficiency.terms.items()
    value, term = min((v, t) for t, v in terms if v is not None and scoring.weights.get(t))
    name = term_name(term, scoring).lower() if term in TERMS else term
    return f"; lowest is {name}, {points(value)}" if value < 0.995 else ""


def _use_figures(outcome: Outcome) -> Iterator[Figure]:
    metrics = outcome.metrics
    shares = dict(metrics.resource_utilization)
    gpus = shares.pop(GPU, None)
    if metrics.utilization is not None:
        others = ", ".join(f"{name} {percent(share)}" for name, share in shares.items() if share)
        yield Figure("Cores in use", percent(metrics.utilization), others)
    if gpus is not None:
        total = number(outcome.cluster.total(GPU) / MILLI)
        yield Figure("GPUs in use", percent(gpus), f"of {total}")
    elif GPU in outcome.history.resources and (seconds := _seconds_of(outcome)):
        history = so_far(outcome.history)
        held = Holdings.of(history, outcome.period)
        peak = number(most_at_once(history, history.resources[GPU]) / MILLI)
        mean = rounded(held.held_seconds(GPU, held.work | held.services) / seconds)
        yield Figure("GPUs in use", mean, f"on average, and at most {peak} at once")


def _recorded_wait(recorded: Recorded, jobs: int) -> Figure:
    mean, longest = recorded.metrics.mean_wait or 0, recorded.metrics.max_wait or 0
    of_some = "" if recorded.jobs == jobs else f", of {plural(recorded.jobs, 'job')}"
    return Figure("Recorded wait", duration(mean), f"longest {duration(longest)}{of_some}")


def _notes(outcome: Outcome) -> tuple[str, ...]:
    notes = [*_plan_notes(outcome.workflows), *_ring_notes(outcome.rings)]
    if outcome.lost_output:
        name, loss = next(iter(outcome.lost_output.items()))
        first = f"in {name}, {loss}" if len(outcome.lost_output) > 1 else loss
        notes.append(f"Output of {some(outcome.lost_output)} is incomplete: {first}.")
    if outcome.resumed:
        notes += _resumption_notes(outcome.resumed)
    if outcome.states.keys() - {State.SUCCEEDED}:
        states = {state_name(state): count for state, count in outcome.states.items()}
        notes.append(f"Attempts: {_counted(states)}.")
    return tuple(filter(None, [*notes, dropped_rows(outcome)]))


def dropped_rows(outcome: Outcome) -> str:
    rows = sum(outcome.dropped.values())
    reasons = ", ".join(
        why if count == rows else f"{why} ({number(count)})"
        for why, count in _by_count(outcome.dropped)
    )
    return f"Dropped {plural(rows, 'row')} of the log: {reasons}." if rows else ""


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return (+Counter(counts)).most_common()


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number(count)} {what}" for what, count in _by_count(counts))


def of_what_is_due(resumption: Resumption) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in resumption.due.items():
        by_reason[reason].append(name)
    for reason, names in islice(by_reason.items(), _MOST_NOTES):
        more = f" and {number(len(names) - 1)} more" if names[1:] else ""
        yield f"Not skipped: {names[0]}{more} ({reason})."
    if len(by_reason) > _MOST_NOTES:
        yield "--json has the reason for each of the others."


def rule_table(ring: RingOutcome) -> tuple[list[str], list[Row]]:
    """Compare the rules for when to rebalance."""
    traces = [(RULE_NAMES[when], trace) for when, trace in ring.courses.items()]
    return table(traces, _RULE_COLUMNS, rivals=len(traces))


def what_moved(move: RebalanceMove) -> str:
    if move.kind == "shares":
        return "new shares"
    return f"a new ring of {number(len(move.nodes))} ({node_list(move.nodes)})"


def sentence(move: RebalanceMove) -> str:
    steps = f"{pace(move.step_before)} to {pace(move.step_after)}"
    return f"{what_moved(move)} in {duration(move.seconds)}; the step goes from {steps}"
