"""An attempt that is a Slurm job, and the events that follow from what Slurm lists of it."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import floor, inf
from pathlib import Path

from moorage.local.shim.spawn import describe
from moorage.model.attempt import Attempt, Kind, State
from moorage.model.identity import PartId
from moorage.model.wording import duration, size
from moorage.scheduler.events import Delayed, Ended, Event, Ready, Refused, Started
from moorage.slurm.jobs import SlurmJob

FORGOTTEN_AFTER = 30.0
"""Seconds that a job may be in neither the queue nor accounting, which can lag."""

_NO_COMMAND, _NO_LOG = 123, 125
"""The statuses with which `job.sh` gives up before it has a log."""
_REASONS = {
    "CANCELLED": "was cancelled in Slurm",
    "TIMEOUT": "reached its time limit in Slurm",
    "DEADLINE": "missed its deadline in Slurm",
    "OUT_OF_MEMORY": "needed more memory than Slurm had given it",
    "PREEMPTED": "was preempted by Slurm",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not boot",
}


@dataclass(slots=True, eq=False)
class SlurmAttempt:
    """One attempt, from before its submission to Slurm until its end."""

    attempt: Attempt
    files: "JobFiles"
    id: str = ""
    """Slurm's id. It is empty until Slurm has accepted the job."""
    pending_end: tuple[State, str] | None = None
    """The state and the reason that it ends with, once it is to be cancelled."""
    recalled: bool = False
    """True if it is to be cancelled only while it waits. It then counts as no attempt."""
    scancel_sent: bool = False
    started: bool = False
    deadline: float = inf
    """When it passes a time limit that Slurm had to round up to whole minutes."""
    ready: bool = False
    delay: str = ""
    missing_since: float = inf

    @property
    def is_replica(self) -> bool:
        return self.attempt.kind is Kind.SERVICE

    @property
    def name(self) -> str:
        """The job name in Slurm, which the indices of an array share."""
        is_index = self.attempt.index is not None and not self.is_replica
        return self.work if is_index else self.attempt.name

    @property
    def work(self) -> str:
        """The name of its job, workflow or service."""
        return PartId.parse(self.attempt.name).work

    @property
    def array(self) -> str:
        """The id that it shares with the rest of its array."""
        return self.id.partition("_")[0]

    @property
    def is_cancelled(self) -> bool:
        return self.scancel_sent and not self.recalled

    @property
    def awaits_ready(self) -> bool:
        process = self.attempt.process
        return bool(self.started and not self.ready and process and process.ready)

    @property
    def first_log(self) -> Path:
        return self.files.log(".rank0" if self.attempt.count > 1 else "")

    def is_on_its_nodes(self, row: SlurmJob) -> bool:
        """Return whether the script has begun. Slurm calls a job running during its prolog too."""
        # While it is completing, Slurm lists only the nodes that it has not left yet.
        if row.state is State.WAITING or row.slurm_state == "COMPLETING" or not row.nodes:
            return False
        if self.started or row.state in (State.SUCCEEDED, State.FAILED, State.OUT_OF_MEMORY):
            return True
        return self.files.began() is not None or self.first_log.exists()

    def on_listed(self, row: SlurmJob, now: float, *, may_run: bool) -> Iterator[Event]:
        """Yield the events that a row implies. Until it `may_run`, a replica only holds a node."""
        self.missing_since = inf
        state = row.state
        if not self.started and may_run and self.is_on_its_nodes(row):
            yield self._begin(row, now)
        if state is State.CANCELLED and self.recalled:
            yield self.withdrawn()
        elif state.final:
            yield self._end(row)
        elif state is State.WAITING:
            why = f" ({row.reason})" if row.reason else ""
            yield from self.delayed(f"waits in Slurm as job {self.id}{why}")
        elif not may_run:
            yield from self.delayed("has its node, and waits for the rest of its service")
        elif row.slurm_state == "RUNNING":
            yield from self.delayed(f"has its nodes as job {self.id}, and Slurm is preparing them")

    def delayed(self, reason: str) -> Iterator[Delayed]:
        """Yield `Delayed` if it has not started and the reason is new."""
        if reason != self.delay and not self.started:
            self.delay = reason
            yield Delayed(self.attempt.id, self.attempt.name, reason)

    def on_missing(self, now: float) -> Iterator[Event]:
        """Handle a listing that lacks the job.

        Slurm keeps no record of an array's index that is cancelled while it waits.
        """
        self.missing_since = min(self.missing_since, now)
        if self.scancel_sent:
            yield self.withdrawn()
        elif now - self.missing_since >= FORGOTTEN_AFTER:
            lost = State.LOST, f"Slurm has no record of job {self.id}"
            yield self.ended(*self.pending_end or lost)

    def mark_cancelled(self, state: State, reason: str) -> None:
        """Have it cancelled, whether or not it runs. The first state and reason hold."""
        if not self.pending_end:
            self.pending_end, self.recalled, self.scancel_sent = (state, reason), False, False

    def withdrawn(self) -> Ended | Refused:
        """Return its last event, once Slurm no longer has it, as was asked."""
        return self.ended(*self.pending_end) if self.pending_end else Refused(self.attempt.id)

    def check(self, now: float) -> Iterator[Ready]:
        """Check readiness and the time limit, which need no call to Slurm."""
        if self.awaits_ready and self.files.note("ready") is not None:
            self.ready = True
            yield Ready(self.attempt.id)
        elif now >= self.deadline:
            limit = duration(self.attempt.time_limit or 0.0)
            self.mark_cancelled(State.TIMED_OUT, f"reached its time limit of {limit}")

    def ended(
        self, state: State, reason: str, code: int | None = None, at: float | None = None
    ) -> Ended:
        failed = self.files.note("failed") or [""]
        rank = f".rank{failed[-1] or 0}" if self.attempt.count > 1 else ""
        log = self.files.log(rank) if self.started else None
        lost = self.files.lost_output() if self.started else ""
        return Ended(
            self.attempt.id, state, code, reason, log, at=at, ran=self.started, lost_output=lost
        )

    def _begin(self, row: SlurmJob, now: float) -> Started:
        self.started = True
        if self.recalled:  # The recall has come too late.
            self.recalled = self.scancel_sent = False
        limit = self.attempt.time_limit
        if limit and limit % 60:
            self.deadline = now + limit
        start = now if self.is_replica and not row.state.final else row.start or now
        # The file's time is by another clock, so it is kept between those that Slurm gives.
        latest = row.end if row.state.final and row.end else now
        start = max(start, min(floor(self.files.began() or 0), latest))
        return Started(self.attempt.id, start, row.submit, self._shares(row.nodes))

    def _shares(self, nodes: Sequence[str]) -> tuple[tuple[str, int], ...]:
        """Count the members on each node. Until a gang has said, they count as spread evenly."""
        count, listed = self.attempt.count, self.files.note("nodes") or []
        members = listed if len(listed) == count else (nodes[r % len(nodes)] for r in range(count))
        return tuple(Counter(members).items())

    def _end(self, row: SlurmJob) -> Ended:
        if row.state is State.SUCCEEDED:
            return self.ended(row.state, "", 0, row.end)
        if self.pending_end and (self.scancel_sent or row.state is not State.FAILED):
            return self.ended(*self.pending_end, at=row.end)
        if row.state is not State.FAILED:
            return self.ended(row.state, _REASONS.get(row.slurm_state, row.slurm_state), at=row.end)
        return self.ended(State.FAILED, *self._failure(row), row.end)

    def _failure(self, row: SlurmJob) -> tuple[str, int]:
        match self.files.note("failed"):
            case [status, rank] if status.isdecimal():
                return f"rank {rank} {_describe(int(status))}", int(status)
        code = row.returncode or 0
        log = self.first_log
        if code == _NO_COMMAND and not log.exists():
            cause = "the site drops or replaces the environment that sbatch gives a job"
            return f"its command did not reach the node: {cause}", code
        if code == _NO_LOG and not log.exists():
            return f"cannot write in {log.parent}: give --logs a folder that the nodes share", code
        if code == 0:
            return f"Slurm could not launch it ({row.reason or 'None'})", 1
        return _describe(code), code if code > 0 else 128 - code


