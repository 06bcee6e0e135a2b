"""The routes that change nothing."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from aiohttp import web

from moorage.formats.complaints import quoted
from moorage.formats.workload.cluster_writing import cluster_keys
from moorage.model.attempt import State
from moorage.model.errors import InputError
from moorage.server.bodies import Query
from moorage.server.core import Core
from moorage.server.errands import Errands
from moorage.server.export import Period, history_csv
from moorage.server.items import Item, Summary
from moorage.server.overview import Overview
from moorage.server.plumbing import caller
from moorage.server.references import Found, by_id, find, has_ended
from moorage.server.view import Selection, View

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


class Asking:
    def __init__(self, core: Core, errands: Errands) -> None:
        self._core = core
        self._view = Overview(core)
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
