"""The scheduler's main loop, which runs for one term as leader and reads the cluster afresh.

It gathers pending pods into batches, and watches over gangs. A binding cannot be undone, so a gang
that is partly bound and cannot be finished has its bound pods evicted.
"""

import math
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from itertools import count

from moorage.kubernetes.client import Api, ApiError
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.scheduler.api_writes import (
    ApiWriter,
    EventRecorder,
    Inbox,
    Reason,
    RequestPool,
)
from moorage.kubernetes.scheduler.binder import Binder
from moorage.kubernetes.scheduler.cache import Changes, PodRecord, SchedulerCache
from moorage.kubernetes.scheduler.cycle import Decision, decide
from moorage.kubernetes.scheduler.metrics import Metrics
from moorage.kubernetes.scheduler.settings import NAME, Settings, Timings, sources
from moorage.kubernetes.watch import Change, Contact, Watch
from moorage.model import wording

_QUIET_SHARE = 0.1
"""A batch ends only after a pause of this share of the time for which its pods arrived."""
_BURST_SHARE = 0.1
"""From this share of the free room on, binding part of a burst early can strand the rest."""
_BURST_EXTENSION = 12
"""Such a burst is collected for so many times as long as a usual batch."""

_BINDING_THREADS, _EVENT_THREADS = 16, 4
_TICK = 0.05
_HOUSEKEEPING_INTERVAL = 0.25
"""Seconds between two looks at everything that waits for time to pass."""


class SchedulerLoop:
    """Applies watch events to the cache, runs a cycle for each batch, and binds its pods."""

    def __init__(
        self, api: Api, writer: ApiWriter | None, metrics: Metrics, settings: Settings
    ) -> None:
        self._api, self._metrics, self._settings, self._say = api, metrics, settings, settings.say
        self._inbox, self._cache = Inbox(), SchedulerCache()
        self._binding_pool = RequestPool(self._inbox, _BINDING_THREADS)
        self._event_pool = RequestPool(self._inbox, _EVENT_THREADS)
        self._recorder = EventRecorder(self._cache, writer, self._event_pool, settings)
        self._binder = Binder(
            self._cache, writer, self._binding_pool, self._recorder, metrics, settings
        )
        self._rollback = GangRollback(writer, self._binding_pool, self._recorder, metrics, settings)
        self._batching = Batching(self._cache.changes, settings.pace, self._share_of_new_pods)
        self._tried: set[str] = set()
        self._seeds = count(settings.budget.seed)
        self._sources = list(sources(api))
        self._unsynced = set(range(len(self._sources)))
        self._warnings: set[str] = set()
        self._announced = False
        self._next_housekeeping = 0.0

    def run(self, leads: Callable[[], bool], stop: threading.Event) -> None:
        with ExitStack() as stack:
            stack.callback(self._metrics.stand_by)
            stack.enter_context(closing(self._event_pool))
            stack.enter_context(closing(self._binding_pool))
            for number, (_, path, query) in enumerate(self._sources):
                stack.enter_context(Watch(self._api, path, partial(self._on_watch, number), query))
            while leads() and not stop.is_set():
                self._metrics.heartbeat(current=not self._unsynced)
                self._inbox.drain(_TICK)
                if not self._unsynced:  # Nothing is decided on what may be out of date.
                    self._step(stop)

    def _on_watch(self, source: int, event: Change | Contact) -> None:
        self._inbox.post(partial(self._apply, source, event))

    def _apply(self, source: int, event: Change | Contact) -> None:
        kind = self._sources[source].kind
        if isinstance(event, Change):
            if reason := self._cache.apply(kind, event):
                self._warn(f"Cannot read the {kind} {event.key}: {reason}")
        elif event.current:
            self._unsynced.discard(source)
            if not (self._unsynced or self._announced):
                nodes = wording.plural(len(self._cache.objects.nodes), "node")
                self._say(f"Scheduling the pods with schedulerName: {NAME} on {nodes}.")
                self._announced, self._warnings = True, set()
        else:
            self._unsynced.add(source)
            if event.error:
                self._metrics.watch_errors.inc()
                if self._announced or not event.error.retryable:
                    self._warn(f"Binding nothing while a watch is down. {event.error}")
                self._announced = False

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._say(text)

    def _step(self, stop: threading.Event) -> None:
        try:
            self._binder.advance()
            self._batching.note_arrivals(time.monotonic())
            if not self._binder.is_busy:
                self._when_idle(stop)
        except Exception:  # The next change may well take its cause away.
            self._metrics.faults.inc()
            self._warn(f"Internal error. The scheduler carries on.\n{traceback.format_exc()}")
            self._batching.try_again_later()

    def _when_idle(self, stop: threading.Event) -> None:
        """Do all other work. It waits for bindings, so as not to compete for the API server."""
        self._recorder.send()
        if self._batching.is_over(time.monotonic()):
            self._cycle(stop)
        elif time.monotonic() >= self._next_housekeeping:
            self._housekeep()
            self._next_housekeeping = time.monotonic() + _HOUSEKEEPING_INTERVAL

    def _cycle(self, stop: threading.Event) -> None:
        cache, began = self._cache, time.monotonic()
        if pods := [pod for pod in cache.waiting.values() if not self._binder.is_backing_off(pod)]:
            partly_bound = half_bound(cache, self._binder.interrupted).values()
            cache.changes.revalidate, self._tried = False, {pod.uid for pod in pods}
            decision = decide(
                cache.snapshot(pods),
                replace(self._settings.budget, seed=next(self._seeds)),
                urgent={pod.name for gang in partly_bound for pod in gang.waiting},
                closed=set(cache.unreadable_bound.values()),
                stop=stop,
            )
            self._metrics.cycles.observe(time.monotonic() - began)
            self._publish(decision)
            self._batching.note_cycle(began, time.monotonic())

    def _share_of_new_pods(self) -> float:
        """Return their share of the free room, or 0 if a partly bound gang must not wait."""
        cache = self._cache
        if half_bound(cache, self._binder.interrupted):
            return 0.0
        return cache.share_of_room([p for p in cache.waiting.values() if p.uid not in self._tried])

    def _publish(self, decision: Decision) -> None:
        self._binder.enqueue(decision.units)
        if decision.units and decision.has_leftovers:
            self._batching.try_again_later()
        for name, why in decision.reasons.items():
            self._recorder.unscheduled(name, Reason(why))
        for name, why in never_complete(self._cache):
            self._recorder.unscheduled(name, Reason(why, event="GangNeverComplete"))
        if placed := sum(len(unit.bindings) for unit in decision.units):
            left = len(self._cache.waiting) - placed
            self._say(f"Placed {wording.plural(placed, 'pod')}; {left:,} still waiting.")

    def _housekeep(self) -> None:
        cache = self._cache
        self._recorder.prune()
        for name, reason in cache.unreadable.items():
            self._recorder.unscheduled(name, Reason(f"moorage cannot read it: {reason}"))
        self._metrics.waiting.set(len(cache.waiting) + len(cache.unreadable))
        finishing = {pod.gang.name for pod in cache.assumed.values() if pod.gang}
        partly_bound = half_bound(cache, self._binder.interrupted)
        self._binder.interrupted &= partly_bound.keys() | finishing
        self._rollback.review(partly_bound, finishing)
        self._binder.tick()


