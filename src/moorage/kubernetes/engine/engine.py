"""The engine that runs work as pods. One thread decides and asks; others only listen and copy.

A run's presence in its namespace: a Lease that shows it alive, and the clean-up after it.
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
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from moorage.engine.base import Clock
from moorage.kubernetes.client import Api, ApiError, Backoff, micro_time
from moorage.kubernetes.engine.attempt_pods import AttemptPods, Member, OverQuotaError, RunResources
from moorage.kubernetes.engine.node_cache import NodeCache
from moorage.kubernetes.engine.pod import RUN_LABEL, Manifests
from moorage.kubernetes.objects.schema import Raw
from moorage.kubernetes.watch import Change, Contact, Watch
from moorage.local.log_folder import LogFolder
from moorage.local.shim.logs import Logs
from moorage.local.users import own_name
from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Event, ExternalLoadChanged, Refused

_LIFE = 120
_RENEWAL = 20.0
_PATIENCE = 10.0


class RunLease:
    """Entering sweeps up after this user's dead runs, and leaving deletes all of this one."""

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
        self._create(self._leases, self._lease())
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._renewer.join()
        try:
            self._remove(self.run)
        except ApiError as error:
            self._warn(f"pods may be left. {error} {self._remedy(self.run)}")

    def name_pods(self) -> None:
        """A Service without an address gives a DNS name to each pod that has it as subdomain."""
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
        selector = {"selector": {RUN_LABEL: self.run}}
        self._create(self._services, {"metadata": self._metadata(), "spec": spec | selector})

    def _sweep(self) -> None:
        """Another's run may only be asleep with its laptop, so that is left to them."""
        leases = self._api.request("GET", self._leases, query={"labelSelector": RUN_LABEL})
        for lease in filter(_has_expired, leases["items"]):
            run, owner = lease["metadata"]["labels"][RUN_LABEL], lease["spec"].get("holderIdentity")
            if owner == holder():
                self._remove(run)
                self._warn(f"deleted the pods that the killed run {run} had left behind.")
            else:
                self._warn(f"the run {run} of {owner} seems dead. {self._remedy(run)}")

    def _remove(self, run: str) -> None:
        """The Lease goes last, as it leads the next run here."""
        query = {"labelSelector": f"{RUN_LABEL}={run}"}
        self._api.insist("DELETE", self.pods, query=query, patience=_PATIENCE)
        for collection in (self._services, self._leases):
            try:
                self._api.insist("DELETE", f"{collection}/{run}", patience=_PATIENCE)
            except ApiError as error:
                # Only gangs need a Service, or the right to one.
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                    raise

    def _renew(self) -> None:
        while not self._leaving.wait(_RENEWAL):
            with suppress(ApiError):  # The next try comes well within its life.
                try:
                    path = f"{self._leases}/{self.run}"
                    self._api.request("PATCH", path, self._lease(), patience=_PATIENCE)
                except ApiError as error:
                    if error.status == HTTPStatus.NOT_FOUND:
                        self._create(self._leases, self._lease())

    def _create(self, collection: str, thing: Raw) -> None:
        try:
            self._api.insist("POST", collection, thing, patience=_PATIENCE)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def _lease(self) -> Raw:
        spec = {
            "holderIdentity": holder(),
            "leaseDurationSeconds": _LIFE,
            "renewTime": micro_time(),
        }
        return {"metadata": self._metadata(), "spec": spec}

    def _metadata(self) -> Raw:
        return {"name": self.run, "labels": {RUN_LABEL: self.run}}

    def _remedy(self, run: str) -> str:
        command = f"kubectl delete pods,services,leases -n {self._namespace} -l {RUN_LABEL}={run}"
        return f"To clean up: {command}"


def holder() -> str:
    return f"{own_name()}@{socket.gethostname()}"


def _has_expired(lease: Raw) -> bool:
    if not (renewed := lease["spec"].get("renewTime")):
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(renewed)
    return bool(age.total_seconds() > lease["spec"].get("leaseDurationSeconds", _LIFE))


NODES, PODS = "/api/v1/nodes", "/api/v1/pods"

_TICK = 0.1
_REPORTS = 1.0
"""The seconds between two on what others do, each of which may cost a new placement."""
_QUOTA_PAUSE = 2.0
_RECOVERY = 30.0
_MOST_WARNINGS = 20


