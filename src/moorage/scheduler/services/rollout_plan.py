"""Orders a change to a running service into steps, of which none breaks anything.

The solver's side of a change to a running service: who goes, and where the others will stand.

Judges a change to the seats of one service, against all else that stands on the cluster.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from moorage.cluster.ledger import Allocation
from moorage.model.constraint import Constraint, Tags
from moorage.model.work import Service
from moorage.placement.checker import ConstraintEvaluator
from moorage.placement.problem import PlacementProblem, Solution
from moorage.scheduler.services.templates import (
    ReplicaAllocation,
    ReplicaTemplate,
    holdings_of,
    placement_request,
)

Place = Callable[[PlacementProblem], Solution]


class _Miss(NamedTuple):
    """Who misses which constraint where. Those of other work have no name, and differ in tags."""

    name: str
    tags: Tags
    constraint: Constraint
    node: int


class Surroundings:
    """As for the checker, what is wrong today is no fault unless the change makes it worse."""

    def __init__(self, problem: PlacementProblem, molds: Iterable[ReplicaTemplate]) -> None:
        """The problem has no services, and its ledger lacks this one. `molds` are all in play."""
        self._problem = problem
        self.cluster = problem.ledger.cluster
        self._watchers = problem.ledger.watching(m.service.tags_of(m.container) for m in molds)

    def is_open(self, node: str) -> bool:
        return node in self.cluster.index and self.cluster.index[node] not in self._problem.closed

    def problem(
        self, services: Iterable[Service], beside: Iterable[ReplicaAllocation]
    ) -> PlacementProblem:
        """For the solver, which may move whatever has `running_on`."""
        ledger = self._problem.ledger.copy()
        for holding in holdings_of(beside, self.cluster, self._problem.constraints):
            ledger.add(holding)
        return replace(self._problem, ledger=ledger, services=tuple(services), max_moves=None)

    def objection(
        self, before: Collection[ReplicaAllocation], after: Collection[ReplicaAllocation]
    ) -> str | None:
        """Why the service may not go from the one to the other at once."""
        if reason := next(self._misfits(_arrivals(before, after), after), None):
            return reason
        return next((self._describe(miss) for miss, _ in self._worsened(before, after)), None)

    def nodes_with_room(
        self, mold: ReplicaTemplate, seats: Collection[ReplicaAllocation]
    ) -> list[str]:
        """The open nodes with room for one more, first those that have fewest of these seats."""
        ledger, asked = self._problem.ledger, self.cluster.vector(mold.container.request)
        if asked is None:
            return []
        free = ledger.free - ledger.load_of(self._holdings(seats))
        names = (self.cluster.nodes[n].name for n in np.flatnonzero((free >= asked).all(axis=1)))
        return sorted(filter(self.is_open, names), key=Counter(s.node for s in seats).__getitem__)

    def harm(
        self, before: Collection[ReplicaAllocation], after: Collection[ReplicaAllocation]
    ) -> int:
        """By how much more hard constraints are missed afterwards."""
        return sum(more for _, more in self._worsened(before, after))

    def regret(self, seats: Collection[ReplicaAllocation]) -> float:
        """The weighted extent of the soft constraints that are missed."""
        misses = self._misses(self._holdings(seats))
        return sum((miss.constraint.weight or 0) * extent for miss, extent in misses.items())

    def _misfits(
        self, arrivals: list[ReplicaAllocation], seats: Collection[ReplicaAllocation]
    ) -> Iterator[str]:
        ledger = self._problem.ledger
        free = ledger.free - ledger.load_of(self._holdings(seats))
        for mold, node in arrivals:
            if not self.is_open(node):
                yield f"{node} is closed"
                continue
            asked = self.cluster.vector(mold.container.request)
            if asked is None or any(compress(asked, free[self.cluster.index[node]] < 0)):
                yield f"{node} has no room for {mold.service.name}/{mold.name}"

    def _worsened(
        self, before: Collection[ReplicaAllocation], after: Collection[ReplicaAllocation]
    ) -> Iterator[tuple[_Miss, int]]:
        old, new = self._holdings(before), self._holdings(after)
        misses = {m: extent for m, extent in self._misses(new).items() if m.constraint.hard}
        excused = self._misses(old) if misses else {}
        gained = _shares(new) - _shares(old) if misses else {}
        for miss, extent in misses.items():
            allowed = 0 if (miss.name, miss.node) in gained else excused.get(miss, 0)
            if extent > allowed:
                yield miss, extent - allowed

    def _misses(self, holdings: list[Allocation]) -> dict[_Miss, int]:
        breaches = ConstraintEvaluator(self._problem.ledger, holdings).breaches(
            [*holdings, *self._watchers]
        )
        return {
            _Miss(holding.name, Tags() if holding.name else holding.tags, constraint, node): extent
            for holding, constraint, node, extent in breaches
        }

    def _describe(self, miss: _Miss) -> str:
        name = miss.name or self._problem.ledger.subject_of(miss.constraint, miss.node).name
        where = self.cluster.nodes[miss.node].name
        return f"{name} on {where} would break its constraint: {miss.constraint}"

    def _holdings(self, seats: Iterable[ReplicaAllocation]) -> list[Allocation]:
        return holdings_of(seats, self.cluster, self._problem.constraints, arriving=True)


def _shares(holdings: list[Allocation]) -> Counter[tuple[str, int]]:
    return Counter((h.name, n) for h in holdings for n in Counter(h.shares).elements())


def _arrivals(
    before: Collection[ReplicaAllocation], after: Collection[ReplicaAllocation]
) -> list[ReplicaAllocation]:
    """The seats on which something has to be started."""
    was, now = Counter(before), Counter(after)
    left: dict[str, list[ReplicaAllocation]] = {}
    for seat in (was - now).elements():
        left.setdefault(seat.node, []).append(seat)
    gained = (now - was).items()
    return [s for s, count in gained if count > sum(map(s.continues, left.get(s.node, ())))]


Seats = Mapping[str, ReplicaAllocation]
"""By the name of the replica."""


@dataclass(frozen=True, slots=True)
class PlannedStep:
    """These replicas stop, and then one starts on the seat: the one that stopped, or a new one."""

    leaving: tuple[str, ...]
    seat: ReplicaAllocation | None

    def applied_to(self, seats: Seats, newcomer: str = "") -> dict[str, ReplicaAllocation]:
        after = {name: seat for name, seat in seats.items() if name not in self.leaving}
        if self.seat:
            after[self.leaving[0] if self.leaving else newcomer] = self.seat
        return after


@dataclass(frozen=True, slots=True)
class RolloutPlan:
    steps: tuple[PlannedStep, ...] = ()
    obstacle: str = ""
    """Why the steps do not go all the way."""


def plan_rollout(
    seats: Seats,
    old: Seats,
    goal: list[ReplicaAllocation],
    around: Surroundings,
    *,
    moves_only: bool = False,
) -> RolloutPlan:
    """Takes the first legal step, over and over. Seats that are left over are grown into later."""
    old, free = dict(old), Counter(goal)
    steps: list[PlannedStep] = []
    while old:
        obstacle = ""
        for step in _moves(old, free) if moves_only else _changes(old, free):
            after = step.applied_to(seats, f"newcomer {len(steps)}")
            if not (objection := around.objection(seats.values(), after.values())):
                break
            obstacle = obstacle or objection
        else:
            nowhere = "no other node has room for it within the hard constraints"
            return RolloutPlan(tuple(steps), obstacle or nowhere)
        steps.append(step)
        seats, free = after, free - Counter([step.seat] if step.seat else [])
        for name in step.leaving:
            del old[name]
    if free and (
        objection := around.objection(seats.values(), [*seats.values(), *free.elements()])
    ):
        return RolloutPlan(tuple(steps), objection)
    return RolloutPlan(tuple(steps))


def _moves(old: Seats, free: Counter[ReplicaAllocation]) -> Iterator[PlannedStep]:
    return (PlannedStep((n,), to) for n, seat in old.items() for to in free if to.mold is seat.mold)


def _changes(old: Seats, free: Counter[ReplicaAllocation]) -> Iterator[PlannedStep]:
    """Replacements, then additions, and last what leaves fewer replicas."""
    here = {(seat.mold.name, seat.node): seat for seat in free}
    spare, successors = free.copy(), {}
    for name, seat in reversed(list(old.items())):
        if (home := here.get((seat.mold.name, seat.node))) and spare[home]:
            successors[name] = home
            spare[home] -= 1
    spare = +spare
    for name, seat in old.items():
        own = [successors[name]] if name in successors else spare
        yield from (PlannedStep((name,), to) for to in own if to.mold.name == seat.mold.name)
    balance = Counter(seat.mold.name for seat in free.elements())
    balance.subtract(seat.mold.name for seat in old.values())
    yield from (PlannedStep((), seat) for seat in spare if balance[seat.mold.name] > 0)
    unwanted = (n for n, seat in old.items() if balance[seat.mold.name] < 0 and n not in successors)
    yield from (PlannedStep((name,), None) for name in unwanted)


_CHOICES = 16
"""Among how many harmless drops the soft constraints choose."""
_SPARE_NODES = 8
"""How many other nodes are tried for a successor that has no room beside its predecessor."""


@dataclass(frozen=True)
class RolloutProblem:
    name: str
    seats: Seats
    """Those that would be missed least come first."""
    wanted: Mapping[ReplicaTemplate, int]
    outlooks: tuple[Surroundings, Surroundings]
    """With the running jobs, and once they have ended."""
    serving: Collection[str]
    """The replicas that should keep running until their successors are ready."""


def plan_shrinking(case: RolloutProblem, _: Place) -> RolloutPlan:
    """Some may be harmless only together, such as the last two of a rack that need each other."""
    around, seats = case.outlooks[0], case.seats
    dropped = _surplus(case, around)
    obstacle = ""
    for size in range(len(dropped), 0, -1):
        step = PlannedStep(tuple(dropped[:size]), None)
        if not (objection := around.objection(seats.values(), step.applied_to(seats).values())):
            return RolloutPlan((step,), obstacle)
        obstacle = objection
    return RolloutPlan((), obstacle)


def plan_rollover(case: RolloutProblem, place: Place) -> RolloutPlan:
    """It has no steps unless they replace every old replica, and the new revision fits whole."""
    extra = set(_surplus(case, case.outlooks[0]))
    old = {n: s for n, s in case.seats.items() if s.mold not in case.wanted or n in extra}
    staying = [seat for name, seat in case.seats.items() if name not in old]
    needed = Counter(case.wanted) - Counter(seat.mold for seat in staying)
    obstacle = ""
    for around in case.outlooks:
        for goal in _goals(case.name, needed, old, staying, around, place):
            if isinstance(goal, str):
                obstacle = goal
                continue
            found = plan_rollout(case.seats, old, goal, around)
            if not found.obstacle:
                return RolloutPlan(tuple(_with_overlaps(case, found.steps, [*staying, *goal])))
            obstacle = found.obstacle
    return RolloutPlan((), obstacle)


def plan_evacuation(case: RolloutProblem, leaving: Sequence[str], place: Place) -> RolloutPlan:
    """As many of these as can be moved, each as it is."""
    old = {name: case.seats[name] for name in leaving}
    staying = [seat for name, seat in case.seats.items() if name not in old]
    best = RolloutPlan()
    for around in case.outlooks:
        goal = _refuges(old, staying, around, place)
        best = plan_rollout(case.seats, old, goal, around, moves_only=True)
        if best.steps:
            break
    return best


def _with_overlaps(
    case: RolloutProblem, steps: Sequence[PlannedStep], goal: list[ReplicaAllocation]
) -> Iterator[PlannedStep]:
    """The steps, with a successor put on another node if only there can it start first."""
    around, seats = case.outlooks[0], case.seats
    for serial, planned in enumerate(steps):
        step, before = planned, list(seats.values())
        name, seat = next(iter(step.leaving), ""), step.seat
        if seat and name in case.serving and not seat.continues(seats[name]):
            nodes = around.nodes_with_room(seat.mold, before)
            if nodes and around.objection(before, [*before, seat]):
                rest = list((Counter(goal) - Counter([seat])).elements())
                for other in (ReplicaAllocation(seat.mold, node) for node in nodes[:_SPARE_NODES]):
                    moved = PlannedStep(step.leaving, other)
                    states = [*before, other], moved.applied_to(seats).values(), [*rest, other]
                    legal = not any(around.objection(before, state) for state in states)
                    if legal and around.regret([*rest, other]) <= around.regret(goal):
                        step, goal = moved, [*rest, other]
                        break
        seats = step.applied_to(seats, f"newcomer {serial}")
        yield step


def _surplus(case: RolloutProblem, around: Surroundings) -> list[str]:
    """The replicas to drop: the first ones, unless others cost the constraints less."""
    extra = Counter(s.mold for s in case.seats.values() if s.mold in case.wanted)
    extra -= Counter(case.wanted)
    first = [
        name
        for mold, count in extra.items()
        for name in islice((n for n, seat in case.seats.items() if seat.mold is mold), count)
    ]
    rest = PlannedStep(tuple(first), None).applied_to(case.seats).values()
    if not (around.harm(case.seats.values(), rest) or around.regret(rest)):
        return first
    seats, dropped = dict(case.seats), []
    while extra := +extra:
        dropped.append(_least_missed(case, seats, extra, around))
        extra[seats.pop(dropped[-1]).mold] -= 1
    return dropped


def _least_missed(
    case: RolloutProblem, seats: Seats, extra: Counter[ReplicaTemplate], around: Surroundings
) -> str:
    costs: dict[str, tuple[int, float]] = {}
    tried: set[ReplicaAllocation] = set()
    for name, seat in seats.items():
        if extra[seat.mold] and seat not in tried:
            tried.add(seat)
            rest = PlannedStep((name,), None).applied_to(seats).values()
            costs[name] = around.harm(case.seats.values(), rest), around.regret(rest)
            if sum(not harm for harm, _ in costs.values()) == _CHOICES:
                break
    return min(costs, key=costs.__getitem__)


def _goals(
    name: str,
    needed: Counter[ReplicaTemplate],
    old: Seats,
    staying: list[ReplicaAllocation],
    around: Surroundings,
    place: Place,
) -> Iterator[list[ReplicaAllocation] | str]:
    """Seats for the new replicas, or why there are none: where the old stand, near it, anywhere."""
    homes = {
        mold: [s.node for s in old.values() if s.mold.name == mold.name and around.is_open(s.node)]
        for mold in needed
    }
    homes = {mold: nodes[-needed[mold] :] for mold, nodes in homes.items()}
    if all(len(homes[mold]) == count for mold, count in needed.items()):
        yield [ReplicaAllocation(mold, node) for mold, nodes in homes.items() for node in nodes]
    possible = all(around.cluster.vector(mold.container.request) for mold in needed)
    for running_on in (homes, {}) if needed else ():
        if possible or not running_on:
            service = placement_request(f"{name} ", needed, running_on)
            solution = place(around.problem([service], staying))
            reason = solution.unplaced.get(service.name, "").replace(service.name, name)
            yield reason or _seats_in(solution, service.name, needed, around)


def _refuges(
    old: Seats, staying: list[ReplicaAllocation], around: Surroundings, place: Place
) -> list[ReplicaAllocation]:
    """Where the solver would put them. Those on nodes that it does not know are newcomers."""
    cluster, molds = around.cluster, {}
    services = []
    for replica, (mold, node) in old.items():
        if cluster.vector(mold.container.request):
            homes = {mold: [node]} if node in cluster.index else {}
            services.append(placement_request(f"{replica} ", {mold: 1}, homes))
            molds[services[-1].name] = mold
    solution = place(around.problem(services, staying))
    seats = (s for n in solution.placement for s in _seats_in(solution, n, [molds[n]], around))
    return [seat for seat in seats if around.is_open(seat.node)]


def _seats_in(
    solution: Solution, service: str, molds: Iterable[ReplicaTemplate], around: Surroundings
) -> list[ReplicaAllocation]:
    layout = around.cluster.named(solution.placement[service])
    return [ReplicaAllocation(mold, node) for mold in molds for node in layout[mold.name]]
