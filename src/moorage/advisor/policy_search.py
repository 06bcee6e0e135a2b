"""Chooses a policy on the earlier jobs of a log, and tests it on the later.

The search is evolutionary, and ends by undoing the changes that gain little. Ladders of round
values, some of them switches, suit mutation better than a continuous method. Every policy that is
tried could be advised as it stands, and none is tried twice.
"""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.advisor import objective
from moorage.advisor.objective import FEWEST_WIDE
from moorage.advisor.parameters import Rungs, Space, space_of
from moorage.advisor.replay import Check, ReplayPool, Site, Trace, waits
from moorage.model.advice import (
    GUARD_NAMES,
    Evidence,
    Finding,
    Goal,
    HeldOut,
    Replay,
    Search,
    Span,
    Verdict,
)
from moorage.model.history import Floats, History
from moorage.model.queue_policy import DAY, QueuePolicy
from moorage.model.reasons import Verbatim
from moorage.model.wording import duration, number, plural
from moorage.search.budget import Budget, Meter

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

_CONFIRMED = Verbatim(
    "The gain and the guards held on later jobs, which the search never saw.", "confirmed"
)
_HURRIED = " There was no time to replay most of the log, so a longer search may find more."

_FEWEST_IN_A_LOG = 1_000
_SHORTEST_LOG = 3 * DAY
_FEWEST_CYCLES = 4
"""The held-out period must last this many mean waits and windows, or it is a single sample."""
_LEAST_GAIN = 0.005

_SEARCH_PERIODS = 4
_FEWEST_JOBS = 300
"""A trace is never cut to fewer jobs, however slow its replay is."""
_FEWEST_POLICIES = 40
"""The periods are shortened until about this many policies can be tried in the time."""

# The fraction of the search time at which each stage ends.
_EXPLORING, _SIMPLIFYING, _TESTING = 0.66, 0.74, 0.96
_LEAST_FOR_TESTING = 0.2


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
        results = zip(new, self._evaluate(new, meter), strict=True)
        evaluated = {rungs: fitness for rungs, fitness in results if fitness}
        meter.spend(len(new))
        self.fitnesses |= evaluated
        return bool(evaluated)

    def _is_new(self, rungs: Rungs) -> bool:
        return rungs not in self.fitnesses and self._space.admits(rungs)

    def _value(self, rungs: Rungs) -> float:
        fitness = self.fitnesses[rungs]
        price = _PRICE_OF_A_CHANGE * len(self._space.changed(rungs)) * abs(fitness.gain)
        return fitness.gain - price - fitness.excess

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


