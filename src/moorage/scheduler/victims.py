"""Chooses the fewest running jobs whose room is enough. Of equals it takes those given first."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from moorage.ledger import Holding, Ledger
from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.work import Step
from moorage.scheduler.covering import cover
from moorage.scheduler.gangs import seats_in

_Gain = dict[tuple[int, int], int]
"""By node and resource."""
_Test = Callable[[Sequence[Holding]], bool]

_MOST_TRIALS = 1_000
"""Enough for every choice of one size among twelve jobs."""


def fewest_to_free(
    ledger: Ledger, holdings: Iterable[Holding], nodes: Iterable[int], room: Ints | None = None
) -> list[Holding] | None:
    """Those without which none of the nodes is overfilled. None if no choice would do."""
    room = ledger.free if room is None else room
    lack = {(node, dim): -left for node in nodes for dim, left in enumerate(room[node].tolist())}
    return cover(lack, {holding: _gain(holding, ledger.cluster) for holding in holdings})


def fewest_to_seat(
    step: Step,
    cluster: Cluster,
    room: Ints,
    nodes: Sequence[int],
    holdings: Sequence[Holding],
    suffice: _Test,
) -> list[Holding]:
    """Those without which the step fits on these nodes. All of them together must suffice.

    Resources guide the search, and `suffice`, which also knows of tags, has the last word.
    """
    guess = _SeatHunt(step, cluster, room, nodes, holdings).run()
    if not suffice(guess):
        guess = list(holdings)
    elif step.count == 1 and not (step.tags or step.constraints):
        return guess
    best = _needed(guess, [], suffice)
    while len(best) > 1 and math.comb(len(holdings), len(best) - 1) <= _MOST_TRIALS:
        if (smaller := next(filter(suffice, combinations(holdings, len(best) - 1)), None)) is None:
            break
        best = _needed(list(smaller), [], suffice)
    return best


def _needed(holdings: list[Holding], taken: list[Holding], suffice: _Test) -> list[Holding]:
    """Some that suffice beside those taken, and of which none can be spared. It goes by halves."""
    if suffice(taken):
        return []
    if len(holdings) <= 1:
        return holdings
    early, late = holdings[: len(holdings) // 2], holdings[len(holdings) // 2 :]
    of_late = _needed(late, taken + early, suffice)
    return _needed(early, taken + of_late, suffice) + of_late


class _Offer(NamedTuple):
    victims: list[Holding]
    seats: int


class _SeatHunt:
    """Buys one more seat at a time, where it costs the fewest victims."""

    def __init__(
        self,
        step: Step,
        cluster: Cluster,
        room: Ints,
        nodes: Sequence[int],
        holdings: Sequence[Holding],
    ) -> None:
        self._step, self._cluster = step, cluster
        self._room, self._nodes = room.copy(), list(nodes)
        self._order = {holding: place for place, holding in enumerate(holdings)}
        self._residents: dict[int, dict[Holding, _Gain]] = {node: {} for node in nodes}
        for holding in holdings:
            gain = _gain(holding, cluster)
            for node in holding.shares.keys() & self._residents:
                self._residents[node][holding] = gain

    def run(self) -> list[Holding]:
        chosen: list[Holding] = []
        offers = {node: self._offer(node) for node in self._nodes}
        while (missing := self._step.count - self._seats(self._room[self._nodes])) > 0:
            costs = {node: self._cost(offer, missing) for node, offer in offers.items() if offer}
            if not costs or not (best := offers[min(costs, key=costs.__getitem__)]):
                break
            chosen += best.victims
            offers |= {node: self._offer(node) for node in self._evict(best.victims)}
        return chosen

    def _cost(self, offer: _Offer, missing: int) -> tuple[float, int]:
        dearest = max(self._order[victim] for victim in offer.victims)
        return len(offer.victims) / min(offer.seats, missing), dearest

    def _offer(self, node: int) -> _Offer | None:
        gains, room = self._residents[node], self._room[node]
        seats, demand = self._seats(room[None]), self._cluster.vector(self._step.request) or ()
        asked = (dim for dim, amount in enumerate(demand) if amount or dim == 0)
        lack = {(node, dim): (seats + 1) * demand[dim] - int(room[dim]) for dim in asked}
        if seats >= self._step.count or not (victims := cover(lack, gains)):
            return None
        freed = [sum(gains[v].get((node, dim), 0) for v in victims) for dim in range(len(room))]
        return _Offer(victims, self._seats((room + np.array(freed))[None]) - seats)

    def _evict(self, victims: list[Holding]) -> set[int]:
        """Return the nodes that they leave."""
        left = set()
        for victim in victims:
            for cell, amount in _gain(victim, self._cluster).items():
                self._room[cell] += amount
            for node in victim.shares.keys() & self._residents:
                del self._residents[node][victim]
                left.add(node)
        return left

    def _seats(self, room: Ints) -> int:
        return int(seats_in(room, self._step, self._cluster).sum())


def _gain(holding: Holding, cluster: Cluster) -> _Gain:
    demand = cluster.vector(holding.request) or ()
    return {
        (node, dim): members * amount
        for node, members in holding.shares.items()
        for dim, amount in enumerate(demand)
        if amount
    }
