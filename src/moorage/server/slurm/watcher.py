"""Polls Slurm in cycles: lists the jobs, ranks those that wait, and steers."""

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
from moorage.server.slurm.steering import Steering
from moorage.slurm.commands import NodeUse, SlurmError, node_use
from moorage.slurm.fetch import SiteExport
from moorage.slurm.jobs import FinishedJobs, SlurmJob, in_queue
from moorage.slurm.ordering import QueueOrdering, Ranking
from moorage.slurm.site_factors import UnsafeToSteerError, check_steerable

_SHORTEST_PAUSE, _LONGEST_PAUSE = 2.0, MINUTE
_PAUSE_FACTOR = 10
"""The pause is so many times as long as the queries took, which bounds the controller's load."""
_FETCH_INTERVAL = 10 * MINUTE


@dataclass(frozen=True)
class QueueSnapshot:
    """The cluster at one moment."""

    time: float = 0.0
    jobs: Sequence[SlurmJob] = ()
    nodes: Mapping[str, NodeUse] = field(default_factory=dict)
    ranking: Ranking = field(default_factory=lambda: Ranking({}))

    @cached_property
    def unfinished(self) -> list[SlurmJob]:
        return [job for job in self.jobs if not job.state.final]

    @cached_property
    def running(self) -> list[SlurmJob]:
        return [job for job in self.jobs if job.state is State.RUNNING and job.has_run]


class Watcher:
    """Keeps a current snapshot of Slurm's queue, and steers the queue if asked to."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Callable[[], Policy],
        finished: FinishedJobs,
        steering: Steering,
        *,
        steers: bool,
        say: Callable[[str], None],
    ) -> None:
        self.cluster, self.finished = cluster, finished
        self.steering, self.steers = steering, steers
        self._policy, self._say = policy, say
        self._ordering: QueueOrdering | None = None
        self._fetched: list[SlurmJob] = []
        self._began = time.time()
        self._query_seconds = deque([0.0], maxlen=3)
        self.snapshot = QueueSnapshot()
        self.totals: Counter[State] = Counter()
        self.errors: dict[str, str] = {}
        """The error of each kind of query that failed the last time."""
        self.warnings: list[str] = []
        """The warnings that hold until the server stops."""

    async def cycle(self) -> None:
        self.snapshot = snapshot = await asyncio.to_thread(self._poll, self._policy())
        if self.steers:
            await self.steering.steer(snapshot.jobs, snapshot.ranking)
        elif count := await self.steering.release(in_one_cycle=True):
            self._say(f"Took back the site factors of {plural(count, 'job')} steered earlier.")

    async def run(self, stop: asyncio.Event) -> None:
        """Run cycles until `stop`. None is cut short, so nothing is in flight on return."""
        while True:
            # One slow answer, as during a restart, says nothing of the controller's load.
            pause = min(
                max(_PAUSE_FACTOR * min(self._query_seconds), _SHORTEST_PAUSE), _LONGEST_PAUSE
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), max(pause, self.steering.pause))
                return
            try:
                await self.cycle()
                self._note_outcome("the queue", None)
            except (SlurmError, StoreError) as error:
                self._note_outcome("the queue", error)

    async def check_steering(self) -> None:
        """Stop steering for good if the site's settings have come to rule it out."""
        try:
            await asyncio.to_thread(lambda: check_steerable(SiteExport.take()))
        except UnsafeToSteerError as error:
            self.steers = False
            self.warnings.append(f"Steering has stopped. {' '.join(str(error).split())}")
            self._say(f"warning: {self.warnings[-1]}")
        except SlurmError:
            pass  # The cycle reports a Slurm that is away, and the next check asks again.

    async def fetch(self) -> None:
        """Query the accounting database. The next cycle takes in the answer."""
        try:
            fetched = await asyncio.to_thread(self.finished.fetch, time.time())
            self._fetched = [*self._fetched, *fetched]
            self._note_outcome("the history", None)
        except SlurmError as error:
            self._note_outcome("the history", error)

    async def keep_fetching(self) -> None:
        while True:
            await asyncio.sleep(_FETCH_INTERVAL)
            await self.fetch()

    def _poll(self, policy: Policy) -> QueueSnapshot:
        began = time.monotonic()
        jobs, nodes = in_queue(), node_use()
        self._query_seconds.append(time.monotonic() - began)
        # Slurm's times are whole seconds, on a clock that may be a little ahead of ours.
        now = max(time.time(), max((job.submit for job in jobs), default=-math.inf))
        fetched, self._fetched = self._fetched, []
        ended = self.finished.add([*fetched, *jobs], now)
        self.totals += Counter(job.state for job in ended if (job.end or 0) >= int(self._began))
        if self._ordering is None or self._ordering.policy != policy:
            self._ordering, ended = QueueOrdering(self.cluster, policy), self.finished.jobs()
        self._ordering.charge(ended)
        return QueueSnapshot(now, jobs, nodes, self._ordering.rank(jobs, now))

    def _note_outcome(self, subject: str, error: Exception | None) -> None:
        if error is None:
            if self.errors.pop(subject, None):
                self._say(f"Following {subject} again.")
            return
        message = f"Cannot follow {subject} just now: {' '.join(str(error).split())}"
        if subject not in self.errors:
            self._say(f"warning: {message}")
        self.errors[subject] = message
