"""A Slurm job as squeue and sacct list it, and the commands that list and cancel jobs.

The server that watches a cluster lists everyone's jobs. The engine lists only this user's.
"""

import math
import os
import re
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from moorage.files.diagnostics import BadValueError
from moorage.files.ranges import HostList, array_ranges
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.queue_policy import DAY, HOUR
from moorage.model.resources import CPU, MEMORY, MILLI, Resources
from moorage.slurm import commands, states
from moorage.slurm.accounting import cells
from moorage.slurm.accounting.tres import NO_NODES
from moorage.slurm.commands import NoAnswerError, SlurmError
from moorage.slurm.fetch import SiteExport

# squeue's name for each field that both commands have, and sacct's.
_FIELDS = (
    *(("JobArrayID", "JobID"), ("JobID", "JobIDRaw"), ("UserName", "User")),
    *(("Account", "Account"), ("QOS", "QOS"), ("Partition", "Partition"), ("State", "State")),
    *(("SubmitTime", "Submit"), ("EligibleTime", "Eligible"), ("StartTime", "Start")),
    *(("EndTime", "End"), ("TimeLimit", "Timelimit"), ("tres-alloc", "AllocTRES")),
    *(("NodeList", "NodeList"), ("Name", "JobName")),
)
_SQUEUE_FIELDS, _SACCT_FIELDS = zip(*_FIELDS, strict=True)
_IDS_PER_CALL = 2_000

MOST_FINISHED = 50_000
"""The most finished jobs that are remembered."""
_ACCOUNTING_LAG = HOUR
"""The controller may hand a job's end to the accounting database late."""

