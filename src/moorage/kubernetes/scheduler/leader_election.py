"""`serve --on kubernetes`: takes part in leader election, and schedules whenever it leads.

The replicas elect their leader by a Lease, and none trusts another's clock.
"""

import math
import secrets
import signal
import socket
import threading
import time
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from typing import Self

from moorage.kubernetes.client import Api, ApiError, find_credentials, micro_time
from moorage.kubernetes.objects.schema import RawObject
from moorage.kubernetes.scheduler.api_writes import ApiWriter
from moorage.kubernetes.scheduler.loop import SchedulerLoop
from moorage.kubernetes.scheduler.metrics import Metrics, endpoints
from moorage.kubernetes.scheduler.settings import NAME, Settings

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
"""All replicas use this one, so that one on a laptop and one in the cluster do not both lead."""

_TRUSTED = 2 / 3
"""The share of its lease during which a leader acts. Its last requests end in the rest."""
_STANDBY_INTERVAL = 0.1


class Election:
    """Competes for the Lease within `with`, and releases it on leaving."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._say, self._pace = api, settings.say, settings.pace
        self.identity = f"{socket.gethostname()[:100]}_{secrets.token_hex(4)}"
        self._until = -math.inf
        self._terms = 0
        self._held: RawObject | None = None
        self._seen: tuple[RawObject, float] | None = None
        self._last_message = ""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)

    def __enter__(self) -> Self:
        """Raises if the Lease is out of reach from the start."""
        self._acquire_or_renew()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._held and self.term():
            self._until = -math.inf
            with suppress(ApiError):  # Then the Lease expires by itself.
                self._write(self._held, {"holderIdentity": ""})

    def term(self) -> int:
        """Return the number of this replica's term as leader, or 0 if it does not lead.

        After any gap the number is new, since another replica may have led meanwhile.
        """
        return self._terms if time.monotonic() < self._until else 0

    def leads_in(self, term: int) -> bool:
        return self.term() == term

    def _run(self) -> None:
        while not self._stop.wait(self._pace.renewal):
            try:
                self._acquire_or_renew()
            except Exception as error:
                self._announce(f"Cannot reach the Lease. {error}")

    def _acquire_or_renew(self) -> None:
        began, lease = time.monotonic(), self._read()
        spec = lease.get("spec", {})
        holder = spec.get("holderIdentity")
        if holder != self.identity:
            self._until = -math.inf
            if holder and not self._has_expired(spec):
                self._announce(f"Standing by: {holder} leads.")
                return
        claim: RawObject = {"holderIdentity": self.identity, "renewTime": micro_time()}
        if holder != self.identity:
            turns = spec.get("leaseTransitions", -1) + 1
            claim |= {"acquireTime": claim["renewTime"], "leaseTransitions": turns}
        try:
            self._held = self._write(lease, claim | {"leaseDurationSeconds": self._pace.lease})
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:  # Another was quicker.
                return
            raise
        self._terms += not self.term()
        self._until = began + self._pace.lease * _TRUSTED
        self._announce(f"Leading as {self.identity}.")

    def _has_expired(self, spec: RawObject) -> bool:
        if self._seen is None or self._seen[0] != spec:
            self._seen = spec, time.monotonic()
        seconds: int = spec.get("leaseDurationSeconds", self._pace.lease)
        return time.monotonic() > self._seen[1] + seconds

    def _read(self) -> RawObject:
        try:
            return self._api.request("GET", f"{LEASES}/{NAME}", timeout=self._pace.lease / 3)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return {"metadata": {"name": NAME}}
            raise

    def _write(self, lease: RawObject, changes: RawObject) -> RawObject:
        """Update the Lease. It carries its version, so of two writes at once, one fails."""
        body = lease | {"spec": lease.get("spec", {}) | changes}
        # A PUT also makes a Lease that is missing, for those who may create one.
        return self._api.request("PUT", f"{LEASES}/{NAME}", body, timeout=self._pace.lease / 3)

    def _announce(self, text: str) -> None:
        if text != self._last_message:
            self._last_message = text
            self._say(text)


def serve(context: str | None, listen: str, settings: Settings) -> None:
    """Run until SIGTERM or Ctrl-C. A gang that is being bound is finished first."""
    api, stop = Api(find_credentials(context)), threading.Event()
    signals = signal.SIGTERM, signal.SIGINT
    handlers = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        serve_until(stop, api, listen, settings)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def serve_until(stop: threading.Event, api: Api, listen: str, settings: Settings) -> None:
    """Run until `stop` is set. An unreachable cluster is an error only at the start."""
    metrics = Metrics(settings.budget.seconds)
    with closing(api), endpoints(listen, metrics) as url:
        api.request("GET", "/api/v1/nodes", query={"limit": 1})
        settings.say(f"Connected to {api.server}. Health and metrics are at {url}.")
        if settings.dry_run:
            settings.say("This is a dry run: nothing in the cluster is changed.")
            SchedulerLoop(api, None, metrics, settings).run(lambda: True, stop)
            return
        with Election(api, settings) as election:
            while not stop.is_set():
                if term := election.term():
                    leads = partial(election.leads_in, term)
                    writer = ApiWriter(api, election.identity, leads)
                    SchedulerLoop(api, writer, metrics, settings).run(leads, stop)
                metrics.stand_by()
                stop.wait(_STANDBY_INTERVAL)
