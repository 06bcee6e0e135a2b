"""The greedy ring of Legrand, Renard, Robert and Vivien, which is both H1 and H2."""

import math
from collections.abc import Callable, Iterable
from itertools import combinations

import numpy as np

from moorage.ring.fabric import Draft
from moorage.ring.rater import Rater

_EFFORT = 40_000_000
"""Over the square of the nodes, the insertions that a round may try: all, up to 112 nodes."""
_FEWEST_TRIES = 4
_MOST_MEMBERS = 3_000
_FOUNDERS = 150
"""The first pair is sought among so many of the fastest nodes."""


def grow(rater: Rater, hurried: Callable[[], bool] = lambda: False) -> Draft:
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
    def __init__(self, rater: Rater) -> None:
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
