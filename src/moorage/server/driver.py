"""Gives the core its turns on an event loop: at the engine's events, at answers and on time."""

import asyncio
import logging
import math
from collections.abc import Sequence
from contextlib import suppress

from moorage.engines.protocol import LastingEngine
from moorage.model.queueing import DAY
from moorage.model.work import Service
from moorage.scheduler.events import Event
from moorage.server.core import Core, Site
from moorage.server.items import Summary
from moorage.server.refusals import StoreError
from moorage.server.retention import forgetting
from moorage.server.solving import Searches, Solvers
from moorage.server.store import Store

_TIDYING = 3600.0
KEPT_FOR_A_RETRY = 3 * DAY
"""How long the environment of work that did not succeed stays in the store."""
_ERASING = 1.0
"""The least seconds between two rounds of erasing, each of which costs a checkpoint."""
_ERASED_AT_ONCE = 200
_CALM = 60.0
"""Seconds after which a fault counts as a new one."""
_log = logging.getLogger(__name__)


class Driver:
    def __init__(self, store: Store, engine: LastingEngine, site: Site, searches: Searches) -> None:
        self._loop = asyncio.get_running_loop()
        self._solvers = Solvers(searches, lambda event: self._turn([event]))
        self.core = Core(store, engine, self._solvers, site)
        self.core.listeners.append(self._after_turn)
        self._erasure_due = asyncio.Event()
        self._tidying_due = asyncio.Event()
        self._log_retention = self.core.policies.policy.log_retention
        self._end: asyncio.Future[None] = self._loop.create_future()
        self._alarm: asyncio.Handle | None = None
        self._last_fault = -math.inf
        self._trouble: str | None = None

    def stop(self) -> None:
        if not self._end.done():
            self._end.set_result(None)

    async def run(self) -> None:
        """Until `stop`. Raises the fault from which it could not recover."""
        tasks = [asyncio.create_task(each()) for each in (self._hear, self._tidy, self._erase)]
        try:
            for done in (await asyncio.wait([self._end, *tasks], return_when="FIRST_COMPLETED"))[0]:
                done.result()
        finally:
            self.stop()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._solvers.close()
            with suppress(StoreError):
                self._erase_some()

    def _turn(self, events: Sequence[Event] = ()) -> None:
        if not self._end.done():
            with suppress(Exception):  # It is now the core's `fault`.
                self.core.turn(events)

    def _recover(self, fault: Exception) -> None:
        """Once is a mishap. A fault that comes back ends the server, and work runs on."""
        now = self._loop.time()
        if now < self._last_fault + _CALM:
            self._end.set_exception(fault)
            return
        self._last_fault = now
        _log.error("A fault in a turn. Reading the store anew.", exc_info=fault)
        with suppress(Exception):
            self.core.restore()

    def _after_turn(self, outcomes: Sequence[Summary]) -> None:
        if outcomes:
            self._erasure_due.set()
        if (retention := self.core.policies.policy.log_retention) != self._log_retention:
            self._log_retention = retention
            self._tidying_due.set()
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._loop.call_soon(self._review)

    def _review(self) -> None:
        if self._end.done():
            return
        if self.core.fault:
            self._recover(self.core.fault)
            return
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
            self._tidying_due.clear()
            with suppress(StoreError):
                for _ in forgetting(self.core):
                    await asyncio.sleep(0.01)
                await self._erase_revisions()
            self._erasure_due.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_TIDYING, max(1.0, self._log_retention / 2))):
                    await self._tidying_due.wait()

    async def _erase_revisions(self) -> None:
        """A service may run for years, and its former secrets must not stay that long."""
        items = self.core.roster.items.values()
        for each in [item.id for item in items if isinstance(item.work, Service)]:
            self.core.catch_up()
            item = self.core.roster.items.get(each)
            if item and isinstance(item.work, Service) and not self.core.fault:
                self.core.store.erase_revisions(each, item.work)
            await asyncio.sleep(0)

    async def _erase(self) -> None:
        while True:
            await self._erasure_due.wait()
            self._erasure_due.clear()
            done = False
            with suppress(StoreError):
                while self._erase_some() == _ERASED_AT_ONCE:
                    await asyncio.sleep(0)
                done = self.core.store.clean_journal()
            if not done:
                self._erasure_due.set()
            await asyncio.sleep(_ERASING)

    def _erase_some(self) -> int:
        before = self.core.engine.now() - KEPT_FOR_A_RETRY
        return self.core.store.erase_environments(before, _ERASED_AT_ONCE)
