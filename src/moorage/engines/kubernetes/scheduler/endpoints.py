"""`/healthz`, `/readyz` and `/metrics`."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.exposition import choose_encoder

from moorage.engines.kubernetes.scheduler.metrics import Metrics
from moorage.model.errors import InputError

_LOOPBACK = "127.0.0.1"


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, metrics: Metrics) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.metrics = metrics
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        """A probe that hangs up is no news."""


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
        """Probes would fill the log."""

    def _answer(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body or f"{status.phrase}\n".encode())


@contextmanager
def endpoints(listen: str, metrics: Metrics) -> Iterator[str]:
    """`listen` is `[ADDRESS:]PORT`. Gives the URL."""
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
