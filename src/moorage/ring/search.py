"""The ring planners: the greedy H1 and H2, and the default search that starts from them.

The search tries every ring of a few nodes, and anneals on more.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, cycle, permutations, product

import numpy as np

from moorage.ring.evaluation import RingEvaluator
from moorage.ring.topology import Candidate, RingTopology, ends_of
from moorage.search.budget import Meter

_EFFORT = 40_000_000
"""A round of growth tries this over the nodes squared in insertions: all, up to 112 nodes."""
_FEWEST_TRIES = 4
_MOST_MEMBERS = 3_000
_PAIR_CANDIDATES = 150
"""The first pair is sought among so many of the fastest nodes."""

_MOST_TO_ENUMERATE = 8
"""So many nodes form some 8,000 rings."""
_MOST_REROUTED = 300
"""On a mesh, other routes are tried for so many of the best of those rings."""
_FINALISTS, _ROUTINGS = 15, 8
"""How many of the best rerouted rings get random routes too, and how often."""
_CLOSE = 1e-5
_ROUNDS = 8
"""The rounds of pricing for a ring that is only being tried."""
_TEMPERATURES = (0.003, 0.03, 0.3)
"""The first temperature of each anneal in turn, in members' parts of the step."""
_COOLING = 0.003
_TRIES_PER_NODE = 400
_PATIENCE = 4
"""Anneals in a row without a gain."""


class Search:
    """One search. `best` is a legal ring throughout, and `bound` is below every ring's step."""

    def __init__(self, evaluator: RingEvaluator, bound: float, meter: Meter, seed: int) -> None:
        self._evaluator, self._topology = evaluator, evaluator.topology
        self._meter, self._seed = meter, seed
        self.bound = bound
        self.best = Candidate([int(self._topology.speeds.argmax())])
        self.step = evaluator.best(self.best)

    @property
    def finished(self) -> bool:
        return self.step <= self.bound * (1 + _CLOSE)

    def run(self, known: Iterable[Candidate]) -> None:
        """Search until the bound is met, the search stalls or the budget is spent."""
        # 1. Visit site after site, which on equal nodes is often the best ring.
        start = min(_sweeps(self._topology), key=self._estimate)
        self._offer(Candidate(start))
        # 2. Try the known rings, which are computed only as they are asked for.
        candidates = iter(known)
        while not self.finished and (candidate := next(candidates, None)):
            self._offer(candidate)
        # 3. Anneal or, with few nodes, try every ring.
        if self._topology.nodes > _MOST_TO_ENUMERATE:
            self._improve(start)
        elif not self.finished:
            self._enumerate()

    def _offer(self, candidate: Candidate) -> None:
        if (step := self._evaluator.best(candidate, self.step)) < self.step:
            self.best, self.step = self._evaluator.routed(candidate.order), step

    def _enumerate(self) -> None:
        """Try every ring. Where routes are given, this proves the best one."""
        bound, tried = self.step, []
        for order in _rings(self._topology.nodes, self._topology.most):
            self._offer(Candidate(order))
            bound = min(bound, self._evaluator.timer.dual_bound)
            tried.append((self._evaluator.timer.dual_bound, order))
        if self._topology.meshed:
            self._reroute([order for _, order in sorted(tried)[:_MOST_REROUTED]])
        else:
            self.bound = max(self.bound, bound)

    def _improve(self, start: list[int]) -> None:
        """Anneal from the best ring, or from `start` while that is one node."""
        neighborhood, idle = _Neighborhood(self._topology, self._seed), 0
        for turn, scale in enumerate(cycle(_TEMPERATURES)):
            if self.finished or idle == _PATIENCE or not self._meter.steps_left:
                break
            before = self.step
            # A node alone sends nothing, so no small change leads away from it.
            neighborhood.start_from(list(self.best.order if len(self.best.order) > 1 else start))
            rng = random.Random(f"{self._seed} {turn}")
            self._offer(Candidate(self._anneal(neighborhood, scale, rng)))
            idle = 0 if self.step < before * (1 - 10 * _CLOSE) else idle + 1

    def _reroute(self, orders: Sequence[Sequence[int]]) -> None:
        """Improve the widest routes, and for the best rings random ones: two may need changing."""
        rng, choices = random.Random(self._seed), self._topology.choices
        best = sorted(orders, key=lambda order: self._offer_rerouted(Candidate(order)))[:_FINALISTS]
        for _, order in product(range(_ROUTINGS), best):
            picks = [rng.choice(choices(*ends)) for ends in ends_of(order)]
            self._offer_rerouted(Candidate(order, picks))

    def _offer_rerouted(self, candidate: Candidate) -> float:
        if self.finished or not self._meter.steps_left:
            return math.inf
        self._offer(candidate := rerouted(self._evaluator, candidate, self._meter))
        return self._evaluator.best(candidate)

    def _estimate(self, order: list[int], cutoff: float = math.inf) -> float:
        self._evaluator.route(Candidate(order))
        return self._evaluator.timer.optimal(_ROUNDS, _CLOSE, cutoff)

    def _anneal(self, neighborhood: _Neighborhood, scale: float, rng: random.Random) -> list[int]:
        best = neighborhood.ring
        least = step = self._estimate(best)
        tries, began = _TRIES_PER_NODE * self._topology.nodes, self._meter.used
        for attempt in range(tries):
            if (used := self._meter.used) >= 1:
                break
            self._meter.spend(1)
            progress = max(attempt / tries, (used - began) / (1 - began))
            temperature = scale * _COOLING**progress * least / len(best)
            cutoff = step + temperature * rng.expovariate(1)
            order = neighborhood.draw()
            if 1 < len(order) <= self._topology.most and order != neighborhood.ring:
                if (tried := self._estimate(order, cutoff)) <= cutoff:
                    neighborhood.start_from(order)
                    step = tried
                if tried < least:
                    best, least = order, tried
        return best


