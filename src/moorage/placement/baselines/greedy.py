"""Seats containers one at a time and never moves one. A service that gets stuck is taken back.

What tells the six placers apart: their order, what they know, and how they score a node.

Which containers go first. Each order is given the kinds of one priority, as they arrived.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from moorage.model.constraint import Cardinality, Constraint
from moorage.model.errors import InputError
from moorage.placement.baselines.cluster_state import ClusterState, Kind, Prices, Reading
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.objectives import rank
from moorage.placement.problem import Placement, PlacementProblem, Solution
from moorage.placement.solution import solution_of
from moorage.search.budget import Budget, Meter

Order = Callable[[ClusterState, Sequence[Kind]], Iterator[Kind]]
"""The kind that it yields is seated before it is asked for the next."""


def by_arrival(board: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    return iter(kinds)


def by_tag_popularity(board: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    """First those whose tags are in the most constraints, as their subject or as a target."""
    return iter(sorted(kinds, key=lambda k: -sum(rule.uses for rule in {*k.rules, *k.watchers})))


def by_fewest_candidates(board: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    """First those with the fewest nodes on which they would fit and break nothing.

    Seating a kind changes only the counts of those that share a constraint with it, and the room
    on its nodes, so only that is counted again.
    """
    counts = Counter[Kind]()
    candidates: dict[Kind, NDArray[np.bool_]] = {}
    stale = list(kinds)
    while stale or counts:
        for kind in stale:
            prices = board.prices(kind)
            candidates[kind] = prices.allowed & (prices.shortfall == 0) & (prices.penalty <= 0)
            counts[kind] = int(np.count_nonzero(candidates[kind] & board.room(kind)))
        chosen = min(counts, key=counts.__getitem__)
        del counts[chosen], candidates[chosen]
        before = board.free.copy()
        yield chosen
        changed = np.flatnonzero((before != board.free).any(axis=0))
        _recount(counts, candidates, changed, before[:, changed], board.free[:, changed])
        stale = [kind for kind in counts if _related(kind, chosen)]


def _recount(
    counts: Counter[Kind],
    candidates: dict[Kind, NDArray[np.bool_]],
    nodes: NDArray[np.int64],
    before: NDArray[np.int64],
    after: NDArray[np.int64],
) -> None:
    """Allows for the room that has come or gone on some nodes."""
    if not counts:
        return
    demands = np.array([kind.demand for kind in counts])[:, :, None]
    had, has = ((np.maximum(free, 0) >= demands).all(axis=1) for free in (before, after))
    for kind, row in zip(counts, np.asarray(has, dtype=np.int64) - had, strict=True):
        if row.any():
            counts[kind] += int(row @ candidates[kind][nodes])


def _related(kind: Kind, seated: Kind) -> bool:
    """Whether seating the one can have changed what constraints mean for the other."""
    counted = not seated.watchers.keys().isdisjoint([*kind.rules, *kind.watchers])
    return counted or not kind.watchers.keys().isdisjoint(seated.rules)


Floats = NDArray[np.float64]

Choice = Callable[[Floats, Floats, np.random.Generator], int]
"""Picks one of the nodes that passed the filter, given the penalty and the emptiness of each."""

_AFFINITY_WEIGHT = 2
"""kube-scheduler's default for InterPodAffinity, against 1 for NodeResourcesFit."""


@dataclass(frozen=True, slots=True)
class Method:
    order: Order
    read: Reading
    choose: Choice


def _everything(constraint: Constraint) -> Constraint:
    return constraint


def _nothing(constraint: Constraint) -> None:
    return None


def _affinities(constraint: Constraint) -> Constraint | None:
    """Without cardinality, a minimum means "beside one", and the only maximum is "beside none"."""
    options = tuple(tuple(filter(None, map(_affinity, option))) for option in constraint.options)
    return replace(constraint, options=options) if all(options) else None


def _affinity(term: Cardinality) -> Cardinality | None:
    if term.min:
        return Cardinality(term.target, term.scope, min=1)
    return term if term.max == 0 else None


def _fewest_violations(penalty: Floats, emptiness: Floats, chance: np.random.Generator) -> int:
    return _any_best(np.where(np.isclose(penalty, penalty.min()), emptiness, -np.inf), chance)


def _kube_score(penalty: Floats, emptiness: Floats, chance: np.random.Generator) -> int:
    """Preferences, stretched over the nodes that passed, plus the least-allocated score."""
    preference = (penalty.max() - penalty) / (np.ptp(penalty) or 1)
    return _any_best(_AFFINITY_WEIGHT * preference + emptiness, chance)


def _first_heartbeat(penalty: Floats, emptiness: Floats, chance: np.random.Generator) -> int:
    """YARN gives a container to whichever node with room reports next."""
    return int(chance.integers(len(penalty)))


def _any_best(scores: Floats, chance: np.random.Generator) -> int:
    best = np.flatnonzero(scores == scores.max())
    return int(best[chance.integers(len(best))])


METHODS: Mapping[str, Method] = {
    "tag-popularity": Method(by_tag_popularity, _everything, _fewest_violations),
    "node-candidates": Method(by_fewest_candidates, _everything, _fewest_violations),
    "serial": Method(by_arrival, _everything, _fewest_violations),
    "j-kube": Method(by_arrival, _affinities, _kube_score),
    "j-kube++": Method(by_arrival, _everything, _kube_score),
    "yarn": Method(by_arrival, _nothing, _first_heartbeat),
}


_FEW = 200
"""So many containers are seated in a few hundredths of a second."""


def place(
    name: str,
    problem: PlacementProblem,
    budget: Budget,
    stop: threading.Event | None,
    *,
    lenient: bool,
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
    problem: PlacementProblem,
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


def volume_bound(problem: PlacementProblem, placement: Placement) -> int:
    """The fewest nodes that have room for these containers, constraints aside."""
    ledger, holdings = problem.ledger, problem.allocations(placement)
    volume = [sum(amounts) for amounts in ledger.load_of(holdings).T.tolist()]
    used = {node for holding in holdings for node in holding.shares}
    return min(len(used), max(1, nodes_for_volume(np.maximum(ledger.free, 0), volume)))


class Greedy:
    def __init__(
        self,
        problem: PlacementProblem,
        method: Method,
        budget: Budget,
        stop: threading.Event | None,
    ) -> None:
        self._meter, self._chance = Meter(budget, stop), np.random.default_rng(abs(budget.seed))
        self._method, self._board = method, ClusterState(problem, method.read)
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
