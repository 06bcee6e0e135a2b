"""Which services to place: as many as can be at each priority, from the highest down."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

import numpy as np

from moorage.placement.encoding import Encoding
from moorage.placement.local_search.packing import head_start, seat_and_take_back
from moorage.placement.local_search.searcher import Mask, Searcher, Seating, patience_for

_FEW = 5
"""Of so many services, every subset is tried."""

_ROUNDS = 3
"""Rounds over the services left out that may pass without a gain."""

_FIRST_PATIENCE = 300
"""Most problems are easy, and for the others this first try is soon over."""

_SLACK = 1 + 1e-12
"""Volumes are summed as floats, and rounding must not rule out what fits exactly."""


def admit(searcher: Searcher, start: Seating, rule_out: Callable[[Mask], Mask]) -> Seating:
    """`start` is legal and has no newcomer. `rule_out` looks for proofs against some services, and
    gives all that are hopeless."""
    return _Admission(searcher, start).run(rule_out)


class _Admission:
    def __init__(self, searcher: Searcher, start: Seating) -> None:
        self._searcher, self._start = searcher, start
        services = searcher.encoding.services
        self._priorities, self._level = np.unique(
            [-service.priority for service in services], return_inverse=True
        )
        self._volume = np.column_stack([searcher.by_service(d) for d in searcher.demand.T])
        self._room = searcher.encoding.free.sum(axis=0, dtype=float) * _SLACK
        self._room -= searcher.demand[searcher.running].sum(axis=0)
        self._size = searcher.by_service(searcher.share)
        self._containers = np.bincount(searcher.service_of, minlength=len(services))
        self._best, self._placed = start, np.zeros(len(services), bool)

    def run(self, rule_out: Callable[[Mask], Mask]) -> Seating:
        searcher, everything, first = self._searcher, ~self._placed, self._start
        # What cannot all fit still needs a first answer, in case the time is up.
        self._hopeless, self._providers = self._placed, dict[int, list[int]]()
        wanted = everything if self._fits(everything) else self._filled(0)
        patience = min(_FIRST_PATIENCE, 20 * len(first))
        found = searcher.seat(head_start(searcher, first), wanted, patience, urgent=True)
        if found is not None and wanted.all():
            return found
        first = searcher.salvage(first) if found is None else found
        self._hopeless = rule_out(~searcher.placed(first))
        self._providers = _providers(searcher.encoding, self._hopeless)
        self._needed = np.zeros_like(everything)
        self._needed[[p for found in self._providers.values() for p in found]] = True
        if not (searcher.placed(first) | self._hopeless).all():
            wanted = ~self._hopeless
            if (
                self._fits(wanted)
                and (found := seat_and_take_back(searcher, first, wanted)) is not None
            ):
                return found
            self._take_by_priority()
        self._keep(first)
        return self._best

    def _take_by_priority(self) -> None:
        few = (~self._hopeless).sum() <= _FEW
        for level in range(len(self._priorities)):
            self._take_together(level)
            if not few:
                self._take_in_turn(level)
        if few and not self._placed.all():
            self._try_every_subset()

    def _take_together(self, level: int) -> None:
        """Tries all that the volume allows, and sheds ever more of the troublemakers."""
        start, before = self._best, self._placed
        wanted = self._filled(level)
        patience, shed = self._patience(wanted & ~before), 1
        while (wanted & ~before).any() and self._searcher.meter.steps_left:
            if self._attempt(start, wanted, patience):
                return
            start, blame = self._searcher.current, self._searcher.blame()
            self._keep(self._searcher.salvage(self._best))
            suspects = np.flatnonzero(wanted & ~before)
            guilt = (blame * self._size / (1 + 3 * self._needed))[suspects]
            wanted[suspects[np.lexsort((-blame[suspects], -guilt))[:shed]]] = False
            shed *= 2

    def _take_in_turn(self, level: int) -> None:
        """Tries those left out one at a time, with more patience after each fruitless round."""
        fruitless, allowance = 0, 4 * self._patience(np.ones_like(self._placed))
        give_up = self._searcher.steps + allowance
        while fruitless < _ROUNDS:
            fruitless += 1
            most = self._most(level)
            for service in self._left_out(level):
                count = self._score(self._placed)[level]
                spent = self._searcher.steps > give_up or not self._searcher.meter.steps_left
                if count >= most or spent:
                    return
                self._squeeze_in(service, 2**fruitless)
                if self._score(self._placed)[level] > count:
                    fruitless, give_up = 0, self._searcher.steps + allowance

    def _squeeze_in(self, service: int, effort: int) -> None:
        """Adds the service or, failing that, puts it in the place of a larger one."""
        wanted = self._placed.copy()
        wanted[self._with_providers(service)] = True
        patience, weight = effort * self._patience(wanted & ~self._placed), self._size
        if self._fits(wanted):
            if self._attempt(self._best, wanted, patience):
                return
            weight = self._size * (1 + self._searcher.blame())
        rivals = self._placed & (self._level == self._level[service])
        rivals &= self._size > self._size[service]
        if rivals.any():
            wanted[np.argmax(rivals * weight / (1 + 3 * self._needed))] = False
            if self._fits(wanted):
                self._attempt(self._best, wanted, patience)

    def _try_every_subset(self) -> None:
        choices = [(False,) if hopeless else (True, False) for hopeless in self._hopeless]
        subsets = [np.array(bits) for bits in product(*choices)]
        for wanted in sorted(subsets, key=self._score, reverse=True):
            if self._score(wanted) <= self._score(self._placed):
                return
            if self._fits(wanted) and self._searcher.meter.steps_left:
                self._attempt(self._start, wanted, self._patience(wanted))

    def _attempt(self, start: Seating, wanted: Mask, patience: int) -> bool:
        found = self._searcher.seat(start, wanted, patience)
        if found is not None:
            self._keep(found)
        return found is not None

    def _keep(self, seating: Seating) -> None:
        placed = self._searcher.placed(seating)
        if self._score(placed) >= self._score(self._placed):
            self._best, self._placed = seating, placed

    def _filled(self, level: int) -> Mask:
        """The placed services and, smallest first, those of the level that there is volume for."""
        wanted: Mask = self._placed | self._at(level)
        for service in self._providers:
            if self._level[service] == level and not self._hopeless[service]:
                wanted[self._with_providers(service)] = True
        if self._fits(wanted):
            return wanted
        wanted = self._placed.copy()
        room = self._room - self._volume[wanted].sum(axis=0)
        for service in self._left_out(level):
            # What it would be glad to have beside it may be too large, and may not be needed.
            for group in (self._with_providers(service), [service]):
                volume = self._volume[[s for s in group if not wanted[s]]].sum(axis=0)
                if (volume <= room).all():
                    wanted[group], room = True, room - volume
                    break
        return wanted

    def _most(self, level: int) -> int:
        """How many of the level the volume allows at best, beside those of higher priority."""
        room = self._room - self._volume[self._placed & (self._level < level)].sum(axis=0)
        growing = np.sort(self._volume[self._at(level)], axis=0).cumsum(axis=0)
        return int((growing <= room).all(axis=1).sum())

    def _with_providers(self, service: int) -> list[int]:
        group, seen = [service], {service}
        for member in group:
            fresh = [p for p in self._providers.get(member, ()) if p not in seen]
            group += fresh
            seen.update(fresh)
        return group

    def _left_out(self, level: int) -> list[int]:
        services = np.flatnonzero(~self._placed & self._at(level))
        return [int(s) for s in services[np.argsort(self._size[services], kind="stable")]]

    def _at(self, level: int) -> Mask:
        return np.equal(self._level, level) & ~self._hopeless

    def _fits(self, services: Mask) -> bool:
        return bool((services @ self._volume <= self._room).all())

    def _score(self, services: Mask) -> tuple[int, ...]:
        return tuple(np.bincount(self._level[services], minlength=len(self._priorities)).tolist())

    def _patience(self, services: Mask) -> int:
        return patience_for(int(self._containers[services].sum()))


def _providers(encoding: Encoding, hopeless: Mask) -> dict[int, list[int]]:
    """For each service with a hard minimum or skew, the other services that count toward it."""
    feeders: dict[int, set[int]] = defaultdict(set)
    for kind in encoding.newcomers:
        for counter in () if hopeless[kind.service] else kind.feeds:
            feeders[counter].add(kind.service)
    minima = [[t.counter for t in r.terms() if t.welcomes and not r.weight] for r in encoding.rules]
    providers: dict[int, set[int]] = defaultdict(set)
    for kind in encoding.newcomers:
        for counter in (counter for rule in kind.rules for counter in minima[rule]):
            providers[kind.service] |= feeders[counter] - {kind.service}
    return {service: sorted(found) for service, found in providers.items()}
