"""Places containers one at a time and never moves one. A service that gets stuck is taken back.

The six placers differ in their `Method`: the order of the containers, the constraints that they
understand, and how they score a node.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.fit import fits
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.errors import InputError
from moorage.placement.baselines.cluster_state import ClusterState, ConstraintFilter, Effects, Kind
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.objectives import rank
from moorage.placement.problem import Placement, PlacementProblem, Solution
from moorage.placement.solution import solution_of
from moorage.search.budget import Budget, Meter

Order = Callable[[ClusterState, Sequence[Kind]], Iterator[Kind]]
"""Orders the kinds of one priority. Each is placed before the next is asked for."""

Floats = NDArray[np.float64]

Choice = Callable[[Floats, Floats, np.random.Generator], int]
"""Picks one of the nodes that passed the filter, given the penalty and the emptiness of each."""

_AFFINITY_WEIGHT = 2
"""kube-scheduler's default for InterPodAffinity, against 1 for NodeResourcesFit."""

_FEW = 200
"""So many containers are placed in a few hundredths of a second."""


@dataclass(frozen=True, slots=True)
class Method:
    order: Order
    keep: ConstraintFilter
    choose: Choice


def place(
    name: str,
    problem: PlacementProblem,
    budget: Budget,
    stop: threading.Event | None,
    *,
    lenient: bool,
) -> Solution:
    """Run the placer of this name. If it is `lenient`, it may break hard constraints."""
    if problem.shrink or (problem.today and problem.max_moves != 0):
        raise InputError.of(
            f"The placer {name} never moves a container, so it cannot rebalance, drain or shrink.",
            "Use the placer search or ilp, or leave out --max-moves, --drain and --shrink.",
        )
    placement, reasons = Greedy(problem, METHODS[name], budget, stop).run()
    bound = volume_bound(problem, placement)
    return solution_of(problem, placement, reasons, bound, lenient=lenient)


