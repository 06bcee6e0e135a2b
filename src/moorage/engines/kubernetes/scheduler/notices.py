"""Tells users, by conditions and Events, what has become of their pods."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.engines.kubernetes.api import ApiError
from moorage.engines.kubernetes.scheduler.errands import Errands
from moorage.engines.kubernetes.scheduler.mirror import Mirror, Record
from moorage.engines.kubernetes.scheduler.settings import Settings
from moorage.engines.kubernetes.scheduler.writes import Writes
from moorage.formats.kubernetes.pods import Pod

_MOST_EVENTS = 20_000
"""That wait to be sent. Beyond it the oldest are dropped, as Events are only a courtesy."""


class Reason(NamedTuple):
    message: str
    condition: str = "Unschedulable"
    """Autoscalers react to no other."""
    event: str = "FailedScheduling"


class _Told(NamedTuple):
    uid: str
    message: str
    when: float


class Notices:
    """A reason is told once, and a new one only after a while. Without `writes`, it is printed."""

    def __init__(
        self, mirror: Mirror, writes: Writes | None, errands: Errands, settings: Settings
    ) -> None:
        self._mirror, self._writes, self._errands = mirror, writes, errands
        self._say, self._pace = settings.say, settings.pace
        self._due: dict[str, tuple[str, Reason]] = {}
        self._told: dict[str, _Told] = {}
        self._events: deque[Callable[[], None]] = deque(maxlen=_MOST_EVENTS)
        self._trouble = 0

    def unscheduled(self, name: str, reason: Reason) -> None:
        record = self._mirror.records.get(name)
        if record and not (record.pod and record.pod.gates):  # The API server marks those itself.
            self._due[name] = record.uid, reason

    def placed(self, pod: Pod) -> None:
        self._due.pop(pod.name, None)

    def event(self, pod: Pod, reason: str, note: str, *, warning: bool = True) -> None:
        if self._writes:
            about = pod.name, pod.uid
            self._events.append(partial(self._writes.event, *about, reason, note, warning=warning))

    def send(self) -> None:
        """As much as there are threads for."""
        for name in self._ripe():
            self._tell(name, self._mirror.records[name], self._due.pop(name)[1])
        while self._events and self._errands.has_idle_thread:
            self._errands.run(self._events.popleft(), self._sent)

    def tidy(self) -> None:
        self._told = {name: t for name, t in self._told.items() if self._waits(name, t.uid)}
        self._due = {name: due for name, due in self._due.items() if self._waits(name, due[0])}

    def _ripe(self) -> list[str]:
        ripe, before = [], time.monotonic() - self._pace.retelling
        for name, (uid, _) in self._due.items() if self._errands.has_idle_thread else ():
            told = self._told.get(name)
            if self._waits(name, uid) and not (told and told.uid == uid and told.when > before):
                ripe.append(name)
        return ripe

    def _waits(self, name: str, uid: str) -> bool:
        record = self._mirror.records.get(name)
        return record is not None and record.uid == uid and record.waits

    def _tell(self, name: str, record: Record, reason: Reason) -> None:
        told = self._told.get(name)
        last = told.message if told and told.uid == record.uid else record.scheduled.get("message")
        if last == reason.message:
            return
        self._told[name] = _Told(record.uid, reason.message, time.monotonic())
        if self._writes is None:
            self._say(f"{name} would wait: {reason.message}")
            return
        errand = partial(self._mark, self._writes, name, record.uid, reason)
        self._errands.run(errand, partial(self._marked, name, record.uid, reason))

    def _mark(self, writes: Writes, name: str, uid: str, reason: Reason) -> None:
        """On another thread, and perhaps much later, so it takes the newest version."""
        if (record := self._mirror.records.get(name)) and record.uid == uid and record.waits:
            writes.mark_unscheduled(name, record, reason.condition, reason.message)
            writes.event(name, uid, reason.event, reason.message)

    def _marked(self, name: str, uid: str, reason: Reason, failure: ApiError | None) -> None:
        if failure and (failure.passing or failure.status == HTTPStatus.CONFLICT):
            soon = time.monotonic() - self._pace.retelling + self._pace.retry
            self._told[name] = _Told(uid, "", soon)
            self._due.setdefault(name, (uid, reason))
        else:
            self._sent(failure)

    def _sent(self, failure: ApiError | None) -> None:
        if failure and failure.status not in (self._trouble, HTTPStatus.NOT_FOUND):
            self._trouble = failure.status
            self._say(f"Cannot tell a pod what has become of it. {failure}")
