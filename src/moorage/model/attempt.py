"""One try at running something, and what became of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from moorage.model.resources import Resources
from moorage.model.work import Process


class Kind(StrEnum):
    JOB = "job"
    TASK = "task"
    SERVICE = "service"


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    LOST = "lost"

    @property
    def final(self) -> bool:
        return self not in (State.WAITING, State.HELD, State.RUNNING)


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """All that an engine needs to run a job, a task or one replica of a service once."""

    id: int
    """Unique among all attempts of one scheduler."""
    work_id: int
    """Shared by a job's retries, a workflow's tasks and a service's replicas."""
    kind: Kind
    name: str
    """`JOB`, `JOB[INDEX]`, `WORKFLOW/TASK` or `SERVICE/CONTAINER/INDEX`."""
    number: int = 1
    """1 for the first try."""
    index: int | None = None
    """The array index, or the replica's."""
    revision: int = 0
    """Of the service, as this replica runs it."""
    user: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    request: Resources
    """For each member."""
    count: int = 1
    shares: tuple[tuple[str, int], ...] = ()
    """Node names, each with the members that it takes; ranks follow this order."""
    time_limit: float | None = None
    runtime: float | None = None
    """What is expected, on these nodes."""
    process: Process | None = None

    @property
    def member_nodes(self) -> list[str]:
        """The node of each member, by rank."""
        return [node for node, members in self.shares for _ in range(members)]


@dataclass(frozen=True, slots=True)
class Submitter:
    """Who sent work to a server. It is no part of an attempt, whose record others may read."""

    uid: int
    env: Mapping[str, str]
    umask: int = 0o022


@dataclass(frozen=True, slots=True)
class Usage:
    """What an attempt really used. None for what was not measured."""

    cpu_seconds: float | None = None
    """Over all members."""
    peak_memory: int | None = None
    """Of the member that needed most."""
    throttled_seconds: float | None = None
    """How long a quota kept it from running, summed over members and cores."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """What became of an attempt. One that never started has no start and no end."""

    attempt: Attempt
    state: State
    submit: float
    eligible: float | None
    start: float | None = None
    end: float | None = None
    exit_code: int | None = None
    reason: str = ""
    """Why it did not succeed, in words."""
    log: Path | None = None
    usage: Usage = Usage()
    last: bool = True
    """False when another attempt follows."""
    lost_output: str = ""
    """What is missing from its logs and why, in words that anyone may read. Empty if nothing is."""
