"""A run's presence in its namespace: a Lease that shows it alive, and the clean-up after it."""

import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Self

from moorage.engines.kubernetes.api import Api, ApiError, micro_time
from moorage.engines.kubernetes.pods.manifest import RUN_LABEL
from moorage.engines.local.accounts import own_name
from moorage.formats.kubernetes.shape import Raw

_LIFE = 120
_RENEWAL = 20.0
_PATIENCE = 10.0


class Tenure:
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
