"""Carries out a decision: checks each unit once more, has its volumes bound, and binds its pods."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.kubernetes.client import ApiError, Backoff
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.scheduler.api_writes import ApiWriter, EventRecorder, Reason, RequestPool
from moorage.kubernetes.scheduler.cache import SchedulerCache
from moorage.kubernetes.scheduler.cycle import Binding, Unit, is_legal
from moorage.kubernetes.scheduler.metrics import Metrics
from moorage.kubernetes.scheduler.settings import Settings
from moorage.model import wording

_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"

_VALIDATION_SHARE = 0.25
"""The part of the time that checks of all rules may take while a decision is carried out."""


class _Wait(NamedTuple):
    deadline: float
    versions: dict[tuple[str, str], str]
    """The resource versions of the patched objects before the patch. Any other is later."""


@dataclass(frozen=True)
class _FailedBinding:
    pod: Pod
    backoff: Backoff
    until: float


class Binder:
    """Binds the units of a decision in order. Without a `writer`, it only prints the bindings."""

    def __init__(
        self,
        cache: SchedulerCache,
        writer: ApiWriter | None,
        pool: RequestPool,
        recorder: EventRecorder,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._cache, self._writer, self._pool = cache, writer, pool
        self._recorder, self._metrics = recorder, metrics
        self._say, self._pace = settings.say, settings.pace
        self._volumes = VolumeBinder(cache, self._pace.provisioning)
        self._queue: deque[Unit] = deque()
        self._next_check = 0.0
        self._affine_started = False
        self._backing_off: dict[str, _FailedBinding] = {}
        self._refused: dict[str, _FailedBinding] = {}
        self.interrupted: set[str] = set()
        """The gangs for which a binding has failed."""

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._pool.in_flight)

    def is_backing_off(self, pod: Pod) -> bool:
        """True after a failed binding of this pod, or of one in its gang."""
        return pod.uid in self._backing_off or any(
            pod.gang and each.pod.gang and each.pod.gang.name == pod.gang.name
            for each in (self._backing_off.values() if pod.gang else ())
        )

    def enqueue(self, units: Iterable[Unit]) -> None:
        self._queue.extend(units)
        self._next_check, self._affine_started = 0.0, False

    def tick(self) -> None:
        """End the back-offs and the waits for volumes that are over."""
        now = time.monotonic()
        for uid in [uid for uid, each in self._backing_off.items() if each.until <= now]:
            self._cache.forget(self._backing_off.pop(uid).pod)
            self._cache.changes.retry_unschedulable = True
        there = {pod.uid for pod in self._cache.waiting.values()} if self._refused else set()
        self._refused = {uid: each for uid, each in self._refused.items() if uid in there}
        for unit, failure in self._volumes.ended():
            if failure:
                self._back_off(unit.pods, unit.pods[0], ApiError(HTTPStatus.CONFLICT, failure))
                continue
            for pod in unit.pods:
                self._cache.forget(pod)
            self.enqueue([replace(unit, claims=())])

    def advance(self) -> None:
        """Start as many units as there are threads for."""
        if not (self._queue and self._pool.has_idle_thread):
            return
        if self._cache.changes.revalidate and time.monotonic() >= self._next_check:
            self._revalidate()
        while self._queue and self._pool.has_idle_thread:
            if self._queue[0].has_pod_affinity and not self._affine_started:
                if self._pool.in_flight:  # The targets of their affinity must be bound first.
                    return
                self._affine_started = True
            if self._still_fits(unit := self._queue.popleft()):
                self._start(unit)
            else:
                self._drop(1)
                return

    def _revalidate(self) -> None:
        """Keep as much of the queue's head as is still legal. The rest is placed anew."""
        began, units = time.monotonic(), list(filter(self._still_fits, self._queue))
        before = len(self._queue)
        self._queue.clear()
        while units and not is_legal(self._cache.snapshot(p for u in units for p in u.pods), units):
            units = units[: len(units) // 2]
        self._queue.extend(units)
        self._drop(before - len(units))
        self._cache.changes.revalidate = False
        self._next_check = began + (time.monotonic() - began) / _VALIDATION_SHARE

    def _drop(self, units: int) -> None:
        if units:
            self._metrics.stale.inc(units)
            self._cache.changes.arrivals = self._cache.changes.revalidate = True
            self._next_check = 0.0

    def _still_fits(self, unit: Unit) -> bool:
        """Check quickly that the unit's pods and nodes are unchanged, and that it has room."""
        cache, on = self._cache, defaultdict(list)
        for pod, node, kube_node in unit.bindings:
            if cache.waiting.get(pod.name) != pod or cache.objects.nodes.get(node) != kube_node:
                return False
            on[node].append(pod)
        fits = all(cache.has_room(node, pods) for node, pods in on.items())
        return fits and self._volumes.can_begin(unit)

    def _start(self, unit: Unit) -> None:
        for pod, node, _ in unit.bindings:
            self._cache.assume(pod, node)
            self._recorder.placed(pod)
            if self._writer is None:
                self._say(f"{pod.name} would go to {node}")
        if self._writer and unit.claims:
            requests = self._volumes.begin(unit, self._writer)
            self._pool.run(
                partial(_run_in_order, requests), partial(self._on_volumes_requested, unit)
            )
        elif self._writer:
            # A pod that was refused before goes first, so that a new refusal leaves none bound.
            left = deque(sorted(unit.bindings, key=lambda each: each.pod.uid not in self._refused))
            request = partial(_bind, self._writer, left)
            self._pool.run(request, partial(self._on_bound, unit, left))

    def _on_volumes_requested(self, unit: Unit, failure: ApiError | None) -> None:
        if failure and self._volumes.cancel(unit):
            self._back_off(unit.pods, unit.pods[0], failure)

    def _on_bound(self, unit: Unit, left: Sequence[Binding], failure: ApiError | None) -> None:
        unbound = {binding.pod.name for binding in left}
        for pod, node, _ in (each for each in unit.bindings if each.pod.name not in unbound):
            self._metrics.bound.inc()
            self._recorder.event(pod, "Scheduled", f"Assigned {pod.name} to {node}", warning=False)
        if failure:
            self._back_off([binding.pod for binding in left], left[0].pod, failure)
            if (gang := left[0].pod.gang) and len(left) < len(unit.bindings):
                self.interrupted.add(gang.name)

    def _back_off(self, pods: Sequence[Pod], failed_pod: Pod, failure: ApiError) -> None:
        self._metrics.failed.inc()
        last = self._refused.get(failed_pod.uid)
        backoff = last.backoff if last else Backoff(self._pace.retry, self._pace.longest_retry)
        pause = backoff.next_delay()
        # With no clear answer it may be bound, so it keeps its room until the watch would show it.
        unconfirmed = failure.retryable and failure.status != HTTPStatus.TOO_MANY_REQUESTS
        until = time.monotonic() + (self._pace.unconfirmed if unconfirmed else pause)
        self._backing_off[failed_pod.uid] = self._refused[failed_pod.uid] = _FailedBinding(
            failed_pod, backoff, until
        )
        for pod in (pod for pod in pods if not (unconfirmed and pod is failed_pod)):
            self._cache.forget(pod)
        self._next_check = 0.0
        if failure.status != HTTPStatus.NOT_FOUND:
            self._say(f"Cannot bind {failed_pod.name}. {failure}")
            self._recorder.unscheduled(failed_pod.name, Reason(str(failure), "SchedulerError"))


class VolumeBinder:
    """Binds claims that wait for their first consumer. Their pod is bound only afterwards."""

    def __init__(self, cache: SchedulerCache, timeout: float) -> None:
        self._cache, self._timeout = cache, timeout
        self._waits: dict[Unit, _Wait] = {}

    def can_begin(self, unit: Unit) -> bool:
        """True if the unit's claims and volumes are as they were when it was placed."""
        objects = self._cache.objects
        return all(
            objects.claims.get(claim.metadata.key) == claim
            and (volume is None or objects.volumes.get(volume.metadata.name) == volume)
            for claim, volume, _ in unit.claims
        )

    def begin(self, unit: Unit, writer: ApiWriter) -> list[Callable[[], None]]:
        """Start to wait for the unit's volumes, and return the requests to make."""
        requests: list[Callable[[], None]] = []
        versions = {}
        for claim, volume, node in unit.claims:
            key = (_VOLUME, volume.metadata.name) if volume else (_CLAIM, claim.metadata.key)
            versions[key] = version = self._cache.versions[key]
            if volume:
                requests.append(partial(writer.reserve_volume, volume, version, claim))
            else:
                requests.append(partial(writer.request_volume, claim, version, node))
        self._waits[unit] = _Wait(time.monotonic() + self._timeout, versions)
        return requests

    def cancel(self, unit: Unit) -> bool:
        """Stop waiting for a unit. Return False if its wait has ended already."""
        return self._waits.pop(unit, None) is not None

    def ended(self) -> Iterator[tuple[Unit, str]]:
        """Yield the units that wait no longer, each with what went wrong, if anything did."""
        for unit, wait in list(self._waits.items()):
            failure = self._failure(unit, wait)
            if failure or self._is_ready(unit) or not all(map(self._cache.is_assumed, unit.pods)):
                del self._waits[unit]
                yield unit, failure

    def _is_ready(self, unit: Unit) -> bool:
        objects = self._cache.objects
        claims = (objects.claims[claim.metadata.key] for claim, _, _ in unit.claims)
        return all(claim.is_bound and claim.volume_name in objects.volumes for claim in claims)

    def _failure(self, unit: Unit, wait: _Wait) -> str:
        objects = self._cache.objects
        changed = {
            key for key, old in wait.versions.items() if self._cache.versions.get(key) != old
        }
        for planned, volume, node in unit.claims:
            name = planned.metadata.key
            if (claim := objects.claims.get(name)) is None:
                return f"The claim {name} is gone."
            if claim.is_bound:
                continue
            if (_CLAIM, name) in changed and claim.selected_node != node:
                return f"No volume could be made for the claim {name} on {node}."
            if volume and (_VOLUME, volume.metadata.name) in changed:
                now = objects.volumes.get(volume.metadata.name)
                if now is None or now.claim_ref != name:
                    return f"The volume {volume.metadata.name} is no longer there for {name}."
        if time.monotonic() > wait.deadline and not self._is_ready(unit):
            return f"Its claims were not bound within {wording.duration(self._timeout)}."
        return ""


def _bind(writer: ApiWriter, left: deque[Binding]) -> None:
    """Bind a gang's pods one by one, so that the first failure stops the rest."""
    while left:
        writer.bind(left[0].pod, left[0].node)
        left.popleft()


def _run_in_order(requests: Iterable[Callable[[], None]]) -> None:
    for request in requests:
        request()
