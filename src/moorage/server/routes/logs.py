"""The routes that read logs."""

import asyncio
import math
import os
import stat
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from aiohttp import web

from moorage.engines.local.keeper import capped
from moorage.model.attempt import Record
from moorage.model.errors import InputError
from moorage.server import answers
from moorage.server.bodies import Query
from moorage.server.core import Core
from moorage.server.log_frames import frame
from moorage.server.overview import Overview
from moorage.server.plumbing import caller
from moorage.server.references import Found, has_ended
from moorage.server.refusals import UnknownWorkError
from moorage.server.routes.asking import PAUSE, WORK, found_by

_CHUNK = 2**18


class Logs:
    def __init__(self, core: Core) -> None:
        self._core = core

    def routes(self) -> list[web.RouteDef]:
        return [web.get(f"{WORK}/logs", self._list), web.get(f"{WORK}/log", self._read)]

    async def _list(self, request: web.Request) -> web.Response:
        found = self._own(request)
        has_expired = self._core.store.has_expired
        logs = [
            answers.of_attempt(record) | {"expired": has_expired(record.attempt.id)}
            for record in Overview(self._core).attempts(found, started=True)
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