Run = tuple[int, float | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class SlurmJob:
    """A job, a task of an array, all its waiting tasks, or a part of a heterogeneous job."""

    id: str
    """The job as Slurm's commands name it: `17`, `17_3`, `17_[4-9%2]` or `23+1`."""
    number: int
    """The number that `id` begins with, which all parts of a job share."""
    raw_id: int
    """The number of this part alone, which sacct calls JobIDRaw."""
    tasks: int
    name: str
    user: str
    account: str
    qos: str
    partitions: tuple[str, ...]
    """A job may wait in several partitions."""
    state: State
    slurm_state: str
    """Slurm's own word for the state, such as `PENDING`."""
    submit: float
    eligible: float | None
    start: float | None
    """The start time, or Slurm's estimate of it while the job waits."""
    end: float | None
    time_limit: float | None
    request: Resources
    """The total over all the job's nodes."""
    node_list: str
    returncode: int | None = None
    """The exit status, or a signal's number negated. None if the listing does not give it."""
    reason: str = ""
    comment: str = ""
    priority: int = 0
    nice: int = 0

    @property
    def exit_code(self) -> int | None:
        """The exit status as a shell would give it. A job that never had nodes has none."""
        if self.returncode is None or not self.node_list:
            return None
        return self.returncode if self.returncode >= 0 else 128 - self.returncode

    @property
    def run(self) -> Run:
        """The key of this run. The id is not enough, since a requeued job keeps it."""
        return self.raw_id, self.start

    @property
    def partition(self) -> str:
        return self.partitions[0]

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(HostList.parse([self.node_list])) if self.node_list else ()

    @property
    def cores(self) -> int:
        return self.request.cpu // MILLI

    @property
    def has_run(self) -> bool:
        return self.start is not None and self.state not in (State.WAITING, State.HELD)

    def is_eligible(self, now: float) -> bool:
        """True if only its turn is missing, and no release, time, other job or change."""
        if self.reason == "PartitionConfig" and len(self.partitions) == 1:
            return False
        ready = self.eligible is not None and self.eligible <= now
        return self.state is State.WAITING and ready and not self.reason.startswith("Dependency")

    def has_task(self, index: int) -> bool:
        return any(index in each for each in _waiting_tasks(self.id))

    def share(self, members: int) -> Resources:
        """Return what each of so many equal members requests."""
        others = tuple((name, max(total // members, 1)) for name, total in self.request.others)
        return Resources(self.request.cpu // members, self.request.memory // members, others)

    def record(self) -> Record:
        """Convert to a record.

        Slurm does not list a job's layout, so it counts as spread evenly.
        """
        nodes = self.nodes
        members = len(nodes) if nodes and self.cores % len(nodes) == 0 else self.cores
        each, more = divmod(members, len(nodes) or 1)
        attempt = Attempt(
            id=self.raw_id,
            work_id=self.raw_id,
            kind=Kind.JOB,
            name=self.id,
            user=self.user,
            partition=self.partition,
            account=self.account,
            qos=self.qos,
            request=self.share(members),
            count=members,
            shares=tuple((node, each + (place < more)) for place, node in enumerate(nodes)),
            time_limit=self.time_limit,
        )
        start = self.start if self.has_run else None
        latest = math.inf if start is None else start
        submit = min(self.submit, latest)
        return Record(
            attempt=attempt,
            state=self.state,
            submit=submit,
            eligible=min(max(self.eligible or submit, submit), latest),
            start=start,
            end=self.end if self.has_run else None,
            exit_code=self.exit_code,
        )


def in_queue() -> list[SlurmJob]:
    """List every job that the controller knows, including those that ended minutes ago."""
    rows = commands.squeue(["Reason", "PriorityLong", "Nice", *_SQUEUE_FIELDS])
    return [
        _job(rest, states.OF_JOB, reason=reason, priority=int(priority), nice=int(nice))
        for reason, priority, nice, *rest in rows
    ]


def ended_between(site: SiteExport, earliest: float, latest: float) -> list[SlurmJob]:
    """List everyone's finished runs from accounting. Both times are in seconds ago."""
    rows = site.accounting(["ExitCode", *_SACCT_FIELDS], earliest, latest)
    jobs = (_job(rest, states.OF_RUN, status=status) for status, *rest in rows)
    return [job for job in jobs if job.state.final and job.end is not None]


def own_in_queue() -> dict[str, SlurmJob]:
    """List this user's jobs by id, with each task of an array by itself."""
    rows = commands.squeue(["exit_code", "Reason", "Comment", *_SQUEUE_FIELDS], "--me", "--array")
    jobs = (
        _job(rest, states.OF_ATTEMPT, status=status, reason=reason, comment=comment)
        for status, reason, comment, *rest in rows
    )
    return {job.id: job for job in jobs}


def own_in_accounting(ids: Collection[str]) -> dict[str, SlurmJob]:
    """Look up this user's jobs by id. The answer is empty if there is no database to ask."""
    jobs: list[SlurmJob] = []
    try:
        for batch in _batches({job.partition("_")[0] for job in ids}):
            options = f"--user={os.getuid()}", f"--jobs={','.join(batch)}"
            rows = commands.sacct(["ExitCode", *_SACCT_FIELDS], *options)
            jobs += (_job(rest, states.OF_ATTEMPT, status=status) for status, *rest in rows)
    except SlurmError:
        return {}
    return {job.id: job for job in jobs}


def cancel(ids: Collection[str], *, if_waiting: bool = False) -> None:
    """Cancel jobs. It is no error if one has ended already."""
    for batch in _batches(ids):
        try:
            commands.call("scancel", *(["--state=PENDING"] if if_waiting else []), *batch)
        except NoAnswerError:
            raise
        except SlurmError as error:
            if not re.search(r"already complet|invalid job id", error.said, re.IGNORECASE):
                raise


def task_id(job: str, index: int | None) -> str:
    """Return the id of one task of an array, or of the job itself if there is no index."""
    return job if index is None else f"{job}_{index}"


def _batches(ids: Collection[str]) -> list[list[str]]:
    ordered = sorted(ids)
    return [ordered[at : at + _IDS_PER_CALL] for at in range(0, len(ordered), _IDS_PER_CALL)]


def _job(
    row: Sequence[str],
    meanings: Mapping[str, State],
    *,
    status: str = "",
    reason: str = "",
    comment: str = "",
    priority: int | None = None,
    nice: int = 0,
) -> SlurmJob:
    job_id, raw_id, user, account, qos, partition, word, *times, limit, tres, nodes, name = row
    submit, eligible, start, end = (float(text) if text.isdecimal() else None for text in times)
    word, nodes = word.partition(" ")[0], "" if nodes in NO_NODES else nodes
    state = State.HELD if word == "PENDING" and priority == 0 else meanings.get(word, State.WAITING)
    return SlurmJob(
        id=job_id,
        number=int(job_id.partition("_")[0].partition("+")[0]),
        raw_id=int(raw_id),
        tasks=sum(map(len, _waiting_tasks(job_id))) or 1,
        name=name,
        user=user,
        account=_text(account),
        qos=_text(qos),
        partitions=tuple(partition.split(",")),
        state=state,
        slurm_state=word,
        submit=submit or 0.0,
        eligible=eligible,
        # A job that was cancelled while it waited is given a start all the same.
        start=None if state.final and not nodes else start,
        end=end if state.final else None,
        time_limit=_time_limit(limit),
        request=_request(tres),
        node_list=nodes,
        returncode=_returncode(status),
        reason=_text(reason),
        comment=comment,
        priority=priority or 0,
        nice=nice,
    )


@lru_cache(maxsize=1024)
def _returncode(text: str) -> int | None:
    """Parse `CODE:SIGNAL`, or the status that `wait` gave, as older releases of squeue print it."""
    if both := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        return -int(both[2]) or int(both[1])
    if not text.isdecimal():
        return None
    return -(int(text) & 0x7F) or int(text) >> 8 & 0xFF


def _text(cell: str) -> str:
    return "" if cell in ("(null)", "None") else cell


def _waiting_tasks(job_id: str) -> tuple[range, ...]:
    """Parse the indices in `17_[4-9%2]`. If Slurm cut the list short, return what is left."""
    listed = job_id.partition("_[")[2].rstrip("]").partition("%")[0]
    if "..." in listed:
        listed = listed.rpartition(",")[0]
    try:
        return array_ranges([listed]) if listed else ()
    except BadValueError:
        return ()


@lru_cache(maxsize=1024)
def _time_limit(text: str) -> float | None:
    try:
        seconds = cells.time_limit(text)
    except ValueError:
        return None
    return None if math.isnan(seconds) else seconds


@lru_cache(maxsize=4096)
def _request(tres: str) -> Resources:
    """Parse a job's TRES. An unreadable one counts as one core, so it cannot stop a listing."""
    try:
        amounts = dict(cells.tres(tres))
    except ValueError:
        amounts = {}
    cores, memory = amounts.pop(CPU, 0) or 1, amounts.pop(MEMORY, 0)
    amounts.pop(cells.NODES, None)
    others = tuple((name, count * MILLI) for name, count in sorted(amounts.items()))
    return Resources(cores * MILLI, memory, others)


class FinishedJobs:
    """The jobs that have ended lately. Any thread may use it.

    squeue shows each for a few minutes, and sacct fills the gaps.
    """

    def __init__(self, site: SiteExport, horizon: float) -> None:
        self._site, self._horizon = site, horizon
        self._jobs: dict[Run, SlurmJob] = {}
        self._forgotten_until = 0.0
        self._fetched: float | None = None
        self._first_poll = math.inf
        self._lock = threading.Lock()

    @property
    def complete_since(self) -> float:
        """The time after which every job that ended is known."""
        unfetched = self._first_poll if self._fetched is None else 0.0
        return max(self._forgotten_until, unfetched)

    def jobs(self) -> list[SlurmJob]:
        with self._lock:
            return list(self._jobs.values())

    def add(self, jobs: Iterable[SlurmJob], now: float) -> list[SlurmJob]:
        """Remember those of the jobs that have ended, and return the ones that are new."""
        new = []
        with self._lock:
            self._first_poll = min(self._first_poll, now)
            self._forgotten_until = max(self._forgotten_until, now - self._horizon)
            for job in jobs:
                if job.end is not None and job.end > self._forgotten_until:
                    known = self._jobs.get(job.run)
                    new += [] if known else [job]
                    if not known or known.exit_code is None:  # Only sacct has that.
                        self._jobs[job.run] = job
            self._forget()
        return new

    def fetch(self, now: float) -> list[SlurmJob]:
        """Return what the accounting database has that may be new, the oldest first."""
        reach = self._horizon if self._fetched is None else now - self._fetched + _ACCOUNTING_LAG
        reach = min(reach, self._horizon)
        found: dict[Run, SlurmJob] = {}
        latest, earliest = 0.0, min(DAY, reach)
        # A large cluster has enough in a day, and would take minutes to list all.
        while latest < reach and len(found) < MOST_FINISHED:
            found |= {job.run: job for job in ended_between(self._site, earliest, latest)}
            latest, earliest = earliest, min(4 * earliest, reach)
        self._fetched = now
        return sorted(found.values(), key=lambda job: job.end or 0.0)

    def _forget(self) -> None:
        """Drop the oldest jobs. They were added in about the order of their ends."""
        for run in list(islice(self._jobs, max(len(self._jobs) - MOST_FINISHED, 0))):
            self._forgotten_until = max(self._forgotten_until, self._jobs.pop(run).end or 0.0)
