"""What a result comes to, in words. The terminal and the page show the same summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from moorage.model.attempt import Kind, State
from moorage.model.cluster import Cluster
from moorage.model.resources import CPU, MILLI
from moorage.model.results import Outcome, Plan
from moorage.model.schedule import WorkflowPlan
from moorage.model.wording import duration, number, plural
from moorage.report.text import listed, node_list, percent, rounded, state_name

Tone = Literal["good", "neutral", "bad"]

_MOST_GROUPS = 3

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


def of_plan(plan: Plan) -> Summary:
    services = {service.name for service in plan.services}
    problems = tuple(
        Problem(name, "left out" if name in services else "cannot fit", reason)
        for name, reason in plan.unplaced.items()
    )
    problems += tuple(Problem(node, "not drained", why) for node, why in plan.undrained.items())
    problems += _faults(plan.faults)
    tone: Tone = "bad" if problems else "good"
    figures = tuple(_plan_figures(plan))
    return Summary(_plan_verdict(plan), tone, _size(plan.cluster), figures, problems, plan.notes)


def of_outcome(outcome: Outcome) -> Summary:
    problems = _problems(outcome)
    verdict, tone = _outcome_verdict(outcome, problems)
    figures = tuple(_outcome_figures(outcome))
    return Summary(verdict, tone, _size(outcome.cluster), figures, problems, _notes(outcome))


def against_bound(workflow: WorkflowPlan) -> str:
    if workflow.makespan <= workflow.bound * (1 + 1e-9):
        return "the shortest possible"
    return f"no schedule is shorter than {duration(workflow.bound)}"


def _size(cluster: Cluster) -> str:
    if not cluster.nodes:
        return ""
    cores = plural(cluster.total(CPU) / MILLI, "core")
    return cores if len(cluster.nodes) == 1 else f"{plural(len(cluster.nodes), 'node')}, {cores}"


def _plan_verdict(plan: Plan) -> str:
    placed, asked = len(plan.placement.keys() - plan.unplaced.keys()), len(plan.services)
    never = len(plan.unplaced.keys() - {service.name for service in plan.services})
    sentences = []
    if plan.undrained:
        sentences.append(f"Found no way to empty {node_list(plan.undrained.keys())}.")
    elif plan.drained:
        sentences.append(f"{node_list(plan.drained)} can be taken out.")
    if placed < asked:
        sentences.append(f"Placed {number(placed)} of {plural(asked, 'service')}.")
    elif asked:
        every = ("all " if asked > 2 else "") + plural(asked, "service")
        sentences.append(f"Placed {every} on {plural(plan.nodes_used, 'node')}.")
    if never:
        work = "job or task" if never == 1 else "jobs or tasks"
        sentences.append(f"{number(never)} {work} can never run.")
    elif plan.workflows:
        sentences.append(f"Planned {plural(len(plan.workflows), 'workflow')}.")
    return " ".join(sentences) or "All work fits on the cluster."


def _plan_figures(plan: Plan) -> Iterator[Figure]:
    if not plan.placement:
        return
    containers = sum(len(nodes) for entry in plan.placement.values() for nodes in entry.values())
    fewest = plan.nodes_used <= plan.nodes_bound
    yield Figure(
        "Nodes used",
        f"{number(plan.nodes_used)} of {number(len(plan.cluster.nodes))}",
        "the fewest possible" if fewest else f"at least {number(plan.nodes_bound)} are needed",
    )
    yield Figure("Containers", number(containers), f"of {plural(len(plan.placement), 'service')}")
    broken = "of soft constraints" if plan.violations or plan.faults else "every constraint holds"
    yield Figure("Violations", number(plan.violations), broken)
    if any(service.runs_today for service in plan.services):
        yield Figure("Moves", number(len(plan.moves)))
        yield Figure("Removable nodes", number(len(plan.removable)), node_list(plan.removable))
    yield from _exposure(plan)
    yield Figure("Search time", duration(plan.timings.solve), optimality(plan))


def optimality(plan: Plan) -> str:
    if plan.proved:
        return "proved optimal"
    return "" if plan.gap is None else f"within {percent(plan.gap)} of the best"


def _exposure(plan: Plan) -> Iterator[Figure]:
    """For each group, the service that would lose most with one set. A lone container loses all."""
    several = [s.name for s in plan.services if sum(c.count for c in s.containers) > 1]
    shares = [(name, plan.worst_share[name]) for name in several if name in plan.worst_share]
    for group in islice(plan.cluster.groups, _MOST_GROUPS) if shares else ():
        name, worst = max(shares, key=lambda each: each[1][group])
        yield Figure(f"Most in one {group}", percent(worst[group]), f"of {name}")


def _faults(faults: Iterable[str]) -> tuple[Problem, ...]:
    return tuple(Problem("hard rule", "broken", fault) for fault in faults)


def _problems(outcome: Outcome) -> tuple[Problem, ...]:
    problems = [Problem(name, "left out", reason) for name, reason in outcome.unplaced.items()]
    for failure in sorted(outcome.failures, key=lambda each: each.state == State.SKIPPED):
        if failure.name not in outcome.unplaced:
            code = "" if failure.exit_code is None else f"exit code {failure.exit_code}"
            what, log = state_name(failure.state), str(failure.log or "")
            problems.append(Problem(failure.name, what, failure.reason or code, log))
    return (*problems, *_faults(outcome.faults))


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
