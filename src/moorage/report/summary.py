"""What a result comes to, in words. The terminal and the page show the same summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from moorage.model.attempt import Kind, State
from moorage.model.cluster import Cluster
from moorage.model.resources import CPU, MILLI
from moorage.model.results import Outcome
from moorage.model.wording import duration, number, plural
from moorage.report.text import listed, percent, rounded, state_name

Tone = Literal["good", "neutral", "bad"]

TERM_NAMES = {
    "utilization": "Utilization",
    "first_job": "First job",
    "class_wait": "Wide jobs",
    "started_jobs": "Started jobs",
    "started_users": "Started users",
}


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Problem:
    name: str
    what: str
    reason: str
    log: str = ""


@dataclass(frozen=True)
class Summary:
    verdict: str
    tone: Tone
    setting: str
    """The size of the cluster."""
    figures: tuple[Figure, ...]
    problems: tuple[Problem, ...]
    """Causes come before their consequences."""
    notes: tuple[str, ...]


def of_outcome(outcome: Outcome) -> Summary:
    problems = _problems(outcome)
    verdict, tone = _outcome_verdict(outcome, problems)
    figures = tuple(_outcome_figures(outcome))
    return Summary(verdict, tone, cluster_size(outcome.cluster), figures, problems, _notes(outcome))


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
    first_tries = history.attempt <= 1
    done = {
        "job": int((first_tries & history.kind.equal(Kind.JOB)).sum()),
        "task": int((first_tries & history.kind.equal(Kind.TASK)).sum()),
        "service": len(outcome.placement),
    }
    work = listed([plural(count, kind) for kind, count in done.items() if count])
    if not work:
        return "No job ran.", "neutral"
    span = f" in {duration(outcome.metrics.makespan)}" if outcome.metrics.makespan else ""
    # The failures in a log are only counted; a failure that a retry followed is made up for.
    unsuccessful = sum(n for state, n in outcome.states.items() if state != State.SUCCEEDED)
    if unsuccessful > int((~first_tries).sum()):
        return f"{work} ran{span}.", "neutral"
    return f"{work} succeeded{span}.", "good"


def _outcome_figures(outcome: Outcome) -> Iterator[Figure]:
    metrics = outcome.metrics
    if outcome.efficiency.score is not None:
        terms = outcome.efficiency.terms.items()
        value, name = min((value, name) for name, value in terms if value is not None)
        lowest = f"; lowest is {TERM_NAMES[name].lower()}, {value:.2f}" if value < 0.995 else ""
        yield Figure("Efficiency", f"{outcome.efficiency.score:.2f}", f"of 1{lowest}")
    if metrics.utilization is not None:
        others = ", ".join(
            f"{name} {percent(share)}"
            for name, share in metrics.resource_utilization.items()
            if share
        )
        yield Figure("Cores in use", percent(metrics.utilization), others)
    if metrics.mean_wait is not None and metrics.max_wait is not None:
        longest = f"longest {duration(metrics.max_wait)}"
        yield Figure("Mean wait", duration(metrics.mean_wait), longest)
    if metrics.mean_bounded_slowdown is not None:
        yield Figure("Slowdown", rounded(metrics.mean_bounded_slowdown), "1 is the best")
    if outcome.availability:
        name, worst = min(outcome.availability.items(), key=lambda e: (e[1].at_end, e[1].mean))
        note = f"of {name}, the lowest; {percent(worst.lowest)} at its worst moment"
        if worst.at_end < 1:
            note = f"of {name}, and falling: {percent(1 - worst.at_end)} of it is down for good"
        yield Figure("Availability", f"{number(100 * worst.mean)}%", note)


def _notes(outcome: Outcome) -> tuple[str, ...]:
    notes = []
    if outcome.states.keys() - {State.SUCCEEDED}:
        states = {state_name(state): count for state, count in outcome.states.items()}
        notes.append(f"Attempts: {_counted(states)}.")
    if rows := sum(outcome.dropped.values()):
        reasons = ", ".join(
            why if count == rows else f"{why} ({number(count)})"
            for why, count in _by_count(outcome.dropped)
        )
        notes.append(f"Dropped {plural(rows, 'row')} of the log: {reasons}.")
    return tuple(notes)


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return (+Counter(counts)).most_common()


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number(count)} {what}" for what, count in _by_count(counts))
