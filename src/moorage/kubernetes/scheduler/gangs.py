"""Finds gangs that are partly bound, or that can never be complete.

A binding cannot be undone, so a gang that cannot be finished has its bound pods evicted.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from moorage.kubernetes.client import ApiError
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.scheduler.cache import PodRecord, SchedulerCache
from moorage.kubernetes.scheduler.metrics import Metrics
from moorage.kubernetes.scheduler.settings import Settings
from moorage.kubernetes.scheduler.writes import ApiWriter, EventRecorder, RequestPool

_EVENT_REASON = "GangBoundInPart"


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
            self._recorder.event(pod, _EVENT_REASON, note)
            self._say(f"{pod.name}: {note}")
