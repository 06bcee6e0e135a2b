"""A worker process that runs one task at a time, and can be killed in the middle of one.

The worker is a fresh interpreter. A fork would be unsafe beside threads, and multiprocessing would
run the caller's script again. It ends when its standard input does, and so with its parent.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from moorage.model.errors import MoorageError

_NICENESS = 10
"""About a tenth of a busy core. With less, a task on a full machine would hardly ever end."""


class WorkerProcess:
    """The parent's end of a worker. Only `kill` may be called beside another method."""

    def __init__(self, *, low_priority: bool = False) -> None:
        """Start the process. With `low_priority` it yields the CPU and memory to all others."""
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        theirs.setblocking(True)
        program = f"from {__name__} import serve; serve(low_priority={low_priority})"
        paths = os.pathsep.join(filter(None, sys.path))
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pc", program, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                # Ctrl-C is for the parent. A new session would get a full share of the CPU.
                process_group=0,
            )
            self._connection = Connection(ours.detach())
        self.pid = self._process.pid

    @property
    def is_idle(self) -> bool:
        """True if it can take a task. Between tasks, only its death gives something to read."""
        return not (self._connection.closed or self._connection.poll())

    def submit(self, task: bytes) -> None:
        """Send a pickled function, which the worker calls without arguments."""
        with suppress(ConnectionError):  # `receive` says how it died.
            self._connection.send_bytes(task)

    def poll(self, timeout: float | None) -> bool:
        """Wait until `receive` has something to read, and return whether it has."""
        return self._connection.poll(timeout)

    def receive(self) -> Any:  # noqa: ANN401 - whatever the task gives
        """Return what the task has passed to `report_progress`, or at last its result.

        A `MoorageError` of the task is raised as it is. Any other exception, and the worker's
        death, are raised as `ChildProcessError`.
        """
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            status = self.close()
            ending = f"got signal {-status}" if status < 0 else f"exited with {status}"
            raise ChildProcessError(f"its process {ending}.") from None
        if isinstance(message, Exception):
            raise message
        return message

    def kill(self) -> None:
        """Kill the worker and its children, without waiting for them."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> int:
        """Kill the worker, wait for it, and return its exit status."""
        with self._process, self._connection:
            self.kill()
        return self._process.wait()


def serve(*, low_priority: bool) -> None:
    """Be the worker: run the parent's tasks until the parent goes."""
    if low_priority:
        with suppress(OSError):
            os.nice(_NICENESS)
            # When memory runs out, the worker goes first: not the work, and not the server.
            Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            _parent().send_bytes(_run(_parent().recv_bytes()))
    os.killpg(os.getpid(), signal.SIGKILL)


def report_progress(value: object) -> None:
    """Send the parent an interim result, from within a task."""
    _parent().send(value)


@cache
def _parent() -> Connection:
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    return Connection(descriptor)


def _run(task: bytes) -> bytes:
    try:
        return pickle.dumps(pickle.loads(task)())
    except MoorageError as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(ChildProcessError(traceback.format_exc()))


def _die_with_parent() -> None:
    """Kill the worker's process group when standard input ends, even in the middle of a task."""
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
