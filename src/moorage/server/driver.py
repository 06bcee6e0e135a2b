"""Gives the core its turns on an event loop: at the engine's events, at answers and on time.

Removes old logs, so that a home does not fill its disk. The history is kept for good.
"""

import asyncio
import logging
import math
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from moorage.engine.base import DetachedEngine
from moorage.model.queue_policy import DAY
from moorage.model.work import Service
from moorage.scheduler.events import Event
from moorage.server.core import Core, Site
from moorage.server.errors import StoreError
from moorage.server.home import for_server
from moorage.server.store.store import Store
from moorage.server.work import Summary
from moorage.server.workers import Searches, Solvers

REQUEST_KEYS_KEPT = 90 * 86_400.0
"""Seconds for which a repeated submission is recognized by its key."""
_BATCH = 200
_ENTRIES = 5_000


def forgetting(core: Core) -> Iterator[None]:
    """Removes what has expired. It yields after every small step, to let the queue go on."""
    now = core.engine.now()
    before = now - core.policies.policy.log_retention
    yield from _expire_logs(core, before)
    yield from _expire_user_files(core, before, now)
    core.store.forget_leftovers(now - REQUEST_KEYS_KEPT)


def _expire_logs(core: Core, before: float) -> Iterator[None]:
    while expired := core.store.expired_attempts(before, _BATCH):
        # The files go first, since nothing leads to them once the attempts are marked.
        for record in expired:
            for rank in range(0 if record.start is None else record.attempt.count):
                log = core.engine.log_of(record.attempt, rank)
                for file in (log, log.with_suffix(".ready.log")):
                    with suppress(OSError):
                        file.unlink()
        core.store.mark_logs_expired([record.attempt.id for record in expired])
        yield


def _expire_user_files(core: Core, before: float, now: float) -> Iterator[None]:
    """Each folder among the logs is the `MOORAGE_LOGS` of the user who owns it."""
    with suppress(OSError), os.scandir(for_server(core.store.path.parent).logs) as entries:
        for count, entry in enumerate(entries, 1):
            if entry.is_dir(follow_symlinks=False):
                yield from _expire_folder(core, Path(entry), before, now)
            elif count % _ENTRIES == 0:
                yield


def _expire_folder(core: Core, folder: Path, before: float, now: float) -> Iterator[None]:
    """All of a user's work shares it, so a file stays while the logs of a possible writer do."""
    user = ""
    with suppress(OSError):
        if any(folder.iterdir()):
            with suppress(KeyError):  # The account is gone.
                user = folder.owner()
            uid = folder.stat().st_uid
            first = core.store.first_submit_kept(uid, user, before)
            # A file's times come from a coarser clock, and can be slightly early.
            yield from _remove_older(folder, uid, now if first is None else first - 1.0)


def _remove_older(folder: Path, uid: int, time: float) -> Iterator[None]:
    """The server may be root, so it follows no link, and removes only what is this user's.

    It goes by the change time, which `tar` and `cp -p` do not set back.
    """
    emptied: set[str] = set()
    with suppress(RecursionError):
        for path, folders, files, descriptor in os.fwalk(folder, topdown=False):
            for count, name in enumerate([*files, *folders], 1):
                with suppress(OSError):
                    found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                    is_old = found.st_ctime < time or f"{path}/{name}" in emptied
                    if is_old and found.st_uid == uid:
                        remove = os.rmdir if stat.S_ISDIR(found.st_mode) else os.unlink
                        remove(name, dir_fd=descriptor)
                        emptied.add(path)
                if count % _BATCH == 0:
                    yield
            yield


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
    def __init__(
        self, store: Store, engine: DetachedEngine, site: Site, searches: Searches
    ) -> None:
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
