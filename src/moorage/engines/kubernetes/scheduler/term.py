"""The scheduler's loop, for as long as one replica leads. Each term reads the cluster afresh."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count

from moorage.engines.kubernetes.api import Api
from moorage.engines.kubernetes.scheduler.binder import Binder
from moorage.engines.kubernetes.scheduler.decisions import Decision, decide
from moorage.engines.kubernetes.scheduler.errands import Errands, Inbox
from moorage.engines.kubernetes.scheduler.gangs import half_bound, never_complete
from moorage.engines.kubernetes.scheduler.gathering import Gathering
from moorage.engines.kubernetes.scheduler.metrics import Metrics
from moorage.engines.kubernetes.scheduler.mirror import Mirror
from moorage.engines.kubernetes.scheduler.notices import Notices, Reason
from moorage.engines.kubernetes.scheduler.settings import NAME, Settings
from moorage.engines.kubernetes.scheduler.sources import sources
from moorage.engines.kubernetes.scheduler.undoing import Undoing
from moorage.engines.kubernetes.scheduler.writes import Writes
from moorage.engines.kubernetes.watch import Change, Contact, Watch
from moorage.model import wording

_BINDERS, _TELLERS = 16, 4
_TICK = 0.05
_ROUNDS = 0.25
"""Seconds between two looks at everything that waits for time to pass."""


class Term:
    def __init__(
        self, api: Api, writes: Writes | None, metrics: Metrics, settings: Settings
    ) -> None:
        self._api, self._metrics, self._settings, self._say = api, metrics, settings, settings.say
        self._inbox, self._mirror = Inbox(), Mirror()
        self._binding, self._telling = (Errands(self._inbox, n) for n in (_BINDERS, _TELLERS))
        self._notices = Notices(self._mirror, writes, self._telling, settings)
        self._binder = Binder(self._mirror, writes, self._binding, self._notices, metrics, settings)
        self._undoing = Undoing(writes, self._binding, self._notices, metrics, settings)
        self._gathering = Gathering(self._mirror.news, settings.pace, self._share_of_newcomers)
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
