"""The client's side of docs/http.md. Every command that asks the server pays for its imports.

The framed form of a log's stream, which tells a reader the offset to resume from.

Counting bytes is not enough, since the offset jumps where the middle of a log has been cut.
"""

import json
import os
import select
import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from moorage.model.errors import EngineError, InputError
from moorage.server.home import Home, uid_on

Json = dict[str, Any]
Query = Mapping[str, object]
T = TypeVar("T")

SILENCE = 120.0
"""Seconds without a byte, after which the server counts as gone."""
_RESTART = 60.0
"""How long a server that has gone away under us may take to come back."""
_STALE_SOCKET = 10.0
"""The same, if all that we have seen of it is its socket."""
_BUSY = 3.0
"""Seconds without a first answer, after which the user is told that we wait."""
_PAUSE = 0.1
_CHUNK = 2**16
_NOT_NOW = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.INSUFFICIENT_STORAGE)


class NoServerError(EngineError):
    """Nobody listens, so nothing was sent."""


class CutOffError(EngineError):
    """The answer did not come, or not whole. The request may have had its effect."""


class Client:
    def __init__(self, home: Home, say: Callable[[str], None] = lambda _: None) -> None:
        self.home = home
        self._say = say
        self.reached = False
        """Whether any request has gone out."""
        self._answers = 0

    def get(self, path: str, query: Query | None = None) -> Json:
        return self._document("GET", _target(path, query), None)

    def post(self, path: str, body: Json | None = None) -> Json:
        return self._document("POST", path, json.dumps(body or {}).encode())

    def stream(
        self, path: str, query: Query | None = None, silence: float | None = SILENCE
    ) -> Iterator[bytes]:
        """The bytes of an answer, as they come."""
        with self._exchange("GET", _target(path, query), None, silence) as answer:
            while chunk := answer.read1(_CHUNK):
                yield chunk
            if answer.length:
                raise HTTPException("the answer is cut short")

    def with_retry(self, attempt: Callable[[], T]) -> T:
        """Repeat it while the server restarts. It must do no harm to ask twice."""
        deadline, answers = 0.0, -1
        while True:
            try:
                return attempt()
            except (NoServerError, CutOffError):
                if not self.reached and not self.home.socket.is_socket():
                    raise
                if answers != self._answers:
                    patience = _RESTART if self.reached else _STALE_SOCKET
                    deadline, answers = time.monotonic() + patience, self._answers
                    self._say(f"The server does not answer. Trying again for {patience:.0f} s.")
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE)

    def _document(self, method: str, target: str, body: bytes | None) -> Json:
        with self._exchange(method, target, body, SILENCE) as answer:
            document: Json = json.loads(answer.read())
        return document

    @contextmanager
    def _exchange(
        self, method: str, target: str, body: bytes | None, silence: float | None
    ) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("moorage")) as connection:
            connection.sock = self._connect(silence)
            self.reached = True
            try:
                _request(connection, method, target, body)
                if not self._answers and not _speaks(connection.sock, _BUSY):
                    self._say("The server is busy, as when it reads a long queue. Waiting for it.")
                with connection.getresponse() as answer:
                    self._answers += 1
                    if answer.status != HTTPStatus.OK:
                        raise _refusal(answer)
                    yield answer
            except (OSError, HTTPException) as error:
                raise CutOffError(f"The server at {self.home.socket} stopped answering.") from error

    def _connect(self, silence: float | None) -> socket.socket:
        try:
            line: socket.socket = self.home.connect(silence)
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            raise NoServerError(_absence(self.home)) from None
        except OSError as error:
            raise EngineError(
                f"Cannot reach the server at {self.home.socket}: {error.strerror}.\n"
                "A personal server admits only its owner."
            ) from None
        # Whoever listens here gets our environment, and writes to our terminal.
        if (uid := uid_on(line)) not in (0, os.geteuid()):
            line.close()
            raise EngineError(
                f"The server at {self.home.socket} is that of the user {uid}, so nothing was sent."
                "\nUse a server that is yours or root's."
            )
        return line


def work_path(reference: str, action: str = "") -> str:
    """The route of an id, a name or a part."""
    if not reference:
        raise InputError.of("The name of the work is empty.", "Give an id or a name.")
    # A name may be `..`, which would be a step in the path.
    name = quote(reference, safe="", errors="surrogateescape").replace(".", "%2E")
    return f"/v1/work/{name}" + (action and f"/{action}")


def _target(path: str, query: Query | None) -> str:
    given = {key: value for key, value in (query or {}).items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path


def _request(connection: HTTPConnection, method: str, target: str, body: bytes | None) -> None:
    headers = {"Content-Type": "application/json"} if body else {}
    with suppress(BrokenPipeError):  # The server may have refused it unread, and then says why.
        connection.request(method, target, body, headers)


def _speaks(line: socket.socket, seconds: float) -> bool:
    watch = select.poll()
    watch.register(line, select.POLLIN)
    return bool(watch.poll(1000 * seconds))


def _refusal(answer: HTTPResponse) -> Exception:
    try:
        words = str(json.loads(answer.read())["error"])
    except (ValueError, LookupError, TypeError):
        words = f"The server answered {answer.status} {answer.reason}."
    if answer.status in _NOT_NOW or answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return EngineError(words)
    return InputError.of(words)


def _absence(home: Home) -> str:
    if home.kind == "system":
        return (
            f"The machine's server does not answer at {home.socket}.\n"
            "Root starts it with `systemctl start moorage`, or `moorage serve --system`."
        )
    if home.kind == "personal":
        remedy = "`moorage submit` starts one for you, and so does `moorage serve`."
    else:
        remedy = "Start one with `moorage serve`, in the same home."
    return f"No server is running in {home.folder}.\n{remedy}"


_HEADER = struct.Struct("!QI")
"""The offset after the piece, and the length of the piece."""


def frame(piece: bytes, offset: int) -> bytes:
    return _HEADER.pack(offset, len(piece)) + piece


def unframed(stream: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each whole piece, with the offset after it."""
    pending = bytearray()
    for chunk in stream:
        pending += chunk
        while len(pending) >= _HEADER.size:
            offset, length = _HEADER.unpack_from(pending)
            if len(pending) < (end := _HEADER.size + length):
                break
            yield bytes(pending[_HEADER.size : end]), offset
            del pending[:end]
