"""`moorage serve`: puts the parts of the server together."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial

from aiohttp import web as http

from moorage.api import inputs, searching
from moorage.engines.local.lasting import LastingLocalEngine
from moorage.model.errors import InputError
from moorage.model.wording import plural
from moorage.model.workload import Workload
from moorage.report.summary import cluster_size
from moorage.server import frame, orders
from moorage.server.core import Site
from moorage.server.driver import Driver
from moorage.server.errands import Errands
from moorage.server.home import Home
from moorage.server.metrics import metrics_handler
from moorage.server.overview import Overview
from moorage.server.plumbing import answering
from moorage.server.refusals import StoreError
from moorage.server.routes.asking import Asking
from moorage.server.routes.changing import Changing
from moorage.server.routes.logs import Logs
from moorage.server.routes.policy import PolicyRoutes
from moorage.server.solving import Searches
from moorage.server.store import Store
from moorage.server.tenancy import exposure, occupied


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
    searching.check_placer(placer, real=True)
    searching.check_planner(planner)
    site = Site(inputs.cluster_of(files), files, searching.objective_of(objective))
    searches = Searches(placer, planner, searching.budget_of(search_time, steps, seed))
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
            frame.stop_at_signals(driver.stop)
            core = driver.core
            if unfinished := store.count_unfinished():
                self.say(f"Reading the queue: {plural(unfinished, 'item')}.")
            core.restore()
            warnings = [*filter(None, [engine.enforcement.warning]), *engine.warnings]
            warnings += exposure(self.home)
            view = Overview(core)
            dashboard = await frame.mount(stack, view, self.web, autopilot=self.autopilot)
            errands = Errands()
            stack.push_async_callback(errands.close)
            routes = [
                frame.about(
                    self.home,
                    view.now(),
                    dashboard,
                    lambda: [*warnings, *filter(None, [core.trouble])],
                ),
                http.get("/metrics", metrics_handler(view)),
                *Asking(core, errands).routes(),
                *Logs(core).routes(),
                *Changing(core, self.searches, errands).routes(),
                *PolicyRoutes(
                    view, core.policies, partial(orders.set_policy, core), autopilot=self.autopilot
                ).routes(),
            ]
            await stack.enter_async_context(answering(listener, routes))
            frame.greet(self.say, cluster_size(cluster), self.home, view, dashboard, warnings)
            await driver.run()
            if running := len(core.roster.running):
                self.say(
                    f"Stopped. Left running, for the next server: {plural(running, 'attempt')}."
                )