class PodEngine:
    """A context manager. Leaving it deletes all that the run has made."""

    vcores_are_real = True

    def __init__(
        self,
        api: Api,
        namespace: str,
        cluster: Cluster,
        logs: Path,
        warn: Callable[[str], None],
        *,
        log_limit: int,
        strict_cpu: bool = False,
        gangs: bool = False,
    ) -> None:
        self._api, self._namespace, self._folder, self._show = api, namespace, logs, warn
        self._log_limit = log_limit
        self._gangs, self._warned = gangs, set[Hashable]()
        self._tenure = RunLease(api, namespace, warn)
        self._manifests = Manifests(self._tenure.run, strict_cpu)
        self._neighborhood, self._clock, self._backoff = NodeCache(cluster), Clock(), Backoff()
        self._inbox: SimpleQueue[tuple[str, Change | Contact] | None] = SimpleQueue()
        self._events: deque[Event] = deque()
        self._contacts: dict[str, Contact] = {}
        self._started: set[int] = set()
        self._launches: dict[int, AttemptPods] = {}
        self._members: dict[str, tuple[AttemptPods, Member]] = {}
        self._over_quota: dict[Hashable, float] = {}
        """For each shape of attempt, when to ask again."""
        self._crowd = ExternalLoadChanged({})
        self._next_report = self._next_request = 0.0
        self._outage = -inf
        """When the API server last failed to answer."""
        self._hurry = False

    def __enter__(self) -> Self:
        _allow_a_connection_for_each_pod()
        with ExitStack() as stack:
            stack.enter_context(self._tenure)
            if self._gangs:
                self._tenure.name_pods()
            for path in (NODES, PODS):
                stack.enter_context(Watch(self._api, path, partial(self._queue, path)))
            self._catch_up()
            folder = LogFolder(self._folder)
            stack.callback(folder.close)
            self._site = self._site_with(Logs(folder.opened, private=False))
            self._leave = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        for _launch, member in self._members.values():
            if member.follower:
                member.follower.abandon()
        self._leave()

    def now(self) -> float:
        return self._clock.now()

    def start(self, attempt: Attempt) -> None:
        if attempt.id not in self._started:
            self._started.add(attempt.id)
            launch = self._launches[attempt.id] = AttemptPods(attempt, self._site)
            self._members |= {self._key(member): (launch, member) for member in launch.members}

    def stop(self, attempt: int) -> None:
        if launch := self._launches.get(attempt):
            launch.stop(self.now())

    def send(self, transfer: Send) -> None:
        """Pods share no files, so tasks pass their data through a store of their own."""
        self.post(Delivered(transfer.serial))

    def hurry(self) -> None:
        """Wait for no pod to go. Safe in a signal handler."""
        self._hurry = True
        self._inbox.put(None)

    def post(self, event: Event) -> None:
        self._events.append(event)
        self._inbox.put(None)

    def wait(self, until: float | None) -> list[Event]:
        timeout = 0.0
        while True:
            self._listen(timeout)
            self._advance()
            self._report()
            now = self.now()
            if self._events or (until is not None and now >= until):
                return [self._events.popleft() for _ in range(len(self._events))]
            timeout = _TICK if until is None else min(_TICK, until - now)

    def _site_with(self, logs: Logs) -> RunResources:
        return RunResources(
            api=self._api,
            namespace=self._namespace,
            pods=self._tenure.pods,
            manifests=self._manifests,
            neighborhood=self._neighborhood,
            folder=self._folder,
            logs=logs,
            log_limit=self._log_limit,
            post=self._events.append,
            warn=self._warn,
        )

    def _queue(self, path: str, news: Change | Contact) -> None:
        self._inbox.put((path, news))

    def _catch_up(self) -> None:
        while not (len(self._contacts) == 2 and all(c.current for c in self._contacts.values())):
            self._listen(_TICK)
            for contact in self._contacts.values():
                if contact.error and not contact.error.retry_after:
                    raise contact.error

    def _listen(self, timeout: float) -> None:
        with suppress(Empty):
            first = self._inbox.get(timeout=timeout)
            for item in [first, *(self._inbox.get() for _ in range(self._inbox.qsize()))]:
                if item:
                    self._hear(*item)

    def _hear(self, path: str, news: Change | Contact) -> None:
        if isinstance(news, Contact):
            self._contacts[path] = news
            if news.error and self._started:
                self._note_trouble(news.error)
        elif path == NODES:
            self._neighborhood.hear_of_node(news)
        else:
            self._neighborhood.hear_of_pod(news)
            if news.key in self._members:
                launch, member = self._members[news.key]
                launch.hear(member, news, self.now())

    def _advance(self) -> None:
        """Ends come first, and a long row of creations is broken off so that they are heard."""
        if self.now() < self._next_request and not self._hurry:
            return
        try:
            for launch in list(self._launches.values()):
                if outcome := launch.advance(self.now(), hurry=self._hurry):
                    self._conclude(launch, outcome)
            deadline = self.now() + 5 * _TICK
            for launch in self._launches.values():
                if launch.needs_pods and self.now() < deadline:
                    self._create(launch)
            self._backoff = Backoff()
        except ApiError as error:
            self._next_request = self.now() + self._backoff.after(error)
            self._note_trouble(error)

    def _note_trouble(self, error: ApiError) -> None:
        if error.passing:
            self._outage = self.now()
        self._warn(f"the run waits for the cluster. {error}", kind=None if error.status else 0)

    def _create(self, launch: AttemptPods) -> None:
        shape, now = (launch.attempt.request, launch.attempt.count), self.now()
        if now >= self._over_quota.get(shape, 0.0):
            try:
                launch.create(now, after_outage=now < self._outage + _RECOVERY)
            except OverQuotaError as refusal:
                self._over_quota[shape] = now + _QUOTA_PAUSE
                self._warn(f"pods wait for the namespace's quota ({refusal}).", kind=shape)

    def _conclude(self, launch: AttemptPods, outcome: Event) -> None:
        """A pod that lingers counts as someone else's from here on."""
        del self._launches[launch.attempt.id]
        for member in launch.members:
            del self._members[self._key(member)]
            self._neighborhood.recount(member.node)
        self._over_quota.clear()
        self._events.append(outcome)
        if isinstance(outcome, Refused):
            self._next_report = 0.0

    def _report(self) -> None:
        if (now := self.now()) >= self._next_report:
            self._next_report = now + _REPORTS
            if (crowd := self._neighborhood.report(now, self._members)) != self._crowd:
                self._crowd = crowd
                self._events.append(crowd)

    def _warn(self, text: str, kind: Hashable = None) -> None:
        """Once for each text, or for each kind of text."""
        key = text if kind is None else kind
        if key not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(key)
            self._show(text)

    def _key(self, member: Member) -> str:
        return f"{self._namespace}/{member.name}"


def _allow_a_connection_for_each_pod() -> None:
    """Each running pod's log takes one, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))
