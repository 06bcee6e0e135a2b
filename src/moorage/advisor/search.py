"""An evolutionary search over round values, which ends by undoing what gains little.

Ladders of round values, switches among them, suit mutation better than a continuous method: every
policy that is tried could be advised as it stands, and none is tried twice.

How a policy is judged on the periods of the search.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.advisor import objective
from moorage.advisor.objective import FEWEST_WIDE
from moorage.advisor.parameters import Rungs, Space
from moorage.advisor.replay import Check, Trace, waits
from moorage.model.advice import Goal
from moorage.model.history import Floats, History
from moorage.model.queue_policy import QueuePolicy
from moorage.search.budget import Meter

# The search takes only these shares of the margin. The rest is for what the future does otherwise.
_IN_THE_WORST_PERIOD, _ON_AVERAGE = 0.6, 0.2

_QUIET = 0.6
"""A period's waits count as at least this share of the busiest one's, or noise would veto all."""


@dataclass(frozen=True)
class Merit:
    gains: Floats
    """In each period."""
    excess: float
    """By what share the most strained guard is over what the search allows."""

    @property
    def gain(self) -> float:
        """The mean less its standard error, so that a steady gain beats a lucky one."""
        return float(self.gains.mean() - self.gains.std() / math.sqrt(len(self.gains)))


class Judge:
    def __init__(
        self, stretch: Trace, goal: Goal, margin: float, current: Sequence[History]
    ) -> None:
        self._stretch, self._goal = stretch, goal
        self._figures = self._figures_of(current)
        guarded = self._guarded(current)
        usual = np.maximum(guarded, np.maximum(_QUIET * guarded.max(axis=0), 1.0))
        self._most_in_each = (1 + _IN_THE_WORST_PERIOD * margin) * usual
        self._most_on_average = (1 + _ON_AVERAGE * margin) * np.maximum(guarded.mean(axis=0), 1.0)
        self.longest_wait = float(guarded[:, 0].max())

    def merit(self, queue: QueuePolicy, check: Check) -> Merit:
        periods = self._stretch.replay(queue, check)
        guarded = self._guarded(periods)
        strain = np.vstack([guarded / self._most_in_each, guarded.mean(0) / self._most_on_average])
        gains = objective.gain(self._goal, self._figures, self._figures_of(periods))
        return Merit(gains, max(0.0, float(strain.max()) - 1))

    def _figures_of(self, periods: Sequence[History]) -> Floats:
        return np.array(
            [objective.figure(self._goal, self._stretch.site, each) for each in periods]
        )

    def _guarded(self, periods: Sequence[History]) -> Floats:
        """For each period, the longest wait and the wide jobs' mean wait."""
        rows = []
        for history, period in zip(periods, self._stretch.periods, strict=True):
            wait = waits(history)
            # A handful of wide jobs counts for less than a period that has its fill of them.
            wide = wait[period.wide].sum() / max(period.wide.sum(), FEWEST_WIDE)
            rows.append((wait.max(), wide))
        return np.array(rows)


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
