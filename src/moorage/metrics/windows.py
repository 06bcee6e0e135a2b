"""The terms of the efficiency score that are averaged over windows of time.

A job is present in every window from the one where its wait begins to the one where it starts.
Listing those pairs would take memory in proportion to the waits. So time is cut only where the
queue changes, into stretches of one or more windows, and each figure is a running sum over them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moorage.metrics.runs import Runs, grouped_order
from moorage.model.history import Floats, Ints, Mask
from moorage.model.policy import Scoring

_TERMS_ADDED_SINGLY = 32
_NO_CUTS: Floats = np.empty(0)


@dataclass(frozen=True, eq=False)
class Tally:
    """One term, in the stretches where it is defined."""

    first: Floats
    """The first window of each stretch."""
    windows: Floats
    total: Floats
    """The term, summed over those windows."""

    def mean(self, since: float = 0, until: float = np.inf) -> float | None:
        """Return the mean over the windows between two cuts, or None if none defines the term."""
        chosen = slice(*np.searchsorted(self.first, [since, until]))
        windows = float(self.windows[chosen].sum())
        return min(1.0, float(self.total[chosen].sum()) / windows) if windows else None


class Windows:
    """The queue of some attempts, window by window from `origin`. No stretch crosses a cut."""

    def __init__(
        self, runs: Runs, scoring: Scoring, origin: float, cuts: Floats = _NO_CUTS
    ) -> None:
        self._window, self._patience = scoring.window, scoring.patience
        self._arrival = np.floor((runs.eligible - origin) / self._window)
        self._late = runs.eligible - origin - self._arrival * self._window
        self._user, self._wait = runs.user, runs.wait
        start = np.floor((runs.start - origin) / self._window)
        self._cuts, self._enters, self._starts = _stretches(self._arrival, start, cuts)
        self._lengths = np.diff(self._cuts, append=self._cuts[-1:] + 1)

    def first_job(self) -> Tally:
        return self._wait_term(*self._leaders)

    def class_wait(self, members: Mask) -> Tally:
        jobs = np.flatnonzero(members)
        return self._wait_term(jobs, self._enters[jobs])

    def started_jobs(self) -> Tally:
        present = self._running_sum(self._enters, self._starts + 1)
        return self._share(self._sum_at(self._starts), present)

    def started_users(self) -> Tally:
        leaders, since = self._leaders
        present = self._running_sum(since, self._starts[leaders] + 1)
        stretches = len(self._cuts)
        pairs = np.sort(self._user * stretches + self._starts)
        served = pairs[np.diff(pairs, prepend=-1) > 0] % stretches
        return self._share(self._sum_at(served), present)

    @cached_property
    def _leaders(self) -> tuple[Ints, Ints]:
        """The jobs that are at some time their user's earliest, and the stretch where that begins.

        A job leads once all the user's earlier jobs have started, so a running maximum finds it.
        """
        by_user = grouped_order(self._user)
        starts = self._starts[by_user]
        # Offsetting each user above the one before lets one pass serve them all.
        lift = self._user[by_user] * len(self._cuts)
        gone = np.maximum.accumulate(starts + 1 + lift)
        since = np.maximum(self._enters[by_user], np.r_[0, gone][:-1] - lift)
        leads = since <= starts
        return by_user[leads], since[leads]

    def _wait_term(self, jobs: Ints, since: Ints) -> Tally:
        """Score the mean wait of these jobs, counting each from its stretch on."""
        starts = self._starts[jobs]
        waiting = self._running_sum(since, starts)
        # Whole windows and their remainders are summed apart, which keeps far-off times exact.
        whole = waiting * (self._cuts + 1) - self._running_sum(since, starts, self._arrival[jobs])
        waited = whole * self._window - self._running_sum(since, starts, self._late[jobs])
        waited += self._sum_at(starts, self._wait[jobs])
        present = waiting + self._sum_at(starts)
        defined = present > 0
        # Nobody starts within a long stretch, so its mean wait grows by a window in each window.
        mean_wait = np.maximum(waited[defined], 0.0) / present[defined]
        lengths = self._lengths[defined]
        sums = _harmonic((self._patience + mean_wait) / self._window, lengths)
        return Tally(self._cuts[defined], lengths, self._patience / self._window * sums)

    def _share(self, part: Floats, whole: Floats) -> Tally:
        defined = whole > 0
        lengths = self._lengths[defined]
        return Tally(self._cuts[defined], lengths, lengths * part[defined] / whole[defined])

    def _sum_at(self, stretches: Ints, amounts: Floats | None = None) -> Floats:
        return np.bincount(stretches, amounts, len(self._cuts)).astype(np.float64)

    def _running_sum(self, since: Ints, until: Ints, amounts: Floats | None = None) -> Floats:
        """Return for each stretch the sum, or the count, of those with since <= stretch < until."""
        return np.cumsum(self._sum_at(since, amounts) - self._sum_at(until, amounts))


def _stretches(arrival: Floats, start: Floats, cuts: Floats) -> tuple[Floats, Ints, Ints]:
    """Return the first window of each stretch, and the stretch of each arrival and start.

    A stretch in which a job starts is one window long. If there are few windows, every stretch is,
    which saves a sort.
    """
    last = start.max(initial=0)
    if last < 4 * len(start):
        return np.arange(last + 2), arrival.astype(np.int64), start.astype(np.int64)
    first = np.unique(np.concatenate([arrival, start, start + 1, cuts]))
    return first, np.searchsorted(first, arrival), np.searchsorted(first, start)


def _harmonic(first: Floats, terms: Floats) -> Floats:
    """Return 1/first + 1/(first + 1) + ... with that many terms, for each pair."""
    result = 1 / first
    for added in range(1, _TERMS_ADDED_SINGLY):
        longer = terms > added
        if not longer.any():
            return result
        result[longer] += 1 / (first[longer] + added)
    rest = _digamma(first + np.maximum(terms, _TERMS_ADDED_SINGLY))
    return result + (rest - _digamma(first + _TERMS_ADDED_SINGLY))


def _digamma(x: Floats) -> Floats:
    """Compute digamma by its asymptotic series, whose error is below 1e-11 from 32 on."""
    return np.log(x) - 1 / (2 * x) - x**-2 / 12 + x**-4 / 120


class Spans:
    """Intervals of time divided into periods, so that what they hold can be averaged in each."""

    def __init__(self, edges: Floats, since: Floats, until: Floats) -> None:
        self._widths = np.diff(edges)
        since = np.clip(since, edges[0], edges[-1])
        self._opens = self._locate(edges, since)
        self._closes = self._locate(edges, np.clip(until, since, edges[-1]))

    def level(self, amounts: Floats) -> Floats:
        """Return the mean amount that is held in each period."""
        row: Floats = self.levels(amounts, np.zeros(len(amounts), dtype=np.int64), 1)[0]
        return row

    def levels(self, amounts: Floats, groups: Ints, group_count: int) -> Floats:
        """Return the same as `level`, with a row for each group of intervals."""
        shape = (group_count, len(self._widths))
        steps, unearned = np.zeros(shape), np.zeros(shape)
        for sign, (period, late) in ((1, self._opens), (-1, self._closes)):
            cells = groups * shape[1] + period
            steps += sign * np.bincount(cells, amounts, steps.size).reshape(shape)
            unearned += sign * np.bincount(cells, amounts * late, steps.size).reshape(shape)
        return np.maximum(np.cumsum(steps, axis=1) - unearned, 0.0)

    def _locate(self, edges: Floats, times: Floats) -> tuple[Ints, Floats]:
        """Return the period of each time, and the fraction of that period that had passed."""
        period = np.searchsorted(edges[1:-1], times, side="right")
        return period, (times - edges[period]) / self._widths[period]
