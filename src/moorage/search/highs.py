"""HiGHS in a process of its own, because it can overrun its time limit and miss Ctrl-C.

What passes between moorage and the process in which HiGHS runs.
"""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Self

import numpy as np
from numpy.typing import NDArray

from moorage.model.errors import EngineError
from moorage.search.budget import Budget

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Matrix:
    """Minimize `costs` times x, where each row times x is at most its limit. Rows are sparse."""

    costs: Floats
    offset: float
    lower: Floats
    upper: Floats
    integral: NDArray[np.int32]
    starts: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: Floats
    limits: Floats


@dataclass(frozen=True, slots=True)
class Task:
    matrix: Matrix
    start: Mapping[int, int]
    """Some columns of a known solution. HiGHS works out the others."""
    seconds: float | None
    nodes: int | None
    """Of the branch-and-bound tree."""
    seed: int


@dataclass(frozen=True, slots=True)
class Progress:
    values: Floats | None = None
    """The best solution so far."""
    bound: float = -math.inf
    """No solution costs less. It is infinite if there is none."""
    final: bool = False
    nodes: int = 0


STEPS_PER_NODE = 1000
"""One node of the branch-and-bound tree takes about as long as this many steps of the search."""

_POLL = 0.02
_GRACE = 0.25
"""How long HiGHS may take, past its limit, to hand over its bound."""


class OutOfBudgetError(Exception):
    """Ends the building of a program that there is no time left to solve."""


class Allowance:
    """What is left of a budget, for one solve after another."""

    def __init__(self, budget: Budget, stop: threading.Event | None = None) -> None:
        self.seed = budget.seed
        self.nodes = None if budget.steps is None else -(-budget.steps // STEPS_PER_NODE)
        self._deadline = time.monotonic() + budget.seconds if budget.steps is None else None
        self._stop = stop

    @property
    def seconds(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def is_over(self, grace: float = 0.0) -> bool:
        if self._stop is not None and self._stop.is_set():
            return True
        seconds = self.seconds
        return self.nodes == 0 if seconds is None else seconds + grace <= 0

    def checkpoint(self) -> None:
        if self.is_over():
            raise OutOfBudgetError

    def spend(self, nodes: int) -> None:
        if self.nodes is not None:
            self.nodes = max(0, self.nodes - max(1, nodes))


class Solver:
    """Starts its process at the first solve, keeps it for the next, and ends it on leaving `with`.

    The process is a fresh interpreter. A fork would be unsafe beside threads, and multiprocessing
    would run the caller's script again.
    """

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def solve(
        self, matrix: Matrix, start: Mapping[int, int], allowance: Allowance, share: float = 1.0
    ) -> Progress:
        """The best that is found with this share of the allowance."""
        best = Progress()
        if allowance.is_over():
            return best
        try:
            connection = self._connection()
            seconds = None if allowance.seconds is None else max(0.0, allowance.seconds) * share
            nodes = allowance.nodes and max(1, int(allowance.nodes * share))
            connection.send(Task(matrix, start, seconds, nodes, allowance.seed))
            while not best.final and not allowance.is_over(_GRACE):
                if connection.poll(_POLL):
                    news: Progress = connection.recv()
                    best = replace(news, values=best.values) if news.values is None else news
        except (EOFError, OSError) as error:
            raise SolverError(f"HiGHS gave no answer: {self._end() or error}.") from error
        finally:
            if not best.final:
                self._end()
        allowance.spend(best.nodes)
        return best

    def _connection(self) -> Connection:
        if self._child is None:
            ours, theirs = socket.socketpair()
            ours.setblocking(True)
            theirs.setblocking(True)
            paths = os.pathsep.join(filter(None, sys.path))
            with ours, theirs:
                process = subprocess.Popen(
                    [sys.executable, "-Pm", "moorage.search.highs_worker", str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                    # Ctrl-C is for the parent, which then ends this process.
                    start_new_session=True,
                )
                self._child = process, Connection(ours.detach())
        return self._child[1]

    def _end(self) -> str | None:
        """Ends the process, if there is one, and says how it ended."""
        if self._child is None:
            return None
        (process, connection), self._child = self._child, None
        with process, connection:
            process.kill()
        status = process.wait()
        return "its process " + (f"got signal {-status}" if status < 0 else f"exited with {status}")


class SolverError(EngineError):
    """The process could not be started or has died, as when it runs out of memory."""
