"""Gives the core its turns on an event loop: at the engine's events, at answers and on time."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from moorage.engines.protocol import LastingEngine
from moorage.scheduler.events import Event
from moorage.server.core import Core, Site
from moorage.server.refusals import StoreError
from moorage.server.retention import forgetting
from moorage.server.solving import Searches, Solvers
from moorage.server.store import Store

_TIDYING = 3600.0
_log = logging.getLogger(__name__)


class Driver:
    def __init__(self, store: Store, engine: LastingEngine, site: Site, searches: Searches) -> None:
        self._loop = asyncio.get_running_loop()
        self._solvers = Solvers(searches, lambda event: self._turn([event]))
        self.core = Core(store, engine, self._solvers, site)
        self.core.listeners.append(lambda _: self._after_turn())
        self._end: asyncio.Future[None] = self._loop.create_future()
        self._alarm: asyncio.Handle | None = None
        self._trouble: str | None = None

    def stop(self) -> None:
        if not self._end.done():
            self._end.set_result(None)

    async def run(self) -> None:
        """Until `stop`. A fault in a turn is raised, as only the store is then to be trusted."""
        tasks = [asyncio.create_task(self._hear()), asyncio.create_task(self._tidy())]
        try:
            for done in (await asyncio.wait([self._end, *tasks], return_when="FIRST_COMPLETED"))[0]:
                done.result()
        finally:
            self.stop()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._solvers.close()

    def _turn(self, events: Sequence[Event] = ()) -> None:
        if self._end.done():
            return
        try:
            self.core.turn(events)
        except Exception as error:
            self._end.set_exception(error)

    def _after_turn(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._loop.call_soon(self._set_alarm)

    def _set_alarm(self) -> None:
        if (trouble := self.core.trouble) != self._trouble:
            self._trouble = trouble
            _log.warning(trouble or "The store can be written again.")
        if (due := self.core.next_wakeup) is not None:
            self._alarm = self._loop.call_later(due - self.core.engine.now(), self._turn)

    async def _hear(self) -> None:
        while True:
            self._turn(await self.core.engine.events())
            await asyncio.sleep(0)  # Clients get their say, however busy the engine is.

    async def _tidy(self) -> None:
        while True:
            with suppress(StoreError):
                for _ in forgetting(self.core):
                    await asyncio.sleep(0.01)
            await asyncio.sleep(_TIDYING)