@dataclass(frozen=True, slots=True)
class JobFiles:
    """Where `job.sh` writes its logs, and its notes to the engine. Each path lacks its suffix."""

    logs: Path
    notes: Path

    def log(self, ending: str) -> Path:
        return Path(f"{self.logs}{ending}.log")

    def note(self, kind: str) -> list[str] | None:
        """Return the words of a note file, or None if there is no such file."""
        try:
            return Path(f"{self.notes}.{kind}").read_text(errors="replace").split()
        except OSError:
            return None

    def began(self) -> float | None:
        """Return when the script began on its node, if it has. That may be long after the start."""
        try:
            return Path(f"{self.notes}.began").stat().st_mtime
        except OSError:
            return None

    def lost_output(self) -> str:
        """Say what is missing from the logs."""
        losses = []
        if cut := sum(int(word) for word in self.note("cut") or () if word.isdecimal()):
            losses.append(f"{size(cut)} of its output was cut, because it reached policy.log_limit")
        if self.note("unwritten") is not None:
            losses.append("some of its output was lost, because its log could not be written")
        return ", and ".join(losses)


def _describe(status: int) -> str:
    """Word a status. `job.sh` is a shell, which gives 128 + N if signal N ends the command."""
    if status - 128 in set(signal.Signals):
        return f"{describe(status)}, as if {describe(128 - status)}"
    return describe(status)
