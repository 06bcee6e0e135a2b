"""An evolutionary search over round values, which ends by undoing what gains little.

Ladders of round values, switches among them, suit mutation better than a continuous method: every
policy that is tried could be advised as it stands, and none is tried twice.
"""

import random
from collections.abc import Callable, Iterable, Sequence

from moorage.advisor.knobs import Rungs, Space
from moorage.advisor.merit import Merit
from moorage.search.budget import Meter

Judgement = Callable[[Sequence[Rungs], Meter], Sequence[Merit | None]]

_GENERATION = 8
"""Fixed, so that the answer does not depend on the number of cores."""
_PARENTS = 6
_STALL = 160
"""Policies without a new best, after which the search ends."""
_ATTEMPTS = 50 * _GENERATION
_PRICE_OF_A_CHANGE = 0.02
"""The share of its gain that each changed setting must earn."""
_PRICE_OF_EXCESS = 1.0


class Evolution:
    def __init__(self, space: Space, judge: Judgement, seed: int) -> None:
        self._space, self._judge = space, judge
        self._random = random.Random(seed)
        self.merits: dict[Rungs, Merit] = {}

    @property
    def best(self) -> Rungs | None:
        """Of those that gain and keep within the guards."""
        fit = (r for r, merit in self.merits.items() if merit.gain > 0 and not merit.excess)
        return max(fit, key=self._worth, default=None)

    def explore(self, seeds: Iterable[Rungs], meter: Meter) -> None:
        self._try(seeds, meter)
        best, found_at = self.best, len(self.merits)
        while len(self.merits) - found_at < _STALL and self._try(self._offspring(), meter):
            if self.best != best:
                best, found_at = self.best, len(self.merits)

    def simplify(self, meter: Meter) -> None:
        """Put the best policy's settings back, one at a time, for as long as that pays."""
        while best := self.best:
            origin = self._space.origin
            simpler = ((*best[:at], origin[at], *best[at + 1 :]) for at in self._space.turned(best))
            if not self._try(simpler, meter):
                return

    def _try(self, policies: Iterable[Rungs], meter: Meter) -> bool:
        """Whether any was new, and within the budget."""
        new = [each for each in dict.fromkeys(policies) if self._is_new(each)][: meter.steps_left]
        judged = {r: merit for r, merit in zip(new, self._judge(new, meter), strict=True) if merit}
        meter.spend(len(new))
        self.merits |= judged
        return bool(judged)

    def _is_new(self, rungs: Rungs) -> bool:
        return rungs not in self.merits and self._space.admits(rungs)

    def _worth(self, rungs: Rungs) -> float:
        merit = self.merits[rungs]
        price = _PRICE_OF_A_CHANGE * len(self._space.turned(rungs)) * abs(merit.gain)
        return merit.gain - price - _PRICE_OF_EXCESS * merit.excess

    def _offspring(self) -> list[Rungs]:
        """Policies that go a little too far are parents too: the best lies at the guards."""
        parents = sorted(self.merits, key=self._worth, reverse=True)[:_PARENTS]
        parents.append(self.best or self._space.origin)
        children: dict[Rungs, None] = {}
        for _ in range(_ATTEMPTS):
            if self._is_new(child := self._mutated(self._random.choice(parents))):
                children[child] = None
            if len(children) == _GENERATION:
                break
        return list(children)

    def _mutated(self, parent: Rungs) -> Rungs:
        rungs, knobs = list(parent), self._space.knobs
        # A switch has one other value, which needs fewer tries than a weight's many.
        chances = [min(len(knob.ladder) - 1, 6) ** 2 for knob in knobs]
        for at in self._random.choices(range(len(knobs)), chances, k=self._random.randint(1, 3)):
            stride = self._random.choice((-3, -2, -1, -1, 1, 1, 2, 3))
            rungs[at] = min(max(rungs[at] + stride, 0), len(knobs[at].ladder) - 1)
        return tuple(rungs)
