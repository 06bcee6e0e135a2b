"""Puts the parts together."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass

from aiohttp import web as http

from moorage.api import inputs
from moorage.engines.slurm.commands import SlurmError, require
from moorage.engines.slurm.site.steering import must_allow_steering, passed_thresholds, rate_limit
from moorage.engines.slurm.site.survey import Survey
from moorage.model.errors import EngineError, InputError
from moorage.model.queueing import DAY, MINUTE, WEEK
from moorage.model.wording import plural
from moorage.model.workload import Workload
from moorage.report.summary import cluster_size
from moorage.server import frame
from moorage.server.home import Home
from moorage.server.metrics import metrics_handler
from moorage.server.plumbing import answering
from moorage.server.routes.policy import PolicyRoutes
from moorage.server.slurm.helm import Helm
from moorage.server.slurm.outlook import Outlook
from moorage.server.slurm.past import Past
from moorage.server.slurm.policies import SlurmPolicies, fitted, overruled
from moorage.server.slurm.routes import SlurmRoutes, for_the_operator
from moorage.server.slurm.telling import doing
from moorage.server.slurm.watch import Watch
from moorage.server.store import Store
from moorage.server.tenancy import exposure, occupied

_STORE = "slurm.db"
"""Not that of local work, whose policy is another."""
_TO_LEARN_FROM = 90 * DAY


def serve(
    survey: Survey,
    site: Workload,
    files: Workload,
    home: Home,
    *,
    steer: bool,
    web: int | None,
    autopilot: bool,
    say: Callable[[str], None],
    accept_loss: bool = False,
) -> None:
    """Until SIGINT or SIGTERM. `files` is the site with the operator's files laid over it."""
    inputs.refuse_log(files, "serve")
    inputs.refuse_outages(files)
    if files.work or files.cluster != site.cluster:
        cause = "With --on slurm the files give only the policy, and these have work or nodes."
        raise InputError.of(cause, "Slurm has both.")
    if site.cluster is None:
        raise SlurmError("Slurm has no nodes.")
    if steer:
        require("sprio")
        must_allow_steering(survey)
    if autopilot and not site.policy.queue.backfills:
        raise InputError.of(
            "The autopilot takes backfilling for granted, and this cluster does none.",
            "Set SchedulerType=sched/backfill, or leave out --autopilot.",
        )
    wanted = fitted(files, site.policy)
    for warning in wanted.warnings[len(files.warnings) :]:
        say(f"warning: {warning}")
    if steer and (lost := overruled(site.policy, wanted.policy)):
        say(f"warning: Steering overrules {lost}, for which the policy has no weight.")
    if steer and (passed := passed_thresholds(survey)):
        say(f"warning: Every steered job stands above {passed}, and so may reserve nodes.")
    with (
        occupied(home) as listener,
        frame.opened_store(home.folder / _STORE, accept_loss=accept_loss) as store,
    ):
        policies = SlurmPolicies(store, site.cluster, wanted, site.policy, time.time())
        past = Past(survey, _TO_LEARN_FROM if autopilot else WEEK)
        helm = Helm(store, survey.name, rate_limit(survey))
        watch = Watch(site.cluster, lambda: policies.policy, past, helm, steers=steer, say=say)
        view = Outlook(watch, policies, store)
        server = _Server(survey, home, store, watch, view, policies, web, autopilot, say)
        asyncio.run(server.run(listener))


@dataclass
class _Server:
    survey: Survey
    home: Home
    store: Store
    watch: Watch
    view: Outlook
    policies: SlurmPolicies
    web: int | None
    autopilot: bool
    say: Callable[[str], None]

    async def run(self, listener: socket.socket) -> None:
        stop = asyncio.Event()
        frame.stop_at_signals(stop.set)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._let_go)
            removed = frame.stop_at_removal(stack, self.home, self.store.path, stop.set)
            if self.survey.has_accounting:
                await self.watch.fetch()
                _beside(stack, self.watch.keep_fetching())
            await self.watch.cycle()
            await asyncio.to_thread(self.view.rescore)
            _beside(stack, self._keep_scoring())
            _beside(stack, self._keep_checking())
            dashboard = await frame.mount(stack, self.view, self.web, autopilot=self.autopilot)
            warnings = [*exposure(self.home), *self._about_accounting()]
            warnings += filter(None, [self.store.loss])
            await stack.enter_async_context(answering(listener, self._routes(dashboard, warnings)))
            what = f"Slurm's cluster {self.survey.name} ({cluster_size(self.view.cluster)})"
            self.store.settle_loss()
            frame.greet(self.say, what, self.home, self.view, dashboard, warnings)
            self.say(doing(self.watch))
            await self.watch.run(stop)
            if removed.done():
                raise EngineError(f"{removed.result()} was removed, so the server has stopped.")

    def _routes(self, dashboard: str | None, warnings: list[str]) -> list[http.RouteDef]:
        view = self.view
        routes = [
            http.get("/metrics", metrics_handler(view)),
            *SlurmRoutes(view).routes(),
            *PolicyRoutes(view, self.policies, view.adopt, autopilot=self.autopilot).routes(),
        ]
        about = frame.about(
            self.home,
            self.store.path,
            view.now(),
            dashboard,
            lambda: warnings + view.warnings,
            lambda: self.watch.past.complete_since,
        )
        return [about, *(map(for_the_operator, routes) if self.survey.hides_jobs else routes)]

    def _about_accounting(self) -> list[str]:
        lack = (
            "This cluster has no accounting database (AccountingStorageType), so the score, fair "
            "share and the autopilot know only the jobs that this server has seen."
        )
        unknown = (
            "slurmdbd could not be asked whether it hides users' jobs (PrivateData), so until its "
            "next start this server answers only its own operator."
        )
        if not self.survey.has_accounting:
            return [lack]
        return [unknown] if self.survey.database is None else []

    async def _keep_scoring(self) -> None:
        while True:
            await asyncio.sleep(MINUTE)
            await asyncio.to_thread(self.view.rescore)

    async def _keep_checking(self) -> None:
        while self.watch.steers:
            await asyncio.sleep(MINUTE)
            await self.watch.check_steering()

    async def _let_go(self) -> None:
        try:
            count = await self.watch.helm.let_go()
        except SlurmError as error:
            remedy = "The next server in this home takes them back."
            raise SlurmError(f"Some jobs keep their site factors, as {error}\n{remedy}") from None
        if count:
            self.say(f"Stopped. Took back the site factors of {plural(count, 'job')}.")


def _beside(stack: AsyncExitStack, endless: Coroutine[None, None, None]) -> None:
    stack.callback(asyncio.create_task(endless).cancel)
