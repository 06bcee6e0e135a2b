"""The scheduler's Prometheus metrics, and its endpoints `/healthz`, `/readyz` and `/metrics`."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder

from moorage.model.errors import InputError

_STUCK = 300.0
"""The loop counts as stuck if it is silent for so many seconds more than a search takes."""

_LOOPBACK = "127.0.0.1"


class Metrics:
    def __init__(self, search_seconds: float) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.leader = self._gauge("leader", "1 while this replica leads.")
        self.waiting = self._gauge("waiting_pods", "Our pods that have no node.")
        self.half_bound = self._gauge("half_bound_gangs", "Gangs that are bound in part.")
        self.bound = self._counter("bound_pods", "Pods bound.")
        self.failed = self._counter("failed_bindings", "Bindings that were refused or got lost.")
        self.stale = self._counter("stale_placements", "Placements overtaken before their binding.")
        self.evicted = self._counter("evicted_pods", "Pods evicted from gangs bound in part.")
        self.watch_errors = self._counter("watch_errors", "Lists and watches that failed.")
        self.faults = self._counter("faults", "Errors in moorage itself that it has survived.")
        self.cycles = Histogram(
            "moorage_kubernetes_cycle_seconds", "Time to place a batch.", registry=self.registry
        )
        self._timeout, self._last_heartbeat = _STUCK + search_seconds, time.monotonic()
        self.is_ready = False
        """True if the replica stands by, or leads with all its watches up."""

    @property
    def is_alive(self) -> bool:
        return time.monotonic() < self._last_heartbeat + self._timeout

    def heartbeat(self, *, current: bool) -> None:
        self._last_heartbeat, self.is_ready = time.monotonic(), current
        self.leader.set(1)

    def stand_by(self) -> None:
        self._last_heartbeat, self.is_ready = time.monotonic(), True
        for gauge in (self.leader, self.waiting, self.half_bound):
            gauge.set(0)

    def _gauge(self, name: str, about: str) -> Gauge:
        return Gauge(f"moorage_kubernetes_{name}", about, registry=self.registry)

    def _counter(self, name: str, about: str) -> Counter:
        return Counter(f"moorage_kubernetes_{name}", about, registry=self.registry)


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, metrics: Metrics) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.metrics = metrics
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore a probe that hangs up."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        metrics, path = self.server.metrics, self.path.partition("?")[0]
        probes = {"/healthz": metrics.is_alive, "/readyz": metrics.is_ready}
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            self._answer(HTTPStatus.OK, encode(metrics.registry), kind)
        elif path in probes:
            self._answer(HTTPStatus.OK if probes[path] else HTTPStatus.SERVICE_UNAVAILABLE)
        else:
            self._answer(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since probes would fill the log."""

    def _answer(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body or f"{status.phrase}\n".encode())


@contextmanager
def endpoints(listen: str, metrics: Metrics) -> Iterator[str]:
    """Serve the endpoints at `listen`, which is `[ADDRESS:]PORT`, and yield their URL."""
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InputError.of(f"--listen is {listen}.", "Give PORT, or ADDRESS:PORT as 0.0.0.0:8080.")
    try:
        server = _Server(host.strip("[]") or _LOOPBACK, int(port), metrics)
    except (OSError, TypeError) as error:
        raise InputError.of(f"Cannot listen on {listen}: {error}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{host or _LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
