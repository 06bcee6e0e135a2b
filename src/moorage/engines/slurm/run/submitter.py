"""Hands jobs to Slurm, each exactly once, however sbatch fails."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from moorage.engines.slurm.commands import NoAnswerError, SlurmError
from moorage.engines.slurm.run import polling
from moorage.engines.slurm.run.job import Files, Job
from moorage.engines.slurm.run.leftovers import jobs_by_token
from moorage.engines.slurm.run.polling import Row, part_id
from moorage.engines.slurm.run.request import Request, Terms
from moorage.engines.slurm.run.roster import Entry, Roster
from moorage.model.attempt import State
from moorage.model.resumption import Fingerprint
from moorage.scheduler.events import Event

_TOO_MANY = re.compile(r"(Max|Grp)SubmitJob", re.IGNORECASE)
_RETRYING = re.compile(r", (sleeping and )?retrying")
"""When the queue is full (MaxJobCount), sbatch says this and tries for two more minutes."""
_LARGEST_ARRAY = 1_000
"""Each index adds a variable to the environment of all."""
_PAUSE_AT_LIMIT = 60.0
"""Unless one of the run's own jobs ends sooner."""


class Refusal(NamedTuple):
    """A job that Slurm did not take because of a limit, with Slurm's words and the time."""

    job: Job
    said: str
    at: float


class Submitter:
    def __init__(
        self, run: str, terms: Terms, roster: Roster, fingerprints: Mapping[str, Fingerprint]
    ) -> None:
        self.unsure: Request | None = None
        """sbatch gave no answer to it. Nothing more is sent until the queue has been read."""
        self.paused_until = 0.0
        self.refusal: Refusal | None = None
        """The limit that the last submission met, if it did."""
        self._full = ""
        """sbatch's words, if it was ended over the unsure request because the queue was full."""
        self._terms, self._roster, self._fingerprints = terms, roster, fingerprints
        self._tokens = (f"moorage-{run}-{serial}" for serial in count(1))
        self._given_up: set[str] = set()
        self._waiting: dict[Job, None] = {}
        self._in_order = True
        self._most = max(terms.array_size, 1)

    def is_due(self, now: float, *, replicas_only: bool) -> bool:
        if not self._waiting or self.unsure or now < self.paused_until:
            return False
        return self._first().is_replica or not replicas_only

    def add(self, job: Job) -> None:
        self._waiting[job] = None
        self._in_order = False

    def adopt(self, job: Job, entry: Entry) -> None:
        job.id, job.files = (
            part_id(entry.job, entry.index),
            Files(*map(Path, (entry.logs, entry.notes))),
        )
        self._roster.note([entry])

    def withdraw(self, job: Job) -> bool:
        """Whether Slurm is sure not to have it."""
        return self._waiting.pop(job, True) is None

    def submit_next(self, now: float, in_a_hurry: Callable[[], bool]) -> Iterator[Event]:
        """One job, or as much of an array as goes into one of Slurm's."""
        request = self.unsure = self._next_request()
        self.refusal, self._full = None, ""
        self._note(request, "")

        def give_up(said: str) -> bool:
            return in_a_hurry() or bool(_RETRYING.search(said))

        try:
            self._accept(request, request.submit(self._terms, give_up))
        except NoAnswerError as error:
            # It stays unsure, since sbatch may have tried again before it was ended.
            if _RETRYING.search(error.said):
                self._full = f"{_RETRYING.sub('', error.said)}, as at MaxJobCount"
            elif not in_a_hurry():
                raise
        except SlurmError as error:
            self.unsure = None
            if _TOO_MANY.search(error.said):
                yield from self._put_off(request, error.said, now)
            else:
                reason = f"Slurm refused it: {error.said}"
                yield from (job.ended(State.FAILED, reason) for job in request.parts.values())

    def settle(self, rows: Mapping[str, Row], now: float) -> Iterator[Event]:
        """With the queue as it is after the last call of sbatch."""
        if request := self.unsure:
            if job := jobs_by_token(rows).get(request.token):
                self._accept(request, job)
            else:
                self._given_up.add(request.token)
                if self._full:
                    yield from self._put_off(request, self._full, now)
                else:
                    self._put_back(request)
        # A busy controller can take a job long after sbatch has stopped waiting.
        late = [row for row in rows.values() if row.comment in self._given_up]
        polling.cancel([row.id for row in late if not row.state.final])

    def _first(self) -> Job:
        """Replicas have no nice value, and go before all else."""
        if not self._in_order:
            nice = self._terms.nice
            self._waiting = dict.fromkeys(sorted(self._waiting, key=lambda j: nice.get(j.name, -1)))
            self._in_order = True
        return next(iter(self._waiting))

    def _next_request(self) -> Request:
        first = self._first()
        parts: Mapping[int | None, Job] = {None: first}
        if first.name != first.attempt.name and self._terms.array_size:
            parts = self._array_of(first)
        for job in parts.values():
            del self._waiting[job]
        return Request(parts, next(self._tokens))

    def _array_of(self, first: Job) -> dict[int | None, Job]:
        """Its indices are the job's own, if Slurm allows such numbers."""
        alike = (first.name, first.attempt.number)
        row = takewhile(lambda job: (job.name, job.attempt.number) == alike, self._waiting)
        jobs = list(islice(row, min(self._most, _LARGEST_ARRAY)))
        own = all(0 <= (job.attempt.index or 0) < self._terms.array_size for job in jobs)
        return {job.attempt.index if own else place: job for place, job in enumerate(jobs)}

    def _accept(self, request: Request, job: str) -> None:
        for index, part in request.parts.items():
            part.id = part_id(job, index)
        self.unsure = None
        self._note(request, job)

    def _put_off(self, request: Request, said: str, now: float) -> Iterator[Event]:
        """At a limit on submissions: try half as many, or wait if it was one."""
        self._put_back(request)
        if len(request.parts) > 1:
            self._most = len(request.parts) // 2
        else:
            self.paused_until, self._most = now + _PAUSE_AT_LIMIT, max(self._terms.array_size, 1)
            self.refusal = Refusal(request.first, said, now)
            yield from request.first.wait(f"waits for Slurm to take more jobs ({said})")

    def _put_back(self, request: Request) -> None:
        self._waiting = dict.fromkeys(request.parts.values()) | self._waiting
        self.unsure = None

    def _note(self, request: Request, job: str) -> None:
        self._roster.note(
            Entry(
                name=part.attempt.name,
                fingerprint=self._fingerprints.get(part.attempt.name),
                token=request.token,
                index=index,
                job=job,
                logs=str(part.files.logs),
                notes=str(part.files.notes),
            )
            for index, part in request.parts.items()
        )