def best_of_heuristics(
    names: Sequence[str],
    problem: PlacementProblem,
    known: Solution,
    budget: Budget,
    stop: threading.Event | None,
) -> Solution:
    """Return the known solution, unless a heuristic places everything and ranks better.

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
    """Return the fewest nodes that have room for these containers, constraints aside."""
    ledger, allocations = problem.ledger, problem.allocations(placement)
    volume = [sum(amounts) for amounts in ledger.load_of(allocations).T.tolist()]
    used = {node for allocation in allocations for node in allocation.shares}
    return min(len(used), max(1, nodes_for_volume(np.maximum(ledger.free, 0), volume)))


def by_arrival(state: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    return iter(kinds)


def by_tag_popularity(state: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    """Take first those whose tags are in the most constraints, as subject or as target."""
    return iter(sorted(kinds, key=lambda k: -sum(rule.uses for rule in {*k.rules, *k.watchers})))


def by_fewest_candidates(state: ClusterState, kinds: Sequence[Kind]) -> Iterator[Kind]:
    """Take first those with the fewest nodes on which they would fit and break nothing.

    Placing a kind changes only the counts of those that share a constraint with it, and the room on
    its nodes, so only that is counted again.
    """
    counts = Counter[Kind]()
    candidates: dict[Kind, NDArray[np.bool_]] = {}
    stale = list(kinds)
    while stale or counts:
        for kind in stale:
            effects = state.effects(kind)
            candidates[kind] = effects.allowed & (effects.shortfall == 0) & (effects.penalty <= 0)
            counts[kind] = int(np.count_nonzero(candidates[kind] & state.room(kind)))
        chosen = min(counts, key=counts.__getitem__)
        del counts[chosen], candidates[chosen]
        before = state.free.copy()
        yield chosen
        changed = np.flatnonzero((before != state.free).any(axis=0))
        _recount(counts, candidates, changed, before[:, changed], state.free[:, changed])
        stale = [kind for kind in counts if _related(kind, chosen)]


def _recount(
    counts: Counter[Kind],
    candidates: dict[Kind, NDArray[np.bool_]],
    nodes: NDArray[np.int64],
    before: NDArray[np.int64],
    after: NDArray[np.int64],
) -> None:
    """Allow for the room that has come or gone on some nodes."""
    if not counts:
        return
    demands = np.array([kind.demand for kind in counts])[:, None]
    had, has = (fits(free.T, demands) for free in (before, after))
    for kind, row in zip(counts, np.asarray(has, dtype=np.int64) - had, strict=True):
        if row.any():
            counts[kind] += int(row @ candidates[kind][nodes])


def _related(kind: Kind, assigned: Kind) -> bool:
    """Return whether placing the one can have changed what constraints mean for the other."""
    counted = not assigned.watchers.keys().isdisjoint([*kind.rules, *kind.watchers])
    return counted or not kind.watchers.keys().isdisjoint(assigned.rules)


def _everything(constraint: Constraint) -> Constraint:
    return constraint


def _nothing(constraint: Constraint) -> None:
    return None


def _affinities(constraint: Constraint) -> Constraint | None:
    """Drop cardinality: a minimum means "beside one", and the only maximum is "beside none"."""
    options = tuple(tuple(filter(None, map(_affinity, option))) for option in constraint.options)
    return replace(constraint, options=options) if all(options) else None


def _affinity(term: Cardinality) -> Cardinality | None:
    if term.min:
        return Cardinality(term.target, term.scope, min=1)
    return term if term.max == 0 else None


def _fewest_violations(penalty: Floats, emptiness: Floats, rng: np.random.Generator) -> int:
    return _any_best(np.where(np.isclose(penalty, penalty.min()), emptiness, -np.inf), rng)


def _kube_score(penalty: Floats, emptiness: Floats, rng: np.random.Generator) -> int:
    """Score by preferences, normalized over the nodes that passed, plus least-allocated."""
    preference = (penalty.max() - penalty) / (np.ptp(penalty) or 1)
    return _any_best(_AFFINITY_WEIGHT * preference + emptiness, rng)


def _first_heartbeat(penalty: Floats, emptiness: Floats, rng: np.random.Generator) -> int:
    """YARN gives a container to whichever node with room reports next."""
    return int(rng.integers(len(penalty)))


def _any_best(scores: Floats, rng: np.random.Generator) -> int:
    best = np.flatnonzero(scores == scores.max())
    return int(best[rng.integers(len(best))])


METHODS: Mapping[str, Method] = {
    "tag-popularity": Method(by_tag_popularity, _everything, _fewest_violations),
    "node-candidates": Method(by_fewest_candidates, _everything, _fewest_violations),
    "serial": Method(by_arrival, _everything, _fewest_violations),
    "j-kube": Method(by_arrival, _affinities, _kube_score),
    "j-kube++": Method(by_arrival, _everything, _kube_score),
    "yarn": Method(by_arrival, _nothing, _first_heartbeat),
}


class Greedy:
    def __init__(
        self,
        problem: PlacementProblem,
        method: Method,
        budget: Budget,
        stop: threading.Event | None,
    ) -> None:
        self._meter, self._rng = Meter(budget, stop), np.random.default_rng(abs(budget.seed))
        self._method, self._state = method, ClusterState(problem, method.keep)
        self._reasons: dict[str, str] = {}
        self._kinds: dict[str, list[Kind]] = defaultdict(list)
        for kind in self._state.kinds:
            self._kinds[kind.service.name].append(kind)

    def run(self) -> tuple[Placement, dict[str, str]]:
        """Return the placement, and the reason for each service that is not there whole."""
        for kind in self._queue():
            self._assign_with_targets(kind)
            if not self._meter.steps_left:
                break
        for kind in filter(self._is_waiting, self._state.kinds):
            self._give_up(
                kind, f"the placer had to stop before it had placed {kind.container.name}"
            )
        while at_fault := list(self._state.kinds_at_fault()):
            for kind in at_fault:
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
        for kind in filter(self._is_waiting, self._state.kinds):
            levels[kind.service.priority].append(kind)
        for priority in sorted(levels, reverse=True):
            yield from self._method.order(self._state, levels[priority])

    def _is_waiting(self, kind: Kind) -> bool:
        return kind.waiting > 0 and kind.service.name not in self._reasons

    def _assign_with_targets(self, first: Kind) -> None:
        """Place a kind after those that it must be beside, as a pending pod waits for them."""
        stack = [first]
        while stack and self._meter.steps_left:
            kind = stack[-1]
            if not self._is_waiting(kind):
                stack.pop()
                continue
            self._meter.spend(1)
            room, effects = self._state.room(kind), self._state.effects(kind)
            passed = room & effects.allowed
            if (strict := passed & (effects.shortfall == 0)).any():
                self._assign(kind, strict, effects)
            elif not passed.any() or not (targets := self._targets(kind)):
                self._give_up(kind, _why_stuck(kind, int(room.sum())))
            elif target := next((t for t in targets if t not in stack), None):
                stack.append(target)
            else:
                # They wait for each other, or it is the first of its own kind: one has to begin.
                self._assign(kind, _lowest(effects.shortfall, passed), effects)

    def _targets(self, kind: Kind) -> list[Kind]:
        """Return the waiting kinds that this one's hard minima count."""
        terms = (t for rule in kind.rules if rule.weight is None for t in rule.terms)
        counted = (
            k for t in terms if t.cardinality.min for k in self._state.counted_kinds[t.counts]
        )
        return [k for k in counted if self._is_waiting(k) and k.waiting > (k is kind)]

    def _assign(self, kind: Kind, passed: NDArray[np.bool_], effects: Effects) -> None:
        nodes = np.flatnonzero(_lowest(-effects.relief, passed))
        emptiness = self._state.emptiness(kind)[nodes]
        chosen = self._method.choose(effects.penalty[nodes], emptiness, self._rng)
        self._state.assign(kind, int(nodes[chosen]))

    def _give_up(self, kind: Kind, reason: str) -> None:
        self._reasons.setdefault(kind.service.name, reason)
        for each in self._kinds[kind.service.name]:
            self._state.unassign(each)


def _lowest(values: NDArray[np.float64], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = among & (values == values[among].min())
    return found


def _why_stuck(kind: Kind, with_room: int) -> str:
    replica = f"replica {len(kind.nodes) + 1:,} of {kind.container.name}"
    if not with_room:
        return f"no node had room for {replica} when its turn came"
    return f"hard constraints kept {replica} off every node that had room when its turn came"
