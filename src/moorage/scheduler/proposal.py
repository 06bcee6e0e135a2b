"""The solver's side of a cycle: from a snapshot to a proposal."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import median_low
from threading import Event

from moorage.ledger import Holding, Ledger
from moorage.placement.checker import check
from moorage.placement.placers import BASELINES, PLACERS
from moorage.placement.problem import Placement, Problem
from moorage.scheduler.itinerary import Itinerary
from moorage.scheduler.precedence import place_in_order
from moorage.scheduler.surroundings import Place
from moorage.search.budget import Budget

Question = Callable[[Place], Itinerary]
"""How a service that runs is to be changed."""


@dataclass(frozen=True)
class Snapshot:
    """The waiting services, and the cluster as it stood when the cycle began."""

    problem: Problem
    jobs: Mapping[Holding, float]
    """The running jobs in the problem's ledger, each with the time by which it will have ended."""
    questions: tuple[Question, ...] = ()
    """A cycle that has some places no services."""


@dataclass(frozen=True)
class Proposal:
    now: Placement
    """What fitted beside the running jobs."""
    later: Placement
    """What fits once some of them have ended."""
    unplaced: Mapping[str, str]
    answers: tuple[Itinerary, ...] = ()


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
    for horizon in _horizons(snapshot.jobs.values()):
        placed = {**now.placement, **later}
        waiting = tuple(service for service in problem.services if service.name not in placed)
        if not waiting:
            break
        rest = replace(problem, ledger=_ledger_at(horizon, snapshot, placed), services=waiting)
        solution = place_in_order(rest, lambda part: place(part, budget, stop))
        # A reservation must not lean on a job, which may be gone when it comes due.
        without_jobs = replace(rest, ledger=_ledger_at(math.inf, snapshot, placed))
        if placer in BASELINES or not check(without_jobs, solution.placement).faults:
            later |= solution.placement
            unplaced |= solution.unplaced
    return Proposal(now.placement, later, {n: why for n, why in unplaced.items() if n not in later})


def _horizons(ends: Iterable[float]) -> list[float]:
    """When half of the jobs with a limit will have ended, when all of them, and when the rest."""
    times = sorted(ends)
    limited = [end for end in times if end < math.inf]
    return sorted({*([median_low(limited), limited[-1]] if limited else []), *times[-1:]})


def _ledger_at(horizon: float, snapshot: Snapshot, placed: Placement) -> Ledger:
    problem = snapshot.problem
    ledger = problem.ledger.copy()
    for job, end in snapshot.jobs.items():
        if end <= horizon:
            ledger.remove(job)
    for service in problem.services:
        if service.name in placed:
            for holding in problem.holdings(service, placed[service.name]):
                ledger.add(holding)
    return ledger