def grow(evaluator: RingEvaluator, out_of_time: Callable[[], bool] = lambda: False) -> Candidate:
    """Grow the greedy ring of Legrand, Renard, Robert and Vivien, which is H1 and H2.

    From the best pair, it adds the node and gap that give the least step at max-min fair rates. The
    answer is the best size that it met, one node included.
    """
    topology, growth = evaluator.topology, _Growth(evaluator)
    best = Candidate([int(topology.speeds.argmax())])
    least = evaluator.fair(best)
    for size in range(2, min(topology.most, _MOST_MEMBERS) + 1):
        step = growth.first_pair() if size == 2 else growth.insert()
        if step < least:
            best, least = growth.ring, step
        if out_of_time():
            break
    return best


def rerouted(evaluator: RingEvaluator, candidate: Candidate, meter: Meter) -> Candidate:
    """Send one message after another by each of its other routes, for as long as that gains."""
    least = evaluator.best(candidate)
    best, before = evaluator.routed(candidate.order), math.inf
    while evaluator.topology.meshed and least < before:
        before = least
        for message, ends in enumerate(ends_of(best.order)):
            for pick in evaluator.topology.choices(*ends):
                if pick != best.picks[message] and meter.steps_left:
                    meter.spend(1)
                    picks = [*best.picks[:message], pick, *best.picks[message + 1 :]]
                    other = Candidate(best.order, picks)
                    if (step := evaluator.best(other, cutoff := least * (1 - _CLOSE))) < cutoff:
                        best, least = other, step
    return best


class _Neighborhood:
    """Random changes to a ring's members and order. Each leaves `ring` as it is."""

    def __init__(self, topology: RingTopology, seed: int) -> None:
        self._random = random.Random(seed).random
        self._site: list[int] = topology.site.tolist()
        self._nodes = [node for kind in topology.kinds() for node in kind]
        self.ring: list[int] = []
        self._outside: list[int] = []
        self._borders: list[int] = []
        self._kinds: list[Callable[[], list[int]]] = [
            *(self._reverse, self._shift, self._swap),
            *(self._insert, self._remove, self._replace),
        ]

    def start_from(self, ring: list[int]) -> None:
        members, site = set(ring), self._site
        self.ring = ring
        self._outside = [node for node in self._nodes if node not in members]
        self._borders = [at for at, node in enumerate(ring) if site[node] != site[ring[at - 1]]]

    def draw(self) -> list[int]:
        """Return a changed ring, which may be empty, or the same."""
        return self._kinds[self._below(len(self._kinds))]()

    def _below(self, bound: int) -> int:
        return int(self._random() * bound)

    def _cut(self) -> int:
        """Draw a position. Half are where the ring passes from one site to another."""
        if self._borders and self._random() < 0.5:
            return self._borders[self._below(len(self._borders))]
        return self._below(len(self.ring))

    def _split(self) -> tuple[list[int], list[int]]:
        """Draw a segment, which is often short, and return it with the rest from its end on."""
        ring, start = self.ring, self._cut()
        length = 1 + self._below(2) if self._random() < 0.6 else (self._cut() - start) % len(ring)
        turned = ring[start:] + ring[:start]
        return turned[:length], turned[length:]

    def _newcomers(self) -> list[int]:
        """Draw one node, more likely a fast one, and at times others of its site."""
        if not self._outside:
            return []
        first = self._outside[int(self._random() ** 2 * len(self._outside))]
        if self._random() < 0.8:
            return [first]
        same_site = [node for node in self._outside if self._site[node] == self._site[first]]
        return same_site[: 1 + int(self._random() ** 2 * len(same_site))]

    def _reverse(self) -> list[int]:
        segment, rest = self._split()
        return segment[::-1] + rest

    def _shift(self) -> list[int]:
        segment, rest = self._split()
        gap = self._below(len(rest))
        return rest[:gap] + (segment if self._below(2) else segment[::-1]) + rest[gap:]

    def _swap(self) -> list[int]:
        ring, one, other = self.ring.copy(), self._cut() - self._below(2), self._cut()
        ring[one], ring[other] = ring[other], ring[one]
        return ring

    def _insert(self) -> list[int]:
        gap = self._cut()
        return self.ring[:gap] + self._newcomers() + self.ring[gap:]

    def _remove(self) -> list[int]:
        return self._split()[1]

    def _replace(self) -> list[int]:
        return self._newcomers() + self._split()[1]