class Batching:
    """Decides when to run a cycle: once pods stop arriving, or unschedulable ones may fit."""

    def __init__(self, changes: Changes, pace: Timings, share: Callable[[], float]) -> None:
        """`share` returns how much of the free room the new pods request."""
        self._changes, self._pace, self._share = changes, pace, share
        self._first = self._last = math.inf
        self._retry = self._last_check = 0.0

    def note_arrivals(self, now: float) -> None:
        """Note new pods. The time spent on binding an earlier batch counts towards their wait."""
        if self._first == math.inf:  # Only room freed during a batch shows a steady turnover.
            self._changes.freed.clear()
        if self._changes.arrivals:
            self._first, self._last, self._changes.arrivals = min(self._first, now), now, False

    def is_over(self, now: float) -> bool:
        """True if a cycle is due. The changes then count as dealt with."""
        changes, pace = self._changes, self._pace
        if self._first < math.inf:
            quiet = max(pace.quiet, _QUIET_SHARE * (self._last - self._first))
            over = now >= self._last + quiet or self._has_timed_out(now)
        else:
            over = now >= self._retry + (0 if changes.retry_unschedulable else pace.periodic_retry)
        if over:
            self._first, changes.retry_unschedulable = math.inf, False
            self._retry = now + pace.retry
        return over

    def note_cycle(self, began: float, ended: float) -> None:
        """Delay the next retry, so that unschedulable pods take at most half of the time."""
        self._retry = ended + max(self._pace.retry, ended - began)

    def try_again_later(self) -> None:
        self._changes.retry_unschedulable = True

    def _has_timed_out(self, now: float) -> bool:
        """True if the batch has waited enough. No wait helps once more is requested than free."""
        pace = self._pace
        if now < max(self._first + pace.gathering, self._last_check + pace.quiet):
            return False
        self._last_check = now
        in_time = now < self._first + _BURST_EXTENSION * pace.gathering
        return not (in_time and _BURST_SHARE <= self._share() <= 1)


