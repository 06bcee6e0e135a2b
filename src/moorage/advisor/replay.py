"""Replays parts of a log under candidate policies, on a pool of threads."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np

from moorage.batch.logged_jobs import LoggedJobs
from moorage.batch.replay import starts
from moorage.metrics.scorecard import Scorer
from moorage.model.advice import Span
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History, Mask
from moorage.model.outcome import Scorecard
from moorage.model.policy import WIDE, Policy
from moorage.model.queue_policy import QueuePolicy
from moorage.model.resources import CPU
from moorage.search.budget import Meter

_MOST_THREADS = 8
_WARM_UP = 0.25
"""The earlier jobs that are replayed for each job that counts. They fill the cluster, and give fair
share a past."""

Item = TypeVar("Item")
Result = TypeVar("Result")
Check = Callable[[], None]


@dataclass(frozen=True)
class Site:
    """The log, its cluster and its policy: everything that the candidates have in common."""

    jobs: LoggedJobs
    cluster: Cluster
    policy: Policy

    @cached_property
    def capacity(self) -> Mapping[str, int]:
        return self.cluster.totals()

    def card(self, history: History) -> Scorecard:
        """Score from the first submission on, since the first start depends on the policy."""
        return Scorer.of(history, self.capacity, self.policy.scoring).card()


class Period:
    """Consecutive jobs of a trace, which are judged together."""

    def __init__(self, jobs: LoggedJobs, first: int, last: int, cores: int) -> None:
        self._at = slice(first, last)
        self._runtime = jobs.runtime[self._at]
        self.recorded = replace(jobs.rows.select(np.arange(first, last)), cluster_cpu=cores)
        self.wide: Mask = WIDE.rows_of(self.recorded, cores)
        arrivals = self.recorded.eligible
        self.span = Span(float(arrivals[0]), float(arrivals[-1]), last - first)

    def replayed(self, starts_of_trace: Floats) -> History:
        start = starts_of_trace[self._at]
        return replace(self.recorded, start=start, end=start + self._runtime, runtime=self._runtime)


class Trace:
    """The jobs from `first` to before `last`, which are replayed together without later jobs."""

    def __init__(self, site: Site, first: int, last: int, periods: int = 1) -> None:
        lead = min(first, round(_WARM_UP * (last - first)))
        self.site = site
        self._jobs = site.jobs.select(np.arange(first - lead, last))
        edges = np.linspace(lead, lead + last - first, periods + 1).astype(int).tolist()
        self.periods = [Period(self._jobs, a, b, site.capacity[CPU]) for a, b in pairwise(edges)]

    def replay(self, queue: QueuePolicy, check: Check) -> list[History]:
        """Return each period under this policy. `check` is called often, and may raise to stop."""
        policy = replace(self.site.policy, queue=queue)
        start = starts(self._jobs, self.site.cluster, policy, check=check)
        return [period.replayed(start) for period in self.periods]


def waits(history: History) -> Floats:
    return history.start - history.eligible


class _AbandonedError(Exception):
    pass


class ReplayPool:
    """Runs replays in parallel, and abandons them at a deadline or at Ctrl-C.

    Threads are enough, because a replay releases the GIL.
    """

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.size = min(cores or 1, _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self.size, "moorage-advise")
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)

    def map(
        self, work: Callable[[Item, Check], Result], items: Iterable[Item], meter: Meter
    ) -> list[Result | None]:
        """Return the results in order, with None for those not done when the meter ran out."""

        def check() -> None:
            if self._closed.is_set() or not meter.steps_left:
                raise _AbandonedError

        def attempt(item: Item) -> Result | None:
            try:
                check()
                return work(item, check)
            except _AbandonedError:
                return None

        return list(self._threads.map(attempt, items))
