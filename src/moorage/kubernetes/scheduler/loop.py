"""The scheduler's loop, for as long as one replica leads. Each term reads the cluster afresh.

When to place: once pods have stopped coming, or when those left out may fit.
"""

import math
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count

from moorage.kubernetes.client import Api
from moorage.kubernetes.scheduler.binder import Binder
from moorage.kubernetes.scheduler.cache import News, SchedulerCache
from moorage.kubernetes.scheduler.cycle import Decision, decide
from moorage.kubernetes.scheduler.gangs import GangRollback, half_bound, never_complete
from moorage.kubernetes.scheduler.metrics import Metrics
from moorage.kubernetes.scheduler.settings import NAME, Pace, Settings, sources
from moorage.kubernetes.scheduler.writes import EventRecorder, Inbox, Reason, RequestPool, Writes
from moorage.kubernetes.watch import Change, Contact, Watch
from moorage.model import wording

_LULL = 0.1
"""Pods have stopped coming only after a pause of this part of the time for which they came."""
_FLOOD = 0.1
"""The share of the free room from which a part of a flood, bound early, can strand the rest."""
_FLOOD_PATIENCE = 12
"""A flood is gathered so many times as long."""


class Batching:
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


_BINDERS, _TELLERS = 16, 4
_TICK = 0.05
_ROUNDS = 0.25
"""Seconds between two looks at everything that waits for time to pass."""


class SchedulerLoop:
    def __init__(
        self, api: Api, writes: Writes | None, metrics: Metrics, settings: Settings
    ) -> None:
        self._api, self._metrics, self._settings, self._say = api, metrics, settings, settings.say
        self._inbox, self._mirror = Inbox(), SchedulerCache()
        self._binding, self._telling = (RequestPool(self._inbox, n) for n in (_BINDERS, _TELLERS))
        self._notices = EventRecorder(self._mirror, writes, self._telling, settings)
        self._binder = Binder(self._mirror, writes, self._binding, self._notices, metrics, settings)
        self._undoing = GangRollback(writes, self._binding, self._notices, metrics, settings)
        self._gathering = Batching(self._mirror.news, settings.pace, self._share_of_newcomers)
        self._tried: set[str] = set()
        self._seeds = count(settings.budget.seed)
        self._sources = list(sources(api))
        self._behind = set(range(len(self._sources)))
        self._complaints: set[str] = set()
        self._announced = False
        self._next_round = 0.0

    def run(self, leads: Callable[[], bool], stop: threading.Event) -> None:
        with ExitStack() as stack:
            stack.callback(self._metrics.stand_by)
            stack.enter_context(closing(self._telling))
            stack.enter_context(closing(self._binding))
            for number, (_, path, query) in enumerate(self._sources):
                stack.enter_context(Watch(self._api, path, partial(self._hear, number), query))
            while leads() and not stop.is_set():
                self._metrics.beat(current=not self._behind)
                self._inbox.drain(_TICK)
                if not self._behind:  # Nothing is decided on what may be out of date.
                    self._step(stop)

    def _hear(self, source: int, news: Change | Contact) -> None:
        self._inbox.post(partial(self._take, source, news))

    def _take(self, source: int, news: Change | Contact) -> None:
        kind = self._sources[source].kind
        if isinstance(news, Change):
            if fault := self._mirror.apply(kind, news):
                self._complain(f"Cannot read the {kind} {news.key}: {fault}")
        elif news.current:
            self._behind.discard(source)
            if not (self._behind or self._announced):
                nodes = wording.plural(len(self._mirror.objects.nodes), "node")
                self._say(f"Scheduling the pods with schedulerName: {NAME} on {nodes}.")
                self._announced, self._complaints = True, set()
        else:
            self._behind.add(source)
            if news.error:
                self._metrics.lapses.inc()
                if self._announced or not news.error.passing:
                    self._complain(f"Binding nothing while a watch is down. {news.error}")
                self._announced = False

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            self._say(text)

    def _step(self, stop: threading.Event) -> None:
        try:
            self._binder.advance()
            self._gathering.note_arrivals(time.monotonic())
            if not self._binder.is_busy:
                self._when_idle(stop)
        except Exception:  # The next change may well take its cause away.
            self._metrics.faults.inc()
            self._complain(f"A fault in moorage, which carries on.\n{traceback.format_exc()}")
            self._gathering.try_again_later()

    def _when_idle(self, stop: threading.Event) -> None:
        """Bindings come first, since all else would take the API server's time from them."""
        self._notices.send()
        if self._gathering.is_over(time.monotonic()):
            self._cycle(stop)
        elif time.monotonic() >= self._next_round:
            self._round()
            self._next_round = time.monotonic() + _ROUNDS

    def _cycle(self, stop: threading.Event) -> None:
        mirror, began = self._mirror, time.monotonic()
        if pods := [pod for pod in mirror.waiting.values() if not self._binder.is_resting(pod)]:
            halves = half_bound(mirror, self._binder.interrupted).values()
            mirror.news.danger, self._tried = False, {pod.uid for pod in pods}
            decision = decide(
                mirror.snapshot(pods),
                replace(self._settings.budget, seed=next(self._seeds)),
                urgent={pod.name for gang in halves for pod in gang.waiting},
                closed=set(mirror.obscured.values()),
                stop=stop,
            )
            self._metrics.cycles.observe(time.monotonic() - began)
            self._publish(decision)
            self._gathering.note_cycle(began, time.monotonic())

    def _share_of_newcomers(self) -> float:
        """Nothing, if a gang that is bound in part must not wait for them."""
        mirror = self._mirror
        if half_bound(mirror, self._binder.interrupted):
            return 0.0
        return mirror.share_of_room(
            [p for p in mirror.waiting.values() if p.uid not in self._tried]
        )

    def _publish(self, decision: Decision) -> None:
        self._binder.take(decision.units)
        if decision.units and decision.has_leftovers:
            self._gathering.try_again_later()
        for name, why in decision.reasons.items():
            self._notices.unscheduled(name, Reason(why))
        for name, why in never_complete(self._mirror):
            self._notices.unscheduled(name, Reason(why, event="GangNeverComplete"))
        if placed := sum(len(unit.seats) for unit in decision.units):
            left = len(self._mirror.waiting) - placed
            self._say(f"Placed {wording.plural(placed, 'pod')}; {left:,} still waiting.")

    def _round(self) -> None:
        mirror = self._mirror
        self._notices.tidy()
        for name, fault in mirror.unreadable.items():
            self._notices.unscheduled(name, Reason(f"moorage cannot read it: {fault}"))
        self._metrics.waiting.set(len(mirror.waiting) + len(mirror.unreadable))
        finishing = {pod.gang.name for pod in mirror.assumed.values() if pod.gang}
        halves = half_bound(mirror, self._binder.interrupted)
        self._binder.interrupted &= halves.keys() | finishing
        self._undoing.review(halves, finishing)
        self._binder.tend()
