"""HTTP on a Unix socket: who is let in, and how a refusal is answered. It knows nothing of work."""

import asyncio
import logging
import os
import resource
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.model.errors import InputError, MoorageError
from moorage.model.wording import size
from moorage.server.home import uid_on
from moorage.server.identity import Caller, caller_on
from moorage.server.refusals import (
    ForbiddenError,
    QueueFullError,
    StoreError,
    TooLargeError,
    UnknownWorkError,
)

_LARGEST_REQUEST = 2**16
_LARGEST_UPLOAD = 16 * 2**20
_UPLOAD_SECONDS = 60
_MOST_CONNECTIONS = 1024
"""Of one user other than the operator, and at most a quarter of the files that we may open."""
_STATUS = {
    InputError: 400,
    ForbiddenError: 403,
    UnknownWorkError: 404,
    TooLargeError: 413,
    QueueFullError: 429,
    StoreError: 507,
}
_log = logging.getLogger(__name__)


def caller(request: web.Request) -> Caller:
    line = request.get_extra_info("socket")
    if line is None:
        raise asyncio.CancelledError  # They have hung up.
    return caller_on(line)


async def upload(request: web.Request) -> bytes:
    """The body of a request that may hold files."""
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            return await request.clone(client_max_size=_LARGEST_UPLOAD).read()
    except web.HTTPRequestEntityTooLarge:
        cause = f"The request is above {size(_LARGEST_UPLOAD)}."
        raise TooLargeError(f"{cause}\nSend it in parts.") from None
    except TimeoutError:
        raise InputError.of(f"The request did not arrive within {_UPLOAD_SECONDS}s.") from None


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
