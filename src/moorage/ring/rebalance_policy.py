"""When to move a ring's data: only if that pays, and not back and forth.

The simulation and `Balancer` share the rule. Nothing here needs MPI: every rank has the same
readings, and so decides alike.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from moorage.ring.redistribution import shifted, whole_shares

_FEWEST = 5
_MOST = 64
_SIGMAS_IN_A_STEP = 0.954
"""The median distance between two draws of normal noise."""
_ERROR_OF_A_MEDIAN = 1.253
"""The standard error of a median, over that of a mean."""


class MoveEstimate(NamedTuple):
    """What a move costs and gains, in seconds."""

    cost: float
    gain: float
    """The seconds that each later iteration saves."""

    def net(self, remaining: int) -> float:
        return remaining * self.gain - self.cost

    def pays(self, remaining: int) -> bool:
        """Apply the rule of Legrand, Renard, Robert and Vivien."""
        return self.gain > 0 and self.net(remaining) > 0


class Hysteresis:
    """How long a move must have looked worth making, before it is made. Times are iterations.

    The rule takes the present to last. Where a move is outdated before it has paid for itself,
    that was wrong, and from then on a drift must last twice as long as that one did, and as
    long as that move would have taken to pay.
    """

    def __init__(self) -> None:
        self._needed = 0
        self._since: int | None = None
        self._moved_at = 0
        self._paid_at: int | None = None

    def due(self, now: int, move: MoveEstimate) -> int:
        """Note that a move pays now. Return when to make it, if one still does until then."""
        if self._since is None:
            self._since = now
            if self._paid_at is not None and now < self._paid_at:
                lasted = self._needed + now - self._moved_at
                self._needed = max(2 * lasted, self._paid_at - self._moved_at)
            elif self._paid_at is not None and now - self._moved_at > 4 * self._needed:
                self._needed //= 2
            self._paid_at = None
        # By then the drift has cost four times as much as the move would.
        return self._since + min(self._needed, math.ceil(4 * move.cost / move.gain))

    def reset(self) -> None:
        """Note that no move pays now."""
        self._since = None

    def moved(self, now: int, move: MoveEstimate) -> None:
        self._since, self._moved_at = None, now
        self._paid_at = now + math.ceil(move.cost / move.gain)


class Pace(NamedTuple):
    """Seconds for a row."""

    likely: float
    at_best: float
    """The lowest that it may be, by three standard errors."""


class RateEstimator:
    """Estimates a member's pace from noisy timings.

    It works in logarithms, since noise multiplies, and in medians, which a stall does not move.
    """

    def __init__(self) -> None:
        self._all: deque[float] = deque(maxlen=_MOST)
        self._since_change: deque[float] = deque(maxlen=_MOST)

    def read(self, seconds_a_row: float) -> Pace | None:
        """Take one more timing. There is no pace until a few are in."""
        for samples in (self._all, self._since_change):
            samples.append(math.log(seconds_a_row))
        if len(self._all) < _FEWEST:
            return None
        # From each timing to the next, so that a change of pace does not count as noise.
        noise = median(abs(a - b) for a, b in pairwise(self._all)) / _SIGMAS_IN_A_STEP
        noise *= 1 + 2 * _FEWEST / len(self._all)  # A few timings may agree by luck.
        level, latest = median(self._since_change), list(self._all)[-_FEWEST:]
        if min(latest) > level + 2 * noise or max(latest) < level - 2 * noise:
            self._since_change, level = deque(latest, _MOST), median(latest)
        error = _ERROR_OF_A_MEDIAN * noise / math.sqrt(len(self._since_change))
        return Pace(math.exp(level), math.exp(level - 3 * error))


class Reading(NamedTuple):
    """What one rank has measured."""

    rows: int
    pace: Pace | None
    moving: float
    """The seconds that a row takes to reach it."""


class RebalanceDecider:
    """Decides from all ranks' readings whether rows move, and how many each rank gets."""

    def __init__(self, iterations: int, threshold: float, min_rows: int) -> None:
        self._iterations = iterations
        self._threshold = threshold
        self._min_rows = min_rows
        self._hysteresis = Hysteresis()

    def decide(self, readings: Sequence[Reading], done: int) -> list[int] | None:
        """Return the rows that each rank is to have, or None to stay."""
        paces = [each.pace for each in readings if each.pace]
        if len(paces) < len(readings):
            return None
        held = [each.rows for each in readings]
        wanted = whole_shares([1 / pace.likely for pace in paces], sum(held), self._min_rows)
        now = max(rows * pace.at_best for rows, pace in zip(held, paces, strict=True))
        then = max(rows * pace.likely for rows, pace in zip(wanted, paces, strict=True))
        # A program that has outrun its estimate is expected to go on for as long again.
        remaining = self._iterations - done if done <= self._iterations else done
        if now > (1 + self._threshold) * then:
            move = MoveEstimate(_cost(readings, wanted), now - then)
            if move.pays(remaining):
                if done < self._hysteresis.due(done, move):
                    return None
                self._hysteresis.moved(done, move)
                return wanted
        self._hysteresis.reset()
        return None


def _cost(readings: Sequence[Reading], wanted: list[int]) -> float:
    """Time a move: the rows travel, and each rank copies its own into a new array."""
    held, into = [each.rows for each in readings], [each.moving for each in readings]
    travel = shifted(held, wanted, forward=into[1:] + into[:1], backward=into).seconds
    return travel + max(rows * seconds for rows, seconds in zip(wanted, into, strict=True))
