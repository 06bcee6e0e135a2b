"""From a log to a verdict: choose on the earlier jobs, and test the choice once on the later."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
_FEWEST_POLICIES = 60
"""The periods are shortened until about so many policies fit into the time."""

# The shares of the time at which each stage ends.
_EXPLORING, _SIMPLIFYING, _TESTING = 0.68, 0.76, 1.0


@dataclass(frozen=True)
class _Replayed:
    stretch: Stretch
    histories: list[list[History]]
    """For each policy, each period."""
    pace: float
    """Seconds for each job."""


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
        allowance = self._budget.seconds * _EXPLORING * self._crew.size / _FEWEST_POLICIES
        earlier = self._replay_latest(0, cut, _PERIODS, probes, allowance)
        choice, search = self._choose(earlier.stretch, earlier.histories[0])
        # What was chosen may be slower than what set the pace.
        affordable = self._seconds_until(_TESTING) / 2 / earlier.pace if earlier.pace else math.inf
        first = int(max(cut, len(arrivals) - max(affordable, _FEWEST_JOBS)))
        return self._test(first, choice, search, verdict.nothing_found(search))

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
        allowance = max(self._seconds_until(_TESTING), self._budget.seconds * (1 - _SIMPLIFYING))
        later = self._replay_latest(first, len(site.jobs.rows), 1, queues, allowance)
        (period,) = later.stretch.periods
        current, *others = (
            Replay(queue, site.card(history), history)
            for queue, (history,) in zip(queues, later.histories, strict=True)
        )
        tested, objection = None, otherwise
        if others:
            tested = evidence.evidence(site, period, self._goal, self._margin, current, others[0])
            objection = verdict.objection(tested, current, period.span, self._margin)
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
            unused_jobs=len(site.jobs.rows) - sum(s.jobs for s in (*search.periods, period.span)),
            tested=tested,
            waits=evidence.realism(period.recorded, current.history),
        )

    def _replay_latest(
        self, first: int, last: int, periods: int, queues: Sequence[QueuePolicy], seconds: float
    ) -> _Replayed:
        """As many of the latest of these jobs as can be replayed in that time."""
        while True:
            stretch = Stretch(self._site, first, last, periods)
            began = self._elapsed()
            timed = self._began is not None and last - first > _FEWEST_JOBS
            meter = Meter(Budget(seconds) if timed else Budget(steps=1))
            done = [each for each in self._crew.map(stretch.replay, queues, meter) if each]
            if len(done) == len(queues):
                return _Replayed(stretch, done, (self._elapsed() - began) / (last - first))
            first = last - max((last - first) // 3, _FEWEST_JOBS)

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
    gain = f", the best gains {evolution.merits[best].gain:.0%}" if best else ""
    return f"Searching: {len(evolution.merits)} tried{gain}"