class _Growth:
    def __init__(self, evaluator: RingEvaluator) -> None:
        self._evaluator, topology = evaluator, evaluator.topology
        self._outside = topology.kinds()
        self._tries = max(_FEWEST_TRIES, _EFFORT // topology.nodes**2)
        self._distance = topology.distances()
        self.ring = Candidate([])

    def first_pair(self) -> float:
        fastest = [node for kind in self._outside for node in kind[:2]][:_PAIR_CANDIDATES]
        pair = min(combinations(fastest, 2), key=lambda each: self._evaluator.fair(Candidate(each)))
        step = self._evaluator.fair(Candidate(pair))
        self._adopt(list(pair), pair)
        return step

    def insert(self) -> float:
        """Insert the best node. Only the four new messages are routed; the others stay."""
        timer, members = self._evaluator.timer, np.array(self.ring.order)
        self._evaluator.route(self.ring)
        order, size = np.asarray(timer.order), len(members) + 1
        newcomers = [kind[0] for kind in self._outside[: self._tries]]
        least, chosen = math.inf, (0, 0)
        for node in newcomers:
            for gap in self._gaps(members, node, self._tries // len(newcomers)):
                order[:gap], order[gap], order[gap + 1 : size] = members[:gap], node, members[gap:]
                timer.route(size)
                if (step := timer.fair()) < least:
                    least, chosen = step, (gap, node)
        order[:size] = np.insert(members, *chosen)
        timer.route(size)
        self._adopt(order[:size].tolist(), chosen[1:])
        return least

    def _gaps(self, members: np.ndarray, node: int, most: int) -> Iterable[int]:
        """Return all gaps, or those with the shortest detours. Gap i is before member i."""
        if len(members) <= most:
            return range(len(members))
        site, distance = self._evaluator.topology.site, self._distance
        after, own = site[members], site[node]
        before = np.roll(after, 1)
        detour = distance[before, own] + distance[own, after] - distance[before, after]
        return list(np.argpartition(detour, most)[:most])

    def _adopt(self, order: list[int], joined: Iterable[int]) -> None:
        self.ring = self._evaluator.routed(order)
        for node in joined:
            next(kind for kind in self._outside if node in kind[:2]).remove(node)
        self._outside = [kind for kind in self._outside if kind]


def _rings(nodes: int, most: int) -> Iterator[tuple[int, ...]]:
    """Yield the rings of two members and more, each once however it is turned or mirrored."""
    for size in range(2, most + 1):
        for first, *others in combinations(range(nodes), size):
            yield from ((first, *rest) for rest in permutations(others) if rest[0] <= rest[-1])


def _sweeps(topology: RingTopology) -> Iterator[list[int]]:
    """Yield rings that visit site after site: of the fastest, the best linked, or one site."""
    turn = np.argsort(_tour(topology.distances()))[topology.site]
    port = topology.width[: topology.nodes]
    rankings: list[Iterable[int]] = [
        np.lexsort((turn, -port, -topology.speeds)),
        np.lexsort((turn, -topology.speeds, -port)),
    ]
    if topology.sites > 1:
        fastest = np.array(rankings[0])
        rankings += [fastest[topology.site[fastest] == site] for site in range(topology.sites)]
    for ranking in map(np.array, rankings):
        sizes = np.geomspace(1, min(len(ranking), topology.most), 60).round().astype(int)
        for size in np.unique(sizes)[1:]:
            chosen = ranking[:size]
            yield chosen[np.lexsort((port[chosen], turn[chosen]))].tolist()


def _tour(distance: np.ndarray) -> list[int]:
    """Order the sites by the nearest-neighbor heuristic."""
    tour, visited = [0], np.zeros(len(distance))
    while len(tour) < len(distance):
        visited[tour[-1]] = math.inf
        tour.append(int((distance[tour[-1]] + visited).argmin()))
    return tour
