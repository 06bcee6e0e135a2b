"""Runs a long task in a process of its own, so that it never holds the GIL against the queue.

Run as a program, this is that process. It ends with its standard input, so also with the server.

Keeps a busy process out of the way of a job's start, without letting it starve.

Linux takes a core for free if all on it is `SCHED_IDLE`, which no niceness achieves. But beside a
busy neighbor such a process gets 0.3% of the core, and only a privileged one can undo the policy.

Answers `Solve` and `PlanWorkflows` beside the queue.
"""

import asyncio
import logging
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NoReturn, TypeVar

from moorage.engine.solvers import Planning
from moorage.model.errors import MoorageError
from moorage.scheduler.actions import PlanWorkflows, Solve
from moorage.scheduler.events import Event, Planned, Proposed
from moorage.scheduler.services.proposal import Proposal, propose
from moorage.search.budget import Budget

_WINDOW = 0.25
_LEAST_SHARE = 0.1


@contextmanager
def deferring(pid: int) -> Iterator[None]:
    """It runs only on idle cores, until it has once got less than a tenth of one."""
    if not can_be_undone():
        yield
        return
    _set_policy(pid, os.SCHED_IDLE)
    guard = asyncio.create_task(_relieve_when_starved(pid))
    try:
        yield
    finally:
        guard.cancel()
        _set_policy(pid, os.SCHED_OTHER)


@cache
def can_be_undone() -> bool:
    """It takes the same right as lowering a niceness, which we try on a thread that then ends."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(os.nice, -1).exception() is None


async def _relieve_when_starved(pid: int) -> None:
    with suppress(OSError):  # It has ended.
        while True:
            before = _cpu_seconds(pid)
            await asyncio.sleep(_WINDOW)
            if _cpu_seconds(pid) - before < _LEAST_SHARE * _WINDOW:
                return _set_policy(pid, os.SCHED_OTHER)


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _set_policy(pid: int, policy: int) -> None:
    """Of all its threads and descendants, since they inherit it."""
    threads: list[Path] = []
    with suppress(OSError):
        threads += Path(f"/proc/{pid}/task").iterdir()
    for thread in threads:
        with suppress(OSError):
            os.sched_setscheduler(int(thread.name), policy, os.sched_param(0))
            for child in (thread / "children").read_text().split():
                _set_policy(int(child), policy)


_Result = TypeVar("_Result")
_LENGTH = struct.Struct("Q")
_IDLE = 120.0
"""Seconds after which a process without work gives its memory back."""
_NICENESS = 10
"""About a tenth of a busy core. With less, an errand on a full machine would hardly ever end."""


class WorkerPool:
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


_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Searches:
    placer: str
    planner: str
    budget: Budget


class Solvers:
    """Services and workflows have a process each, so that neither waits for the other."""

    def __init__(self, searches: Searches, deliver: Callable[[Event], None]) -> None:
        self._searches = searches
        self._deliver = deliver
        self._errands = {Solve: WorkerPool(), PlanWorkflows: WorkerPool()}
        self._underway: set[asyncio.Task[None]] = set()

    def ask(self, action: Solve | PlanWorkflows) -> None:
        task = asyncio.create_task(self._see_to(action))
        self._underway.add(task)
        task.add_done_callback(self._underway.discard)

    def forget(self) -> None:
        for task in self._underway:
            task.cancel()

    async def close(self) -> None:
        self.forget()
        await asyncio.gather(*self._underway, return_exceptions=True)
        for errands in self._errands.values():
            await errands.close()

    async def _see_to(self, action: Solve | PlanWorkflows) -> None:
        for _ in range(2):  # The process may have been killed, as for want of memory.
            try:
                event = await self._errands[type(action)].run(
                    partial(answer, action, self._searches)
                )
                break
            except Exception:
                _log.exception("A search has failed.")
        else:
            event = _no_answer(action)
        self._deliver(event)


def answer(action: Solve | PlanWorkflows, searches: Searches) -> Event:
    if isinstance(action, Solve):
        proposal = propose(action.snapshot, searches.budget, None, searches.placer)
        return Proposed(action.cycle, proposal)
    return Planning(searches.planner, searches.budget).answer(action)


def _no_answer(action: Solve | PlanWorkflows) -> Event:
    """Without any, the scheduler would never ask again."""
    if isinstance(action, PlanWorkflows):
        return Planned(action.serial, {})
    names = (service.name for service in action.snapshot.problem.services)
    unplaced = dict.fromkeys(names, "the search for a place has failed; see the server's log")
    return Proposed(action.cycle, Proposal({}, {}, unplaced))
