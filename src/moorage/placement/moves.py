"""An order in which moves can be carried out one at a time, so that each is legal in its turn."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from moorage.model.cluster import NODE
from moorage.placement.problem import Move, Placement, Problem
from moorage.placement.steps import Objection, Replicas, Stepper
from moorage.placement.survey import Survey

_MOST_STATES = 1_000
"""If the running containers can stand in no more ways than this, every order is tried."""
_MOST_SPARES = 32
"""The nodes that are tried for one stop."""

_State = tuple[tuple[int, ...], ...]
"""The sorted nodes of each running entry."""


def order_moves(survey: Survey) -> tuple[Move, ...] | None:
    """None if no order was found within `max_moves`. A stop on a spare node is one more move."""
    return Router(survey.problem).route(survey.placement).moves if survey.departures else ()


@dataclass(frozen=True)
class Route:
    moves: tuple[Move, ...] | None
    """None if no order was found within `max_moves`."""
    stranded: frozenset[tuple[str, int]] = frozenset()
    """Then, the entry and node of each container that had room to move and was barred by a rule."""


class Router:
    """Finds the way from today to any number of placements of one problem."""

    def __init__(self, problem: Problem) -> None:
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
    def _stepper(self) -> Stepper:
        return Stepper(self._problem, self._problem.today)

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

    def __init__(self, stepper: Stepper, problem: Problem, trips: list[_Trips]) -> None:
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
