"""The jobs that have ended. squeue shows each for a few minutes, and sacct fills the gaps."""

import math
import threading
from collections.abc import Iterable
from itertools import islice

from moorage.model.queue_policy import DAY, HOUR
from moorage.slurm.export import SiteExport
from moorage.slurm.jobs import SlurmJob, ended_between

Run = tuple[int, float | None]

MOST = 50_000
_OVERLAP = HOUR
"""The controller may hand an end to the accounting database late."""


def run_of(job: SlurmJob) -> Run:
    """A job that is requeued keeps its id."""
    return job.raw_id, job.start


class FinishedJobs:
    """Any thread may use it."""

    def __init__(self, survey: SiteExport, horizon: float) -> None:
        self._survey, self._horizon = survey, horizon
        self._jobs: dict[Run, SlurmJob] = {}
        self._forgotten_until = 0.0
        self._fetched: float | None = None
        self._first_look = math.inf
        self._lock = threading.Lock()

    @property
    def complete_since(self) -> float:
        """The time after which it has every job that ended."""
        unfetched = self._first_look if self._fetched is None else 0.0
        return max(self._forgotten_until, unfetched)

    def jobs(self) -> list[SlurmJob]:
        with self._lock:
            return list(self._jobs.values())

    def add(self, jobs: Iterable[SlurmJob], now: float) -> list[SlurmJob]:
        """Of those that have ended. Gives the ones that are new."""
        new = []
        with self._lock:
            self._first_look = min(self._first_look, now)
            self._forgotten_until = max(self._forgotten_until, now - self._horizon)
            for job in jobs:
                if job.end is not None and job.end > self._forgotten_until:
                    known = self._jobs.get(run_of(job))
                    new += [] if known else [job]
                    if not known or known.exit_code is None:  # Only sacct has that.
                        self._jobs[run_of(job)] = job
            self._forget()
        return new

    def fetch(self, now: float) -> list[SlurmJob]:
        """What the accounting database has that may be new, the oldest first."""
        reach = self._horizon if self._fetched is None else now - self._fetched + _OVERLAP
        reach = min(reach, self._horizon)
        found: dict[Run, SlurmJob] = {}
        latest, earliest = 0.0, min(DAY, reach)
        # A large cluster has enough in a day, and would take minutes to list all.
        while latest < reach and len(found) < MOST:
            found |= {run_of(job): job for job in ended_between(self._survey, earliest, latest)}
            latest, earliest = earliest, min(4 * earliest, reach)
        self._fetched = now
        return sorted(found.values(), key=lambda job: job.end or 0.0)

    def _forget(self) -> None:
        """Jobs come in about the order of their ends."""
        for run in list(islice(self._jobs, max(len(self._jobs) - MOST, 0))):
            self._forgotten_until = max(self._forgotten_until, self._jobs.pop(run).end or 0.0)
