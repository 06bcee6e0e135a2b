"""An order in which moves can be carried out one at a time, so that each is legal in its turn.

The checker's rules for one move at a time, at a cost that does not grow with the cluster.

A move is legal if `check` would pass the placement after it, with the one before it as today's,
and if its target has room while the source still runs. So the container that moves keeps every
hard constraint where it arrives, and no other comes to miss one by more than it did.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.ledger import Allocation
from moorage.model.cluster import NODE, Scope
from moorage.model.constraint import Constraint, Tags
from moorage.placement.checker import PlacementDiff
from moorage.placement.problem import Move, Placement, PlacementProblem
from moorage.placement.violations import ConstraintEvaluator


class Objection(NamedTuple):
    """A hard constraint that a move would break."""

    constraint: Constraint
    own: bool
    """True if the container that moves would break it, and False if another one would."""


class _Subjects:
    """The containers that a lasting hard constraint binds alike, by the sets that they stand in."""

    def __init__(self, constraint: Constraint, tags: Tags, scopes: list[Scope]) -> None:
        self.constraint, self.tags, self._scopes = constraint, tags, scopes
        skewed = any(term.max_skew is not None for term in constraint.terms())
        self._is_local = len(scopes) == 1 and scopes[0].overlap <= 1 and not skewed
        self._counts: Counter[object] = Counter()
        self._samples: dict[object, int] = {}

    def add(self, node: int, containers: int) -> None:
        cell = self._cell(node)
        self._counts[cell] += containers
        self._samples[cell] = node

    def affected(self, source: int, target: int) -> dict[int, int]:
        """One node for all the subjects that would feel a holder's move in the same way."""
        cells = {self._cell(source), self._cell(target)} if self._is_local else self._counts
        return {self._samples[cell]: 1 for cell in cells if self._counts[cell]}

    def _cell(self, node: int) -> object:
        return tuple([scope.sets_of[node] for scope in self._scopes])


@dataclass(eq=False)
class Replicas:
    """The running containers of one entry."""

    holding: Allocation
    demand: NDArray[np.int64]
    constraints: list[Constraint]
    """The hard ones, whether they last or not."""
    on: Counter[int]
    among: list[_Subjects] = field(default_factory=list)


