"""Lowers the nodes, the moves and the cost, once it is settled which services are placed."""

import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moorage.model.policy import Objectives
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.encoding import NOWHERE
from moorage.placement.homing import fewest_moves
from moorage.placement.polishing import Polisher
from moorage.placement.searcher import Mask, Searcher, Seating, patience_for

_RETRIES = 12
"""Choices of nodes that may fail in a row when only one more node is to be closed."""

_FEW = 10

_HASTE = 64
"""A first try has this much less patience than the last, so that easy gains come first."""


def head_start(searcher: Searcher, start: Seating) -> Seating:
    """If only nodes count, seats as much as goes easily on the fewest that have the volume.

    Largest first onto the emptiest fills them evenly, so that this is often the optimum at once.
    """
    weights, busy = searcher.encoding.problem.objectives, searcher.encoding.busy
    if not weights.nodes or replace(weights, nodes=0) != Objectives() or searcher.running.any():
        return start
    room = _Room(searcher, searcher.demand.sum(axis=0), busy)
    ranked = np.lexsort((room.sizes, ~searcher.shut, busy))[::-1]
    searcher.confine(ranked[: int(busy.sum()) + max(room.floor, 1 - int(busy.any()))])
    patience = patience_for(len(start)) // _HASTE
    found = searcher.search(start, ~searcher.placed(start), patience, urgent=True)
    searcher.confine()
    return searcher.salvage(start) if found is None else found


def improve(searcher: Searcher, start: Seating, bound: int) -> Seating:
    problem, polisher = searcher.encoding.problem, Polisher(searcher, start, bound)
    if problem.shrink:
        start = _Packing(searcher, start, lambda seating: (seating, 0.0)).run(0.0, bound)
        _stay_on_nodes(searcher, start)
    best = fewest_moves(searcher, start)
    if problem.empties_nodes:
        searcher.allow_moves(searcher.moves(best) or 0)
    best, cost = polisher.polish(best)
    if problem.shrink or not problem.objectives.nodes:
        return best
    best = _Packing(searcher, best, polisher.polish).run(cost, bound)
    if not searcher.displaced(best).any():
        return best
    _stay_on_nodes(searcher, best)
    ways = [polisher.polish(fewest_moves(searcher, best)), polisher.polish(best)]
    return min(ways, key=lambda way: way[1])[0]


def _stay_on_nodes(searcher: Searcher, seating: Seating) -> None:
    busy = np.flatnonzero(searcher.encoding.busy)
    searcher.confine(np.union1d(seating[seating != NOWHERE], busy))


class _Room:
    """What the nodes offer to a volume. The `busy` ones are there at no cost."""

    def __init__(self, searcher: Searcher, volume: NDArray[np.float64], busy: Mask) -> None:
        self._free, self._volume = searcher.encoding.free, volume * (1 - 1e-12)
        beyond_busy = self._volume - self._free[busy].sum(axis=0, dtype=float)
        self.floor = nodes_for_volume(self._free[~busy], beyond_busy.tolist())
        # A node is as large as its share of the resources that it takes most nodes to supply.
        useful = np.minimum(self._free, self._volume)
        supply = np.maximum(useful.sum(axis=0), 1)
        self.sizes = (useful / supply * (self._volume / supply)).sum(axis=1)

    def suffices(self, nodes: NDArray[np.intp]) -> bool:
        return bool((self._free[nodes].sum(axis=0, dtype=float) >= self._volume).all())


class _Packing:
    """Closes nodes and seats their containers elsewhere, in strides that shorten on failure."""

    def __init__(
        self, searcher: Searcher, start: Seating, polish: Callable[[Seating], tuple[Seating, float]]
    ) -> None:
        self._searcher, self._best, self._polish = searcher, start, polish
        # Using these costs nothing: they hold work that stays there.
        self._busy = searcher.encoding.busy | searcher.shut & (self._population(start) > 0)
        self._rooted = np.zeros_like(self._busy)
        """Nodes that failed to close because a rule barred a move away. They are tried last."""
        self._random = random.Random(searcher.seed)
        self._services, self._seated = searcher.placed(start), start != NOWHERE
        self._room = _Room(searcher, searcher.demand[self._seated].sum(axis=0), self._busy)

    def run(self, cost: float, bound: int) -> Seating:
        floor = max(self._room.floor, bound - int(self._busy.sum()))
        stride, failures, retries = len(self._busy), 0, 0
        patience = patience_for(int(self._seated.sum()))
        while (used := self._woken(self._best)) > floor and self._searcher.meter.steps_left:
            stride = max(1, min(stride, (used - floor + 1) // 2))
            nodes = self._choose(used - stride, failures)
            found = self._seat_on(nodes, patience * min(2**retries, _HASTE) // _HASTE)
            if found is not None and found[1] <= cost:
                (self._best, cost), retries = found, retries // 2
            elif retries == _RETRIES:
                break
            else:
                stride, failures, retries = stride // 2, failures + 1, retries + (stride == 1)
        return self._best

    def _choose(self, count: int, way: int) -> NDArray[np.intp]:
        """The busy nodes and so many more: by turns the largest, those in use, and lucky ones."""
        searcher, sizes = self._searcher, self._room.sizes
        # Every container at home on a node that closes is one more move.
        at_home = searcher.running & ~searcher.displaced(self._best)
        weights = (searcher.share + at_home)[self._seated]
        load = np.bincount(self._best[self._seated], weights, len(sizes))
        luck = np.array([self._random.random() for _ in load])
        last_key_first = [
            (luck, load, load > 0, sizes),
            (luck, load),
            (luck * load, load > 0, sizes),
            # A swap of most nodes for others is too much to repair, unless there are few.
            (luck * (load + sizes * (count < _FEW)),),
        ][way % 4]
        ranked = np.lexsort((*last_key_first, self._rooted, ~searcher.shut, self._busy))[::-1]
        return ranked[: count + int(self._busy.sum())]

    def _seat_on(self, nodes: NDArray[np.intp], patience: int) -> tuple[Seating, float] | None:
        searcher = self._searcher
        start = np.where(np.isin(self._best, nodes), self._best, np.int32(NOWHERE))
        evicted = (start[searcher.running] == NOWHERE).sum()
        if evicted > searcher.most_moves or not self._room.suffices(nodes):
            return None
        searcher.confine(nodes)
        found = searcher.seat(start, self._services, patience)
        if found is None:
            self._rooted[np.setdiff1d(searcher.today[searcher.stranded], nodes)] = True
        return None if found is None else self._polish(found)

    def _woken(self, seating: Seating) -> int:
        return int(((self._population(seating) > 0) & ~self._busy).sum())

    def _population(self, seating: Seating) -> NDArray[np.intp]:
        return np.bincount(seating[seating != NOWHERE], minlength=len(self._searcher.shut))
