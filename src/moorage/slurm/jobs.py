"""Everyone's jobs, as squeue and sacct list them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from moorage.files.diagnostics import BadValueError
from moorage.files.ranges import HostList, array_ranges
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.resources import CPU, MEMORY, MILLI, Resources
from moorage.slurm import commands
from moorage.slurm.accounting import cells
from moorage.slurm.accounting.tres import NO_NODES
from moorage.slurm.export import SiteExport

# squeue's name for each field, and sacct's.
_FIELDS = (
    *(("JobArrayID", "JobID"), ("JobID", "JobIDRaw"), ("UserName", "User")),
    *(("Account", "Account"), ("QOS", "QOS"), ("Partition", "Partition"), ("State", "State")),
    *(("SubmitTime", "Submit"), ("EligibleTime", "Eligible"), ("StartTime", "Start")),
    *(("EndTime", "End"), ("TimeLimit", "Timelimit"), ("tres-alloc", "AllocTRES")),
    *(("NodeList", "NodeList"), ("Name", "JobName")),
)
_OF_THE_QUEUE = ("Reason", "PriorityLong", "Nice")
_IN_THE_QUEUE = {
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), State.HELD),
    **dict.fromkeys(("REQUEUED", "REQUEUE_FED"), State.WAITING),
    "RESIZING": State.RUNNING,
}
"""In sacct these words end a run. In squeue the job lives on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SlurmJob:
    """A job, a task of an array, all its waiting tasks, or a part of a heterogeneous job."""

    label: str
    """As in `17`, `17_3`, `17_[4-9%2]` or `23+1`."""
    number: int
    """What its label begins with."""
    serial: int
    """Its own job id."""
    tasks: int
    name: str
    user: str
    account: str
    qos: str
    partitions: tuple[str, ...]
    """It may wait in several."""
    state: State
    word: str
    """Slurm's own for the state."""
    submit: float
    eligible: float | None
    start: float | None
    """Of one that waits, Slurm's estimate."""
    end: float | None
    time_limit: float | None
    request: Resources
    """Over all its nodes."""
    node_list: str
    exit_code: int | None = None
    reason: str = ""
    priority: int = 0
    nice: int = 0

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

    def is_in_line(self, now: float) -> bool:
        """Whether it waits for its turn, and not for a release, a time, another job or a change."""
        if self.reason == "PartitionConfig" and len(self.partitions) == 1:
            return False
        ready = self.eligible is not None and self.eligible <= now
        return self.state is State.WAITING and ready and not self.reason.startswith("Dependency")

    def has_task(self, index: int) -> bool:
        return any(index in each for each in _waiting_tasks(self.label))

    def share(self, members: int) -> Resources:
        others = tuple((name, max(total // members, 1)) for name, total in self.request.others)
        return Resources(self.request.cpu // members, self.request.memory // members, others)

    def record(self) -> Record:
        """Slurm does not list how a job lies on its nodes, so it counts as spread evenly."""
        nodes = self.nodes
        members = len(nodes) if nodes and self.cores % len(nodes) == 0 else self.cores
        each, more = divmod(members, len(nodes) or 1)
        attempt = Attempt(
            id=self.serial,
            work_id=self.serial,
            kind=Kind.JOB,
            name=self.label,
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
    """All that the controller knows, which includes what has ended in the last minutes."""
    rows = commands.squeue([*_OF_THE_QUEUE, *(name for name, _ in _FIELDS)])
    return [
        _job(rest, queued=True, reason=reason, priority=int(priority), nice=int(nice))
        for reason, priority, nice, *rest in rows
    ]


def ended_between(survey: SiteExport, earliest: float, latest: float) -> list[SlurmJob]:
    """From the accounting database. Both are seconds ago."""
    rows = survey.accounting(["ExitCode", *(name for _, name in _FIELDS)], earliest, latest)
    jobs = (_job(rest, queued=False, exit_code=code) for code, *rest in rows)
    return [job for job in jobs if job.state.final and job.end is not None]


def _job(
    row: Sequence[str],
    *,
    queued: bool,
    reason: str = "",
    priority: int = 0,
    nice: int = 0,
    exit_code: str = "",
) -> SlurmJob:
    label, serial, user, account, qos, partition, word, *times, limit, tres, nodes, name = row
    submit, eligible, start, end = (float(text) if text.isdecimal() else None for text in times)
    word, nodes = word.partition(" ")[0], "" if nodes in NO_NODES else nodes
    state = cells.STATES.get(word, State.WAITING)
    if queued:
        held = word == "PENDING" and not priority
        state = State.HELD if held else _IN_THE_QUEUE.get(word, state)
    code = cells.exit_code(exit_code) if nodes and exit_code else math.nan
    return SlurmJob(
        label=label,
        number=int(label.partition("_")[0].partition("+")[0]),
        serial=int(serial),
        tasks=sum(map(len, _waiting_tasks(label))) or 1,
        name=name,
        user=user,
        account=_text(account),
        qos=_text(qos),
        partitions=tuple(partition.split(",")),
        state=state,
        word=word,
        submit=submit or 0.0,
        eligible=eligible,
        # A job that was cancelled while it waited is given a start all the same.
        start=None if state.final and not nodes else start,
        end=end if state.final else None,
        time_limit=_time_limit(limit),
        request=_request(tres),
        node_list=nodes,
        exit_code=None if math.isnan(code) else int(code),
        reason=_text(reason),
        priority=priority,
        nice=nice,
    )


def _text(cell: str) -> str:
    return "" if cell in ("(null)", "None") else cell


def _waiting_tasks(label: str) -> tuple[range, ...]:
    """Of an array's label, as in `17_[4-9%2]`. Where Slurm has cut the list short, those before."""
    listed = label.partition("_[")[2].rstrip("]").partition("%")[0]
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
    """One odd job must not stop the watch over all, so what cannot be read is one core."""
    try:
        amounts = dict(cells.tres(tres))
    except ValueError:
        amounts = {}
    cores, memory = amounts.pop(CPU, 0) or 1, amounts.pop(MEMORY, 0)
    amounts.pop(cells.NODES, None)
    others = tuple((name, count * MILLI) for name, count in sorted(amounts.items()))
    return Resources(cores * MILLI, memory, others)
