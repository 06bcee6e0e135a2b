"""The solver's side of a cycle: from a snapshot to a proposal."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from threading import Event
from typing import NamedTuple

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.resources import Resources
from moorage.placement.checker import check
from moorage.placement.placers import BASELINES, PLACERS
from moorage.placement.problem import Placement, PlacementProblem
from moorage.scheduler.dependencies import place_in_order
from moorage.scheduler.services.rollout_plan import Place, RolloutPlan
from moorage.search.budget import Budget

Question = Callable[[Place], RolloutPlan]
"""How a service that runs is to be changed."""

_FEW_VICTIMS = (1, 2, 3, 4, 8)


@dataclass(frozen=True)
class Snapshot:
    """The waiting services, and the cluster as it stood when the cycle began."""

    problem: PlacementProblem
    jobs: Mapping[Allocation, float]
    """The running jobs in the problem's ledger, each with the time by which it will have ended."""
    preemptible: Mapping[int, frozenset[Allocation]] = field(default_factory=dict)
    """The jobs that a service of each priority may stop."""
    questions: tuple[Question, ...] = ()
    """A cycle that has some places no services."""


@dataclass(frozen=True)
class Proposal:
    now: Placement
    """What fitted beside the running jobs."""
    later: Placement
    """What fits once some of them have ended."""
    unplaced: Mapping[str, str]
    answers: tuple[RolloutPlan, ...] = ()


class _Prospect(NamedTuple):
    least_priority: float
    """Of the services that may count on it."""
    ended: list[Allocation]
    stopped: list[Allocation]
    """Their tags still count, as preemption makes room and nothing else."""


def propose(
    snapshot: Snapshot, budget: Budget, stop: Event | None = None, placer: str = "search"
) -> Proposal:
    """Place what fits now, and find the rest a place that jobs will leave soon."""
    problem, place = snapshot.problem, PLACERS[placer]
    if snapshot.questions:
        answers = (ask(lambda part: place(part, budget, stop)) for ask in snapshot.questions)
        return Proposal({}, {}, {}, tuple(answers))
    now = place_in_order(problem, lambda part: place(part, budget, stop))
    later: dict[str, Mapping[str, tuple[int, ...]]] = {}
    unplaced = dict(now.unplaced)
    for least, ended, stopped in _prospects(snapshot):
        placed = {**now.placement, **later}
        waiting = tuple(s for s in problem.services if s.name not in placed and s.priority >= least)
        if not waiting:
            continue
        rest = replace(problem, ledger=_ledger(snapshot, placed, ended, stopped), services=waiting)
        solution = place_in_order(rest, lambda part: place(part, budget, stop))
        # A reservation must not lean on a job, which may be gone when it comes due.
        without_jobs = replace(rest, ledger=_ledger(snapshot, placed, snapshot.jobs))
        if placer in BASELINES or not check(without_jobs, solution.placement).faults:
            later |= solution.placement
            unplaced |= solution.unplaced
    return Proposal(now.placement, later, {n: why for n, why in unplaced.items() if n not in later})


def _prospects(snapshot: Snapshot) -> Iterator[_Prospect]:
    """First by stopping ever more jobs on a node, and then by waiting ever longer."""
    for priority, open_to in sorted(snapshot.preemptible.items(), reverse=True):
        ranks = _ranks_by_size([job for job in snapshot.jobs if job in open_to], snapshot)
        deepest = max(ranks.values(), default=0)
        for most in (*(few for few in _FEW_VICTIMS if few < deepest), deepest) if ranks else ():
            yield _Prospect(priority, [], [job for job, rank in ranks.items() if rank <= most])
    for horizon in _horizons(snapshot.jobs.values()):
        yield _Prospect(-math.inf, [j for j, end in snapshot.jobs.items() if end <= horizon], [])


def _ranks_by_size(jobs: list[Allocation], snapshot: Snapshot) -> dict[Allocation, int]:
    """1 for a job that is the largest on one of its nodes, 2 for a second largest, and so on."""
    ledger = snapshot.problem.ledger

    def size(job: Allocation, node: int) -> float:
        amounts = zip(ledger.cluster.vector(job.request) or (), ledger.capacity[node], strict=True)
        return job.shares[node] * max(
            (asked / int(has) for asked, has in amounts if has), default=0
        )

    ranks: dict[Allocation, int] = {}
    counted: Counter[int] = Counter()
    for job, node in sorted(((j, n) for j in jobs for n in j.shares), key=lambda p: -size(*p)):
        counted[node] += 1
        ranks[job] = min(ranks.get(job, counted[node]), counted[node])
    return ranks


def _horizons(ends: Iterable[float]) -> list[float]:
    """When half of the jobs with a limit will have ended, when all of them, and when the rest."""
    times = sorted(ends)
    limited = [end for end in times if end < math.inf]
    return sorted({*([median_low(limited), limited[-1]] if limited else []), *times[-1:]})


def _ledger(
    snapshot: Snapshot,
    placed: Placement,
    ended: Iterable[Allocation],
    stopped: Sequence[Allocation] = (),
) -> Ledger:
    problem = snapshot.problem
    ledger = problem.ledger.copy()
    for job in (*ended, *stopped):
        ledger.remove(job)
    for job in stopped:
        ledger.add(replace(job, request=Resources(cpu=0)))
    for service in problem.services:
        if service.name in placed:
            for holding in problem.holdings(service, placed[service.name]):
                ledger.add(holding)
    return ledger
