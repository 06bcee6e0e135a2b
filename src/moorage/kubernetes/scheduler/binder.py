"""Carries a decision out: checks each unit once more, sees to its claims, and binds it.

Claims that wait for their first consumer. Its pod is bound only once they are.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.kubernetes.client import ApiError
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.scheduler.cache import SchedulerCache
from moorage.kubernetes.scheduler.cycle import Binding, Unit, is_legal
from moorage.kubernetes.scheduler.metrics import Metrics
from moorage.kubernetes.scheduler.settings import Settings
from moorage.kubernetes.scheduler.writes import EventRecorder, Reason, RequestPool, Writes
from moorage.model import wording

_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"


class _Wait(NamedTuple):
    deadline: float
    versions: dict[tuple[str, str], str]
    """Of what was patched, from before. Any other version comes after the patch."""


class Provisioning:
    def __init__(self, mirror: SchedulerCache, patience: float) -> None:
        self._mirror, self._patience = mirror, patience
        self._waits: dict[Unit, _Wait] = {}

    def can_begin(self, unit: Unit) -> bool:
        """Whether its claims and their volumes are as they were when it was placed."""
        objects = self._mirror.objects
        return all(
            objects.claims.get(claim.metadata.path) == claim
            and (volume is None or objects.volumes.get(volume.metadata.name) == volume)
            for claim, volume, _ in unit.claims
        )

    def begin(self, unit: Unit, writes: Writes) -> list[Callable[[], None]]:
        """Gives the requests to make."""
        requests: list[Callable[[], None]] = []
        versions = {}
        for claim, volume, node in unit.claims:
            key = (_VOLUME, volume.metadata.name) if volume else (_CLAIM, claim.metadata.path)
            versions[key] = version = self._mirror.versions[key]
            if volume:
                requests.append(partial(writes.promise, volume, version, claim))
            else:
                requests.append(partial(writes.order_volume, claim, version, node))
        self._waits[unit] = _Wait(time.monotonic() + self._patience, versions)
        return requests

    def cancel(self, unit: Unit) -> bool:
        """False if its wait has ended already."""
        return self._waits.pop(unit, None) is not None

    def ended(self) -> Iterator[tuple[Unit, str]]:
        """The units that wait no longer, each with what went wrong, if anything did."""
        for unit, wait in list(self._waits.items()):
            fault = self._fault(unit, wait)
            if fault or self._is_ready(unit) or not all(map(self._mirror.is_assumed, unit.pods)):
                del self._waits[unit]
                yield unit, fault

    def _is_ready(self, unit: Unit) -> bool:
        objects = self._mirror.objects
        claims = (objects.claims[claim.metadata.path] for claim, _, _ in unit.claims)
        return all(claim.is_bound and claim.volume_name in objects.volumes for claim in claims)

    def _fault(self, unit: Unit, wait: _Wait) -> str:
        objects = self._mirror.objects
        changed = {
            key for key, old in wait.versions.items() if self._mirror.versions.get(key) != old
        }
        for planned, volume, node in unit.claims:
            name = planned.metadata.path
            if (claim := objects.claims.get(name)) is None:
                return f"The claim {name} is gone."
            if claim.is_bound:
                continue
            if (_CLAIM, name) in changed and claim.selected_node != node:
                return f"No volume could be made for the claim {name} on {node}."
            if volume and (_VOLUME, volume.metadata.name) in changed:
                now = objects.volumes.get(volume.metadata.name)
                if now is None or now.promised_to != name:
                    return f"The volume {volume.metadata.name} is no longer there for {name}."
        if time.monotonic() > wait.deadline and not self._is_ready(unit):
            return f"Its claims were not bound within {wording.duration(self._patience)}."
        return ""


_CHECKING = 0.25
"""The part of the time that checks of all rules may take while a decision is carried out."""


@dataclass(frozen=True)
class _Setback:
    pod: Pod
    pause: float
    until: float


class Binder:
    """Without `writes`, it says what it would bind, and counts that as done."""

    def __init__(
        self,
        mirror: SchedulerCache,
        writes: Writes | None,
        errands: RequestPool,
        notices: EventRecorder,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._mirror, self._writes, self._errands = mirror, writes, errands
        self._notices, self._metrics = notices, metrics
        self._say, self._pace = settings.say, settings.pace
        self._provisioning = Provisioning(mirror, self._pace.provisioning)
        self._line: deque[Unit] = deque()
        self._next_check = 0.0
        self._drawn = False
        self._resting: dict[str, _Setback] = {}
        self._refused: dict[str, _Setback] = {}
        self.interrupted: set[str] = set()
        """Gangs of which a binding has failed."""

    @property
    def is_busy(self) -> bool:
        return bool(self._line or self._errands.under_way)

    def is_resting(self, pod: Pod) -> bool:
        """After a failure of its own, or in its gang."""
        return pod.uid in self._resting or any(
            pod.gang and each.pod.gang and each.pod.gang.name == pod.gang.name
            for each in (self._resting.values() if pod.gang else ())
        )

    def take(self, units: Iterable[Unit]) -> None:
        self._line.extend(units)
        self._next_check, self._drawn = 0.0, False

    def tend(self) -> None:
        """Ends the waits that are over."""
        now = time.monotonic()
        for uid in [uid for uid, each in self._resting.items() if each.until <= now]:
            self._mirror.forget(self._resting.pop(uid).pod)
            self._mirror.news.hope = True
        there = {pod.uid for pod in self._mirror.waiting.values()} if self._refused else set()
        self._refused = {uid: each for uid, each in self._refused.items() if uid in there}
        for unit, fault in self._provisioning.ended():
            if fault:
                self._set_back(unit.pods, unit.pods[0], ApiError(HTTPStatus.CONFLICT, fault))
                continue
            for pod in unit.pods:
                self._mirror.forget(pod)
            self.take([replace(unit, claims=())])

    def advance(self) -> None:
        """Starts as many units as there are threads for."""
        if not (self._line and self._errands.has_idle_thread):
            return
        if self._mirror.news.danger and time.monotonic() >= self._next_check:
            self._check_all()
        while self._line and self._errands.has_idle_thread:
            if self._line[0].is_drawn_to_others and not self._drawn:
                if self._errands.under_way:  # Those that they are drawn to must be bound first.
                    return
                self._drawn = True
            if self._still_fits(unit := self._line.popleft()):
                self._start(unit)
            else:
                self._drop(1)
                return

    def _check_all(self) -> None:
        """Keeps as much from the head of the line as is still legal. The rest is placed anew."""
        began, units = time.monotonic(), list(filter(self._still_fits, self._line))
        before = len(self._line)
        self._line.clear()
        while units and not is_legal(self._mirror.snapshot(_pods(units)), units):
            units = units[: len(units) // 2]
        self._line.extend(units)
        self._drop(before - len(units))
        self._mirror.news.danger = False
        self._next_check = began + (time.monotonic() - began) / _CHECKING

    def _drop(self, units: int) -> None:
        if units:
            self._metrics.stale.inc(units)
            self._mirror.news.arrivals = self._mirror.news.danger = True
            self._next_check = 0.0

    def _still_fits(self, unit: Unit) -> bool:
        """The quick check: its pods and nodes are as they were, and the room is there."""
        mirror, on = self._mirror, defaultdict(list)
        for pod, node, machine in unit.seats:
            if mirror.waiting.get(pod.name) != pod or mirror.objects.nodes.get(node) != machine:
                return False
            on[node].append(pod)
        fits = all(mirror.has_room(node, pods) for node, pods in on.items())
        return fits and self._provisioning.can_begin(unit)

    def _start(self, unit: Unit) -> None:
        for pod, node, _ in unit.seats:
            self._mirror.assume(pod, node)
            self._notices.placed(pod)
            if self._writes is None:
                self._say(f"{pod.name} would go to {node}")
        if self._writes and unit.claims:
            requests = self._provisioning.begin(unit, self._writes)
            self._errands.run(partial(_in_turn, requests), partial(self._ordered, unit))
        elif self._writes:
            # One that was refused before goes first: if it is again, no other has been bound.
            left = deque(sorted(unit.seats, key=lambda seat: seat.pod.uid not in self._refused))
            errand = partial(_bind, self._writes, left)
            self._errands.run(errand, partial(self._bound, unit, left))

    def _ordered(self, unit: Unit, failure: ApiError | None) -> None:
        if failure and self._provisioning.cancel(unit):
            self._set_back(unit.pods, unit.pods[0], failure)

    def _bound(self, unit: Unit, left: Sequence[Binding], failure: ApiError | None) -> None:
        unbound = {seat.pod.name for seat in left}
        for pod, node, _ in (seat for seat in unit.seats if seat.pod.name not in unbound):
            self._metrics.bound.inc()
            self._notices.event(pod, "Scheduled", f"Assigned {pod.name} to {node}", warning=False)
        if failure:
            self._set_back([seat.pod for seat in left], left[0].pod, failure)
            if (gang := left[0].pod.gang) and len(left) < len(unit.seats):
                self.interrupted.add(gang.name)

    def _set_back(self, pods: Sequence[Pod], culprit: Pod, failure: ApiError) -> None:
        self._metrics.failed.inc()
        last = self._refused.get(culprit.uid)
        pause = min(2 * last.pause, self._pace.longest_retry) if last else self._pace.retry
        # With no clear answer it may be bound, so it keeps its room until the watch would show it.
        in_doubt = failure.passing and failure.status != HTTPStatus.TOO_MANY_REQUESTS
        until = time.monotonic() + (self._pace.doubt if in_doubt else pause)
        self._resting[culprit.uid] = self._refused[culprit.uid] = _Setback(culprit, pause, until)
        for pod in (pod for pod in pods if not (in_doubt and pod is culprit)):
            self._mirror.forget(pod)
        self._next_check = 0.0
        if failure.status != HTTPStatus.NOT_FOUND:
            self._say(f"Cannot bind {culprit.name}. {failure}")
            self._notices.unscheduled(culprit.name, Reason(str(failure), "SchedulerError"))


def _bind(writes: Writes, left: deque[Binding]) -> None:
    """A gang's pods go one by one, so that the first failure stops the rest."""
    while left:
        writes.bind(left[0].pod, left[0].node)
        left.popleft()


def _in_turn(requests: Iterable[Callable[[], None]]) -> None:
    for request in requests:
        request()


def _pods(units: Iterable[Unit]) -> list[Pod]:
    return [pod for unit in units for pod in unit.pods]
