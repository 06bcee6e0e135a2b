"""The routes that make sense for Slurm's jobs, and what to do in place of the rest."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from aiohttp import web

from moorage.engines.slurm.site.jobs import SlurmJob
from moorage.formats.complaints import quoted
from moorage.model.errors import InputError
from moorage.model.wording import some
from moorage.server.bodies import Query
from moorage.server.export import csv_of
from moorage.server.plumbing import caller
from moorage.server.refusals import ForbiddenError, UnknownWorkError
from moorage.server.routes.asking import WORK, period_of, routes_of
from moorage.server.slurm.outlook import Outlook
from moorage.server.slurm.telling import leading

_REFERENCE = re.compile(r"([0-9]{1,18})(?:\[([0-9]{1,18})\]|([_+][0-9]{1,18}))?")
_BETWEEN_LOOKS = 1.0
_IN_SLURM = {
    ("POST", "/v1/work"): "Submit with sbatch, or with `moorage run --on slurm`.",
    ("POST", f"{WORK}/cancel"): "Use scancel.",
    ("POST", f"{WORK}/hold"): "Use `scontrol hold`.",
    ("POST", f"{WORK}/release"): "Use `scontrol release`.",
    ("POST", f"{WORK}/scale"): "Slurm has no services to scale.",
    ("POST", f"{WORK}/priority"): "Use `scontrol update JobId=ID Nice=N`.",
    ("GET", f"{WORK}/logs"): "`scontrol show job` names a job's StdOut.",
    ("GET", f"{WORK}/log"): "`scontrol show job` names a job's StdOut.",
    ("POST", "/v1/nodes/drain"): "Use `scontrol update NodeName=NODES State=DRAIN Reason=WHY`.",
    ("POST", "/v1/nodes/undrain"): "Use `scontrol update NodeName=NODES State=RESUME`.",
}


class SlurmRoutes:
    def __init__(self, view: Outlook) -> None:
        self._view = view

    def routes(self) -> list[web.RouteDef]:
        return [
            *routes_of(self._view),
            web.get(WORK, self._item),
            web.get(f"{WORK}/why", self._why),
            web.get(f"{WORK}/wait", self._wait),
            web.get("/v1/history", self._history),
            *(web.route(*route, partial(_refuse, remedy)) for route, remedy in _IN_SLURM.items()),
        ]

    async def _item(self, request: web.Request) -> web.Response:
        return web.json_response(self._view.item(self._found(request)) | {"attempts": []})

    async def _why(self, request: web.Request) -> web.Response:
        return web.json_response(self._view.why(self._found(request)))

    async def _wait(self, request: web.Request) -> web.Response:
        with suppress(TimeoutError):
            async with asyncio.timeout(Query(request.query, "timeout").seconds("timeout")):
                while not leading(self._found(request)).state.final:
                    await asyncio.sleep(_BETWEEN_LOOKS)
        parts = self._found(request)
        by_id = _REFERENCE.fullmatch(given := request.match_info["reference"])
        reference = given if by_id and int(by_id[1]) == parts[0].number else str(parts[0].number)
        return web.json_response(self._view.item(parts) | {"reference": reference})

    async def _history(self, request: web.Request) -> web.Response:
        period, view = period_of(request), self._view

        def export() -> bytes:
            history = view.history(period.since, running=period.running, until=period.until)
            return csv_of(history, view.now())

        return web.Response(body=await asyncio.to_thread(export), content_type="text/csv")

    def _found(self, request: web.Request) -> Sequence[SlurmJob]:
        """By an id, as in `17`, `17_3` or `17[3]`, or by a name among the caller's own jobs."""
        reference, work = request.match_info["reference"], self._view.work
        if (match := _REFERENCE.fullmatch(reference)) and (parts := work.get(int(match[1]))):
            suffix = match[3] or (match[2] and f"_{match[2]}")
            if not suffix:
                return parts
            own = [part for part in parts if part.label == match[1] + suffix]
            if own := own or [part for part in parts if part.has_task(int(suffix[1:]))]:
                return own
        user = caller(request).name
        named = [p for p in work.values() if p[0].name == reference and p[0].user == user]
        named = [parts for parts in named if not leading(parts).state.final] or named[-1:]
        if len(named) > 1:
            ids = some(str(parts[0].number) for parts in named)
            cause = f"Several of yours are called {quoted(reference)}: {ids}."
            raise InputError.of(cause, "Name one by its id.")
        if not named:
            where = "in Slurm's queue or recent history" if match else "among yours"
            raise UnknownWorkError(f"There is no job {quoted(reference)} {where}.")
        return named[0]


def for_the_operator(route: web.RouteDef) -> web.RouteDef:
    """Where Slurm hides users' jobs from each other, so do we."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        if not caller(request).operator:
            raise ForbiddenError("This cluster has PrivateData=jobs, so only root may ask here.")
        return await route.handler(request)

    return web.route(route.method, route.path, guarded)


async def _refuse(remedy: str, _: web.Request) -> web.Response:
    raise InputError.of("This server watches Slurm, which keeps the jobs and the nodes.", remedy)
