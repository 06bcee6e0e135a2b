"""Asks Slurm about all of this user's jobs at once, and cancels some of them."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, starmap

from moorage.engines.slurm import listing
from moorage.engines.slurm.commands import NoAnswerError, SlurmError, call
from moorage.formats.ranges import HostList
from moorage.formats.slurm.accounting.cells import STATES
from moorage.formats.slurm.accounting.holdings import NO_NODES
from moorage.model.attempt import State

_OF_SQUEUE = (
    *("ArrayJobID", "ArrayTaskID", "State", "exit_code", "SubmitTime", "StartTime", "EndTime"),
    *("NodeList", "Reason", "Comment", "Account", "QOS", "Partition"),
)
_OF_SACCT = ("JobID", "State", "ExitCode", "Submit", "Start", "End", "NodeList")
_IDS_IN_A_CALL = 2_000
# Unlike accounting, the queue shows these of a job that will be started again.
_STATES = STATES | dict.fromkeys(
    ("REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESIZING", "CONFIGURING"), State.WAITING
)


@dataclass(frozen=True, slots=True)
class Row:
    """A job, or one index of an array."""

    id: str
    word: str
    """Slurm's, for its state."""
    exit_code: int
    """Negative for a signal."""
    submit: float | None
    start: float | None
    end: float | None
    node_list: str
    reason: str = ""
    comment: str = ""
    account: str = ""
    qos: str = ""
    partition: str = ""

    @property
    def state(self) -> State:
        return State.LOST if self.word == "PREEMPTED" else _STATES.get(self.word, State.WAITING)

    @property
    def nodes(self) -> list[str]:
        return [] if self.node_list in ("", *NO_NODES) else list(HostList.parse([self.node_list]))


def part_id(job: str, index: int | None) -> str:
    return job if index is None else f"{job}_{index}"


def in_queue() -> dict[str, Row]:
    rows = (
        _row(part_id(job, int(index) if index.isdecimal() else None), *rest)
        for job, index, *rest in listing.squeue(_OF_SQUEUE, "--me", "--array")
    )
    return {row.id: row for row in rows}


def in_accounting(ids: Collection[str]) -> dict[str, Row]:
    """Nothing, if there is no database to ask."""
    rows: list[Row] = []
    try:
        for some in _portions({job.partition("_")[0] for job in ids}):
            options = f"--user={os.getuid()}", f"--jobs={','.join(some)}"
            rows += starmap(_row, listing.sacct(_OF_SACCT, *options))
    except SlurmError:
        return {}
    return {row.id: row for row in rows}


def cancel(ids: Collection[str], *, if_waiting: bool = False) -> None:
    for some in _portions(ids):
        try:
            call("scancel", *(["--state=PENDING"] if if_waiting else []), *some)
        except NoAnswerError:
            raise
        except SlurmError as error:
            if not re.search(r"already complet|invalid job id", error.said, re.IGNORECASE):
                raise


def _portions(ids: Collection[str]) -> list[list[str]]:
    rest = iter(sorted(ids))
    return list(iter(lambda: list(islice(rest, _IDS_IN_A_CALL)), []))


def _row(job: str, state: str, status: str, *rest: str) -> Row:
    submit, start, end = (float(time) if time.isdecimal() else None for time in rest[:3])
    return Row(job, state.partition(" ")[0], _exit_code(status), submit, start, end, *rest[3:])


def _exit_code(text: str) -> int:
    """Of `CODE:SIGNAL`, or of the status that `wait` gave, as older releases of squeue print it."""
    if both := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        return -int(both[2]) or int(both[1])
    status = int(text) if text.isdecimal() else 0
    return -(status & 0x7F) or status >> 8 & 0xFF
