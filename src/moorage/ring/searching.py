"""The default planner: every ring of a few nodes, and annealing from the classics for more."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, cycle, permutations, product

import numpy as np

from moorage.ring.changes import Changes
from moorage.ring.fabric import Draft, Fabric, ends_of
from moorage.ring.rater import Rater
from moorage.search.budget import Meter

_MOST_TO_LIST = 8
"""So many nodes form some 8,000 rings."""
_MOST_REROUTED = 300
"""Of the best of those rings, on a mesh."""
_FINALISTS, _ROUTINGS = 15, 8
"""Of the best of these in turn, and the further tries at each."""
_CLOSE = 1e-5
_ROUNDS = 8
"""Of pricing, for a ring that is only being tried."""
_HEATS = (0.003, 0.03, 0.3)
"""Of each anneal in turn: what a change may lose at first, in members' parts of the step."""
_COOLING = 0.003
_TRIES_PER_NODE = 400
_PATIENCE = 4
"""Anneals in a row without a gain."""


class Search:
    """`best` is a legal ring throughout, and `bound` is below every ring's step."""

    def __init__(self, rater: Rater, bound: float, meter: Meter, seed: int) -> None:
        self._rater, self._fabric = rater, rater.fabric
        self._meter, self._seed = meter, seed
        self.bound = bound
        self.best = Draft([int(self._fabric.speeds.argmax())])
        self.step = rater.best(self.best)

    @property
    def finished(self) -> bool:
        return self.step <= self.bound * (1 + _CLOSE)

    def pursue(self, known: Iterable[Draft]) -> None:
        """No more of the `known` rings are asked for than it takes to meet the bound."""
        start, drafts = self._sweep(), iter(known)
        while not self.finished and (draft := next(drafts, None)):
            self._offer(draft)
        if self._fabric.nodes > _MOST_TO_LIST:
            self._improve(start)
        elif not self.finished:
            self._list_all()

    def _offer(self, draft: Draft) -> None:
        if (step := self._rater.best(draft, self.step)) < self.step:
            self.best, self.step = self._rater.laid(draft.order), step

    def _list_all(self) -> None:
        """Where routes are given, this proves the best ring."""
        floor, tried = self.step, []
        for order in _rings(self._fabric.nodes, self._fabric.most):
            self._offer(Draft(order))
            floor = min(floor, self._rater.pacer.floor)
            tried.append((self._rater.pacer.floor, order))
        if self._fabric.meshed:
            self._reroute([order for _, order in sorted(tried)[:_MOST_REROUTED]])
        else:
            self.bound = max(self.bound, floor)

    def _sweep(self) -> list[int]:
        """A good ring at once, which on equal nodes is often the best."""
        order = min(_sweeps(self._fabric), key=self._estimate)
        self._offer(Draft(order))
        return order

    def _improve(self, start: list[int]) -> None:
        """From the best ring, or from `start` while that is one node."""
        changes, idle = Changes(self._fabric, self._seed), 0
        for turn, heat in enumerate(cycle(_HEATS)):
            if self.finished or idle == _PATIENCE or not self._meter.steps_left:
                break
            before = self.step
            # A node alone sends nothing, so no small change leads away from it.
            changes.start_from(list(self.best.order if len(self.best.order) > 1 else start))
            self._offer(Draft(self._anneal(changes, heat, random.Random(f"{self._seed} {turn}"))))
            idle = 0 if self.step < before * (1 - 10 * _CLOSE) else idle + 1

    def _reroute(self, orders: Sequence[Sequence[int]]) -> None:
        """From the widest routes, and the best from random ones, as two may have to change."""
        chance, choices = random.Random(self._seed), self._fabric.choices
        best = sorted(orders, key=lambda order: self._offer_rerouted(Draft(order)))[:_FINALISTS]
        for _, order in product(range(_ROUTINGS), best):
            self._offer_rerouted(Draft(order, [chance.choice(choices(*e)) for e in ends_of(order)]))

    def _offer_rerouted(self, draft: Draft) -> float:
        if self.finished or not self._meter.steps_left:
            return math.inf
        self._offer(draft := rerouted(self._rater, draft, self._meter))
        return self._rater.best(draft)

    def _estimate(self, order: list[int], cutoff: float = math.inf) -> float:
        self._rater.lay(Draft(order))
        return self._rater.pacer.tuned(_ROUNDS, _CLOSE, cutoff)

    def _anneal(self, changes: Changes, heat: float, chance: random.Random) -> list[int]:
        best = changes.ring
        least = step = self._estimate(best)
        tries, began = _TRIES_PER_NODE * self._fabric.nodes, self._meter.used
        for attempt in range(tries):
            if (used := self._meter.used) >= 1:
                break
            self._meter.spend(1)
            progress = max(attempt / tries, (used - began) / (1 - began))
            temperature = heat * _COOLING**progress * least / len(best)
            cutoff = step + temperature * chance.expovariate(1)
            order = changes.any()
            if 1 < len(order) <= self._fabric.most and order != changes.ring:
                if (tried := self._estimate(order, cutoff)) <= cutoff:
                    changes.start_from(order)
                    step = tried
                if tried < least:
                    best, least = order, tried
        return best


def rerouted(rater: Rater, draft: Draft, meter: Meter) -> Draft:
    """Sends one message after another by each of its other routes, for as long as that gains."""
    least = rater.best(draft)
    best, before = rater.laid(draft.order), math.inf
    while rater.fabric.meshed and least < before:
        before = least
        for message, ends in enumerate(ends_of(best.order)):
            for pick in rater.fabric.choices(*ends):
                if pick != best.picks[message] and meter.steps_left:
                    meter.spend(1)
                    other = Draft(
                        best.order, [*best.picks[:message], pick, *best.picks[message + 1 :]]
                    )
                    if (step := rater.best(other, cutoff := least * (1 - _CLOSE))) < cutoff:
                        best, least = other, step
    return best


def _rings(nodes: int, most: int) -> Iterator[tuple[int, ...]]:
    """Of two members and more, each once however it is turned or mirrored."""
    for size in range(2, most + 1):
        for first, *others in combinations(range(nodes), size):
            yield from ((first, *rest) for rest in permutations(others) if rest[0] <= rest[-1])


def _sweeps(fabric: Fabric) -> Iterator[list[int]]:
    """Rings that visit site after site: of the fastest nodes, of the best linked, of each site."""
    turn = np.argsort(_tour(fabric.distances()))[fabric.site]
    port = fabric.width[: fabric.nodes]
    rankings: list[Iterable[int]] = [
        np.lexsort((turn, -port, -fabric.speeds)),
        np.lexsort((turn, -fabric.speeds, -port)),
    ]
    if fabric.sites > 1:
        fastest = np.array(rankings[0])
        rankings += [fastest[fabric.site[fastest] == site] for site in range(fabric.sites)]
    for ranking in map(np.array, rankings):
        for size in np.unique(
            np.geomspace(1, min(len(ranking), fabric.most), 60).round().astype(int)
        )[1:]:
            chosen = ranking[:size]
            yield chosen[np.lexsort((port[chosen], turn[chosen]))].tolist()


def _tour(distance: np.ndarray) -> list[int]:
    """Always on to the nearest site."""
    tour, visited = [0], np.zeros(len(distance))
    while len(tour) < len(distance):
        visited[tour[-1]] = math.inf
        tour.append(int((distance[tour[-1]] + visited).argmin()))
    return tour
