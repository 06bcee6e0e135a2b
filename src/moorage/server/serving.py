"""`moorage serve`: puts the parts of the server together."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

from aiohttp import web as http

from moorage.api import inputs
from moorage.engines.local import accounts
from moorage.engines.local.lasting import LastingLocalEngine
from moorage.model.errors import InputError
from moorage.model.wording import plural
from moorage.model.workload import Workload
from moorage.report.summary import cluster_size
from moorage.server.core import Core, Site
from moorage.server.driver import Driver
from moorage.server.errands import Errands
from moorage.server.home import Home
from moorage.server.metrics import metrics_handler
from moorage.server.overview import Overview
from moorage.server.plumbing import answering, caller
from moorage.server.policies import FILES
from moorage.server.refusals import StoreError
from moorage.server.routes.asking import Asking
from moorage.server.routes.changing import Changing
from moorage.server.routes.logs import Logs
from moorage.server.routes.policy import PolicyRoutes
from moorage.server.solving import Searches
from moorage.server.store import Store
from moorage.server.tenancy import exposure, is_shared, occupied


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def serve(
    files: Workload,
    home: Home,
    *,
    web: int | None = None,
    autopilot: bool = False,
    placer: str = "search",
    planner: str = "search",
    objective: str = "makespan",
    search_time: float = 5.0,
    steps: int | None = None,
    seed: int = 0,
    say: Callable[[str], None] = _to_stderr,
) -> None:
    """Until SIGINT or SIGTERM. Work runs on after that, and the next server finds it again."""
    if files.work:
        raise InputError.of(
            "The files of a server give the cluster and the policy, and these have work.",
            "Hand that to `moorage submit`.",
            files.work[0].origin,
        )
    inputs.refuse_log(files, "serve")
    inputs.refuse_outages(files)
    inputs.check_placer(placer, real=True)
    inputs.check_planner(planner)
    site = Site(inputs.cluster_of(files), files, inputs.objective_of(objective))
    searches = Searches(placer, planner, inputs.budget_of(search_time, steps, seed))
    server = _Server(home, site, searches, web, autopilot, say)
    with occupied(home) as listener, closing(Store(home.store)) as store:
        try:
            asyncio.run(server.run(listener, store))
        except StoreError as error:
            raise InputError.of(str(error), "Make room on its disk.") from None


@dataclass
class _Server:
    home: Home
    site: Site
    searches: Searches
    web: int | None
    autopilot: bool
    say: Callable[[str], None]

    async def run(self, listener: socket.socket, store: Store) -> None:
        async with AsyncExitStack() as stack:
            cluster, cpu = self.site.cluster, self.site.files.policy.cpu
            engine = LastingLocalEngine(cluster, self.home.folder, self.home.logs, cpu=cpu)
            driver = Driver(store, stack.enter_context(engine), self.site, self.searches)
            _stop_at_signals(driver)
            core = driver.core
            core.restore()
            warnings = [*filter(None, [engine.enforcement.warning]), *engine.warnings]
            warnings += exposure(self.home)
            dashboard = await self._mount_extras(stack, Overview(core))
            errands = Errands()
            stack.push_async_callback(errands.close)
            routes = [
                self._about(core, dashboard, warnings),
                http.get("/metrics", metrics_handler(Overview(core))),
                *Asking(core, errands).routes(),
                *Logs(core).routes(),
                *Changing(core, self.searches, errands).routes(),
                *PolicyRoutes(core, autopilot=self.autopilot).routes(),
            ]
            await stack.enter_async_context(answering(listener, routes))
            self._greet(core, dashboard, warnings)
            await driver.run()
            if running := len(core.roster.running):
                self.say(
                    f"Stopped. Left running, for the next server: {plural(running, 'attempt')}."
                )

    async def _mount_extras(self, stack: AsyncExitStack, view: Overview) -> str | None:
        """Gives the dashboard's address."""
        if self.autopilot:
            from moorage.server.autopilot.pilot import autopilot

            await stack.enter_async_context(autopilot(view))
        if self.web is None:
            return None
        from moorage.server.dashboard.site import dashboard

        return await stack.enter_async_context(dashboard(view, self.web))

    def _about(self, core: Core, dashboard: str | None, warnings: list[str]) -> http.RouteDef:
        about = {
            "pid": os.getpid(),
            "home": str(self.home.folder),
            "user": accounts.own_name(),
            "shared": is_shared(self.home),
            "started": core.engine.now(),
        }

        async def describe(request: http.Request) -> http.Response:
            who = caller(request)
            now = {
                "you": who.name,
                "operator": who.operator,
                "dashboard": dashboard if who.operator else None,
                "warnings": [*warnings, *filter(None, [core.trouble])],
            }
            return http.json_response(about | now)

        return http.get("/v1/server", describe)

    def _greet(self, core: Core, dashboard: str | None, warnings: list[str]) -> None:
        for warning in warnings:
            self.say(f"warning: {warning}")
        whom = "every user" if is_shared(self.home) else accounts.own_name()
        self.say(f"Serving {cluster_size(self.site.cluster)} to {whom} at {self.home.socket}.")
        if (version := core.policies.current).by != FILES:
            self.say(f"The policy is version {version.version}, which {version.by} has set.")
        if dashboard:
            self.say(f"Dashboard: {dashboard}")


def _stop_at_signals(driver: Driver) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, driver.stop)
