"""Asks Slurm about all of this user's jobs at once, and cancels some of them."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from moorage.engines.slurm.commands import NoAnswerError, SlurmError, call
from moorage.formats.ranges import HostList
from moorage.formats.slurm.accounting.cells import STATES
from moorage.formats.slurm.accounting.holdings import NO_NODES
from moorage.model.attempt import State

_OF_SQUEUE = "ArrayTaskID State exit_code SubmitTime StartTime EndTime NodeList Reason Comment"
_OF_SACCT = "JobID,State,ExitCode,Submit,Start,End,NodeList"
_JOB = re.compile(r"[0-9]+(_[0-9]+)?")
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

    @property
    def state(self) -> State:
        return State.LOST if self.word == "PREEMPTED" else _STATES.get(self.word, State.WAITING)

    @property
    def nodes(self) -> list[str]:
        return [] if self.node_list in ("", *NO_NODES) else list(HostList.parse([self.node_list]))


def in_queue() -> dict[str, Row]:
    """It has those that ended too, for as long as the controller remembers them (MinJobAge)."""
    # The id reads 12_3 in an array, and 12_N/A otherwise.
    fields = ",".join(["ArrayJobID:0_", *(f"{name}:0|" for name in _OF_SQUEUE.split())])
    options = ("--me", "--all", "--array", "--states=all", "--noheader", f"--Format={fields}")
    return _rows(call("squeue", *options), len(_OF_SQUEUE.split()))


def in_accounting(ids: Collection[str]) -> dict[str, Row]:
    """Nothing, if there is no database to ask."""
    options = ("--allocations", "--noheader", "--parsable2", f"--format={_OF_SACCT}")
    rows: dict[str, Row] = {}
    try:
        for some in _portions({job.partition("_")[0] for job in ids}):
            printed = call("sacct", *options, f"--user={os.getuid()}", f"--jobs={','.join(some)}")
            rows |= _rows(printed, len(_OF_SACCT.split(",")))
    except SlurmError:
        return {}
    return rows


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


def _rows(printed: str, fields: int) -> dict[str, Row]:
    """The comment of a job that is not ours may hold anything, so it comes last."""
    rows: dict[str, Row] = {}
    for line in printed.split("\n"):
        cells = [cell.strip() for cell in line.split("|")][:fields]
        cells[0] = cells[0].removesuffix("_N/A")
        if len(cells) == fields and _JOB.fullmatch(cells[0]):
            job, state, status, *times = cells[:6]
            submit, start, end = (float(time) if time.isdecimal() else None for time in times)
            word = state.partition(" ")[0]
            rows[job] = Row(job, word, _exit_code(status), submit, start, end, *cells[6:])
    return rows


def _exit_code(text: str) -> int:
    """Of `CODE:SIGNAL`, or of the status that `wait` gave, as older releases of squeue print it."""
    if both := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        return -int(both[2]) or int(both[1])
    status = int(text) if text.isdecimal() else 0
    return -(status & 0x7F) or status >> 8 & 0xFF
