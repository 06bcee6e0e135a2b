"""The routes that change nothing.

The routes that read logs.
"""

import asyncio
import math
import os
import stat
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from moorage.files.diagnostics import quoted
from moorage.local.shim import logs as capped
from moorage.model.attempt import Record, State
from moorage.model.errors import InputError
from moorage.server.client import frame
from moorage.server.core import Core
from moorage.server.errors import UnknownWorkError
from moorage.server.http import serializers
from moorage.server.http.transport import Query, caller
from moorage.server.queries import Queries
from moorage.server.references import Found, by_id, find, has_ended
from moorage.server.store.reader import Period, history_csv
from moorage.server.view import Selection, View
from moorage.server.work import Item, Summary
from moorage.server.workers import WorkerPool
from moorage.spec.writing import cluster_keys

_MOST_LISTED = 10_000
PAUSE = 0.1
"""Seconds between two looks at a part that is awaited, or at a log that is followed."""
WORK = "/v1/work/{reference:[^/]+}"


def found_by(request: web.Request, core: Core) -> Found:
    return find(core, caller(request), request.match_info["reference"])


def routes_of(view: View) -> list[web.RouteDef]:
    """Those that every kind of server answers alike."""

    async def work(request: web.Request) -> web.Response:
        return web.json_response(view.listed(_selection(request)))

    async def nodes(_: web.Request) -> web.Response:
        return web.json_response({"nodes": view.nodes()})

    async def setup(_: web.Request) -> web.Response:
        return web.json_response(cluster_keys(view.cluster) | {"policy": view.policies()[-1].keys})

    return [web.get("/v1/work", work), web.get("/v1/nodes", nodes), web.get("/v1/setup", setup)]


def _selection(request: web.Request) -> Selection:
    query = Query(request.query, "all", "user", "state", "limit", "after")
    state, limit = query.text("state"), query.whole("limit", _MOST_LISTED)
    if state is not None and state not in list(State):
        raise InputError.of(f"{quoted(state)} is no state.", f"Write {', '.join(State)}.")
    return Selection(
        ended=query.switch("all"),
        user=query.text("user"),
        state=State(state) if state else None,
        limit=Selection().limit if limit is None else limit,
        after=query.whole("after"),
        viewer=caller(request),
    )


def period_of(request: web.Request) -> Period:
    query = Query(request.query, "since", "until", "running")
    until, running = query.seconds("until"), query.whole("running", 1) != 0
    return Period(query.seconds("since") or 0.0, math.inf if until is None else until, running)


class ReadRoutes:
    def __init__(self, core: Core, errands: WorkerPool) -> None:
        self._core = core
        self._view = Queries(core)
        self._waiters: dict[int, set[asyncio.Event]] = {}
        self._errands = errands
        core.listeners.append(self._wake)

    def routes(self) -> list[web.RouteDef]:
        return [
            *routes_of(self._view),
            web.get(WORK, self._item),
            web.get(f"{WORK}/why", self._why),
            web.get(f"{WORK}/wait", self._wait),
            web.get("/v1/history", self._history),
        ]

    async def _item(self, request: web.Request) -> web.Response:
        found, after = found_by(request, self._core), Query(request.query, "after").whole("after")
        return web.json_response(self._view.item(found, caller(request), after))

    async def _why(self, request: web.Request) -> web.Response:
        return web.json_response(self._view.why(found_by(request, self._core), caller(request)))

    async def _wait(self, request: web.Request) -> web.Response:
        timeout = Query(request.query, "timeout").seconds("timeout")
        found = found_by(request, self._core)
        if found.part and found.item.kind == "service":
            cause = f"{found.label} is kept running for as long as its service wants it."
            raise InputError.of(cause, f"Wait for the whole, {found.item.id}.")
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await (self._end_of_part(found) if found.part else self._end_of(found.item))
        item = by_id(self._core, found.item.id) or found.item
        answer = self._view.summary_of(Found(item, found.part), caller(request))
        return web.json_response(answer | {"reference": found.label})

    async def _end_of(self, item: Item) -> None:
        if item.outcome:
            return
        ended, waiters = asyncio.Event(), self._waiters.setdefault(item.id, set())
        waiters.add(ended)
        try:
            await ended.wait()
        finally:
            waiters.remove(ended)
            if not waiters:
                del self._waiters[item.id]

    async def _end_of_part(self, found: Found) -> None:
        """It polls, so that those who wait add nothing to the cost of a turn."""
        while not has_ended(self._core, found):
            await asyncio.sleep(PAUSE)

    def _wake(self, outcomes: Sequence[Summary]) -> None:
        for outcome in outcomes:
            for ended in self._waiters.get(outcome.id, ()):
                ended.set()

    async def _history(self, request: web.Request) -> web.Response:
        store, cluster = self._core.store.path, self._view.cluster
        period, starts = period_of(request), self._core.roster.starts()
        export = partial(history_csv, store, cluster, period, self._view.now(), starts)
        body = await self._errands.run(export)
        return web.Response(body=body, content_type="text/csv", charset="utf-8")


