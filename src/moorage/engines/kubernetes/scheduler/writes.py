"""All that the scheduler changes in a cluster, but for its Lease. Any thread may call these."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from moorage.engines.kubernetes.api import Api, ApiError, Backoff, micro_time
from moorage.engines.kubernetes.scheduler.mirror import Record
from moorage.engines.kubernetes.scheduler.settings import NAME
from moorage.engines.kubernetes.scheduler.sources import path_to
from moorage.formats.kubernetes.pods import Pod
from moorage.formats.kubernetes.shape import Raw
from moorage.formats.kubernetes.storage import SELECTED_NODE, Claim, Volume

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
