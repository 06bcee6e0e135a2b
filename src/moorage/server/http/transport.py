"""HTTP on a Unix socket: who is let in, and how a refusal is answered. It knows nothing of work.

The values of a request, checked before anything else sees them.
"""

import asyncio
import json
import logging
import math
import os
import resource
import socket
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.files.diagnostics import printable, quoted
from moorage.files.source import Source
from moorage.model.errors import InputError, MoorageError
from moorage.model.wording import size
from moorage.server.errors import (
    DamagedRowError,
    ForbiddenError,
    QueueFullError,
    StoreError,
    TooLargeError,
    UnknownWorkError,
)
from moorage.server.home import uid_on
from moorage.server.identity import Caller, caller_on

_LARGEST_REQUEST = 2**16
_LARGEST_UPLOAD = 16 * 2**20
_UPLOADS_OF_A_USER = 16 * _LARGEST_UPLOAD
_UPLOAD_SECONDS = 60
_MOST_CONNECTIONS = 1024
"""Of one user other than the operator, and at most a quarter of the files that we may open."""
_STATUS = {
    InputError: 400,
    ForbiddenError: 403,
    UnknownWorkError: 404,
    TooLargeError: 413,
    QueueFullError: 429,
    DamagedRowError: 500,
    StoreError: 507,
}
_log = logging.getLogger(__name__)


def caller(request: web.Request) -> Caller:
    line = request.get_extra_info("socket")
    if line is None:
        raise asyncio.CancelledError  # They have hung up.
    return caller_on(line)


class Uploads:
    """Receives the bodies of requests that may hold files, and bounds each user's in memory.

    Only bytes that have arrived count, so an upload that stalls holds up no other.
    """

    def __init__(self) -> None:
        self._held: Counter[int] = Counter()
        """Bytes, by uid."""

    @asynccontextmanager
    async def of(self, request: web.Request) -> AsyncIterator[bytes]:
        """The body of the request. It counts against its user until the block ends."""
        uid, chunks = caller(request).uid, list[bytes]()
        try:
            await self._receive(request, uid, chunks)
            chunks[:] = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._held[uid] -= sum(map(len, chunks))

    async def _receive(self, request: web.Request, uid: int, chunks: list[bytes]) -> None:
        received = 0
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    chunks.append(chunk)
                    received += len(chunk)
                    self._held[uid] += len(chunk)
                    if received > _LARGEST_UPLOAD:
                        raise _too_large(request.content_length or received)
                    if self._held[uid] > _UPLOADS_OF_A_USER:
                        raise QueueFullError(
                            f"A user may be sending {size(_UPLOADS_OF_A_USER)} at a time.\n"
                            "Submit fewer files at once."
                        )
        except TimeoutError:
            raise InputError.of(f"The request did not arrive within {_UPLOAD_SECONDS}s.") from None


def _too_large(length: int) -> TooLargeError:
    return TooLargeError(
        f"The request is above {size(_LARGEST_UPLOAD)}: it has {length:,} bytes as JSON. That is "
        "more than its files have, since each of their quotes and line ends takes two bytes.\n"
        "Send it in parts."
    )


@asynccontextmanager
async def answering(listener: socket.socket, routes: Iterable[web.RouteDef]) -> AsyncIterator[None]:
    application = web.Application(middlewares=[_refusing], client_max_size=_LARGEST_REQUEST)
    application.add_routes(routes)
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        auto_decompress=False,
    )
    await runner.setup()
    assert runner.server
    accepting = asyncio.create_task(_accept(listener, runner.server))
    try:
        yield
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        await runner.cleanup()


