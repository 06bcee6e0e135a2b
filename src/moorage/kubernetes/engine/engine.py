"""The engine that runs work as pods, and the Lease that shows its run to be alive.

One thread sends the requests. The others only watch, copy logs and renew the Lease.
"""

import resource
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from math import inf
from typing import Self

from moorage.engine.backend import RunContext
from moorage.engine.base import Engine
from moorage.kubernetes.client import Api, ApiError, Backoff, micro_time
from moorage.kubernetes.engine.attempt_pods import AttemptPods, Member, OverQuotaError, RunResources
from moorage.kubernetes.engine.node_cache import NodeCache
from moorage.kubernetes.engine.pod import RUN_LABEL, Manifests
from moorage.kubernetes.objects.schema import RawObject
from moorage.kubernetes.watch import Change, Contact, Watch
from moorage.local.log_folder import LogFolder
from moorage.local.shim.logs import Logs
from moorage.local.users import own_name
from moorage.model.attempt import Attempt
from moorage.scheduler.events import Event, ExternalLoadChanged, Refused

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"

_LEASE_DURATION = 120
_RENEW_INTERVAL = 20.0
_TIMEOUT = 10.0
_TICK = 0.1
_REPORT_INTERVAL = 1.0
"""Seconds between two reports of external load, each of which may cost a new placement."""
_QUOTA_PAUSE = 2.0
_RECOVERY = 30.0
"""Seconds after an outage of the API server in which a denied right may be its own fault."""


class PodEngine(Engine):
    """Runs each member as a pod. Leaving its context deletes all that the run has made."""

    def __init__(self, api: Api, namespace: str, run: RunContext) -> None:
        super().__init__(run.warn)
        self._api, self._namespace, self._run = api, namespace, run
        self._lease = RunLease(api, namespace, run.warn)
        self._nodes, self._backoff = NodeCache(run.cluster), Backoff()
        self._watched: deque[tuple[str, Change | Contact]] = deque()
        """What the watches have delivered, each with its path."""
        self._contacts: dict[str, Contact] = {}
        self._attempts: dict[int, AttemptPods] = {}
        self._members: dict[str, tuple[AttemptPods, Member]] = {}
        self._over_quota: dict[Hashable, float] = {}
        """The shapes that the quota has refused, each with the time to ask again."""
        self._external_load = ExternalLoadChanged({})
        self._next_report = self._next_request = 0.0
        self._last_outage = -inf
        """When the API server last failed to answer."""

    def __enter__(self) -> Self:
        _allow_a_connection_for_each_pod()
        workload = self._run.workload
        with ExitStack() as stack:
            stack.enter_context(self._lease)
            if any(job.step.count > 1 for job in workload.jobs):
                self._lease.create_headless_service()
            for path in (NODES, PODS):
                stack.enter_context(Watch(self._api, path, partial(self._queue, path)))
            self._wait_for_watches()
            folder = LogFolder(self._run.logs)
            stack.callback(folder.close)
            self._shared = RunResources(
                api=self._api,
                namespace=self._namespace,
                pods=self._lease.pods,
                manifests=Manifests(self._lease.run, workload.policy.cpu.strict),
                nodes=self._nodes,
                folder=self._run.logs,
                logs=Logs(folder.opened, private=False),
                log_limit=workload.policy.log_limit,
                post=self._events.append,
                warn=self._warn_once,
            )
            self._leave = stack.pop_all().close
        return self

    def __exit__(self, *_exception: object) -> None:
        for _, member in self._members.values():
            if member.follower:
                member.follower.abandon()
        self._leave()

    def _launch(self, attempt: Attempt) -> None:
        pods = self._attempts[attempt.id] = AttemptPods(attempt, self._shared)
        self._members |= {self._key(member): (pods, member) for member in pods.members}

    def stop(self, attempt: int) -> None:
        if pods := self._attempts.get(attempt):
            pods.stop(self.now())

    def _poll(self, until: float) -> None:
        self._read_watches()
        self._advance()
        self._report_external_load()
        self._sleep(min(until, self.now() + _TICK))

    def _queue(self, path: str, news: Change | Contact) -> None:
        self._watched.append((path, news))
        self._wake()

    def _wait_for_watches(self) -> None:
        while not (len(self._contacts) == 2 and all(c.current for c in self._contacts.values())):
            self._sleep(self.now() + _TICK)
            self._read_watches()
            for contact in self._contacts.values():
                if contact.error and not contact.error.retry_after:
                    raise contact.error

    def _read_watches(self) -> None:
        for _ in range(len(self._watched)):
            self._on_watched(*self._watched.popleft())

    def _on_watched(self, path: str, news: Change | Contact) -> None:
        if isinstance(news, Contact):
            self._contacts[path] = news
            if news.error and self._started:
                self._on_api_error(news.error)
        elif path == NODES:
            self._nodes.on_node(news)
        else:
            self._nodes.on_pod(news)
            if news.key in self._members:
                pods, member = self._members[news.key]
                pods.on_change(member, news, self.now())

    def _advance(self) -> None:
        """Finish attempts, and then create pods. Creation is broken off so that ends are seen."""
        if self.now() < self._next_request and not self._hurrying:
            return
        try:
            for pods in list(self._attempts.values()):
                if outcome := pods.advance(self.now(), hurry=self._hurrying):
                    self._finish(pods, outcome)
            deadline = self.now() + 5 * _TICK
            for pods in self._attempts.values():
                if pods.needs_pods and self.now() < deadline:
                    self._create(pods)
            self._backoff = Backoff()
        except ApiError as error:
            self._next_request = self.now() + self._backoff.after(error)
            self._on_api_error(error)

    def _on_api_error(self, error: ApiError) -> None:
        if error.retryable:
            self._last_outage = self.now()
        self._warn_once(f"the run waits for the cluster. {error}", kind=None if error.status else 0)

    def _create(self, pods: AttemptPods) -> None:
        shape, now = (pods.attempt.request, pods.attempt.count), self.now()
        if now >= self._over_quota.get(shape, 0.0):
            try:
                pods.create(now, after_outage=now < self._last_outage + _RECOVERY)
            except OverQuotaError as refusal:
                self._over_quota[shape] = now + _QUOTA_PAUSE
                self._warn_once(f"pods wait for the namespace's quota ({refusal}).", kind=shape)

    def _finish(self, pods: AttemptPods, outcome: Event) -> None:
        """Report an attempt's end. From here on, a pod that lingers counts as external load."""
        del self._attempts[pods.attempt.id]
        for member in pods.members:
            del self._members[self._key(member)]
            self._nodes.recount(member.node)
        self._over_quota.clear()
        self._events.append(outcome)
        if isinstance(outcome, Refused):
            self._next_report = 0.0

    def _report_external_load(self) -> None:
        if (now := self.now()) >= self._next_report:
            self._next_report = now + _REPORT_INTERVAL
            if (load := self._nodes.external_load(now, self._members)) != self._external_load:
                self._external_load = load
                self._events.append(load)

    def _key(self, member: Member) -> str:
        return f"{self._namespace}/{member.name}"