class Advisor:
    """One run of the advisor: replays the current policy, searches, and tests the choice."""

    def __init__(
        self,
        site: Site,
        goal: Goal,
        margin: float,
        budget: Budget,
        pool: ReplayPool,
        progress: Callable[[str], None],
    ) -> None:
        self._site, self._goal, self._margin = site, goal, margin
        self._budget, self._pool, self._progress = budget, pool, progress
        self._current = site.policy.queue
        self._began = time.monotonic() if budget.steps is None else None

    def finding(self) -> Finding:
        arrivals = self._site.jobs.rows.eligible
        if reason := too_short(arrivals):
            return self._test(0, None, Search(), reason)
        cut = _cut(arrivals)
        self._progress("Replaying the current policy")
        probes = [self._current, space_of(self._site.policy, DAY, self._margin)[1][0]]
        # Finding the longest trace that is quick enough takes as long as two replays of it.
        allowance = 2 * self._budget.seconds * _EXPLORING * self._pool.size / _FEWEST_POLICIES
        trace, (current, _) = self._replay_latest(0, cut, _SEARCH_PERIODS, probes, allowance)
        choice, search = self._choose(trace, current)
        return self._test(cut, choice, search, nothing_found(search))

    def _choose(
        self, trace: Trace, current: Sequence[History]
    ) -> tuple[QueuePolicy | None, Search]:
        evaluator = Evaluator(trace, self._goal, self._margin, current)
        space, seeds = space_of(self._site.policy, evaluator.longest_wait, self._margin)

        def fitnesses(policies: Sequence[Rungs], meter: Meter) -> list[Fitness | None]:
            self._progress(_searching(evolution))
            return self._pool.map(evaluator.fitness, map(space.policy, policies), meter)

        evolution = Evolution(space, fitnesses, self._budget.seed)
        if evaluator.longest_wait > 0:
            evolution.explore(map(space.nearest, seeds), self._meter(_EXPLORING, 0))
            evolution.simplify(self._meter(_SIMPLIFYING, len(evolution.fitnesses)))
        best = evolution.best
        gains = tuple(evolution.fitnesses[best].gains.tolist()) if best else ()
        periods = tuple(period.span for period in trace.periods)
        search = Search(len(evolution.fitnesses), periods, gains, evaluator.longest_wait)
        return space.policy(best) if best else None, search

    def _test(
        self, first: int, choice: QueuePolicy | None, search: Search, otherwise: Verbatim
    ) -> Finding:
        """Test the choice on the held-out jobs. `otherwise` is the reason if there is no choice.

        Nothing else looks at those jobs.
        """
        self._progress("Testing on the later jobs" if choice else "Measuring the current policy")
        site, queues = self._site, [self._current, *filter(None, [choice])]
        allowance = max(self._seconds_until(_TESTING), self._budget.seconds * _LEAST_FOR_TESTING)
        trace, histories = self._replay_latest(first, len(site.jobs.rows), 1, queues, allowance)
        (period,) = trace.periods
        current, *others = (
            Replay(queue, site.card(history), history)
            for queue, (history,) in zip(queues, histories, strict=True)
        )
        tested = None
        objection: Verbatim | None = otherwise
        if others:
            tested = objective.evidence(site, period, self._goal, self._margin, current, others[0])
            window = site.policy.scoring.window if self._goal is Goal.EFFICIENCY else 0.0
            objection = first_objection(tested, current, period.span, self._margin, window)
        unused = len(site.jobs.rows) - sum(span.jobs for span in (*search.periods, period.span))
        hurried = objection and unused > len(site.jobs.rows) / 2
        reason = objection or _CONFIRMED
        advised = current if objection else others[0]
        return Finding(
            verdict=Verdict.KEEP if objection else Verdict.CHANGE,
            reason=reason.text + (_HURRIED if hurried else ""),
            reason_code=reason.code,
            goal=self._goal,
            margin=self._margin,
            search=search,
            held_out=HeldOut(
                **vars(period.span), current=current, advised=advised, recorded=period.recorded
            ),
            unused_jobs=unused,
            tested=tested,
            waits=objective.realism(period.recorded, current.history),
        )

    def _replay_latest(
        self, first: int, last: int, periods: int, queues: Sequence[QueuePolicy], seconds: float
    ) -> tuple[Trace, list[list[History]]]:
        """Replay the latest of these jobs under each policy, taking as many as there is time for.

        A burst can make one week of a log a hundred times as slow as the next, so the time is not
        predicted. Instead, the trace is doubled until the time is up.
        """
        sizes = [last - first]
        while self._began is not None and sizes[-1] >= 2 * _FEWEST_JOBS:
            sizes.append(sizes[-1] // 2)

        def replayed(size: int, meter: Meter) -> tuple[Trace, list[list[History]]]:
            trace = Trace(self._site, last - size, last, periods)
            return trace, list(filter(None, self._pool.map(trace.replay, queues, meter)))

        longest = replayed(sizes.pop(), Meter(Budget(steps=1)))
        meter = Meter(Budget(seconds, self._budget.steps))
        for size in reversed(sizes):
            trace, histories = replayed(size, meter)
            if len(histories) < len(queues):
                break
            longest = trace, histories
        return longest

    def _meter(self, share: float, spent: int) -> Meter:
        """Return the meter of a stage. Steps go to the search stages, in proportion."""
        steps = self._budget.steps
        if steps is None:
            return Meter(Budget(self._seconds_until(share)))
        return Meter(Budget(steps=round(share / _SIMPLIFYING * steps) - spent))

    def _seconds_until(self, share: float) -> float:
        elapsed = 0.0 if self._began is None else time.monotonic() - self._began
        return share * self._budget.seconds - elapsed


def too_short(arrivals: Floats) -> Verbatim | None:
    """Return a reason to keep the current policy if the log is too short to judge."""
    span = float(np.ptp(arrivals))
    if len(arrivals) >= _FEWEST_IN_A_LOG and span >= _SHORTEST_LOG:
        return None
    return Verbatim(
        f"The log is too short to tell: it has {plural(len(arrivals), 'job')} in {duration(span)}. "
        f"Advice needs at least {number(_FEWEST_IN_A_LOG)} jobs and {duration(_SHORTEST_LOG)}; "
        "months are better.",
        "log_too_short",
    )


def nothing_found(search: Search) -> Verbatim:
    """Return why the search chose no policy."""
    if not search.longest_wait:
        text = "No job waits in the replay of the earlier periods, so there is nothing to gain."
        return Verbatim(text, "no_waits")
    if not search.policies:
        return Verbatim("No policy could be tried. Give the search more time or steps.", "no_time")
    return Verbatim(
        f"No policy of the {number(search.policies)} that were tried gains on the earlier periods "
        "and keeps within the guards.",
        "nothing_found",
    )


def first_objection(
    tested: Evidence, current: Replay, held_out: Span, margin: float, window: float
) -> Verbatim | None:
    """Return the first reason to reject the tested policy, if there is one.

    `window` is the time over which the goal is averaged, or 0.
    """
    for name, guard in tested.guards.items():
        if not guard.holds:
            return Verbatim(
                f"On later jobs, the best policy found raises the {GUARD_NAMES[name]} from "
                f"{duration(guard.current)} to {duration(guard.tested)}, "
                f"which is more than the margin of {number(100 * margin, 1)}%.",
                "guard",
            )
    if tested.gain.share < _LEAST_GAIN:
        gains = "does worse" if tested.gain.share <= -_LEAST_GAIN else "gains next to nothing"
        return Verbatim(f"On later jobs, the best policy found {gains}.", "no_gain")
    if tested.gain.low <= 0:
        text = "On later jobs, the gain of the best policy found could be chance."
        return Verbatim(text, "not_significant")
    mean_wait = current.card.metrics.mean_wait or 0.0
    shortest = max(_FEWEST_CYCLES * max(mean_wait, window), _SHORTEST_LOG / 5)
    if held_out.seconds < shortest:
        return Verbatim(
            f"The held-out period is too short to tell: it lasts {duration(held_out.seconds)}, "
            f"and should last {duration(shortest)}.",
            "test_too_short",
        )
    return None


def _cut(arrivals: Floats) -> int:
    """Return the first held-out job. The last third is held out, or more after a late burst."""
    jobs = len(arrivals)
    last_fifth = int(np.searchsorted(arrivals, arrivals[-1] - np.ptp(arrivals) / 5))
    return max(min(2 * jobs // 3, last_fifth), jobs // 2)


def _searching(evolution: Evolution) -> str:
    best = evolution.best
    gain = f", the best gains {evolution.fitnesses[best].gain:.1%}" if best else ""
    return f"Searching: {len(evolution.fitnesses)} tried{gain}"