async def _accept(listener: socket.socket, server: web.Server) -> None:
    """No user can take all our descriptors, and so shut out the others."""
    loop = asyncio.get_running_loop()
    most = min(_MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
    lines: dict[int, list[socket.socket]] = defaultdict(list)
    listener.setblocking(False)
    while True:
        try:
            line, _ = await loop.sock_accept(listener)
        except OSError as error:
            _log.warning("Cannot take a connection: %s.", error.strerror)
            await asyncio.sleep(1)
            continue
        if (uid := uid_on(line)) != os.geteuid():
            lines[uid] = [each for each in lines[uid] if each.fileno() >= 0]
            if len(lines[uid]) >= most:
                _turn_away(line, most)
                continue
            lines[uid].append(line)
        with suppress(OSError):
            await loop.connect_accepted_socket(server, line)


def _turn_away(line: socket.socket, most: int) -> None:
    body = f'{{"error": "A user may have {most} connections open at a time."}}'
    head = f"HTTP/1.1 429 Too Many Requests\r\nContent-Length: {len(body)}\r\nConnection: close"
    with line, suppress(OSError):
        line.send(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        caller(request)
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return _error(413, f"The request is above {size(_LARGEST_REQUEST)}.")
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
        return _error(404, "There is no such route.")
    except ConnectionError:
        raise
    except Exception as error:
        if isinstance(error, MoorageError) and type(error) in _STATUS:
            return _error(_STATUS[type(error)], str(error))
        _log.exception("A fault in %s %s.", request.method, request.raw_path)
        return _error(500, "The server has met a fault of its own. Its log has the details.")


def _error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)


_Value = TypeVar("_Value")
_KINDS: Mapping[type, str] = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
LARGEST = 2**62


class Body:
    def __init__(self, value: object, known: Collection[str], what: str = "The request") -> None:
        if not isinstance(value, dict):
            raise InputError.of(f"{what} is not a JSON object.")
        if unknown := sorted(value.keys() - set(known)):
            cause = f"{what} has the unknown key {quoted(unknown[0])}."
            raise InputError.of(cause, f"It takes {', '.join(known) or 'none'}.")
        self._keys: dict[str, Any] = value
        self._what = what

    @classmethod
    def parse(cls, data: bytes, *known: str) -> "Body":
        try:
            return cls(json.loads(data or b"{}"), known)
        except (ValueError, RecursionError) as error:
            raise InputError.of(f"The request is not valid JSON: {error}.") from None

    def get(self, key: str, kind: type[_Value]) -> _Value | None:
        value: _Value | None = self._keys.get(key)
        if value is not None and type(value) is not kind:
            raise InputError.of(f"{key} is not {_KINDS[kind]}.")
        return value

    def require(self, key: str, kind: type[_Value]) -> _Value:
        if (value := self.get(key, kind)) is None:
            raise InputError.of(f"{self._what} has no {key}.")
        return value

    def whole(self, key: str, least: int, most: int, default: int | None = None) -> int:
        left_out = default is not None and self.get(key, int) is None
        value = default if default is not None and left_out else self.require(key, int)
        if not least <= value <= most:
            raise InputError.of(f"{key} is not from {least:,} to {most:,}.")
        return value

    def line(self, key: str, longest: int) -> str:
        """Text that others will be shown."""
        text = self.get(key, str) or ""
        if len(text) > longest:
            raise InputError.of(f"{key} is longer than {longest:,} characters.")
        return printable(text)

    def folder(self) -> Path:
        """It is only a name here: the work enters it, with its own rights."""
        folder = Path(for_a_process("folder", self.require("folder", str)))
        if not folder.is_absolute():
            raise InputError.of(f"folder is {quoted(str(folder))}, which is not an absolute path.")
        return folder

    def sources(self, *, with_folders: bool) -> list[Source]:
        sources = []
        for entry in self.get("files", list) or ():
            file = Body(entry, ("name", "folder", "text"), "A file")
            folder = file.folder() if with_folders else Path("/")
            name = file.line("name", 4096) or "the file"
            try:
                sources.append(Source(name, folder, file.require("text", str).encode()))
            except UnicodeEncodeError:
                raise InputError.of(f"{name} holds half of a character.") from None
        return sources


def for_a_process(what: str, value: object) -> str:
    """Bytes that are no UTF-8 come as the surrogates of `os.fsdecode`."""
    try:
        if isinstance(value, str) and b"\0" not in os.fsencode(value):
            return value
    except UnicodeEncodeError:
        pass
    raise InputError.of(f"{what} is not a string that a process can be given.")


class Query:
    """What follows the `?`."""

    def __init__(self, values: Mapping[str, str], *known: str) -> None:
        Body(dict(values), known, "The query")
        self.text = values.get

    def switch(self, key: str) -> bool:
        return bool(self.whole(key, 1))

    def whole(self, key: str, most: int = LARGEST) -> int | None:
        if (text := self.text(key)) is None:
            return None
        if text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= most:
            return int(text)
        bound = f" up to {most:,}" if most < LARGEST else ""
        raise InputError.of(f"{key} is {quoted(text)}, which is not a whole number{bound}.")

    def seconds(self, key: str) -> float | None:
        if (text := self.text(key)) is None:
            return None
        try:
            if 0 <= float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        raise InputError.of(f"{key} is {quoted(text)}, which is not a number of seconds.")
