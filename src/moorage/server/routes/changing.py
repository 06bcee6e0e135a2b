"""The routes that submit work, or change it or the nodes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from aiohttp import web

from moorage.formats import limits
from moorage.server import orders, submission
from moorage.server.admission import admit, host_of
from moorage.server.bodies import Body
from moorage.server.core import Core
from moorage.server.dry_run import rehearsal
from moorage.server.errands import Errands
from moorage.server.identity import Caller
from moorage.server.items import Item
from moorage.server.overview import Overview
from moorage.server.plumbing import Uploads, caller
from moorage.server.references import find_whole
from moorage.server.routes.asking import WORK
from moorage.server.solving import Searches

_Order = Callable[[Core, Caller, Item], None]
_MOST_ITEMS = 1000
"""In the answer to a submission. It has all the ids."""
_REPEATED = "This key has come before. Nothing new was queued, and these are the ids of then."


class Changing:
    def __init__(self, core: Core, searches: Searches, errands: Errands) -> None:
        self._core = core
        self._view = Overview(core)
        self._searches = searches
        self._errands = errands
        self._uploads = Uploads()
        self._submitting: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A user's submissions are read one at a time, which bounds their memory and threads."""

    def routes(self) -> list[web.RouteDef]:
        plain = (orders.cancel, orders.hold, orders.release)
        return [
            web.post("/v1/work", self._submit),
            *(web.post(f"{WORK}/{each.__name__}", partial(self._plain, each)) for each in plain),
            web.post(f"{WORK}/scale", self._scale),
            web.post(f"{WORK}/priority", self._reprioritize),
            web.post("/v1/nodes/drain", partial(self._drain, closed=True)),
            web.post("/v1/nodes/undrain", partial(self._drain, closed=False)),
        ]

    async def _submit(self, request: web.Request) -> web.Response:
        core, who = self._core, caller(request)
        async with self._uploads.of(request) as data, self._submitting[who.uid]:
            body = Body.parse(data, *submission.KEYS)
            dry = body.get("dry_run", bool)
            # A retry gets its ids even if its files would be refused by now.
            if not dry and (ids := core.store.request(who.uid, submission.key_of(body))):
                return self._submitted(who, ids, (_REPEATED,))
            read = partial(submission.read_submission, body, who, host_of(core), self._view.policy)
            sent = await asyncio.to_thread(read)
            if not dry:
                return self._submitted(who, admit(core, sent), sent.warnings)
            planned = await self._errands.run(rehearsal(core, sent, self._searches))
        return web.json_response({"ids": [], "items": [], "warnings": sent.warnings, **planned})

    def _submitted(self, who: Caller, ids: list[int], warnings: tuple[str, ...]) -> web.Response:
        items = self._view.items(ids[:_MOST_ITEMS], who)
        return web.json_response({"ids": ids, "items": items, "warnings": warnings})

    async def _plain(self, order: _Order, request: web.Request) -> web.Response:
        Body.parse(await request.read())
        return self._carry_out(request, order)

    async def _scale(self, request: web.Request) -> web.Response:
        body = Body.parse(await request.read(), "count", "container")
        count, container = body.whole("count", 0, limits.COUNT), body.get("container", str)
        return self._carry_out(request, partial(orders.scale, count=count, container=container))

    async def _reprioritize(self, request: web.Request) -> web.Response:
        body = Body.parse(await request.read(), "priority")
        priority = body.whole("priority", -limits.WHOLE, limits.WHOLE)
        return self._carry_out(request, partial(orders.reprioritize, priority=priority))

    def _carry_out(self, request: web.Request, order: _Order) -> web.Response:
        who = caller(request)
        self._core.catch_up()  # first, since that may change the item
        item = find_whole(self._core, who, request.match_info["reference"])
        order(self._core, who, item)
        return web.json_response(self._view.items([item.id], who)[0])

    async def _drain(self, request: web.Request, *, closed: bool) -> web.Response:
        nodes = Body.parse(await request.read(), "nodes").require("nodes", str)
        drained = orders.drain(self._core, caller(request), nodes, closed=closed)
        in_order = sorted(drained, key=self._view.cluster.index.__getitem__)
        return web.json_response({"drained": in_order})
