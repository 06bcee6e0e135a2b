"""What a server has around its routes, whatever it serves."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

from aiohttp import web

from moorage.engines.local import accounts
from moorage.server.home import Home
from moorage.server.plumbing import caller
from moorage.server.policies import FILES
from moorage.server.tenancy import is_shared
from moorage.server.view import View


def stop_at_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)


async def mount(
    stack: AsyncExitStack, view: View, port: int | None, *, autopilot: bool
) -> str | None:
    """Starts the autopilot and the dashboard, if they are wanted. Gives the dashboard's address."""
    if autopilot:
        from moorage.server.autopilot import pilot

        await stack.enter_async_context(pilot.autopilot(view))
    if port is None:
        return None
    from moorage.server.dashboard.site import dashboard

    return await stack.enter_async_context(dashboard(view, port))


def about(
    home: Home, started: float, dashboard: str | None, warnings: Callable[[], list[str]]
) -> web.RouteDef:
    fixed = {
        "pid": os.getpid(),
        "home": str(home.folder),
        "user": accounts.own_name(),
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
    for warning in warnings:
        say(f"warning: {warning}")
    whom = "every user" if is_shared(home) else accounts.own_name()
    say(f"Serving {what} to {whom} at {home.socket}.")
    if (version := view.policies()[-1]).by != FILES:
        say(f"The policy is version {version.version}, which {version.by} has set.")
    if dashboard:
        say(f"Dashboard: {dashboard}")
