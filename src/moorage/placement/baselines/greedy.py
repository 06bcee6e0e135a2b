"""Seats containers one at a time and never moves one. A service that gets stuck is taken back."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from moorage.model.errors import InputError
from moorage.placement.baselines.board import Board, Kind, Prices
from moorage.placement.baselines.methods import METHODS, Method
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.objectives import rank
from moorage.placement.problem import Placement, Problem, Solution
from moorage.placement.solutions import solution_of
from moorage.search.budget import Budget, Meter

_FEW = 200
"""So many containers are seated in a few hundredths of a second."""


def place(
    name: str, problem: Problem, budget: Budget, stop: threading.Event | None, *, lenient: bool
) -> Solution:
    """The answer of the placer of this name. If it is `lenient`, it may break hard constraints."""
    if problem.shrink or (problem.today and problem.max_moves != 0):
        raise InputError.of(
            f"The placer {name} never moves a container, so it cannot rebalance, drain or shrink.",
            "Use the placer search or ilp, or leave out --max-moves, --drain and --shrink.",
        )
    placement, reasons = Greedy(problem, METHODS[name], budget, stop).run()
    bound = volume_bound(problem, placement)
    return solution_of(problem, placement, reasons, bound, lenient=lenient)


def second_opinion(
    names: Sequence[str],
    problem: Problem,
    known: Solution,
    budget: Budget,
    stop: threading.Event | None,
) -> Solution:
    """The known solution, unless one of these heuristics places everything and ranks better.

    A search that moves one container at a time can be caught with a whole service in the wrong
    rack, where a fresh start costs next to nothing.
    """
    containers = sum(service.size for service in problem.services)
    if containers > _FEW or known.unplaced or problem.today or problem.shrink:
        return known
    best, lowest = known, rank(problem, known.placement)
    for name in names:
        share = replace(budget, seconds=budget.seconds / len(names))
        placement, reasons = Greedy(problem, METHODS[name], share, stop).run()
        if not reasons and (goals := rank(problem, placement)) < lowest:
            best, lowest = solution_of(problem, placement, {}, known.nodes_bound), goals
    return best


def volume_bound(problem: Problem, placement: Placement) -> int:
    """The fewest nodes that have room for these containers, constraints aside."""
    ledger, holdings = problem.ledger, problem.standing(placement)
    volume = [sum(amounts) for amounts in ledger.load_of(holdings).T.tolist()]
    used = {node for holding in holdings for node in holding.shares}
    return min(len(used), max(1, nodes_for_volume(np.maximum(ledger.free, 0), volume)))


class Greedy:
    def __init__(
        self, problem: Problem, method: Method, budget: Budget, stop: threading.Event | None
    ) -> None:
        self._meter, self._chance = Meter(budget, stop), np.random.default_rng(abs(budget.seed))
        self._method, self._board = method, Board(problem, method.read)
        self._reasons: dict[str, str] = {}
        self._kinds: dict[str, list[Kind]] = defaultdict(list)
        for kind in self._board.kinds:
            self._kinds[kind.service.name].append(kind)

    def run(self) -> tuple[Placement, dict[str, str]]:
        """The placement, and the reason for each service that is not there whole."""
        for kind in self._queue():
            self._seat_with_targets(kind)
            if not self._meter.steps_left:
                break
        for kind in filter(self._is_waiting, self._board.kinds):
            self._give_up(
                kind, f"the placer had to stop before it had seated {kind.container.name}"
            )
        while culprits := list(self._board.culprits()):
            for kind in culprits:
                cause = (
                    f"the nodes chosen for {kind.container.name} came to break a hard constraint"
                )
                self._give_up(kind, cause)
        placement = {
            name: {kind.container.name: tuple(sorted(kind.nodes)) for kind in kinds}
            for name, kinds in self._kinds.items()
            if name not in self._reasons or kinds[0].service.runs_today
        }
        return placement, self._reasons

    def _queue(self) -> Iterator[Kind]:
        levels: dict[int, list[Kind]] = defaultdict(list)
        for kind in filter(self._is_waiting, self._board.kinds):
            levels[kind.service.priority].append(kind)
        for priority in sorted(levels, reverse=True):
            yield from self._method.order(self._board, levels[priority])

    def _is_waiting(self, kind: Kind) -> bool:
        return kind.waiting > 0 and kind.service.name not in self._reasons

    def _seat_with_targets(self, first: Kind) -> None:
        """A container that must be beside others waits for them, as a pending pod does."""
        stack = [first]
        while stack and self._meter.steps_left:
            kind = stack[-1]
            if not self._is_waiting(kind):
                stack.pop()
                continue
            self._meter.spend(1)
            room, prices = self._board.room(kind), self._board.prices(kind)
            passed = room & prices.allowed
            if (strict := passed & (prices.shortfall == 0)).any():
                self._seat(kind, strict, prices)
            elif not passed.any() or not (targets := self._targets(kind)):
                self._give_up(kind, _why_stuck(kind, int(room.sum())))
            elif target := next((t for t in targets if t not in stack), None):
                stack.append(target)
            else:
                # They wait for each other, or it is the first of its own kind: one has to begin.
                self._seat(kind, _lowest(prices.shortfall, passed), prices)

    def _targets(self, kind: Kind) -> list[Kind]:
        """The waiting kinds that its hard minima count."""
        gauges = (g for rule in kind.rules if rule.weight is None for g in rule.gauges)
        carriers = (k for g in gauges if g.term.min for k in self._board.carriers[g.tally])
        return [k for k in carriers if self._is_waiting(k) and k.waiting > (k is kind)]

    def _seat(self, kind: Kind, passed: NDArray[np.bool_], prices: Prices) -> None:
        nodes = np.flatnonzero(_lowest(-prices.relief, passed))
        emptiness = self._board.emptiness(kind)[nodes]
        chosen = self._method.choose(prices.penalty[nodes], emptiness, self._chance)
        self._board.seat(kind, int(nodes[chosen]))

    def _give_up(self, kind: Kind, reason: str) -> None:
        self._reasons.setdefault(kind.service.name, reason)
        for each in self._kinds[kind.service.name]:
            self._board.withdraw(each)


def _lowest(values: NDArray[np.float64], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = among & (values == values[among].min())
    return found


def _why_stuck(kind: Kind, roomy: int) -> str:
    replica = f"replica {len(kind.nodes) + 1:,} of {kind.container.name}"
    if not roomy:
        return f"no node had room for {replica} when its turn came"
    return f"hard constraints kept {replica} off every node that had room when its turn came"