_CHUNK = 2**18


class LogRoutes:
    def __init__(self, core: Core) -> None:
        self._core = core

    def routes(self) -> list[web.RouteDef]:
        return [web.get(f"{WORK}/logs", self._list), web.get(f"{WORK}/log", self._read)]

    async def _list(self, request: web.Request) -> web.Response:
        found = self._own(request)
        has_expired = self._core.store.has_expired
        logs = [
            serializers.of_attempt(record) | {"expired": has_expired(record.attempt.id)}
            for record in Queries(self._core).attempts(found, started=True)
        ]
        ended = has_ended(self._core, found)
        return web.json_response({"logs": logs, "ended": ended, "whole": not found.part})

    async def _read(self, request: web.Request) -> web.StreamResponse:
        query = Query(request.query, "id", "rank", "offset", "follow", "framed")
        found, follow = self._own(request), query.switch("follow")
        framed = query.switch("framed")
        rank, offset = query.whole("rank") or 0, query.whole("offset") or 0
        attempt = (await self._chosen(found, query.whole("id"), follow)).attempt
        if rank >= attempt.count:
            raise InputError.of(f"The ranks of {found.label} are 0 to {attempt.count - 1}.")
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        await response.prepare(request)
        path = self._core.engine.log_of(attempt, rank)
        async with aclosing(self._chunks(path, offset, attempt.id if follow else None)) as chunks:
            async for chunk, position in chunks:
                await response.write(frame(chunk, position) if framed else chunk)
        await response.write_eof()
        return response

    def _own(self, request: web.Request) -> Found:
        found = found_by(request, self._core)
        caller(request).must_own(found.item, "read the logs of")
        return found

    async def _chosen(self, found: Found, attempt: int | None, follow: bool) -> Record:
        store = self._core.store
        if attempt is not None:
            record = store.attempt(attempt)
            if not (record and found.includes(record.attempt.name)):
                raise UnknownWorkError(f"{found.label} has no attempt with the id {attempt}.")
            return record
        while not (last := store.attempts_of(found.item.id, found.part, 1, started=True)):
            if not follow or has_ended(self._core, found):
                raise UnknownWorkError(f"{found.label} has no log, as it has not started.")
            await asyncio.sleep(PAUSE)
        return last[0]

    async def _chunks(
        self, path: Path, offset: int, followed: int | None
    ) -> AsyncGenerator[tuple[bytes, int], None]:
        """Each piece with the offset after it, which jumps where the log has been cut."""
        # Without `follow`, work that writes without end must not keep the answer open.
        left = math.inf if followed else _size(path)
        while left > 0:
            growing = followed in self._core.roster.running  # asked first, so that no end is missed
            chunk, offset = _piece(path, offset)
            if chunk:
                left -= len(chunk)
                yield chunk, offset
            elif not growing:
                return
            await asyncio.sleep(0 if chunk else PAUSE)


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


def _piece(path: Path, offset: int) -> tuple[bytes, int]:
    """Only the server can put a file in that folder. Even so, it reads nothing but a plain one."""
    try:
        log = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return b"", offset
    try:
        is_plain = stat.S_ISREG(os.fstat(log).st_mode)
        return capped.read(log, offset, _CHUNK) if is_plain else (b"", offset)
    finally:
        os.close(log)
