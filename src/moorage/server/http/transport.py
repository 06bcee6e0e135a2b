"""HTTP on a Unix socket: who may connect, how much they may send, and how errors are answered."""

import asyncio
import logging
import os
import resource
import socket
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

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
from moorage.server.permissions import Caller, caller_on

_LARGEST_REQUEST = 2**16
_LARGEST_UPLOAD = 16 * 2**20
_UPLOADS_OF_A_USER = 16 * _LARGEST_UPLOAD
_UPLOAD_SECONDS = 60
_MOST_CONNECTIONS = 1024
"""The limit for each user but the operator. It is at most a quarter of our file descriptors."""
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
    connection = request.get_extra_info("socket")
    if connection is None:
        raise asyncio.CancelledError  # The client has hung up.
    return caller_on(connection)


class Uploads:
    """Receives the bodies of requests that may hold files, and bounds each user's in memory.

    Only bytes that have arrived count, so an upload that stalls holds up no other.
    """

    def __init__(self) -> None:
        self._held: Counter[int] = Counter()
        """The bytes in memory, by uid."""

    @asynccontextmanager
    async def of(self, request: web.Request) -> AsyncIterator[bytes]:
        """Yield the body of the request, which counts against its user until the block ends."""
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
async def serving(listener: socket.socket, routes: Iterable[web.RouteDef]) -> AsyncIterator[None]:
    """Serve these routes for as long as the block lasts."""
    application = web.Application(middlewares=[_answer_errors], client_max_size=_LARGEST_REQUEST)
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
    """Accept connections, but let no user take all our descriptors and shut out the others."""
    loop = asyncio.get_running_loop()
    most = min(_MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
    connections: dict[int, list[socket.socket]] = defaultdict(list)
    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError as error:
            _log.warning("Cannot take a connection: %s.", error.strerror)
            await asyncio.sleep(1)
            continue
        if (uid := uid_on(connection)) != os.geteuid():
            connections[uid] = [each for each in connections[uid] if each.fileno() >= 0]
            if len(connections[uid]) >= most:
                _reject(connection, most)
                continue
            connections[uid].append(connection)
        with suppress(OSError):
            await loop.connect_accepted_socket(server, connection)


def _reject(connection: socket.socket, most: int) -> None:
    body = f'{{"error": "A user may have {most} connections open at a time."}}'
    head = f"HTTP/1.1 429 Too Many Requests\r\nContent-Length: {len(body)}\r\nConnection: close"
    with connection, suppress(OSError):
        connection.send(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())


@web.middleware
async def _answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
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
        return _error(500, "Internal error in the server. Its log has the details.")


def _error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)