class RunLease:
    """A run's Lease in its namespace, and the clean-up after the run.

    Entering deletes what this user's dead runs have left, and leaving deletes all of this run.
    """

    def __init__(self, api: Api, namespace: str, warn: Callable[[str], None]) -> None:
        self.run = f"moorage-{secrets.token_hex(4)}"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self._services = f"/api/v1/namespaces/{namespace}/services"
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._api, self._namespace, self._warn = api, namespace, warn
        self._leaving = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="lease", daemon=True)

    def __enter__(self) -> Self:
        self._sweep()
        self._create(self._leases, self._manifest())
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._renewer.join()
        try:
            self._remove(self.run)
        except ApiError as error:
            self._warn(f"pods may be left. {error} {self._remedy(self.run)}")

    def create_headless_service(self) -> None:
        """Create the Service that gives a DNS name to each pod that has it as subdomain."""
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
        selector = {"selector": {RUN_LABEL: self.run}}
        self._create(self._services, {"metadata": self._metadata(), "spec": spec | selector})

    def _sweep(self) -> None:
        """Remove this user's dead runs. Another user's may only be asleep with its laptop."""
        leases = self._api.request("GET", self._leases, query={"labelSelector": RUN_LABEL})
        for lease in filter(_has_expired, leases["items"]):
            run, owner = lease["metadata"]["labels"][RUN_LABEL], lease["spec"].get("holderIdentity")
            if owner == holder():
                self._remove(run)
                self._warn(f"deleted the pods that the killed run {run} had left behind.")
            else:
                self._warn(f"the run {run} of {owner} seems dead. {self._remedy(run)}")

    def _remove(self, run: str) -> None:
        """Delete a run's objects. The Lease goes last, as it leads the next run to the others."""
        query = {"labelSelector": f"{RUN_LABEL}={run}"}
        self._api.request_with_retry("DELETE", self.pods, query=query, timeout=_TIMEOUT)
        for collection in (self._services, self._leases):
            try:
                self._api.request_with_retry("DELETE", f"{collection}/{run}", timeout=_TIMEOUT)
            except ApiError as error:
                # Only gangs need a Service, or the right to one.
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                    raise

    def _renew(self) -> None:
        while not self._leaving.wait(_RENEW_INTERVAL):
            with suppress(ApiError):  # The next try comes well within its life.
                try:
                    path = f"{self._leases}/{self.run}"
                    self._api.request("PATCH", path, self._manifest(), timeout=_TIMEOUT)
                except ApiError as error:
                    if error.status == HTTPStatus.NOT_FOUND:
                        self._create(self._leases, self._manifest())

    def _create(self, collection: str, manifest: RawObject) -> None:
        try:
            self._api.request_with_retry("POST", collection, manifest, timeout=_TIMEOUT)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def _manifest(self) -> RawObject:
        spec = {
            "holderIdentity": holder(),
            "leaseDurationSeconds": _LEASE_DURATION,
            "renewTime": micro_time(),
        }
        return {"metadata": self._metadata(), "spec": spec}

    def _metadata(self) -> RawObject:
        return {"name": self.run, "labels": {RUN_LABEL: self.run}}

    def _remedy(self, run: str) -> str:
        command = f"kubectl delete pods,services,leases -n {self._namespace} -l {RUN_LABEL}={run}"
        return f"To clean up: {command}"


def holder() -> str:
    """Return this user's `holderIdentity`."""
    return f"{own_name()}@{socket.gethostname()}"


def _has_expired(lease: RawObject) -> bool:
    if not (renewed := lease["spec"].get("renewTime")):
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(renewed)
    return bool(age.total_seconds() > lease["spec"].get("leaseDurationSeconds", _LEASE_DURATION))


def _allow_a_connection_for_each_pod() -> None:
    """Raise the soft limit on open files, usually 1,024, since each pod's log takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))
