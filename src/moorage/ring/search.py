"""The default planner: every ring of a few nodes, and annealing from the classics for more.

Random changes to a ring's members and order.

The greedy ring of Legrand, Renard, Robert and Vivien, which is both H1 and H2.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, cycle, permutations, product

import numpy as np

from moorage.ring.evaluation import RingEvaluator
from moorage.ring.topology import Draft, RingTopology, ends_of
from moorage.search.budget import Meter


class Changes:
    """Each gives a new list, and leaves `ring` as it is."""

    def __init__(self, fabric: RingTopology, seed: int) -> None:
        self._random = random.Random(seed).random
        self._site: list[int] = fabric.site.tolist()
        self._nodes = [node for kind in fabric.kinds() for node in kind]
        self.ring: list[int] = []
        self._outside: list[int] = []
        self._borders: list[int] = []
        self._kinds: list[Callable[[], list[int]]] = [
            *(self._reverse, self._shift, self._trade),
            *(self._admit, self._dismiss, self._replace),
        ]

    def start_from(self, ring: list[int]) -> None:
        members, site = set(ring), self._site
        self.ring = ring
        self._outside = [node for node in self._nodes if node not in members]
        self._borders = [at for at, node in enumerate(ring) if site[node] != site[ring[at - 1]]]

    def any(self) -> list[int]:
        """It may be empty, or the same."""
        return self._kinds[self._below(len(self._kinds))]()

    def _below(self, bound: int) -> int:
        return int(self._random() * bound)

    def _cut(self) -> int:
        """Half are where the ring passes from one site to another."""
        if self._borders and self._random() < 0.5:
            return self._borders[self._below(len(self._borders))]
        return self._below(len(self.ring))

    def _split(self) -> tuple[list[int], list[int]]:
        """A stretch, which is often short, and the rest from its end on."""
        ring, start = self.ring, self._cut()
        length = 1 + self._below(2) if self._random() < 0.6 else (self._cut() - start) % len(ring)
        turned = ring[start:] + ring[:start]
        return turned[:length], turned[length:]

    def _newcomers(self) -> list[int]:
        """One node, more likely a fast one, and at times others of its site."""
        if not self._outside:
            return []
        first = self._outside[int(self._random() ** 2 * len(self._outside))]
        if self._random() < 0.8:
            return [first]
        fellows = [node for node in self._outside if self._site[node] == self._site[first]]
        return fellows[: 1 + int(self._random() ** 2 * len(fellows))]

    def _reverse(self) -> list[int]:
        stretch, rest = self._split()
        return stretch[::-1] + rest

    def _shift(self) -> list[int]:
        stretch, rest = self._split()
        gap = self._below(len(rest))
        return rest[:gap] + (stretch if self._below(2) else stretch[::-1]) + rest[gap:]

    def _trade(self) -> list[int]:
        ring, one, other = self.ring.copy(), self._cut() - self._below(2), self._cut()
        ring[one], ring[other] = ring[other], ring[one]
        return ring

    def _admit(self) -> list[int]:
        gap = self._cut()
        return self.ring[:gap] + self._newcomers() + self.ring[gap:]

    def _dismiss(self) -> list[int]:
        return self._split()[1]

    def _replace(self) -> list[int]:
        return self._newcomers() + self._split()[1]


_EFFORT = 40_000_000
"""Over the square of the nodes, the insertions that a round may try: all, up to 112 nodes."""
_FEWEST_TRIES = 4
_MOST_MEMBERS = 3_000
_FOUNDERS = 150
"""The first pair is sought among so many of the fastest nodes."""


def grow(rater: RingEvaluator, hurried: Callable[[], bool] = lambda: False) -> Draft:
    """From the best pair, adds the node and gap that give the least step at max-min fair rates.

    The answer is the best size that it met, one node included.
    """
    fabric, growth = rater.fabric, _Growth(rater)
    best = Draft([int(fabric.speeds.argmax())])
    least = rater.fair(best)
    for size in range(2, min(fabric.most, _MOST_MEMBERS) + 1):
        step = growth.found() if size == 2 else growth.insert()
        if step < least:
            best, least = growth.ring, step
        if hurried():
            break
    return best


class _Growth:
    def __init__(self, rater: RingEvaluator) -> None:
        self._rater, fabric = rater, rater.fabric
        self._outside = fabric.kinds()
        self._tries = max(_FEWEST_TRIES, _EFFORT // fabric.nodes**2)
        self._distance = fabric.distances()
        self.ring = Draft([])

    def found(self) -> float:
        founders = [node for kind in self._outside for node in kind[:2]][:_FOUNDERS]
        pair = min(combinations(founders, 2), key=lambda each: self._rater.fair(Draft(each)))
        step = self._rater.fair(Draft(pair))
        self._adopt(list(pair), pair)
        return step

    def insert(self) -> float:
        """Only the four new messages are routed. The others keep their ways."""
        pacer, members = self._rater.pacer, np.array(self.ring.order)
        self._rater.lay(self.ring)
        order, size = np.asarray(pacer.order), len(members) + 1
        newcomers = [kind[0] for kind in self._outside[: self._tries]]
        least, chosen = math.inf, (0, 0)
        for node in newcomers:
            for gap in self._gaps(members, node, self._tries // len(newcomers)):
                order[:gap], order[gap], order[gap + 1 : size] = members[:gap], node, members[gap:]
                pacer.lay(size)
                if (step := pacer.fair()) < least:
                    least, chosen = step, (gap, node)
        order[:size] = np.insert(members, *chosen)
        pacer.lay(size)
        self._adopt(order[:size].tolist(), chosen[1:])
        return least

    def _gaps(self, members: np.ndarray, node: int, most: int) -> Iterable[int]:
        """All, or else those that make the shortest detours. Gap i is before the member i."""
        if len(members) <= most:
            return range(len(members))
        site, distance = self._rater.fabric.site, self._distance
        after, own = site[members], site[node]
        before = np.roll(after, 1)
        detour = distance[before, own] + distance[own, after] - distance[before, after]
        return list(np.argpartition(detour, most)[:most])

    def _adopt(self, order: list[int], joined: Iterable[int]) -> None:
        self.ring = self._rater.laid(order)
        for node in joined:
            next(kind for kind in self._outside if node in kind[:2]).remove(node)
        self._outside = [kind for kind in self._outside if kind]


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

    def __init__(self, rater: RingEvaluator, bound: float, meter: Meter, seed: int) -> None:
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


def rerouted(rater: RingEvaluator, draft: Draft, meter: Meter) -> Draft:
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


def _sweeps(fabric: RingTopology) -> Iterator[list[int]]:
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