class MoveChecker:
    """The services as they stand in a placement, and then as moves change it."""

    def __init__(self, problem: PlacementProblem, placement: Placement) -> None:
        ledger, holdings = problem.ledger, problem.allocations(placement)
        self._scopes, self._scene = ledger.cluster.scopes, ConstraintEvaluator(ledger, holdings)
        self._cluster = ledger.cluster
        self._is_open = np.ones(len(ledger.free), np.bool_)
        self._is_open[list(problem.closed)] = False
        self._free = ledger.free - ledger.load_of(holdings)
        self._subjects: dict[tuple[Constraint, Tags], _Subjects] = {}
        # By one of the tags of a target, which each of its holders has.
        self._watchers_by_tag: dict[str, list[_Subjects]] = defaultdict(list)
        self._counts_by_tag: dict[str, set[tuple[Tags, str]]] = defaultdict(set)
        self._watchers, self._counts = cache(self._find_watchers), cache(self._find_counts)
        binding = {
            f"{s.name}/{c.name}": s.constraints_of(c, problem.constraints)
            for s in problem.services
            for c in s.containers
        }
        self.entries = {h.name: self._replicas(h, binding[h.name]) for h in holdings}
        for watcher in ledger.watching(holding.tags for holding in holdings):
            self._enlist(watcher)

    def has_room(self, entry: Replicas, node: int, freed: Replicas | None = None) -> bool:
        """With `freed`, once one of those replicas has left the node."""
        free = self._free[node] if freed is None else self._free[node] + freed.demand
        return bool(((entry.demand <= free) | (entry.demand == 0)).all())

    def nodes_with_room(self, entry: Replicas, source: int) -> list[int]:
        """The other open nodes that have room for one of the replicas."""
        room = ((self._free >= entry.demand) | (entry.demand == 0)).all(axis=1) & self._is_open
        room[source] = False
        return np.flatnonzero(room).tolist()

    def objection(self, entry: Replicas, source: int, target: int) -> Objection | None:
        """The first constraint that stands in the way of the move. Room is not looked at."""
        scene, tags, counts = self._scene, entry.holding.tags, self._counts(entry)
        scene.move(counts, source, target)
        own = next((c for c in entry.constraints if scene.extents_on({target: 1}, tags, c)), None)
        missed = [] if own else list(self._missed_by_others(entry, source, target))
        scene.move(counts, target, source)
        if own:
            return Objection(own, own=True)
        for subjects, after in missed:
            before = scene.extents_on(after, subjects.tags, subjects.constraint)
            if any(extent > before.get(node, 0) for node, extent in after.items()):
                return Objection(subjects.constraint, own=False)
        return None

    def move(self, entry: Replicas, source: int, target: int) -> None:
        """Moves one of the replicas, whether that is legal or not."""
        self._scene.move(self._counts(entry), source, target)
        for node, change in ((source, -1), (target, 1)):
            self._free[node] -= change * entry.demand
            entry.on[node] += change
            for subjects in entry.among:
                subjects.add(node, change)

    def _missed_by_others(
        self, entry: Replicas, source: int, target: int
    ) -> Iterator[tuple[_Subjects, dict[int, int]]]:
        for subjects in self._watchers(entry):
            itself = entry.among.count(subjects)
            subjects.add(source, -itself)
            nodes = subjects.affected(source, target)
            subjects.add(source, itself)
            if extents := self._scene.extents_on(nodes, subjects.tags, subjects.constraint):
                yield subjects, extents

    def _replicas(self, holding: Allocation, constraints: Iterable[Constraint]) -> Replicas:
        hard = [constraint for constraint in constraints if constraint.hard]
        for constraint in hard:
            self._note_counts(constraint)
        demand = np.array(self._cluster.vector(holding.request), np.int64)
        return Replicas(holding, demand, hard, Counter(holding.shares), self._enlist(holding))

    def _enlist(self, holding: Allocation) -> list[_Subjects]:
        """Adds the containers to the subjects of each of their lasting hard constraints."""
        among = []
        for constraint in (each for each in holding.constraints if each.hard):
            targets = [term.target for term in constraint.terms()]
            key = constraint, Tags().union(*filter(holding.tags.issuperset, targets))
            if (subjects := self._subjects.get(key)) is None:
                scopes = [self._scopes[name] for name in {t.scope for t in constraint.terms()}]
                subjects = self._subjects[key] = _Subjects(*key, scopes)
                self._note_counts(constraint)
                for tag in set(map(min, targets)):
                    self._watchers_by_tag[tag].append(subjects)
            for node, containers in holding.shares.items():
                subjects.add(node, containers)
            among.append(subjects)
        return among

    def _note_counts(self, constraint: Constraint) -> None:
        for term in constraint.terms():
            self._counts_by_tag[min(term.target)].add((term.target, term.scope))

    def _find_watchers(self, entry: Replicas) -> list[_Subjects]:
        tags = entry.holding.tags
        found = {each: None for tag in sorted(tags) for each in self._watchers_by_tag[tag]}
        return [each for each in found if each.constraint.counts(tags)]

    def _find_counts(self, entry: Replicas) -> list[tuple[Tags, str]]:
        """Each target and scope in which a hard constraint counts the replicas."""
        tags = entry.holding.tags
        return [key for tag in tags for key in self._counts_by_tag[tag] if key[0] <= tags]


_MOST_STATES = 1_000
"""If the running containers can stand in no more ways than this, every order is tried."""
_MOST_SPARES = 32
"""The nodes that are tried for one stop."""

_State = tuple[tuple[int, ...], ...]
"""The sorted nodes of each running entry."""


def order_moves(diff: PlacementDiff) -> tuple[Move, ...] | None:
    """None if no order was found within `max_moves`. A stop on a spare node is one more move."""
    return Router(diff.problem).route(diff.placement).moves if diff.departures else ()


@dataclass(frozen=True)
class Route:
    moves: tuple[Move, ...] | None
    """None if no order was found within `max_moves`."""
    stranded: frozenset[tuple[str, int]] = frozenset()
    """Then, the entry and node of each container that had room to move and was barred by a rule."""


