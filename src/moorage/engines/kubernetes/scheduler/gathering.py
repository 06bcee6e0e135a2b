"""When to place: once pods have stopped coming, or when those left out may fit."""

import math

from moorage.engines.kubernetes.scheduler.mirror import News
from moorage.engines.kubernetes.scheduler.settings import Pace


class Gathering:
    def __init__(self, news: News, pace: Pace) -> None:
        self._news, self._pace = news, pace
        self._first = self._last = math.inf
        self._retry = 0.0

    def note_arrivals(self, now: float) -> None:
        """Also while an earlier batch is being bound, as that time counts towards the wait."""
        if self._news.arrivals:
            self._first, self._last, self._news.arrivals = min(self._first, now), now, False

    def is_over(self, now: float) -> bool:
        """If so, the news count as dealt with."""
        news, pace = self._news, self._pace
        if self._first < math.inf:
            over = now >= min(self._last + pace.quiet, self._first + pace.gathering)
        else:
            over = news.hope and now >= self._retry
        if over:
            self._first, news.hope = math.inf, False
            self._retry = now + pace.retry
        return over

    def note_cycle(self, began: float, ended: float) -> None:
        """Pods that never fit take no more than half of the time, however busy the cluster."""
        self._retry = ended + max(self._pace.retry, ended - began)

    def try_again_later(self) -> None:
        self._news.hope = True
