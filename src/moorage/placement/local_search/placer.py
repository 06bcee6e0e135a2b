"""The `search` placer: places all waiting services jointly, each whole or not at all.

What moves are for, beside making room: to mend today's faults and to empty closed nodes.
"""

import threading
from collections.abc import Sequence
from itertools import compress

import numpy as np

from moorage.model.garbage_collection import collector_paused
from moorage.model.work import Service
from moorage.placement.bounds import nodes_bound
from moorage.placement.encoding import NOWHERE, Encoding
from moorage.placement.infeasibility import Refusals
from moorage.placement.local_search.admission import admit
from moorage.placement.local_search.packing import improve
from moorage.placement.local_search.searcher import Mask, Searcher, Seating, patience_for
from moorage.placement.problem import Placement, PlacementProblem, Solution
from moorage.placement.solution import solution_of
from moorage.search.budget import Budget, Meter

_HASTE = 64
"""A first round has this much less patience, so that one hopeless case cannot take all the time."""

_SHARE = 0.5
"""Of what is left of the budget, so much may go to trying again."""


def mend_and_drain(searcher: Searcher, start: Seating) -> Seating:
    """As much of it as can be done. What is done stays done in all later searches."""
    if not searcher.running.any():
        return start
    best = start
    kinds = (_Relief, _Mending, _Draining) if searcher.encoding.problem.mends else (_Draining,)
    for haste in (_HASTE, 1):
        for chores in kinds:
            best = chores(searcher, best, haste).run()
        searcher.until = searcher.meter.used + _SHARE * (1 - searcher.meter.used)
    searcher.until = 1.0
    return best


class _Chores:
    """Things that are tolerated today. All are tried at once, and then in ever smaller groups."""

    def __init__(self, searcher: Searcher, start: Seating, haste: int) -> None:
        self._searcher, self._state, self._best = searcher, searcher.repair.state, start
        self._haste = haste

    def run(self) -> Seating:
        groups, doubtful = [self._pending()], list[list[int]]()
        while (groups or doubtful) and self._searcher.meter.used < self._searcher.until:
            group = (groups or doubtful).pop()
            if not group or self._attempt(group) or len(group) == 1:
                continue
            stuck = self._stuck(group)
            if stuck.any() and not stuck.all():
                groups.append(list(compress(group, ~stuck)))
                doubtful.append(list(compress(group, stuck)))
            elif self._haste == 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        return self._best

    def _stuck(self, group: list[int]) -> Mask:
        """Those that the search which has just failed was most often held up by."""
        return self._blamed()[group]

    def _blamed(self) -> Mask:
        """Of the containers. Replicas take turns at being in the way, so they share the blame."""
        if self._searcher.stranded.any():
            return self._searcher.stranded
        kinds = np.asarray(self._state.census.kind)[: self._state.movable]
        blame = np.bincount(kinds, np.asarray(self._searcher.repair.blame)[: len(kinds)])[kinds]
        return np.asarray(blame > blame.max() / 10)

    def _attempt(self, group: list[int]) -> bool:
        start = self._insist(group)
        if (start == NOWHERE)[self._searcher.running].sum() > self._searcher.most_moves:
            return False
        services = self._searcher.placed(self._best)
        found = self._searcher.seat(start, services, patience_for(4 * len(group)) // self._haste)
        if found is None:
            self._relent(group)
        else:
            self._best = found
        return found is not None

    def _pending(self) -> list[int]:
        raise NotImplementedError

    def _insist(self, group: list[int]) -> Seating:
        """Stops tolerating these, and says where the search should start."""
        raise NotImplementedError

    def _relent(self, group: list[int]) -> None:
        """Tolerates them again."""


class _Relief(_Chores):
    """Nodes that are overfilled."""

    def _pending(self) -> list[int]:
        return np.flatnonzero(self._searcher.encoding.credit.any(axis=1)).tolist()

    def _insist(self, group: list[int]) -> Seating:
        self._lend(group, -1)
        return self._best

    def _relent(self, group: list[int]) -> None:
        self._lend(group, 1)

    def _attempt(self, group: list[int]) -> bool:
        if done := super()._attempt(group):
            encoding = self._searcher.encoding
            encoding.free[group] -= encoding.credit[group]
            encoding.credit[group] = 0
        return done

    def _stuck(self, group: list[int]) -> Mask:
        return np.isin(group, self._searcher.today[self._blamed()])

    def _lend(self, nodes: list[int], sign: int) -> None:
        encoding = self._searcher.encoding
        for node in nodes:
            for resource, amount in enumerate(encoding.credit[node].tolist()):
                self._state.resize(node, resource, sign * amount)
            self._searcher.shut[node] = sign > 0 or node in encoding.problem.closed
        self._searcher.confine()


class _Mending(_Chores):
    """Containers that break a hard constraint."""

    def _pending(self) -> list[int]:
        return np.flatnonzero(np.asarray(self._state.pardoned)[: self._state.movable]).tolist()

    def _insist(self, group: list[int]) -> Seating:
        for container in group:
            self._state.pardon(container, False)
        return self._best

    def _relent(self, group: list[int]) -> None:
        for container in group:
            self._state.pardon(container, True)


class _Draining(_Chores):
    """Containers on closed nodes: node by node, the one with the fewest first."""

    def _pending(self) -> list[int]:
        stuck = np.flatnonzero(np.isin(self._best, list(self._searcher.encoding.problem.closed)))
        nodes = self._best[stuck]
        return [int(stuck[at]) for at in np.lexsort((nodes, np.bincount(nodes)[nodes]))]

    def _insist(self, group: list[int]) -> Seating:
        start = self._best.copy()
        start[group] = NOWHERE
        return start


def place(
    problem: PlacementProblem, budget: Budget, stop: threading.Event | None = None
) -> Solution:
    """The best legal placement found before the bound is met, the search stalls or it must stop."""
    meter = Meter(budget, stop)
    with collector_paused():
        refusals = Refusals(problem, meter)
        placement, bound = _search(problem, refusals, budget.seed, meter)
        return solution_of(problem, placement, refusals.reasons(placement), bound)


def _search(
    problem: PlacementProblem, refusals: Refusals, seed: int, meter: Meter
) -> tuple[Placement, int]:
    """A placement, and a lower bound on its nodes."""
    services = refusals.candidates()
    may_move = problem.max_moves != 0 and problem.today
    if not (services or may_move) or not meter.steps_despite_clock:
        homes = {n for layout in problem.today.values() for nodes in layout.values() for n in nodes}
        return problem.today, min(len(homes), 1) if may_move else len(homes)
    searcher = Searcher(Encoding(problem, services), seed, meter)
    seating = mend_and_drain(searcher, searcher.today)
    if services:
        seating = admit(searcher, seating, lambda doubts: _hopeless(refusals, services, doubts))
        # A newcomer may be just what a running container lacks.
        seating = mend_and_drain(searcher, seating)
    bound = nodes_bound(searcher.encoding, searcher.placed(seating), searcher.starts_at_fault)
    return searcher.placement(improve(searcher, seating, bound)), bound


def _hopeless(refusals: Refusals, services: Sequence[Service], doubtful: Mask) -> Mask:
    refusals.rule_out(list(compress(services, doubtful)))
    return np.array([service.name in refusals.proofs for service in services])