class Router:
    """Finds the way from today to any number of placements of one problem."""

    def __init__(self, problem: PlacementProblem) -> None:
        self._problem = problem

    @cached_property
    def is_exhaustive(self) -> bool:
        """Whether it is proved that there is no order when none is found."""
        nodes, states = len(self._problem.ledger.free), 1
        for homes in (
            homes for layout in self._problem.today.values() for homes in layout.values()
        ):
            states *= math.comb(nodes + len(homes) - 1, len(homes))
            if states > _MOST_STATES:
                return False
        return True

    def route(self, placement: Placement) -> Route:
        if not (trips := list(self._trips(placement))):
            return Route(())
        convoy, most = _Convoy(self._stepper, self._problem, trips), self._problem.max_moves
        route = convoy.run()
        convoy.return_to(0)
        if route.moves is not None and (most is None or len(route.moves) <= most):
            return route
        if self.is_exhaustive and (moves := self._shortest(placement)) is not None:
            return Route(moves)
        return Route(None, route.stranded)

    @cached_property
    def _stepper(self) -> MoveChecker:
        return MoveChecker(self._problem, self._problem.today)

    def _trips(self, placement: Placement) -> Iterator["_Trips"]:
        for service, layout in self._problem.today.items():
            for container, homes in layout.items():
                if (nodes := placement[service][container]) != homes:
                    before, after = Counter(homes), Counter(nodes)
                    if sources := before - after:
                        entry = self._stepper.entries[f"{service}/{container}"]
                        yield _Trips(entry, sources, after - before, 2 * sources.total())

    def _shortest(self, placement: Placement) -> tuple[Move, ...] | None:
        """New replicas take the places that are left, which must be some that the entry gains."""
        bounds = [
            (Counter(homes) & Counter(placement[name][key]), Counter(placement[name][key]))
            for name, layout in self._problem.today.items()
            for key, homes in layout.items()
            if homes
        ]
        for state, moves in self._reachable.items():
            pairs = zip(bounds, state, strict=True)
            if all(least <= Counter(nodes) <= most for (least, most), nodes in pairs):
                return moves
        return None

    @cached_property
    def _reachable(self) -> dict[_State, tuple[Move, ...]]:
        """The fewest moves to each state that has a way to it, by breadth-first search."""
        stepper, entries = self._stepper, list(self._stepper.entries.values())
        queue = [tuple(tuple(sorted(entry.on.elements())) for entry in entries)]
        ways: dict[_State, tuple[Move, ...]] = {queue[0]: ()}
        for state in queue:
            if len(ways[state]) == self._problem.max_moves:
                break
            self._arrange(state)
            for index, (entry, nodes) in enumerate(zip(entries, state, strict=True)):
                for at, source in enumerate(nodes):
                    for target in stepper.nodes_with_room(entry, source):
                        moved = tuple(sorted((*nodes[:at], target, *nodes[at + 1 :])))
                        after = (*state[:index], moved, *state[index + 1 :])
                        if after not in ways and not stepper.objection(entry, source, target):
                            ways[after] = (*ways[state], Move(entry.holding.name, source, target))
                            queue.append(after)
        self._arrange(queue[0])
        return ways

    def _arrange(self, state: _State) -> None:
        for entry, nodes in zip(self._stepper.entries.values(), state, strict=True):
            for source, target in zip(sorted(entry.on.elements()), nodes, strict=True):
                if source != target:
                    self._stepper.move(entry, source, target)


@dataclass(eq=False)
class _Trips:
    """Replicas are alike, so any that has to leave may take any place that is to be filled."""

    entry: Replicas
    sources: Counter[int]
    targets: Counter[int]
    stops: int
    """How many more stops on a spare node its replicas may make."""
    objections: dict[int, Objection] = field(default_factory=dict)
    """For the targets that had room in the last round."""


