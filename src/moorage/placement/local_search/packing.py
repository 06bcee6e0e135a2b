"""Lowers the nodes, the moves and the cost, once it is settled which services are placed.

Lowers the weighted objectives of a legal seating, on the nodes that are open.

Takes back the moves that a legal seating can do without.
"""

import math
import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moorage.model.policy import Objectives
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.checker import PlacementDiff, verdict_on
from moorage.placement.encoding import NOWHERE
from moorage.placement.local_search.searcher import TIE_BREAK, Mask, Searcher, Seating, patience_for
from moorage.placement.objectives import at_stake, shares_load

_KICK_PATIENCE = 50
"""Many short searches do far better here than a few long ones, whose weights lead them astray."""

_MOST_KICKS = 2_500
_FEW_MOVES = 8
_MOST_RESTARTS = 4
_UPHILL_CHANCE = 0.1
_SMALL_GAIN = 32
"""Ordering moves takes long, so it is put off while they fall by less than one in so many."""


def fewest_moves(searcher: Searcher, start: Seating, enough: int = 0) -> Seating:
    """It stops early at `enough` moves."""
    if not searcher.displaced(start).any():
        return start
    return _Homing(searcher, start, enough).run()


def seat_and_take_back(searcher: Searcher, start: Seating, services: Mask) -> Seating | None:
    """A tight limit on moves is easier to come down to than to search within."""
    if searcher.most_moves >= searcher.running.sum():
        return None
    patience = patience_for(len(start))
    found = searcher.search(start, services, patience, moves=len(start))
    if found is not None:
        found = fewest_moves(searcher, found, searcher.most_moves)
    return found if found is not None and searcher.is_reachable(found) else None


class _Homing:
    def __init__(self, searcher: Searcher, start: Seating, enough: int) -> None:
        self._searcher, self._services = searcher, searcher.placed(start)
        self._random = random.Random(searcher.seed)
        self._may_return = searcher.is_open(searcher.today)
        self._forced = int((searcher.displaced(start) & ~self._may_return).sum())
        self._enough = max(enough, self._forced)
        self._best, self._listed, self._last_ordered = start, math.inf, math.inf
        self._fewest = len(start)
        self._unordered: list[tuple[int, Seating]] = []
        """Seatings since the last that was ordered, each with fewer moves than the one before."""
        self._visit(start)

    def run(self) -> Seating:
        """With few moves left, kicks soon have nothing new to try, and fresh starts take over."""
        self._descend()
        fruitless = 0
        while self._goes_on() and fruitless < self._restarts():
            listed = self._listed
            if self._restart():
                self._descend()
            fruitless = fruitless + 1 if listed == self._listed else 0
        return self._best

    def _restarts(self) -> int:
        if self._listed - self._forced > _FEW_MOVES:
            return 0
        return min(_MOST_RESTARTS, len(self._best) // 50)

    def _restart(self) -> bool:
        searcher, self._fewest = self._searcher, len(self._best)
        start = np.where(self._may_return, searcher.today, np.int32(NOWHERE))
        return self._try(start, len(start), patience_for(len(start)) // 50)

    def _descend(self) -> None:
        stride, fruitless = (self._moved - self._forced) // 4, 0
        patience = patience_for(int((self._current != NOWHERE).sum())) // 50
        while stride and self._goes_on():
            stride = min(stride, (self._moved - self._forced) // 4)
            if not self._try(self._current, self._moved - stride, patience):
                stride //= 2
        while self._goes_on() and fruitless < self._kicks():
            record = self._fewest, self._listed
            self._kick()
            fruitless = fruitless + 1 if record == (self._fewest, self._listed) else 0
        self._order()

    def _goes_on(self) -> bool:
        return self._listed > self._enough and self._searcher.meter.steps_left > 0

    def _kicks(self) -> int:
        """How many may pass without a gain."""
        spare = min(self._fewest, self._listed) - self._forced
        return int(min(_MOST_KICKS, 10 + 10 * spare**2))

    def _kick(self) -> None:
        """Sends home all that left one node or two, and looks for another way with as few moves."""
        today, start = self._searcher.today, self._current.copy()
        away = self._searcher.displaced(start) & self._may_return
        if homes := today[away].tolist():
            first, second = self._random.choices(homes, k=2)
            away &= (today == first) | (today == self._random.choice([first, second]))
            start[away] = today[away]
        uphill = self._moved == self._fewest and self._random.random() < _UPHILL_CHANCE
        self._try(start, self._moved + uphill, _KICK_PATIENCE)

    def _try(self, start: Seating, moves: int, patience: int) -> bool:
        found = self._searcher.search(start, self._services, patience, moves=moves)
        if found is not None:
            self._visit(found)
        return found is not None

    def _visit(self, seating: Seating) -> None:
        self._current, self._moved = seating, int(self._searcher.displaced(seating).sum())
        self._fewest = min(self._fewest, self._moved)
        to_beat = self._unordered[-1][0] if self._unordered else self._listed
        if self._moved < to_beat and self._moved <= self._searcher.most_moves:
            self._unordered.append((self._moved, seating))
            gain = min(self._listed, self._last_ordered) - self._moved
            if self._moved < _SMALL_GAIN or self._moved <= max(self._enough, gain * _SMALL_GAIN):
                self._order()

    def _order(self) -> None:
        """Takes the last of the unordered seatings that has an order, in growing strides."""
        candidates, self._unordered, back = self._unordered, [], 1
        if candidates:
            self._last_ordered = candidates[-1][0]
        while back <= len(candidates):
            seating = candidates[-back][1]
            listed = self._searcher.moves(seating)
            if listed is not None and listed < self._listed:
                self._best, self._listed = seating, listed
                return
            back *= 4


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
        diff = PlacementDiff(problem, self._searcher.placement(seating))
        return None if verdict_on(diff).violations else _IDLE_SLICES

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
        stake = at_stake(PlacementDiff(problem, problem.today)) if weights.violations else 1.0
        self._repair.set_rates(
            weights.violations / stake,
            weights.moves / max(int(self._searcher.running.sum()), 1),
            max(fragment, use, float(slope.max(axis=0) @ demand.mean(axis=0))),
            use * max(bound, int(encoding.busy.sum())),
        )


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
