"""A binding cannot be undone, so a gang that cannot be finished has its bound pods evicted."""

import time
from collections.abc import Collection, Mapping
from functools import partial
from http import HTTPStatus

from moorage.engines.kubernetes.api import ApiError
from moorage.engines.kubernetes.scheduler.errands import Errands
from moorage.engines.kubernetes.scheduler.gangs import Members
from moorage.engines.kubernetes.scheduler.metrics import Metrics
from moorage.engines.kubernetes.scheduler.notices import Notices
from moorage.engines.kubernetes.scheduler.settings import Settings
from moorage.engines.kubernetes.scheduler.writes import Writes
from moorage.formats.kubernetes.pods import Pod

_REASON = "GangBoundInPart"


class Undoing:
    def __init__(
        self,
        writes: Writes | None,
        errands: Errands,
        notices: Notices,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._writes, self._errands, self._notices = writes, errands, notices
        self._metrics, self._say, self._grace = metrics, settings.say, settings.pace.grace
        self._deadlines: dict[str, float] = {}
        self._reported: set[tuple[str, str]] = set()

    def review(self, gangs: Mapping[str, Members], finishing: Collection[str]) -> None:
        """`gangs` are all that are bound in part, and `finishing` those that have found room."""
        now = time.monotonic()
        self._metrics.half_bound.set(len(gangs))
        self._deadlines = {name: self._deadlines.get(name, now + self._grace) for name in gangs}
        bound = {pod.uid for gang in gangs.values() for pod in gang.bound}
        self._reported = {(uid, note) for uid, note in self._reported if uid in bound}
        for name, gang in gangs.items():
            if now >= self._deadlines[name] and name not in finishing:
                self._deadlines[name] = now + self._grace
                for pod in gang.bound:
                    self._undo(pod, f"its gang {name} is bound in part and cannot be finished")

    def _undo(self, pod: Pod, why: str) -> None:
        if pod.controller is None:
            self._report(pod, f"{why}. No controller would replace this pod, so it is not evicted")
        elif self._writes is None:
            self._report(pod, f"{why}, so it would be evicted")
        else:
            self._errands.run(partial(self._writes.evict, pod), partial(self._evicted, pod, why))

    def _evicted(self, pod: Pod, why: str, failure: ApiError | None) -> None:
        if failure is None:
            self._metrics.evicted.inc()
            self._report(pod, f"{why}, so it is evicted")
        elif failure.status != HTTPStatus.NOT_FOUND:
            self._report(pod, f"{why}, and it cannot be evicted yet. {failure}")

    def _report(self, pod: Pod, note: str) -> None:
        if (pod.uid, note) not in self._reported:
            self._reported.add((pod.uid, note))
            self._notices.event(pod, _REASON, note)
            self._say(f"{pod.name}: {note}")
