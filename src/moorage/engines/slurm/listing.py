"""Lists jobs, as rows of text: those that the controller knows, and those in accounting."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence

from moorage.engines.slurm.commands import PATIENCE, SlurmError, call
from moorage.formats.complaints import quoted
from moorage.model.queueing import HOUR

_ACCOUNTING_PATIENCE = HOUR
"""A year of a large cluster takes slurmdbd long."""
_ROUNDING = 3.0
"""Seconds by which a query may span more than was meant: sacct reads the clock for each end."""


def squeue(fields: Sequence[str], *options: str) -> Iterator[list[str]]:
    """It has jobs that ended too, for as long as the controller remembers them (MinJobAge)."""
    mark = _new_mark()
    form = ",".join(f"{name}:0{mark}" for name in fields)
    printed = call("squeue", "--all", "--noheader", "--states=all", f"--Format={form}", *options)
    return _rows("squeue", printed, mark, len(fields))


def sacct(fields: Sequence[str], *options: str, timeout: float = PATIENCE) -> Iterator[list[str]]:
    mark = _new_mark()
    form = ("--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}")
    printed = call("sacct", "--allocations", "--noconvert", *form, *options, timeout=timeout)
    return _rows("sacct", printed, mark, len(fields))


def all_between(
    fields: Sequence[str], earliest: float, latest: float, longest: float = math.inf
) -> Iterator[list[str]]:
    """Every run of everyone's jobs that waited or ran in a period, also if it still does.

    Both ends are seconds ago, so that no time zone comes into it. No single query spans more than
    `longest` seconds.
    """

    def between(names: Sequence[str], start: float, end: float) -> Iterator[list[str]]:
        period = f"--starttime=now-{math.ceil(start)}", f"--endtime=now-{math.floor(end)}"
        return sacct(names, "--allusers", "--duplicates", *period, timeout=_ACCOUNTING_PATIENCE)

    step = max(longest - _ROUNDING, 1.0)
    if earliest - latest <= step:
        return between(fields, earliest, latest)
    # The newest slice goes first: as time passes between queries, slices overlap and leave no gap.
    began, slices = time.monotonic(), []
    while latest + step < (oldest := earliest + time.monotonic() - began):
        slices.append(between(["DBIndex", *fields], latest + step, latest))
        latest += step
    slices.append(between(["DBIndex", *fields], oldest, latest))
    runs = {run: cells for rows in reversed(slices) for run, *cells in rows}
    return iter(runs.values())


def _new_mark() -> str:
    """Slurm escapes nothing, so a user could name a job after any delimiter that is known."""
    return f"|{secrets.token_hex(6)}|"


def _rows(program: str, printed: str, mark: str, width: int) -> Iterator[list[str]]:
    """A mark and a line break end a row, unless it is still short: a cell may begin with one."""
    *pieces, rest = printed.split(f"{mark}\n")
    row: list[str] = []
    for piece in pieces:
        row += (f"\n{piece}" if row else piece).split(mark)
        if len(row) == width:
            yield row
            row = []
    if row or rest.strip():
        sample = quoted(printed.replace(mark, "|"))
        raise SlurmError(f"Slurm's {program} printed {sample}, which is not what was asked for.")