@dataclass
class Members:
    bound: list[Pod] = field(default_factory=list)
    waiting: list[Pod] = field(default_factory=list)
    size: int = 0
    """How many pods the gang needs, or 0 if nothing says."""


def gangs_in(cache: SchedulerCache) -> dict[str, Members]:
    """Return the gangs as the API server has them. A terminating pod is no member."""
    gangs: dict[str, Members] = defaultdict(Members)
    for pod in (record.pod for record in cache.records.values()):
        if pod and pod.gang and not pod.terminating:
            gang = gangs[pod.gang.name]
            (gang.bound if pod.node else gang.waiting).append(pod)
            stated = cache.objects.gang_sizes.get(pod.gang.name, 0)
            gang.size = max(gang.size, pod.gang.size, stated)
    return gangs


def half_bound(cache: SchedulerCache, interrupted: Collection[str]) -> dict[str, Members]:
    """Return the gangs whose binding stopped halfway, here or under an earlier leader.

    The former are `interrupted`. The sign of the latter is a member that is still pending, though
    it existed when another was bound. A gang that ran whole and waits for a replacement has no such
    member, and is left alone.
    """
    return {
        name: gang
        for name, gang in gangs_in(cache).items()
        if gang.bound
        and (len(gang.bound) < gang.size if gang.size else gang.waiting)
        and (name in interrupted or _has_one_left_behind(gang, cache))
    }


def _has_one_left_behind(gang: Members, cache: SchedulerCache) -> bool:
    def records(pods: Iterable[Pod]) -> Iterator[PodRecord]:
        return (cache.records[pod.name] for pod in pods)

    last = max(record.scheduled.get("lastTransitionTime") or "" for record in records(gang.bound))
    return any(record.created <= last for record in records(gang.waiting))


def never_complete(cache: SchedulerCache) -> Iterator[tuple[str, str]]:
    """Yield each pending pod of a gang that an ordered StatefulSet keeps short, with the reason."""
    for name, gang in gangs_in(cache).items():
        for pod in gang.waiting if len(gang.bound) + len(gang.waiting) < gang.size else ():
            kind, owner = pod.controller or ("", "")
            if kind == "StatefulSet" and f"{pod.template.namespace}/{owner}" in cache.ordered_sets:
                why = (
                    f"its gang {name} can never be complete: it needs {gang.size:,} pods, and the "
                    f"StatefulSet {owner} makes the next only when this one is ready. "
                    "Give the StatefulSet podManagementPolicy: Parallel"
                )
                yield pod.name, why


class GangRollback:
    """Evicts the bound pods of a gang that is still partly bound after a grace period."""

    def __init__(
        self,
        writer: ApiWriter | None,
        pool: RequestPool,
        recorder: EventRecorder,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._writer, self._pool, self._recorder = writer, pool, recorder
        self._metrics, self._say, self._grace = metrics, settings.say, settings.pace.grace
        self._deadlines: dict[str, float] = {}
        self._reported: set[tuple[str, str]] = set()

    def review(self, gangs: Mapping[str, Members], finishing: Collection[str]) -> None:
        """Roll back what is due. `gangs` are partly bound, and `finishing` have found room."""
        now = time.monotonic()
        self._metrics.half_bound.set(len(gangs))
        self._deadlines = {name: self._deadlines.get(name, now + self._grace) for name in gangs}
        bound = {pod.uid for gang in gangs.values() for pod in gang.bound}
        self._reported = {(uid, note) for uid, note in self._reported if uid in bound}
        for name, gang in gangs.items():
            if now >= self._deadlines[name] and name not in finishing:
                self._deadlines[name] = now + self._grace
                for pod in gang.bound:
                    self._evict(pod, f"its gang {name} is bound in part and cannot be finished")

    def _evict(self, pod: Pod, why: str) -> None:
        if pod.controller is None:
            self._report(pod, f"{why}. No controller would replace this pod, so it is not evicted")
        elif self._writer is None:
            self._report(pod, f"{why}, so it would be evicted")
        else:
            self._pool.run(partial(self._writer.evict, pod), partial(self._on_evicted, pod, why))

    def _on_evicted(self, pod: Pod, why: str, failure: ApiError | None) -> None:
        if failure is None:
            self._metrics.evicted.inc()
            self._report(pod, f"{why}, so it is evicted")
        elif failure.status != HTTPStatus.NOT_FOUND:
            self._report(pod, f"{why}, and it cannot be evicted yet. {failure}")

    def _report(self, pod: Pod, note: str) -> None:
        if (pod.uid, note) not in self._reported:
            self._reported.add((pod.uid, note))
            self._recorder.event(pod, "GangBoundInPart", note)
            self._say(f"{pod.name}: {note}")
