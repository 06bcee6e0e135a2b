"""Drives the compiled search within a budget: a seating goes in, and a legal one comes out."""

from collections import Counter
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from moorage.placement.encoding import NO_LIMIT, NOWHERE, Encoding
from moorage.placement.local_search.repair import Repair
from moorage.placement.moves import Router
from moorage.placement.problem import Placement
from moorage.search.budget import Meter

Seating = NDArray[np.int32]
"""The node of each newcomer, or `NOWHERE`, and then of each running container that may move."""

Mask = NDArray[np.bool_]

TIE_BREAK = 1e-7
"""The weight of soft rules while hard ones are at stake, so that they never cost a service."""

_TOLL = 1.0
"""At first a move weighs as much as a hard rule that is missed by one."""

_REROUTES = 8
"""Legal seatings in a row whose moves may turn out to have no order."""

_MISSES = 1_000
"""Draws in a row that may find no newcomer to blame for a fault."""


def patience_for(containers: int) -> int:
    """The steps without progress after which a search over so many containers has stalled."""
    return min(1_000 + 100 * containers, 200_000)


class Searcher:
    def __init__(self, encoding: Encoding, seed: int, meter: Meter) -> None:
        self.encoding, self.seed, self.meter = encoding, seed, meter
        self.repair = Repair(encoding, seed)
        new, kinds = encoding.newcomers, encoding.movers
        self.service_of = np.repeat(np.array([k.service for k in new], int), [k.count for k in new])
        """For each newcomer."""
        demands = np.array([kind.demand for kind in kinds], np.int64)
        self._units = np.repeat(demands, [kind.count for kind in kinds], axis=0)
        self.demand = self._units.astype(float)
        self.share = (self.demand / np.maximum(encoding.free.sum(axis=0, dtype=float), 1)).sum(1)
        """How much of the cluster's free room each container takes."""
        self._largest_first = np.argsort(-self.share, kind="stable").astype(np.int32)
        self.today = self.current
        self.running: Mask = self.today != NOWHERE
        self.shut: Mask = np.asarray(encoding.credit.any(axis=1))
        """The nodes that take no container: closed ones, and those that are overfilled."""
        self.shut[list(encoding.problem.closed)] = True
        state = self.repair.state
        pardoned = np.asarray(state.pardoned)[: sum(k.count for k in (*new, *encoding.running))]
        self.starts_at_fault = bool(pardoned.any())
        """Whether a running container breaks a hard rule today."""
        self.stranded: Mask = np.zeros_like(self.running)
        """The containers whose moves a rule barred, in the last seating that had no order."""
        self._router = Router(encoding.problem)
        self._ordered = self.today, 0
        """The last seating for which an order was found, and its moves."""
        self.steps = 0
        self.until = 1.0
        """The part of the budget at which a search gives up."""
        self.allow_moves(encoding.problem.max_moves)
        self.confine()

    @property
    def current(self) -> Seating:
        """Where the last search ended, legal or not."""
        return np.array(self.repair.state.census.node[: len(self.demand)], np.int32)

    def by_service(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        """Sums a value of each newcomer."""
        weights = values[: len(self.service_of)].astype(float)
        return np.bincount(self.service_of, weights, len(self.encoding.services)).astype(float)

    def placed(self, seating: Seating) -> Mask:
        """The services that are seated whole."""
        return np.logical_not(self.by_service(seating == NOWHERE))

    def blame(self) -> NDArray[np.float64]:
        """How often the last search was stuck on each service."""
        return self.by_service(np.asarray(self.repair.blame))

    def placement(self, seating: Seating) -> Placement:
        problem, nodes = self.encoding.problem, iter(seating.tolist())
        layouts: dict[str, dict[str, list[int]]] = {}
        for service, placed in zip(self.encoding.services, self.placed(seating), strict=True):
            own = {
                c.name: [*islice(nodes, c.count - len(c.running_on))] for c in service.containers
            }
            if placed:
                layouts[service.name] = own
        for name, layout in problem.today.items():
            for entry, homes in layout.items():
                now = islice(nodes, len(homes)) if problem.max_moves != 0 else homes
                layouts.setdefault(name, {}).setdefault(entry, []).extend(now)
        return {
            s.name: {entry: tuple(sorted(on)) for entry, on in layouts[s.name].items()}
            for s in problem.services
            if s.name in layouts
        }

    def displaced(self, seating: Seating) -> Mask:
        return self.running & np.not_equal(seating, self.today)

    def moves(self, seating: Seating) -> int | None:
        """How many it takes to get there, stops included, or None if no order was found."""
        if not self.displaced(seating).any():
            return 0
        if (direct := self._direct_moves(seating)) is not None:
            return direct
        if np.array_equal(seating, self._ordered[0]):
            return self._ordered[1]
        route = self._router.route(self.placement(seating))
        if route.moves is not None:
            self._ordered = seating.copy(), len(route.moves)
            return len(route.moves)
        layouts = self.encoding.problem.today.items()
        homes = ((f"{s}/{c}", n) for s, layout in layouts for c in layout for n in layout[c])
        self.stranded[self.running] = [home in route.stranded for home in homes]
        self.stranded &= self.displaced(seating)
        return None

    @cached_property
    def _order_matters(self) -> bool:
        """True if a hard rule counts a container that may be seated or moved."""
        hard = (rule for rule in self.encoding.rules if not rule.weight)
        counters = {term.counter for rule in hard for term in rule.terms()}
        return any(not counters.isdisjoint(kind.feeds) for kind in self.encoding.movers)

    def _direct_moves(self, seating: Seating) -> int | None:
        """How many, if any order will do: all have room already, and no rule counts them."""
        if self._order_matters or any(service.runs_today for service in self.encoding.services):
            return None
        away, room = self.displaced(seating), self.encoding.free.copy()
        np.subtract.at(room, self.today[self.running], self._units[self.running])
        asked = np.zeros_like(room)
        np.add.at(asked, seating[away], self._units[away])
        if (asked > np.maximum(room, 0)).any():
            return None
        kinds = np.asarray(self.repair.state.census.kind)[: len(away)][away].tolist()
        sources, targets = (
            Counter(zip(kinds, s[away], strict=True)) for s in (self.today, seating)
        )
        return (sources - targets).total()

    def allow_moves(self, most: int | None) -> None:
        self.most_moves = self.repair.most_moves = NO_LIMIT if most is None else min(most, NO_LIMIT)

    def confine(self, nodes: NDArray[np.intp] | None = None) -> None:
        """From here on, containers are sent only to these nodes, or to any that is not shut."""
        self._open = np.flatnonzero(~self.shut) if nodes is None else nodes[~self.shut[nodes]]
        self.repair.mover.confine(self._open.astype(np.int32).data)

    def is_open(self, nodes: Seating) -> Mask:
        return np.isin(nodes, self._open)

    def seat(
        self, start: Seating, services: Mask, patience: int, *, urgent: bool = False
    ) -> Seating | None:
        """A legal seating of just these services and all that runs, searched for from `start`.

        If it is `urgent`, every container gets a first seat even after the time is up.
        """
        # A rare node that helps may not come up before all of them have.
        patience += len(self.shut) // 4
        self.stranded[:] = False
        found = self.search(start, services, patience, urgent=urgent)
        for turn in range(_REROUTES):
            if found is None or self.is_reachable(found):
                return found
            if self.stranded.any() and turn % 4 < 3:
                # Those that a rule holds back go home or, if that is shut, look for another node.
                homes = np.where(self.is_open(self.today), self.today, np.int32(NOWHERE))
                found = self.search(np.where(self.stranded, homes, found), services, patience // 8)
            else:  # Fewer moves have fewer cycles.
                moved = int(self.displaced(found).sum())
                found = self.search(found, services, patience // 8, moves=moved - 1 - moved // 8)
            if found is None:  # A fresh search ends elsewhere.
                found = self.search(start, services, patience)
        return None

    def search(
        self,
        start: Seating,
        services: Mask,
        patience: int,
        *,
        moves: int | None = None,
        urgent: bool = False,
    ) -> Seating | None:
        """Like `seat`, but with its own limit on `moves`, and no regard for their order."""
        wanted = self._wanted(services)
        self.repair.state.assign(np.where(wanted, start, np.int32(NOWHERE)).data)
        queue = self._largest_first[(wanted & (start == NOWHERE))[self._largest_first]]
        if len(queue) and not len(self._open):
            return None
        self.repair.most_moves = self.most_moves if moves is None else moves
        self.repair.reweigh(1.0, TIE_BREAK, _TOLL, True)
        self.repair.begin(queue.data, patience, False)
        found = self.run(len(queue) if urgent else 0)
        self.repair.most_moves = self.most_moves
        return found

    def is_reachable(self, seating: Seating) -> bool:
        moves = self.moves(seating)
        return moves is not None and moves <= self.most_moves

    def salvage(self, fallback: Seating) -> Seating:
        """Makes the current seating legal at once, by leaving out the services at fault.

        Running containers go where the `fallback` has them, which is the answer if that fails.
        """
        state, current = self.repair.state, self.current
        whole = np.where(self._wanted(self.placed(current)), current, np.int32(NOWHERE))
        state.assign(np.where(self.running, fallback, whole).data)
        first = np.searchsorted(self.service_of, np.arange(len(self.encoding.services) + 1))
        misses = 0
        while state.faults() and misses < _MISSES:
            misses += 1
            if 0 <= (culprit := self.repair.culprit()) < state.new:
                service, misses = self.service_of[culprit], 0
                for container in range(first[service], first[service + 1]):
                    state.move(container, NOWHERE)
        return fallback if state.faults() or not self.is_reachable(self.current) else self.current

    def run(self, urgent_steps: int = 0, *, idle_slices: int | None = None) -> Seating | None:
        """Takes the search that was begun to its end. The first steps may ignore the clock.

        It also ends after `idle_slices` in a row have lowered no cost. A slice is a fixed effort.
        """
        repair, meter, idle = self.repair, self.meter, 0
        while not repair.finished and idle != idle_slices:
            overtime = min(urgent_steps - repair.seated, meter.steps_despite_clock)
            if (allowed := max(meter.steps_left, overtime)) == 0:
                break
            cost, taken = repair.least_cost, repair.run(allowed)
            idle = idle + 1 if repair.least_cost == cost else 0
            meter.spend(taken)
            self.steps += taken
            if self.until < 1 and meter.used >= self.until:
                break
        return np.array(repair.best, np.int32) if repair.found else None

    def _wanted(self, services: Mask) -> Mask:
        return np.concatenate([services[self.service_of], self.running[len(self.service_of) :]])
