"""An evolutionary search for a policy, which ends by undoing the changes that gain little.

Ladders of round values, some of them switches, suit mutation better than a continuous method. Every
policy that is tried could be advised as it stands, and none is tried twice.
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

# The search uses only these fractions of the margin, and leaves the rest for a different future.
_IN_THE_WORST_PERIOD, _ON_AVERAGE = 0.6, 0.2

_QUIET = 0.6
"""A period's waits count as at least this fraction of the busiest period's. Otherwise noise in a
quiet period would veto every policy."""

_GENERATION = 8
"""The size of a generation. It is fixed, so that the answer is the same on any machine."""
_PARENTS = 6
_STALL = 160
"""The search ends after this many policies without a new best."""
_ATTEMPTS = 50 * _GENERATION
_PRICE_OF_A_CHANGE = 0.02
"""The fraction of the gain that each changed setting must earn."""
_PRICE_OF_EXCESS = 1.0


@dataclass(frozen=True)
class Fitness:
    """How a policy did on the periods of the search."""

    gains: Floats
    """The gain in each period."""
    excess: float
    """The fraction by which the worst guard exceeds what the search allows."""

    @property
    def gain(self) -> float:
        """The mean gain minus its standard error, so that a steady gain beats a lucky one."""
        return float(self.gains.mean() - self.gains.std() / math.sqrt(len(self.gains)))


class Evaluator:
    """Replays a policy on the periods of a trace, and compares it with the current policy."""

    def __init__(self, trace: Trace, goal: Goal, margin: float, current: Sequence[History]) -> None:
        self._trace, self._goal = trace, goal
        self._figures = self._figures_of(current)
        guarded = self._guarded(current)
        usual = np.maximum(guarded, np.maximum(_QUIET * guarded.max(axis=0), 1.0))
        self._most_in_each = (1 + _IN_THE_WORST_PERIOD * margin) * usual
        self._most_on_average = (1 + _ON_AVERAGE * margin) * np.maximum(guarded.mean(axis=0), 1.0)
        self.longest_wait = float(guarded[:, 0].max())

    def fitness(self, queue: QueuePolicy, check: Check) -> Fitness:
        periods = self._trace.replay(queue, check)
        guarded = self._guarded(periods)
        strain = np.vstack([guarded / self._most_in_each, guarded.mean(0) / self._most_on_average])
        gains = objective.gain(self._goal, self._figures, self._figures_of(periods))
        return Fitness(gains, max(0.0, float(strain.max()) - 1))

    def _figures_of(self, periods: Sequence[History]) -> Floats:
        return np.array([objective.figure(self._goal, self._trace.site, each) for each in periods])

    def _guarded(self, periods: Sequence[History]) -> Floats:
        """Return the longest wait and the wide jobs' mean wait, for each period."""
        rows = []
        for history, period in zip(periods, self._trace.periods, strict=True):
            wait = waits(history)
            # A period with only a few wide jobs counts for less than one with enough of them.
            wide = wait[period.wide].sum() / max(period.wide.sum(), FEWEST_WIDE)
            rows.append((wait.max(), wide))
        return np.array(rows)


Evaluate = Callable[[Sequence[Rungs], Meter], Sequence[Fitness | None]]


class Evolution:
    """The search: it mutates the best policies so far, and remembers the fitness of each."""

    def __init__(self, space: Space, evaluate: Evaluate, seed: int) -> None:
        self._space, self._evaluate = space, evaluate
        self._random = random.Random(seed)
        self.fitnesses: dict[Rungs, Fitness] = {}

    @property
    def best(self) -> Rungs | None:
        """The best of the policies that gain and keep within the guards."""
        fit = (
            r for r, fitness in self.fitnesses.items() if fitness.gain > 0 and not fitness.excess
        )
        return max(fit, key=self._value, default=None)

    def explore(self, seeds: Iterable[Rungs], meter: Meter) -> None:
        self._try(seeds, meter)
        best, found_at = self.best, len(self.fitnesses)
        while len(self.fitnesses) - found_at < _STALL and self._try(self._offspring(), meter):
            if self.best != best:
                best, found_at = self.best, len(self.fitnesses)

    def simplify(self, meter: Meter) -> None:
        """Reset the best policy's settings, one at a time, for as long as that pays."""
        while best := self.best:
            origin = self._space.origin
            simpler = (
                (*best[:at], origin[at], *best[at + 1 :]) for at in self._space.changed(best)
            )
            if not self._try(simpler, meter):
                return

    def _try(self, policies: Iterable[Rungs], meter: Meter) -> bool:
        """Evaluate the new policies. Return False if there were none, or no budget for them."""
        new = [each for each in dict.fromkeys(policies) if self._is_new(each)][: meter.steps_left]
        evaluated = {
            r: fitness
            for r, fitness in zip(new, self._evaluate(new, meter), strict=True)
            if fitness
        }
        meter.spend(len(new))
        self.fitnesses |= evaluated
        return bool(evaluated)

    def _is_new(self, rungs: Rungs) -> bool:
        return rungs not in self.fitnesses and self._space.admits(rungs)

    def _value(self, rungs: Rungs) -> float:
        fitness = self.fitnesses[rungs]
        price = _PRICE_OF_A_CHANGE * len(self._space.changed(rungs)) * abs(fitness.gain)
        return fitness.gain - price - _PRICE_OF_EXCESS * fitness.excess

    def _offspring(self) -> list[Rungs]:
        """Mutate the best policies, also those just beyond a guard: the optimum lies at one."""
        parents = sorted(self.fitnesses, key=self._value, reverse=True)[:_PARENTS]
        parents.append(self.best or self._space.origin)
        children: dict[Rungs, None] = {}
        for _ in range(_ATTEMPTS):
            if self._is_new(child := self._mutated(self._random.choice(parents))):
                children[child] = None
            if len(children) == _GENERATION:
                break
        return list(children)

    def _mutated(self, parent: Rungs) -> Rungs:
        rungs, parameters = list(parent), self._space.parameters
        # A switch has one other value, which needs fewer tries than a weight's many.
        chances = [min(len(parameter.ladder) - 1, 6) ** 2 for parameter in parameters]
        for at in self._random.choices(
            range(len(parameters)), chances, k=self._random.randint(1, 3)
        ):
            stride = self._random.choice((-3, -2, -1, -1, 1, 1, 2, 3))
            rungs[at] = min(max(rungs[at] + stride, 0), len(parameters[at].ladder) - 1)
        return tuple(rungs)
