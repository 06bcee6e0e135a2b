"""The routes that show and change the policy."""

from collections.abc import Callable, Iterable

import yaml
from aiohttp import web

from moorage.formats.flags import preset_of_flag
from moorage.model.errors import Complaint, InputError
from moorage.model.workload import Workload
from moorage.server.bodies import Body
from moorage.server.plumbing import Uploads, caller
from moorage.server.policies import Policies
from moorage.server.view import PolicyVersion, View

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

    def _answer(self, warnings: Iterable[Complaint] = ()) -> web.Response:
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
