"""What `Balancer` decides, apart from MPI. Every rank has the same readings, and so one verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.ring.gauge import Pace
from moorage.ring.redistribution import shifted, whole_shares
from moorage.ring.rule import Offer, Patience


class Reading(NamedTuple):
    """Of one rank."""

    rows: int
    pace: Pace | None
    moving: float
    """The seconds that a row takes to reach it."""


class Umpire:
    def __init__(self, iterations: int, threshold: float, min_rows: int) -> None:
        self._iterations = iterations
        self._threshold = threshold
        self._min_rows = min_rows
        self._patience = Patience()

    def verdict(self, readings: Sequence[Reading], done: int) -> list[int] | None:
        """The rows that each rank is to have, or None to stay."""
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
            offer = Offer(_cost(readings, wanted), now - then)
            if offer.pays(remaining):
                if done < self._patience.due(done, offer):
                    return None
                self._patience.moved(done, offer)
                return wanted
        self._patience.calm()
        return None


def _cost(readings: Sequence[Reading], wanted: list[int]) -> float:
    """The rows travel, and then each rank copies its own into an array of the new size."""
    held, into = [each.rows for each in readings], [each.moving for each in readings]
    travel = shifted(held, wanted, forward=into[1:] + into[:1], backward=into).seconds
    return travel + max(rows * seconds for rows, seconds in zip(wanted, into, strict=True))
