"""The routes that submit work, or change it or the nodes.

The routes that show and change the policy.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import yaml
from aiohttp import web

from moorage.files import limits
from moorage.model.errors import Diagnostic, InputError
from moorage.model.workload import Workload
from moorage.server import admission, commands
from moorage.server.admission import admit, host_of
from moorage.server.core import Core
from moorage.server.dry_run import rehearsal
from moorage.server.http.read_routes import WORK
from moorage.server.http.transport import Body, Uploads, caller
from moorage.server.identity import Caller
from moorage.server.policies import Policies
from moorage.server.queries import Queries
from moorage.server.references import find_whole
from moorage.server.view import PolicyVersion, View
from moorage.server.work import Item
from moorage.server.workers import Searches, WorkerPool
from moorage.spec.flags import preset_of_flag

_Order = Callable[[Core, Caller, Item], None]
_MOST_ITEMS = 1000
"""In the answer to a submission. It has all the ids."""
_REPEATED = "This key has come before. Nothing new was queued, and these are the ids of then."


class WriteRoutes:
    def __init__(self, core: Core, searches: Searches, errands: WorkerPool) -> None:
        self._core = core
        self._view = Queries(core)
        self._searches = searches
        self._errands = errands
        self._uploads = Uploads()
        self._submitting: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A user's submissions are read one at a time, which bounds their memory and threads."""

    def routes(self) -> list[web.RouteDef]:
        plain = (commands.cancel, commands.hold, commands.release)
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
            body = Body.parse(data, *admission.KEYS)
            dry = body.get("dry_run", bool)
            # A retry gets its ids even if its files would be refused by now.
            if not dry and (ids := core.store.request(who.uid, admission.key_of(body))):
                return self._submitted(who, ids, (_REPEATED,))
            read = partial(admission.read_submission, body, who, host_of(core), self._view.policy)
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
        return self._carry_out(request, partial(commands.scale, count=count, container=container))

    async def _reprioritize(self, request: web.Request) -> web.Response:
        body = Body.parse(await request.read(), "priority")
        priority = body.whole("priority", -limits.WHOLE, limits.WHOLE)
        return self._carry_out(request, partial(commands.reprioritize, priority=priority))

    def _carry_out(self, request: web.Request, order: _Order) -> web.Response:
        who = caller(request)
        self._core.catch_up()  # first, since that may change the item
        item = find_whole(self._core, who, request.match_info["reference"])
        order(self._core, who, item)
        return web.json_response(self._view.items([item.id], who)[0])

    async def _drain(self, request: web.Request, *, closed: bool) -> web.Response:
        nodes = Body.parse(await request.read(), "nodes").require("nodes", str)
        drained = commands.drain(self._core, caller(request), nodes, closed=closed)
        in_order = sorted(drained, key=self._view.cluster.index.__getitem__)
        return web.json_response({"drained": in_order})


_LONGEST_REASON = 1000

Adopt = Callable[[Workload, str, str], PolicyVersion]
"""Puts a policy in force. It is told by whom, and why."""


class PolicyRoutes:
    def __init__(self, view: View, policies: Policies, adopt: Adopt, *, autopilot: bool) -> None:
        self._view, self._policies, self._adopt = view, policies, adopt
        self._autopilot = autopilot
        self._uploads = Uploads()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/policy", self._show),
            web.post("/v1/policy", self._set),
            web.post("/v1/policy/rollback", self._roll_back),
            web.post("/v1/policy/reset", self._reset),
        ]

    async def _show(self, _: web.Request) -> web.Response:
        return self._answer()

    async def _set(self, request: web.Request) -> web.Response:
        who = caller(request)
        who.must_operate("change the policy")
        async with self._uploads.of(request) as data:
            body = Body.parse(data, "files", "preset", "reason")
        sources, preset = body.sources(with_folders=False), body.get("preset", str)
        if not (sources or preset):
            raise InputError.of("There is no policy to set.", "Give a file, or a preset.")
        new = self._policies.laid_over(sources, preset_of_flag(preset) if preset else None)
        self._adopt(new, who.name, body.line("reason", _LONGEST_REASON))
        return self._answer(new.warnings)

    async def _roll_back(self, request: web.Request) -> web.Response:
        who = caller(request)
        who.must_operate("change the policy")
        body = Body.parse(await request.read(), "version", "reason")
        reason = body.line("reason", _LONGEST_REASON)
        self._view.roll_back(body.get("version", int), who.name, reason)
        return self._answer()

    async def _reset(self, request: web.Request) -> web.Response:
        who = caller(request)
        who.must_operate("change the policy")
        reason = Body.parse(await request.read(), "reason").line("reason", _LONGEST_REASON)
        self._adopt(self._policies.files, who.name, reason or "went back to the files' policy")
        return self._answer()

    def _answer(self, warnings: Iterable[Diagnostic] = ()) -> web.Response:
        policies = self._policies
        keys = policies.current.keys
        pilot = self._view.recall("autopilot") or {}
        versions = [
            {"version": v.version, "time": v.time, "by": v.by, "reason": v.reason, "policy": v.keys}
            for v in policies.versions
        ]
        answer = {
            "version": policies.current.version,
            "policy": keys,
            "text": yaml.safe_dump({"policy": keys}, sort_keys=False, allow_unicode=True),
            "warnings": list(map(str, warnings)),
            "versions": versions,
            "autopilot": pilot.get("note", "") if self._autopilot else None,
        }
        return web.json_response(answer)
