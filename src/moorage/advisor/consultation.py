"""From a log to a verdict: choose on the earlier jobs, and test the choice once on the later."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from moorage.advisor import evidence, verdict
from moorage.advisor.crew import Crew
from moorage.advisor.knobs import Rungs
from moorage.advisor.merit import Judge, Merit
from moorage.advisor.search import Evolution
from moorage.advisor.spaces import space_of
from moorage.advisor.stretch import Site, Stretch
from moorage.model.advice import Finding, Goal, HeldOut, Replay, Search, Verdict
from moorage.model.history import Floats, History
from moorage.model.queueing import DAY, QueuePolicy
from moorage.search.budget import Budget, Meter

Progress = Callable[[str], None]

_PERIODS = 4
_FEWEST_JOBS = 300
"""A stretch is not cut shorter, however slow its replay."""
_FEWEST_POLICIES = 40
"""The periods are shortened until about so many policies fit into the time."""

# The shares of the time at which each stage ends.
_EXPLORING, _SIMPLIFYING, _TESTING = 0.66, 0.74, 0.96
_LEAST_FOR_TESTING = 0.2


class Consultation:
    def __init__(
        self, site: Site, goal: Goal, margin: float, budget: Budget, crew: Crew, tell: Progress
    ) -> None:
        self._site, self._goal, self._margin = site, goal, margin
        self._budget, self._crew, self._tell = budget, crew, tell
        self._current = site.policy.queue
        self._began = time.monotonic() if budget.steps is None else None

    def finding(self) -> Finding:
        arrivals = self._site.jobs.rows.eligible
        if reason := verdict.too_short(arrivals):
            return self._test(0, None, Search(), reason)
        cut = _cut(arrivals)
        self._tell("Replaying the current policy")
        probes = [self._current, space_of(self._site.policy, DAY, self._margin)[1][0]]
        # Finding the longest stretch that is quick enough takes two replays' worth of it.
        allowance = 2 * self._budget.seconds * _EXPLORING * self._crew.size / _FEWEST_POLICIES
        stretch, (current, _) = self._replay_latest(0, cut, _PERIODS, probes, allowance)
        choice, search = self._choose(stretch, current)
        return self._test(cut, choice, search, verdict.nothing_found(search))

    def _choose(
        self, stretch: Stretch, current: Sequence[History]
    ) -> tuple[QueuePolicy | None, Search]:
        judge = Judge(stretch, self._goal, self._margin, current)
        space, seeds = space_of(self._site.policy, judge.longest_wait, self._margin)

        def merits(policies: Sequence[Rungs], meter: Meter) -> list[Merit | None]:
            self._tell(_searching(evolution))
            return self._crew.map(judge.merit, map(space.policy, policies), meter)

        evolution = Evolution(space, merits, self._budget.seed)
        if judge.longest_wait > 0:
            evolution.explore(map(space.nearest, seeds), self._meter(_EXPLORING, 0))
            evolution.simplify(self._meter(_SIMPLIFYING, len(evolution.merits)))
        best = evolution.best
        gains = tuple(evolution.merits[best].gains.tolist()) if best else ()
        periods = tuple(period.span for period in stretch.periods)
        search = Search(len(evolution.merits), periods, gains, judge.longest_wait)
        return space.policy(best) if best else None, search

    def _test(
        self, first: int, choice: QueuePolicy | None, search: Search, otherwise: str
    ) -> Finding:
        """The only look at the held-out jobs. `otherwise` is the reason if there is no choice."""
        self._tell("Testing on the later jobs" if choice else "Measuring the current policy")
        site, queues = self._site, [self._current, *filter(None, [choice])]
        allowance = max(self._seconds_until(_TESTING), self._budget.seconds * _LEAST_FOR_TESTING)
        stretch, histories = self._replay_latest(first, len(site.jobs.rows), 1, queues, allowance)
        (period,) = stretch.periods
        current, *others = (
            Replay(queue, site.card(history), history)
            for queue, (history,) in zip(queues, histories, strict=True)
        )
        tested, objection = None, otherwise
        if others:
            tested = evidence.evidence(site, period, self._goal, self._margin, current, others[0])
            window = site.policy.scoring.window if self._goal is Goal.EFFICIENCY else 0.0
            objection = verdict.objection(tested, current, period.span, self._margin, window)
        unused = len(site.jobs.rows) - sum(span.jobs for span in (*search.periods, period.span))
        if objection and unused > len(site.jobs.rows) / 2:
            objection += verdict.HURRIED
        advised = current if objection else others[0]
        return Finding(
            verdict=Verdict.KEEP if objection else Verdict.CHANGE,
            reason=objection or verdict.SURVIVED,
            goal=self._goal,
            margin=self._margin,
            search=search,
            held_out=HeldOut(
                **vars(period.span), current=current, advised=advised, recorded=period.recorded
            ),
            unused_jobs=unused,
            tested=tested,
            waits=evidence.realism(period.recorded, current.history),
        )

    def _replay_latest(
        self, first: int, last: int, periods: int, queues: Sequence[QueuePolicy], seconds: float
    ) -> tuple[Stretch, list[list[History]]]:
        """The latest of these jobs under each policy: as many as there is time for.

        A burst can make one week of a log a hundred times as slow as the next, so nothing is
        forecast. The stretch is doubled until the time is up.
        """
        sizes = [last - first]
        while self._began is not None and sizes[-1] >= 2 * _FEWEST_JOBS:
            sizes.append(sizes[-1] // 2)

        def replayed(size: int, meter: Meter) -> tuple[Stretch, list[list[History]]]:
            stretch = Stretch(self._site, last - size, last, periods)
            return stretch, list(filter(None, self._crew.map(stretch.replay, queues, meter)))

        longest = replayed(sizes.pop(), Meter(Budget(steps=1)))
        meter = Meter(Budget(seconds, self._budget.steps))
        for size in reversed(sizes):
            stretch, histories = replayed(size, meter)
            if len(histories) < len(queues):
                break
            longest = stretch, histories
        return longest

    def _meter(self, share: float, spent: int) -> Meter:
        """With steps, the search has them all, in the same proportions."""
        steps = self._budget.steps
        if steps is None:
            return Meter(Budget(self._seconds_until(share)))
        return Meter(Budget(steps=round(share / _SIMPLIFYING * steps) - spent))

    def _seconds_until(self, share: float) -> float:
        return share * self._budget.seconds - self._elapsed()

    def _elapsed(self) -> float:
        """With steps, time stands still."""
        return 0.0 if self._began is None else time.monotonic() - self._began


def _cut(arrivals: Floats) -> int:
    """The last third of the jobs is held out; more, if they came in a burst."""
    jobs = len(arrivals)
    last_fifth = int(np.searchsorted(arrivals, arrivals[-1] - np.ptp(arrivals) / 5))
    return max(min(2 * jobs // 3, last_fifth), jobs // 2)


def _searching(evolution: Evolution) -> str:
    best = evolution.best
    gain = f", the best gains {evolution.merits[best].gain:.1%}" if best else ""
    return f"Searching: {len(evolution.merits)} tried{gain}"
