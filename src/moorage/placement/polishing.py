"""Lowers the weighted objectives of a legal seating, on the nodes that are open."""

from dataclasses import replace

import numpy as np

from moorage.model.policy import Objectives
from moorage.placement.checker import verdict_on
from moorage.placement.encoding import NOWHERE
from moorage.placement.objectives import at_stake, shares_load
from moorage.placement.searcher import TIE_BREAK, Searcher, Seating, patience_for
from moorage.placement.survey import Survey

_ROUNDS = 4
"""Searches in a row that may gain nothing."""

_IDLE_SLICES = 5
"""Slices of a search that may gain nothing while only default spreads are uneven."""

_NO_QUEUE = np.zeros(0, np.int32)


class Polisher:
    """For seatings of the same services as `sample`. Its costs are off by one constant."""

    def __init__(self, searcher: Searcher, sample: Seating, bound: int) -> None:
        self._searcher, self._repair = searcher, searcher.repair
        encoding, problem = searcher.encoding, searcher.encoding.problem
        self._seated = sample != NOWHERE
        weights = replace(
            problem.objectives,
            violations=problem.objectives.violations * any(r.weight for r in encoding.rules),
            moves=problem.objectives.moves * bool(searcher.running.any()),
        )
        # Nodes alone are better saved by closing them, and the search is quicker without a tariff.
        self._has_work = replace(weights, nodes=0) != Objectives() and self._seated.any()
        if self._has_work:
            self._set_rates(weights, bound)

    def polish(self, best: Seating) -> tuple[Seating, float]:
        """Descents by the true weights take turns with searches that may break hard rules."""
        if not self._has_work:
            return best, 0.0
        repair, fruitless, exploring = self._repair, 0, False
        repair.state.assign(best.data)
        cost, slices = repair.cost(), self._idle_slices(best)
        while fruitless < _ROUNDS and self._searcher.meter.steps_left:
            repair.reweigh(1.0 if exploring else 1 / TIE_BREAK, 1.0, 0.0, exploring)
            repair.begin(_NO_QUEUE.data, self._patience() // (2 if exploring else 10), True)
            found, gain = self._searcher.run(idle_slices=slices), cost - repair.least_cost
            fruitless, exploring = fruitless + 1, not exploring
            if found is not None and (gain <= 0 or self._searcher.is_reachable(found)):
                if gain > 0:
                    best, cost = found, repair.least_cost
                if repair.content:
                    break
                fruitless = 0 if gain > 1e-3 * abs(cost) else fruitless
            repair.state.assign(best.data)
        return best, cost

    def _patience(self) -> int:
        """A broken wish is worth a long search. The rest gains little from one."""
        containers = int(self._seated.sum())
        if self._repair.state.regret > 1e-9:
            return patience_for(containers)
        return min(600 + 4 * containers, 50_000)

    def _idle_slices(self, seating: Seating) -> int | None:
        """A default spread is often uneven however the containers stand. Unless a written wish is
        broken too, it gets little effort: a step is dear where many replicas count each other."""
        problem = self._searcher.encoding.problem
        has_defaults = any(c.implied for s in problem.services for c in s.constraints)
        if not has_defaults or self._repair.state.regret <= 1e-9:
            return None
        survey = Survey(problem, self._searcher.placement(seating))
        return None if verdict_on(survey).violations else _IDLE_SLICES

    def _set_rates(self, weights: Objectives, bound: int) -> None:
        encoding, problem = self._searcher.encoding, self._searcher.encoding.problem
        demand, nodes = self._searcher.demand[self._seated], len(encoding.free)
        level = slope = np.zeros(encoding.free.shape)
        if weights.balance:
            sharing = shares_load(problem)
            total = np.maximum((encoding.capacity * sharing).sum(axis=0, dtype=float), 1)
            free = (encoding.free * sharing).sum(axis=0, dtype=float) - demand.sum(axis=0)
            level = encoding.capacity * (free / total)
            slope = sharing * (2 * weights.balance / max(sharing.any(axis=0).sum(), 1) / total)
        fragment, use = weights.fragmentation / nodes, weights.nodes / nodes
        self._repair.state.loads.set_tariff(fragment, use, level.ravel().data, slope.ravel().data)
        stake = at_stake(Survey(problem, problem.today)) if weights.violations else 1.0
        self._repair.set_rates(
            weights.violations / stake,
            weights.moves / max(int(self._searcher.running.sum()), 1),
            max(fragment, use, float(slope.max(axis=0) @ demand.mean(axis=0))),
            use * max(bound, int(encoding.busy.sum())),
        )
