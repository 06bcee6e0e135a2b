"""The public class `moorage.ring.Balancer`, which rebalances a running MPI program."""

import math
import shlex
import sys
from collections.abc import Sequence
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.ring.rebalance_policy import RateEstimator, Reading, RebalanceDecider
from moorage.ring.redistribution import flows

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # The second is its word for a missing libmpi.
    raise ImportError(
        "moorage.ring.Balancer needs the extra moorage[mpi] and an MPI library. Install them with "
        f"`{shlex.quote(sys.executable)} -m pip install 'mpi4py>=4.1'` and, on Debian, "
        "`apt install openmpi-bin`."
    ) from error

_Item = TypeVar("_Item", bound=np.generic)

_SAMPLE_SECONDS = 0.2
"""The ranks exchange their readings this often. It spans two periods of an ordinary CPU quota."""
_LONGEST_SAMPLE = 1_000
_PROBE_BYTES = 2**20
_SHORTEST = 1e-9
"""A coarse clock may say that an iteration took no time."""


class _Report(NamedTuple):
    """What each rank tells the others."""

    row: tuple[tuple[int, ...], np.dtype[Any]]
    """The shape and type of a row."""
    period: float
    """The seconds of an iteration, with the wait for neighbors."""
    reading: Reading


class Balancer:
    """Moves the rows of an array between MPI ranks, so that all finish an iteration together.

    Every rank of `comm` makes one, with the same arguments. `iterations` is how many the program
    expects to run. Rows move when an iteration takes longer than it need by more than `threshold`,
    and the remaining ones repay the move. No move leaves a rank with fewer than `min_rows`.
    """

    def __init__(
        self,
        iterations: int,
        *,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
        threshold: float = 0.05,
        min_rows: int = 1,
    ) -> None:
        settings = comm.allgather((iterations, threshold, min_rows))
        if not all(n >= 0 and drift >= 0 and least >= 1 for n, drift, least in settings):
            raise ValueError("iterations and threshold must be 0 or more, and min_rows 1 or more")
        if len(set(settings)) > 1:
            raise ValueError("every rank must give the same iterations, threshold and min_rows")
        self._comm = comm.Dup()  # No message of ours may meet one of the program's.
        self._min_rows = min_rows
        self._decider = RebalanceDecider(iterations, threshold, min_rows)
        self._estimator = RateEstimator()
        self._timings: list[float] = []
        self._sample = 1
        self._done = 0
        self._byte_seconds = _time_a_byte(self._comm)
        self._exchanged_at = perf_counter()

    def step(self, rows: NDArray[_Item], seconds: float) -> NDArray[_Item]:
        """Report an iteration, and get the rows for the next. Every rank calls it, each time.

        `seconds` is the time spent computing, without the wait for neighbors. If no rows move,
        every rank gets its own array back; otherwise every rank gets a new one. The arrays of
        all ranks, one after the other, always make up the same whole.
        """
        self._done += 1
        self._timings.append(seconds)
        if len(self._timings) < self._sample or self._comm.size == 1:
            return rows
        own = self._fault(rows) or self._report(rows)
        self._timings.clear()
        reports = _agreed(self._comm.allgather(own))
        period = max(each.period for each in reports)
        self._sample = min(math.ceil(_SAMPLE_SECONDS / period), _LONGEST_SAMPLE)
        readings = [each.reading for each in reports]
        if wanted := self._decider.decide(readings, self._done):
            rows = _moved(self._comm, rows, flows([each.rows for each in readings], wanted))
        self._exchanged_at = perf_counter()
        return rows

    def _report(self, rows: NDArray[Any]) -> _Report:
        computing = max(fmean(self._timings), _SHORTEST)
        period = max(computing, (perf_counter() - self._exchanged_at) / len(self._timings))
        pace = self._estimator.read(computing / len(rows))
        moving = self._byte_seconds * rows.nbytes / len(rows)
        return _Report((rows.shape[1:], rows.dtype), period, Reading(len(rows), pace, moving))

    def _fault(self, rows: object) -> str | None:
        if not isinstance(rows, np.ndarray) or not rows.ndim or rows.dtype.hasobject:
            return "rows must be a NumPy array of one or more dimensions, without Python objects"
        if isinstance(rows, np.ma.MaskedArray):
            return "rows is a masked array, whose mask would not move with it"
        if len(rows) < self._min_rows or not rows.size:
            return f"rows has the shape {rows.shape}; it must not be empty, nor below min_rows"
        if not all(
            isinstance(s, int | float | np.number) and 0 <= s < math.inf for s in self._timings
        ):
            return "seconds must be a finite number, 0 or more"
        return None


def _agreed(answers: Sequence[_Report | str]) -> list[_Report]:
    """Check the reports. All ranks raise together, or the others would wait for ever."""
    reports: list[_Report] = []
    for rank, each in enumerate(answers):
        if isinstance(each, str):
            raise ValueError(f"on rank {rank}, {each}")
        reports.append(each)
        if each.row != reports[0].row:
            raise ValueError(f"a row is {each.row} on rank {rank}, and {reports[0].row} on rank 0")
    return reports


def _time_a_byte(comm: MPI.Intracomm) -> float:
    """Pass a trial message around the ring. The first time may set up connections."""
    sent = np.ones(_PROBE_BYTES, np.uint8)
    ahead, behind = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    times = []
    for _ in range(3):
        began = perf_counter()
        comm.Sendrecv(sent, ahead, recvbuf=np.empty_like(sent), source=behind)
        times.append(perf_counter() - began)
    return min(times) / _PROBE_BYTES


def _moved(comm: MPI.Intracomm, rows: NDArray[_Item], crossing: list[int]) -> NDArray[_Item]:
    """Exchange rows. None crosses from the last rank to the first, so there is no deadlock."""
    rank = comm.rank
    from_before, to_after = crossing[rank - 1], crossing[rank]
    head, tail = max(from_before, 0), max(-to_after, 0)
    # All that passes through this rank, in order: what arrives lies around what it holds.
    passing = np.empty((head + len(rows) + tail, *rows.shape[1:]), rows.dtype)
    first, last = max(-from_before, 0), len(passing) - max(to_after, 0)
    row = MPI.BYTE.Create_contiguous(rows.nbytes // len(rows)).Commit()
    raw = passing.reshape(len(passing), -1).view(np.uint8)
    arriving = [(raw[:head], rank - 1), (raw[head + len(rows) :], rank + 1)]
    leaving = [(raw[:first], rank - 1), (raw[last:], rank + 1)]
    requests = [comm.Irecv([part, row], peer) for part, peer in arriving if len(part)]
    passing[head : head + len(rows)] = rows
    if max(first, len(passing) - last) > len(rows):
        MPI.Request.Waitall(requests)
    requests += [comm.Isend([part, row], peer) for part, peer in leaving if len(part)]
    MPI.Request.Waitall(requests)
    row.Free()
    # A view would keep the rows that have left in memory.
    return passing if last - first == len(passing) else passing[first:last].copy()
