"""Whose a run's cgroup is. Its keeper holds a lock on it, which the kernel drops at its death."""

import errno
import fcntl
import os
import re
import time
from contextlib import suppress

from . import files

_NAME = r"moorage-\d+-[0-9a-f]{6}"
_TRIES = 100


def name_for(run: int) -> str:
    return f"moorage-{os.getpid()}-{run:06x}"


def is_run(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name))


def is_scope_of(folder: str, name: str) -> bool:
    return os.path.basename(folder) == f"{name}.scope"


def in_own_scope(keeper: int) -> bool:
    return bool(re.search(rf"/{_NAME}\.scope\b", files.read(f"/proc/{keeper}/cgroup")))


def claim(folder: str) -> int:
    """Make a cgroup, and return the descriptor that holds its lock."""
    for _ in range(_TRIES):
        with suppress(FileExistsError):
            os.mkdir(folder)
        # Until it is locked, another keeper's sweep may take it for a dead one's.
        if (lock := _lock(folder)) is not None:
            if os.path.exists(folder):
                return lock
            os.close(lock)
        time.sleep(0.01)
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), folder)


def sweep(parent: str, patience: float) -> None:
    """Kill and remove what this user's dead keepers left in a cgroup, or in scopes beside it."""
    homes = [parent]
    if re.fullmatch(rf"{_NAME}\.scope", os.path.basename(parent)):
        homes = _matching(os.path.dirname(parent), rf"{_NAME}\.scope")
    deadline = time.monotonic() + patience
    for folder in [folder for home in homes for folder in _matching(home, _NAME)]:
        if (lock := _lock(folder)) is not None:
            if os.fstat(lock).st_uid == os.geteuid():
                evict(folder, deadline)
            os.close(lock)


def evict(folder: str, deadline: float) -> None:
    """Kill what is in a dead keeper's cgroup, and see to its removal."""
    if not is_scope_of(*os.path.split(folder)):
        files.destroy(folder, deadline)
        return
    # systemd removes a scope that has run empty, in one walk. A folder that vanishes under that
    # walk can end it, and the scope then stays for good. So we remove nothing here.
    while files.inhabited(folder) and time.monotonic() < deadline:
        files.kill(folder)
        time.sleep(0.005)


def _matching(parent: str, pattern: str) -> list[str]:
    try:
        return [f"{parent}/{name}" for name in os.listdir(parent) if re.fullmatch(pattern, name)]
    except OSError:
        return []


def _lock(folder: str) -> int | None:
    try:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        return None
    return lock
