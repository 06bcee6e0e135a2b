"""The dashboard's port on loopback: who is let in, and what is served."""

import asyncio
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from moorage.model.errors import InputError, MoorageError
from moorage.report.html import sections as html
from moorage.server.dashboard import panels
from moorage.server.metrics import metrics_handler
from moorage.server.view import View

_ADDRESS = "127.0.0.1"
# Any port will do, since a tunnel may end at another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_OPEN_PATHS = ("/", "/dashboard.css", "/dashboard.js")
"""The paths that need no token, as they hold nothing about the server."""
_HEADERS = {
    # The report's parts place their bars with style attributes, which can load nothing here.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
        "style-src 'self'; style-src-attr 'unsafe-inline'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_REST_FACTOR = 20
"""A feed stays fresh this many times as long as it took to make, which bounds its cost."""


class Feed:
    """A part of the page, which is made only on request, and once for all who look."""

    def __init__(self, make: Callable[[], Awaitable[Mapping[str, str]]], pause: float) -> None:
        self._make, self._pause = make, pause
        self._lock = asyncio.Lock()
        self._body: bytes | None = None
        self._fresh_until = 0.0

    async def __call__(self) -> bytes:
        """Return JSON that has the HTML for each place on the page."""
        async with self._lock:
            began = time.monotonic()
            if self._body is None or began >= self._fresh_until:
                # This is CPU time, since a busy machine is no reason to fall behind.
                spent = time.process_time()
                self._body = json.dumps(await self._make()).encode()
                cost = time.process_time() - spent
                self._fresh_until = time.monotonic() + max(self._pause, _REST_FACTOR * cost)
            return self._body


@asynccontextmanager
async def dashboard(view: View, port: int) -> AsyncIterator[str]:
    """Serve the dashboard, and yield its address with the token in the fragment.

    A cookie would go to every port of the host, and so to other users' programs.
    """
    token = _token(view)
    runner = web.AppRunner(_application(view, token), access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _ADDRESS, port).start()
        except OSError as error:
            cause = f"The dashboard cannot listen on port {port}: {os.strerror(error.errno or 0)}."
            raise InputError.of(cause, "Give --web another port, or 0 for any.") from error
        yield f"http://{_ADDRESS}:{runner.addresses[0][1]}/#token={token}"
    finally:
        await runner.cleanup()


def _token(view: View) -> str:
    """Return the token. It is stored, so bookmarks and Prometheus's settings survive a restart."""
    if kept := view.recall("dashboard"):
        return str(kept["token"])
    token = secrets.token_hex(16)
    with suppress(MoorageError):  # On a full disk it serves for this run.
        view.remember("dashboard", {"token": token})
    return token


def _application(view: View, token: str) -> web.Application:
    application = web.Application(middlewares=[_guard(token)])
    application.on_response_prepare.append(_add_headers)
    get = application.router.add_get
    get("/", _file("text/html", lambda: html.fragment("dashboard", licences=html.licences())))
    get("/dashboard.css", _file("text/css", lambda: html.style("live/live.css")))
    get("/dashboard.js", _file("text/javascript", lambda: html.script("live/live.js")))
    get("/present", _sections(Feed(partial(panels.current_sections, view), pause=1.0)))
    for name, seconds in panels.SPANS.items():
        feed = Feed(partial(panels.history_sections, view, seconds), pause=4.0)
        get(f"/past/{name}", _sections(feed))
    get("/metrics", metrics_handler(view))
    return application


def _guard(token: str) -> Middleware:
    expected = sha256(token.encode()).digest()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A foreign site whose name resolves to loopback still sends that name.
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPMisdirectedRequest(text="Ask for 127.0.0.1 or localhost.\n")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        digest = sha256(given.strip().encode(errors="replace")).digest()
        admitted = scheme.lower() == "bearer" and secrets.compare_digest(digest, expected)
        if not admitted and request.path not in _OPEN_PATHS:
            text = "This needs the token that `moorage serve` printed.\n"
            raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return guard


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _file(content_type: str, text: Callable[[], str]) -> Handler:
    async def file(_: web.Request) -> web.Response:
        return web.Response(text=str(text()), content_type=content_type)

    return file


def _sections(latest: Feed) -> Handler:
    async def sections(_: web.Request) -> web.Response:
        return web.Response(body=await latest(), content_type="application/json")

    return sections
