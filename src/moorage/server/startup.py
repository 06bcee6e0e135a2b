"""The start-up and shutdown that the servers on this machine and on Slurm share."""

import asyncio
import os
import signal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from pathlib import Path

from aiohttp import web

from moorage.local import users
from moorage.model.errors import InputError
from moorage.server.errors import DamagedRowError, StoreError
from moorage.server.home import Home
from moorage.server.home_lock import is_shared, removal
from moorage.server.http.transport import caller
from moorage.server.policies import FILES
from moorage.server.store.database import RESTORE, journal_of, unusable
from moorage.server.store.store import Store
from moorage.server.view import View


@contextmanager
def opened_store(path: Path, *, accept_loss: bool) -> Iterator[Store]:
    """Open the store for a server's run, and turn what goes wrong with it into an `InputError`."""
    with closing(Store(path, accept_loss=accept_loss)) as store:
        try:
            yield store
        except StoreError as error:
            raise InputError.of(str(error), "Make room on its disk.") from None
        except DamagedRowError as error:
            cause = f"{path} is damaged: {store.row_with(error.text)} cannot be read."
            raise InputError.of(cause, f"Repair that row with sqlite3, or {RESTORE}.") from None
        except sqlite3.DatabaseError as error:
            raise unusable(path, error) from None


def stop_at_removal(
    stack: AsyncExitStack, home: Home, store: Path, stop: Callable[[], None], *others: Path
) -> asyncio.Task[Path]:
    """Call `stop` once a part of the home has been removed. The task's result is that part."""
    watch = asyncio.create_task(removal(home, [store, journal_of(store), *others]))
    watch.add_done_callback(lambda _: stop())
    stack.callback(watch.cancel)
    return watch


def stop_at_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)


async def mount(
    stack: AsyncExitStack, view: View, port: int | None, *, autopilot: bool
) -> str | None:
    """Start the autopilot and the dashboard if they are wanted. Return the dashboard's address."""
    if autopilot:
        from moorage.server import autopilot as pilot

        await stack.enter_async_context(pilot.autopilot(view))
    if port is None:
        return None
    from moorage.server.dashboard.routes import dashboard

    return await stack.enter_async_context(dashboard(view, port))


def about(
    home: Home,
    store: Path,
    started: float,
    dashboard: str | None,
    warnings: Callable[[], list[str]],
    history_since: Callable[[], float | None] = lambda: None,
) -> web.RouteDef:
    """Return the route `/v1/server`, which describes the server."""
    fixed = {
        "pid": os.getpid(),
        "home": str(home.folder),
        "store": str(store),
        "user": users.own_name(),
        "shared": is_shared(home),
        "started": started,
    }

    async def describe(request: web.Request) -> web.Response:
        who = caller(request)
        now = {
            "you": who.name,
            "operator": who.operator,
            "dashboard": dashboard if who.operator else None,
            "warnings": warnings(),
            "history_since": history_since(),
        }
        return web.json_response(fixed | now)

    return web.get("/v1/server", describe)


def greet(
    say: Callable[[str], None],
    what: str,
    home: Home,
    view: View,
    dashboard: str | None,
    warnings: Iterable[str],
) -> None:
    """Say what the server serves, to whom and under which policy."""
    for warning in warnings:
        say(f"warning: {warning}")
    whom = "every user" if is_shared(home) else users.own_name()
    say(f"Serving {what} to {whom} at {home.socket}.")
    if (version := view.policies()[-1]).by != FILES:
        say(f"The policy is version {version.version}, which {version.by} has set.")
    elif version.reason:
        say(f"The policy is version {version.version}: {version.reason}.")
    if dashboard:
        say(f"Dashboard: {dashboard}")
