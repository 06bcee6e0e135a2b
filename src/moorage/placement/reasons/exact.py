"""Proofs by the integer program, for small cases that counting does not settle."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from moorage.model.explanation import Proved
from moorage.placement.ilp.feasibility import can_place
from moorage.placement.ilp.size import size_of
from moorage.placement.obstacles import beside
from moorage.placement.problem import Problem
from moorage.placement.reasons.proofs import Finding
from moorage.placement.reasons.purse import Purse
from moorage.placement.reasons.trials import Trials, replicas
from moorage.search.highs.solver import Solver, SolverError

_LARGEST = 1000
_STEPS = 10_000
"""What one small program is taken to cost."""


def by_program(trials: Trials, solver: Solver, purse: Purse) -> Finding | None:
    """First for the service by itself, and then together with those placed."""
    outcome, service = trials.outcome, trials.service
    if len(outcome.problem.ledger.free) > _LARGEST or not purse.take(outcome.look):
        return None
    holds = partial(_is_impossible, solver)
    count, noun = replicas([service]), service.containers[0].noun
    what = f"all its {count:,} {noun}s at once" if count > 1 else "it"
    reason = f"there is no legal place for {what}"
    runs = outcome.problem.today or outcome.problem.ledger.residents.any()
    alone = _just(outcome.problem, {service.name})
    if alone and holds(alone, purse):
        return Finding(reason, Proved.BESIDE_RUNNING if runs else Proved.ALWAYS, alone, holds)
    together = _just(outcome.problem, {service.name, *(s.name for s in outcome.placed)})
    if together and together != alone and holds(together, purse):
        opening = beside(service, outcome.placement)
        return Finding(opening + reason, Proved.BESIDE_PLACED, together, holds)
    return None


def _is_impossible(solver: Solver, problem: Problem, purse: Purse) -> bool:
    if size_of(problem) > _LARGEST or not purse.take(_STEPS):
        return False
    try:
        return can_place(problem, purse.for_program(), purse.stop, solver).impossible
    except SolverError:
        return False


def _just(problem: Problem, names: Collection[str]) -> Problem | None:
    """With these services, and what runs of the others.

    None if a container that is dropped could help to keep a constraint, so that a proof without
    it would prove nothing.
    """
    services, dropped = [], []
    for service in problem.services:
        if service.name in names:
            services.append(service)
            continue
        dropped += [service.tags_of(c) for c in service.containers if c.count > len(c.running_on)]
        running = [replace(c, count=len(c.running_on)) for c in service.containers if c.running_on]
        if running:
            services.append(replace(service, containers=tuple(running)))
    constraints = [*problem.constraints, *(c for s in services for c in s.constraints)]
    constraints += [c for holding in problem.ledger for c in holding.constraints]
    terms = (term for constraint in constraints if constraint.hard for term in constraint.terms())
    leaned_on = {term.target for term in terms if term.min or term.max_skew is not None}
    if any(target <= tags for target in leaned_on for tags in dropped):
        return None
    return replace(problem, services=tuple(services))
