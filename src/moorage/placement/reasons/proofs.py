"""The strongest sense in which a service is known not to fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from moorage.model import wording
from moorage.model.explanation import Proved
from moorage.model.work import Service
from moorage.placement.obstacles import Obstacles, beside
from moorage.placement.problem import Problem
from moorage.placement.reasons.purse import Purse
from moorage.placement.reasons.trials import Outcome, Trials, new_volume, volume_left


@dataclass(frozen=True, slots=True)
class Finding:
    reason: str
    proved: Proved | None
    problem: Problem
    """What it was found of."""
    holds: Callable[[Problem, Purse], bool]
    """Whether the same is found of a relaxation of that problem."""


class Prover:
    def __init__(self, outcome: Outcome) -> None:
        self._outcome, self._problem = outcome, outcome.problem

    def by_counting(self, trials: Trials) -> Finding | None:
        def holds(problem: Problem, _: Purse) -> bool:
            return trials.proof(problem) is not None

        service = trials.service
        for proved, problem, obstacles in self._senses:
            if proof := obstacles.proof(service):
                return Finding(proof, proved, problem, holds)
        if finding := self._by_volume(service):
            return finding
        if service.runs_today:
            problem = replace(trials.pinned, services=(trials.pinned.services[0], *self._waiting))
            proof = trials.proof(problem)
        else:
            problem, proof = self._pinned, self._as_placed.proof(service)
        opening = beside(service, self._outcome.placement)
        return Finding(opening + proof, Proved.AS_PLACED, problem, holds) if proof else None

    def _by_volume(self, service: Service) -> Finding | None:
        def holds(problem: Problem, _: Purse) -> bool:
            names = {service.name, *(placed.name for placed in self._outcome.placed)}
            wanted = (each for each in problem.services if each.name in names)
            return min(volume_left(problem, wanted).values()) < 0

        for resource, left in self._left.items():
            if (asked := new_volume(service, resource)) > left:
                needs, free = wording.amount(resource, asked), wording.amount(resource, left)
                opening = beside(service, self._outcome.placement)
                reason = (
                    f"{opening}needs {needs}{' in all' * (service.size > 1)}, and they leave {free}"
                )
                return Finding(reason, Proved.BESIDE_PLACED, self._problem, holds)
        return None

    @cached_property
    def _left(self) -> dict[str, int]:
        left = volume_left(self._problem, self._outcome.placed)
        return {resource: max(0, amount) for resource, amount in left.items()}

    @cached_property
    def _pinned(self) -> Problem:
        ledger, services = self._outcome.ledger, tuple(self._waiting)
        return replace(self._problem, ledger=ledger, services=services, max_moves=0)

    @cached_property
    def _senses(self) -> list[tuple[Proved, Problem, Obstacles]]:
        problem = self._problem
        fixed = Proved.BESIDE_RUNNING if problem.ledger.residents.any() else Proved.ALWAYS
        senses = [(fixed, replace(problem, max_moves=None))]
        if problem.today and problem.max_moves == 0:
            senses.append((Proved.BESIDE_RUNNING, problem))
        return [(proved, each, Obstacles.of(each, each.services)) for proved, each in senses]

    @cached_property
    def _waiting(self) -> list[Service]:
        return [service for service in self._outcome.left_out if not service.runs_today]

    @cached_property
    def _as_placed(self) -> Obstacles:
        return Obstacles.of(self._pinned, self._waiting)


def unproved(trials: Trials, reason: str) -> Finding:
    """No proof is known, so the conflict is what the search cannot get past."""

    def holds(problem: Problem, purse: Purse) -> bool:
        return trials.search(problem, purse) is None and purse.left > trials.outcome.look

    return Finding(reason, None, trials.open if trials.is_small else trials.pinned, holds)
