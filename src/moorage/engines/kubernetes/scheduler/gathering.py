"""When to place: once pods have stopped coming, or when those left out may fit."""

import math
from collections.abc import Callable

from moorage.engines.kubernetes.scheduler.mirror import News
from moorage.engines.kubernetes.scheduler.settings import Pace

_LULL = 0.1
"""Pods have stopped coming only after a pause of this part of the time for which they came."""
_FLOOD = 0.1
"""The share of the free room from which a part of a flood, bound early, can strand the rest."""
_FLOOD_PATIENCE = 12
"""A flood is gathered so many times as long."""


class Gathering:
    def __init__(self, news: News, pace: Pace, share: Callable[[], float]) -> None:
        """`share` tells how much of the free room the pods that have come ask for."""
        self._news, self._pace, self._share = news, pace, share
        self._first = self._last = math.inf
        self._retry = self._weighed = 0.0

    def note_arrivals(self, now: float) -> None:
        """Also while an earlier batch is being bound, as that time counts towards the wait."""
        if self._first == math.inf:  # Only room freed during a gathering shows a steady turnover.
            self._news.freed.clear()
        if self._news.arrivals:
            self._first, self._last, self._news.arrivals = min(self._first, now), now, False

    def is_over(self, now: float) -> bool:
        """If so, the news count as dealt with."""
        news, pace = self._news, self._pace
        if self._first < math.inf:
            quiet = max(pace.quiet, _LULL * (self._last - self._first))
            over = now >= self._last + quiet or self._has_lasted(now)
        else:
            over = now >= self._retry + (0 if news.hope else pace.second_look)
        if over:
            self._first, news.hope = math.inf, False
            self._retry = now + pace.retry
        return over

    def note_cycle(self, began: float, ended: float) -> None:
        """Pods that never fit take no more than half of the time, however busy the cluster."""
        self._retry = ended + max(self._pace.retry, ended - began)

    def try_again_later(self) -> None:
        self._news.hope = True

    def _has_lasted(self, now: float) -> bool:
        """Once more is asked for than is free, no wait would make it all fit."""
        pace = self._pace
        if now < max(self._first + pace.gathering, self._weighed + pace.quiet):
            return False
        self._weighed = now
        in_time = now < self._first + _FLOOD_PATIENCE * pace.gathering
        return not (in_time and _FLOOD <= self._share() <= 1)
