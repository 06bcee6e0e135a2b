"""Runs a long task in a process of its own, so that it never holds the GIL against the queue.

Run as a program, this is that process. It ends with its standard input, so also with the server.
"""

import asyncio
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

from moorage.model.errors import MoorageError
from moorage.server.deference import deferring

_Result = TypeVar("_Result")
_LENGTH = struct.Struct("Q")
_IDLE = 120.0
"""Seconds after which a process without work gives its memory back."""
_NICENESS = 10
"""About a tenth of a busy core. With less, an errand on a full machine would hardly ever end."""


class Errands:
    """One at a time, in the order of asking."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._dismissal: asyncio.TimerHandle | None = None

    async def run(self, errand: Callable[[], _Result]) -> _Result:
        """Cancelling this ends the process. A fault in it is a `ChildProcessError`."""
        question = pickle.dumps(errand)
        async with self._turn:
            if self._dismissal:
                self._dismissal.cancel()
            try:
                answer: _Result | Exception = pickle.loads(await self._ask(question))
            except BaseException:
                await self.close()
                raise
            self._dismissal = asyncio.get_running_loop().call_later(_IDLE, self._dismiss)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def close(self) -> None:
        if process := self._dismiss():
            assert process.stdout
            await process.stdout.read()  # With half an answer in the pipe, the wait would not end.
            await process.wait()

    def _dismiss(self) -> asyncio.subprocess.Process | None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
        return process

    async def _ask(self, question: bytes) -> bytes:
        if not self._process or self._process.returncode is not None:
            self._process = await _spawn()
        process = self._process
        questions, answers = process.stdin, process.stdout
        assert questions
        assert answers
        try:
            questions.write(_LENGTH.pack(len(question)) + question)
            await questions.drain()
            with deferring(process.pid):
                (length,) = _LENGTH.unpack(await answers.readexactly(_LENGTH.size))
            return await answers.readexactly(length)
        except (ConnectionError, asyncio.IncompleteReadError):
            status = await process.wait()
            ending = f"got signal {-status}" if status < 0 else f"exited with {status}"
            raise ChildProcessError(f"its process {ending}.") from None


async def _spawn() -> asyncio.subprocess.Process:
    paths = os.pathsep.join(filter(None, sys.path))
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-C is for the server. A new session would be a group with a full share of the CPU.
        process_group=0,
    )


def _listen(questions: "queue.SimpleQueue[bytes]") -> NoReturn:
    while head := sys.stdin.buffer.read(_LENGTH.size):
        questions.put(sys.stdin.buffer.read(_LENGTH.unpack(head)[0]))
    os.killpg(os.getpid(), signal.SIGKILL)  # the group that we lead, with any exact solver
    os._exit(0)


def _answer(question: bytes) -> bytes:
    try:
        return pickle.dumps(pickle.loads(question)())
    except MoorageError as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(ChildProcessError(traceback.format_exc()))


def _step_back() -> None:
    """When memory runs out, we are the first to go: not the work, and not the server."""
    with suppress(OSError):
        os.nice(_NICENESS)
        Path("/proc/self/oom_score_adj").write_text("1000")


def _main() -> NoReturn:
    _step_back()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray line must not get between the answers.
    questions: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(questions,), daemon=True).start()
    while True:
        answer = _answer(questions.get())
        answers.write(_LENGTH.pack(len(answer)) + answer)
        answers.flush()


if __name__ == "__main__":
    _main()
