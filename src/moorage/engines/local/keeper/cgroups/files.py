"""A cgroup's folder and its files. Any of them may vanish at any moment."""

import os
import signal
import time
from contextlib import suppress

from .. import procfs


def read(path: str) -> str:
    """Nothing, if there is no such file."""
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        return b"".join(iter(lambda: os.read(file, 16_384), b"")).decode(errors="surrogateescape")
    except OSError:
        return ""
    finally:
        os.close(file)


def write(path: str, value: object) -> None:
    file = os.open(path, os.O_WRONLY)
    try:
        os.write(file, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(file)


def number(path: str, key: str = "") -> int | None:
    """What the file holds, or what follows `key` in it. None for `max` too."""
    words = read(path).split()
    if key:
        words = words[words.index(key) + 1 :] if key in words else []
    return int(words[0]) if words and words[0].lstrip("-").isdigit() else None


def members(folder: str) -> list[int]:
    """A process of another PID namespace is listed as 0."""
    return list(map(int, read(f"{folder}/cgroup.procs").split()))


def inhabited(folder: str) -> bool:
    """Whether a process is in a cgroup or beneath it."""
    return any(members(each) for each, _, _ in os.walk(folder))


def kill(folder: str) -> None:
    """All that is in a cgroup or beneath it. Without `cgroup.kill`, a fork may slip past."""
    with suppress(OSError):
        return write(f"{folder}/cgroup.kill", 1)
    with suppress(OSError):
        write(f"{folder}/pids.max", 0)
    for each, _, _ in os.walk(folder):
        found = [process for process in map(procfs.look_up, members(each)) if process]
        # A PID that is listed again after its look-up had not passed to a stranger before it.
        listed = set(members(each))
        for process in found:
            if process.pid in listed:
                procfs.send(process, signal.SIGKILL)
    return None


def remove(folder: str) -> bool:
    """With the cgroups that its processes made in it. Return whether it has gone."""
    with suppress(OSError):
        os.rmdir(folder)
        return True
    for each, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(each)
    return not os.path.exists(folder)


def destroy(folder: str, deadline: float) -> None:
    while not remove(folder) and time.monotonic() < deadline:
        kill(folder)
        time.sleep(0.005)
