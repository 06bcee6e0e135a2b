"""Keeps a busy process out of the way of a job's start, without letting it starve.

Linux takes a core for free if all on it is `SCHED_IDLE`, which no niceness achieves. But beside a
busy neighbor such a process gets 0.3% of the core, and only a privileged one can undo the policy.
"""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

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
