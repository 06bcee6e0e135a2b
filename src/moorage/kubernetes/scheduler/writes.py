"""All that the scheduler changes in a cluster, but for its Lease. Any thread may call these.

Requests that run on other threads, and whose outcomes are handled on the scheduler's own.

Tells users, by conditions and Events, what has become of their pods.
"""

import queue
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from moorage.kubernetes.client import Api, ApiError, Backoff, micro_time
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.objects.schema import Raw
from moorage.kubernetes.objects.storage import SELECTED_NODE, Claim, Volume
from moorage.kubernetes.scheduler.cache import Record, SchedulerCache
from moorage.kubernetes.scheduler.settings import NAME, Settings, path_to

_SECONDS = 4
"""For one request: less than the time from a leader's giving up to another's taking over."""
_TRIES = 4
_LONGEST_NOTE = 1000


class DeposedError(ApiError):
    def __init__(self) -> None:
        super().__init__(HTTPStatus.CONFLICT, "This replica no longer leads.")


class Writes:
    def __init__(self, api: Api, identity: str, leads: Callable[[], bool]) -> None:
        self._api, self._identity, self._leads = api, identity, leads

    def bind(self, pod: Pod, node: str) -> None:
        """With the UID, so that no later pod of the same name is bound in its place."""
        metadata = {"name": pod.name.partition("/")[2], "uid": pod.uid}
        binding = {"kind": "Binding", "metadata": metadata, "target": {"name": node}}
        self._send("POST", f"{path_to('pods', pod.name)}/binding", binding)

    def evict(self, pod: Pod) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name.partition("/")[2]},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        # Here a 429 is a disruption budget's refusal.
        self._send("POST", f"{path_to('pods', pod.name)}/eviction", eviction, tries=1)

    def promise(self, volume: Volume, version: str, claim: Claim) -> None:
        """The volume controller then completes the binding."""
        whose = claim.metadata
        reference = {"namespace": whose.space, "name": whose.name, "uid": whose.uid}
        marks = {} if volume.promised_to else {"pv.kubernetes.io/bound-by-controller": "yes"}
        patch = {
            "metadata": {"resourceVersion": version, "annotations": marks},
            "spec": {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | reference},
        }
        self._send("PATCH", path_to("persistentvolumes", volume.metadata.name), patch)

    def order_volume(self, claim: Claim, version: str, node: str) -> None:
        patch = {"metadata": {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}}
        self._send("PATCH", path_to("persistentvolumeclaims", claim.metadata.path), patch)

    def mark_unscheduled(self, name: str, record: Record, reason: str, message: str) -> None:
        """Of this version only, since the pod may be bound by now."""
        since = record.scheduled.get("lastTransitionTime") or _now()
        condition = {"type": "PodScheduled", "status": "False", "lastTransitionTime": since}
        patch = {
            "metadata": {"resourceVersion": record.version},
            "status": {"conditions": [condition | {"reason": reason, "message": message}]},
        }
        self._send("PATCH", f"{path_to('pods', name)}/status", patch)

    def event(self, name: str, uid: str, reason: str, note: str, *, warning: bool = True) -> None:
        namespace, _, pod = name.partition("/")
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": uid}
        event = {
            "metadata": {"name": f"{pod[:200].rstrip('.-')}.{time.time_ns():x}"},
            "regarding": about,
            "type": "Warning" if warning else "Normal",
            "action": "Scheduling" if warning else "Binding",
            "reason": reason,
            "note": note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
            "eventTime": micro_time(),
            "reportingController": NAME,
            "reportingInstance": self._identity,
        }
        self._send("POST", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events", event)

    def _send(self, method: str, path: str, body: Raw, tries: int = _TRIES) -> None:
        """Only a 429 is tried again: it alone says that nothing has happened."""
        backoff, query = Backoff(), {"timeout": f"{_SECONDS}s"}
        for left in reversed(range(tries)):
            if not self._leads():
                raise DeposedError
            try:
                self._api.request(method, path, body, query, patience=_SECONDS + 1)
                return
            except ApiError as error:
                if error.status != HTTPStatus.TOO_MANY_REQUESTS or not left:
                    raise
                time.sleep(backoff.after(error))


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


Outcome = Callable[[ApiError | None], None]


class Inbox:
    """Whatever touches the scheduler's state comes through here, so that nothing needs a lock."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.post = self._calls.put

    def drain(self, wait: float = 0.0) -> None:
        """Only what has come by now, or a busy cluster would keep us here."""
        with suppress(queue.Empty):
            self._calls.get(timeout=wait)()
            for _ in range(self._calls.qsize()):
                self._calls.get_nowait()()


class RequestPool:
    def __init__(self, inbox: Inbox, threads: int) -> None:
        self._inbox, self._threads = inbox, threads
        self._pool = ThreadPoolExecutor(threads)
        self.under_way = 0

    @property
    def has_idle_thread(self) -> bool:
        return self.under_way < self._threads

    def run(self, errand: Callable[[], None], then: Outcome) -> None:
        self.under_way += 1
        self._pool.submit(self._run, errand, then)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _run(self, errand: Callable[[], None], then: Outcome) -> None:
        failure = None
        try:
            errand()
        except Exception as error:
            failure = error if isinstance(error, ApiError) else ApiError(0, repr(error))
        self._inbox.post(partial(self._finish, then, failure))

    def _finish(self, then: Outcome, failure: ApiError | None) -> None:
        self.under_way -= 1
        then(failure)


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


class EventRecorder:
    """A reason is told once, and a new one only after a while. Without `writes`, it is printed."""

    def __init__(
        self,
        mirror: SchedulerCache,
        writes: Writes | None,
        errands: RequestPool,
        settings: Settings,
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
