"""Which services are proved not to fit, and the first word on why each other one was left out."""

from collections.abc import Sequence

import numpy as np

from moorage.ledger import Ledger
from moorage.model import wording
from moorage.model.work import Service
from moorage.placement.obstacles import Obstacles, beside, growth_of, size_in_words
from moorage.placement.problem import Placement, Problem, is_whole
from moorage.search.budget import Meter


class Refusals:
    """Proofs cost time in proportion to the cluster, so they are sought only when in doubt."""

    def __init__(self, problem: Problem, meter: Meter) -> None:
        self._problem, self._meter = problem, meter
        self._waiting = [s for s in problem.services if not is_whole(s, problem.today)]
        self.proofs: dict[str, str] = {}

    def candidates(self) -> list[Service]:
        """The services to place or to grow, less those that are plainly too large."""
        ledger = self._problem.ledger
        free = np.maximum(ledger.free, 0)
        largest, total = (
            free.max(axis=0, initial=0).tolist(),
            free.sum(axis=0, dtype=float).tolist(),
        )

        def may_fit(service: Service) -> bool:
            for container in growth_of(service).containers:
                demand = ledger.cluster.vector(container.request)
                if demand is None or not len(free):
                    return False
                for each, most, in_all in zip(demand, largest, total, strict=True):
                    if each > most or each * container.count > in_all:
                        return False
            return True

        self.rule_out([service for service in self._waiting if not may_fit(service)])
        return [] if self._meter.stopped else self._unproved()

    def rule_out(self, doubtful: Sequence[Service]) -> None:
        problem = self._problem
        if not doubtful:
            return
        pinned = problem.max_moves == 0
        ledger = self._ledger_with(problem.today if pinned else {})
        while doubtful and not self._meter.stopped:
            allies = [growth_of(service) for service in self._unproved()]
            if not pinned:
                allies += [service for service in problem.services if service.runs_today]
            obstacles, known = Obstacles(ledger, problem.constraints, allies), len(self.proofs)
            for service in doubtful:
                if not self._meter.stopped and (proof := obstacles.proof(growth_of(service))):
                    self.proofs[service.name] = proof
            # A service that is out may have been the only one that another could stand beside.
            doubtful = list(filter(self._has_minimum, self._unproved())) * (
                len(self.proofs) > known
            )

    def reasons(self, placement: Placement) -> dict[str, str]:
        left_out = [service for service in self._unproved() if not is_whole(service, placement)]
        reasons = self.proofs | (self._doubts(placement, left_out) if left_out else {})
        today = self._problem.today
        return {n: f"cannot grow: {why}" if n in today else why for n, why in reasons.items()}

    def _doubts(self, placement: Placement, left_out: Sequence[Service]) -> dict[str, str]:
        """Why each service does not fit beside those that were placed."""
        if self._meter.stopped:
            return {s.name: "the search was stopped before it found room" for s in left_out}
        wishes = [growth_of(service) for service in left_out]
        if not self._meter.steps_left:
            limit = "the search reached its limit before it found room for its"
            return {service.name: f"{limit} {size_in_words(service)}" for service in wishes}
        obstacles = Obstacles(self._ledger_with(placement), self._problem.constraints, wishes)
        return {
            s.name: beside(s, placement) + (obstacles.proof(s) or self._doubt(s, obstacles))
            for s in wishes
        }

    def _doubt(self, service: Service, obstacles: Obstacles) -> str:
        """For a service that was neither placed nor proved impossible."""
        operator = self._problem.constraints
        bound = (c for k in service.containers for c in service.constraints_of(k, operator))
        hard = wording.some(dict.fromkeys(f'"{c}"' for c in bound if c.hard), most=3)
        under = f" under {hard}" if hard else ""
        largest = max(service.containers, key=lambda c: (c.request.cpu, c.request.memory))
        room = f"has room on {obstacles.nodes_with_room(largest)}"
        if service.size == 1:
            return f"no way was found to fit it{under}; it {room}"
        size = size_in_words(service)
        return f"no way was found to fit its {size} together{under}; {largest.label} alone {room}"

    def _ledger_with(self, placement: Placement) -> Ledger:
        ledger = self._problem.ledger.copy()
        for holding in self._problem.standing(placement):
            ledger.add(holding)
        ledger.free[list(self._problem.closed)] = 0
        return ledger

    def _unproved(self) -> list[Service]:
        return [service for service in self._waiting if service.name not in self.proofs]

    def _has_minimum(self, service: Service) -> bool:
        constraints = (*service.constraints, *self._problem.constraints)
        return any(term.min for c in constraints if c.hard for term in c.terms())