class _Convoy:
    """Makes whatever move is legal, round after round. A cycle is broken by a stop."""

    def __init__(
        self, stepper: MoveChecker, problem: PlacementProblem, trips: list[_Trips]
    ) -> None:
        self._stepper, self._scopes, self._trips = stepper, problem.ledger.cluster.scopes, trips
        self._moves: list[Move] = []

    def run(self) -> Route:
        while self._trips:
            if not (self._advance() or self._make_room() or self._clear_way()):
                barred = (trips for trips in self._trips if trips.objections)
                places = ((t.entry.holding.name, node) for t in barred for node in t.sources)
                return Route(None, frozenset(places))
            self._trips = [trips for trips in self._trips if trips.sources]
        return Route(tuple(self._moves))

    def return_to(self, made: int) -> None:
        """Takes back all moves but the first so many."""
        while len(self._moves) > made:
            move = self._moves.pop()
            self._stepper.move(self._stepper.entries[move.container], move.target, move.source)

    def _advance(self) -> bool:
        made, awaited = len(self._moves), {n for trips in self._trips for n in trips.targets}
        for trips in self._trips:
            trips.objections.clear()
            for target in list(trips.targets.elements()):
                if not (trips.sources and self._stepper.has_room(trips.entry, target)):
                    continue
                if (source := self._source_for(trips, target, awaited)) is not None:
                    self._move(trips.entry, source, target)
                    _take(trips.sources, source)
                    _take(trips.targets, target)
        return len(self._moves) > made

    def _source_for(self, trips: _Trips, target: int, awaited: set[int]) -> int | None:
        """A move within a set changes no count there. Next come the nodes that others wait for."""
        terms = (term for constraint in trips.entry.constraints for term in constraint.terms())
        groups = [self._scopes[name].sets_of for name in {t.scope for t in terms} - {NODE}]

        def rank(source: int) -> tuple[int, bool]:
            return sum([sets[source] != sets[target] for sets in groups]), source not in awaited

        hopeless = set()
        for source in sorted(trips.sources, key=rank):
            if (cell := tuple(sets[source] for sets in groups)) in hopeless:
                continue
            if (objection := self._stepper.objection(trips.entry, source, target)) is None:
                return source
            trips.objections[target] = objection
            if objection.own:
                hopeless.add(cell)
        return None

    def _make_room(self) -> bool:
        """Sends a container away from a node where room is awaited, if possible enough room."""
        waiting: dict[int, list[Replicas]] = defaultdict(list)
        for trips in self._trips:
            for target in trips.targets.keys() - trips.objections.keys():
                waiting[target].append(trips.entry)

        def frees(trips: _Trips, node: int) -> bool:
            return any(self._stepper.has_room(each, node, trips.entry) for each in waiting[node])

        ways = [(t, node) for t in self._trips if t.stops for node in t.sources if node in waiting]
        for trips, source in sorted(ways, key=lambda way: not frees(*way)):
            if (spare := next(self._spares(trips.entry, source), None)) is not None:
                self._move(trips.entry, source, spare)
                self._note_stop(trips, source, spare)
                return True
        return False

    def _clear_way(self) -> bool:
        """Sends a container away if that lifts the objection to a move into a set where it is."""
        for trips in self._trips:
            for target, objection in list(trips.objections.items()):
                for other, source in self._in_the_way(trips.entry, target, objection):
                    for spare in self._spares(other.entry, source):
                        self._move(other.entry, source, spare)
                        if self._stepper.has_room(trips.entry, target) and (
                            self._source_for(trips, target, set()) is not None
                        ):
                            self._note_stop(other, source, spare)
                            return True
                        self.return_to(len(self._moves) - 1)
        return False

    def _in_the_way(
        self, entry: Replicas, target: int, objection: Objection
    ) -> Iterator[tuple[_Trips, int]]:
        constraint = objection.constraint
        scopes = [self._scopes[term.scope].sets_of for term in constraint.terms()]
        for other in self._trips:
            concerned = constraint.counts(other.entry.holding.tags) or not objection.own
            if other.entry is not entry and other.stops and concerned:
                for source in other.sources:
                    if any(sets[source] == sets[target] for sets in scopes):
                        yield other, source

    def _spares(self, entry: Replicas, source: int) -> Iterator[int]:
        """Nodes where one of the replicas may stop, first those that nobody waits for."""
        awaited = {node for trips in self._trips for node in trips.targets}
        nodes = self._stepper.nodes_with_room(entry, source)
        for some in ([n for n in nodes if n not in awaited], [n for n in nodes if n in awaited]):
            for spare in some[:: len(some) // _MOST_SPARES + 1]:
                if not self._stepper.objection(entry, source, spare):
                    yield spare

    def _note_stop(self, trips: _Trips, source: int, spare: int) -> None:
        trips.stops -= 1
        _take(trips.sources, source)
        if spare in trips.targets:
            _take(trips.targets, spare)
        else:
            trips.sources[spare] += 1

    def _move(self, entry: Replicas, source: int, target: int) -> None:
        self._stepper.move(entry, source, target)
        self._moves.append(Move(entry.holding.name, source, target))


def _take(nodes: Counter[int], node: int) -> None:
    nodes[node] -= 1
    if not nodes[node]:
        del nodes[node]
