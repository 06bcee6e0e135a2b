"""The cycle: ask Slurm, order what waits, and steer."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queue_policy import MINUTE
from moorage.model.wording import plural
from moorage.server.errors import StoreError
from moorage.server.slurm.finished_jobs import FinishedJobs
from moorage.server.slurm.steering import Lineup, QueueOrdering, Steering
from moorage.slurm.commands import NodeUse, SlurmError, node_use
from moorage.slurm.export import SiteExport
from moorage.slurm.jobs import SlurmJob, in_queue
from moorage.slurm.site_factors import UnsafeToSteerError, must_allow_steering

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, MINUTE
_REST = 10
"""The pause is so many times as long as the queries took, which bounds the controller's load."""
_BETWEEN_FETCHES = 10 * MINUTE


@dataclass(frozen=True)
class QueueSnapshot:
    """The cluster at one moment."""

    time: float = 0.0
    jobs: Sequence[SlurmJob] = ()
    nodes: Mapping[str, NodeUse] = field(default_factory=dict)
    lineup: Lineup = field(default_factory=lambda: Lineup({}))

    @cached_property
    def unfinished(self) -> list[SlurmJob]:
        return [job for job in self.jobs if not job.state.final]

    @cached_property
    def running(self) -> list[SlurmJob]:
        return [job for job in self.jobs if job.state is State.RUNNING and job.has_run]


class Watcher:
    def __init__(
        self,
        cluster: Cluster,
        policy: Callable[[], Policy],
        past: FinishedJobs,
        helm: Steering,
        *,
        steers: bool,
        say: Callable[[str], None],
    ) -> None:
        self.cluster, self.past, self.helm, self.steers = cluster, past, helm, steers
        self._policy, self._say = policy, say
        self._line: QueueOrdering | None = None
        self._fetched: list[SlurmJob] = []
        self._began = time.time()
        self._query_seconds = deque([0.0], maxlen=3)
        self.sight = QueueSnapshot()
        self.cycles = 0
        self.totals: Counter[State] = Counter()
        self.troubles: dict[str, str] = {}
        """What has failed when it was last tried, by what was being done."""
        self.warnings: list[str] = []
        """Those that hold until the server stops."""

    async def cycle(self) -> None:
        self.sight = sight = await asyncio.to_thread(self._look, self._policy())
        try:
            if self.steers:
                await self.helm.steer(sight.jobs, sight.lineup)
            elif count := await self.helm.let_go(in_one_cycle=True):
                self._say(f"Took back the site factors of {plural(count, 'job')} steered earlier.")
        finally:
            self.cycles += 1

    async def run(self, stop: asyncio.Event) -> None:
        """A cycle is never cut short, so nothing is still being sent when this returns."""
        while True:
            # One slow answer, as during a restart, says nothing of the controller's load.
            pause = min(max(_REST * min(self._query_seconds), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), max(pause, self.helm.pause))
                return
            try:
                await self.cycle()
                self._note("the queue", None)
            except (SlurmError, StoreError) as error:
                self._note("the queue", error)

    async def check_steering(self) -> None:
        """Stop steering for good if the site's settings have come to rule it out."""
        try:
            await asyncio.to_thread(lambda: must_allow_steering(SiteExport.take()))
        except UnsafeToSteerError as error:
            self.steers = False
            self.warnings.append(f"Steering has stopped. {' '.join(str(error).split())}")
            self._say(f"warning: {self.warnings[-1]}")
        except SlurmError:
            pass  # The cycle reports a Slurm that is away, and the next check asks again.

    async def fetch(self) -> None:
        """The next cycle takes in what the accounting database has."""
        try:
            self._fetched = [*self._fetched, *await asyncio.to_thread(self.past.fetch, time.time())]
            self._note("the history", None)
        except SlurmError as error:
            self._note("the history", error)

    async def keep_fetching(self) -> None:
        while True:
            await asyncio.sleep(_BETWEEN_FETCHES)
            await self.fetch()

    def _look(self, policy: Policy) -> QueueSnapshot:
        began = time.monotonic()
        jobs, nodes = in_queue(), node_use()
        self._query_seconds.append(time.monotonic() - began)
        # Slurm's times are whole seconds, on a clock that may be a little ahead of ours.
        now = max(time.time(), max((job.submit for job in jobs), default=-math.inf))
        fetched, self._fetched = self._fetched, []
        ended = self.past.add([*fetched, *jobs], now)
        self.totals += Counter(job.state for job in ended if (job.end or 0) >= int(self._began))
        if self._line is None or self._line.policy != policy:
            self._line, ended = QueueOrdering(self.cluster, policy), self.past.jobs()
        self._line.charge(ended)
        return QueueSnapshot(now, jobs, nodes, self._line.arrange(jobs, now))

    def _note(self, subject: str, error: Exception | None) -> None:
        if error is None:
            if self.troubles.pop(subject, None):
                self._say(f"Following {subject} again.")
            return
        trouble = f"Cannot follow {subject} just now: {' '.join(str(error).split())}"
        if subject not in self.troubles:
            self._say(f"warning: {trouble}")
        self.troubles[subject] = trouble
