"""Where this process's own cgroups are, and what they allow it. See cgroups(7).

A cgroup's folder and its files. Any of them may vanish at any moment.

v2's rule that a cgroup, the root aside, holds either processes or children with controllers.
"""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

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


CONTROLLERS = ("cpu", "cpuacct", "memory", "pids")
UNIFIED = ""
"""Stands for v2 among the names of v1's controllers, as it does in /proc/PID/cgroup."""


class Place(NamedTuple):
    mount: str
    folder: str

    def lineage(self) -> Iterator[str]:
        """The folder and those above it, as far as they can be seen."""
        folder = self.folder
        yield folder
        while folder != self.mount:
            folder = os.path.dirname(folder)
            yield folder


def own_places() -> dict[str, Place]:
    """By controller where the machine binds any of them to v1, else under `UNIFIED`."""
    places = locate(read("/proc/self/cgroup"), read("/proc/self/mountinfo"))
    return {name: places[name] for name in CONTROLLERS if name in places} or {
        name: place for name, place in places.items() if name == UNIFIED
    }


def locate(memberships: str, mountinfo: str) -> dict[str, Place]:
    paths: dict[str, str] = {}
    for line in filter(None, memberships.split("\n")):
        _, listed, path = line.split(":", 2)
        paths |= dict.fromkeys(listed.split(","), path)
    places = {}
    for root, mount, names in _mounts(mountinfo):
        for name in paths.keys() & names:
            # A container may see only a part of the hierarchy, and we may be outside that.
            below = os.path.relpath(paths[name], root)
            if ".." not in f"{paths[name]}/{root}/{below}".split("/"):
                places[name] = Place(mount, os.path.normpath(f"{mount}/{below}"))
    return places


def allowance(folder: str) -> tuple[float, float]:
    """The cores and bytes to which one cgroup limits all beneath it."""
    quota, period = read(f"{folder}/cpu.max").split() or (
        read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    )
    sizes = (number(f"{folder}/memory.{name}") for name in ("max", "limit_in_bytes"))
    cores = int(quota) / int(period) if quota.isdigit() else inf
    return cores, min((size for size in sizes if size is not None), default=inf)


def _mounts(mountinfo: str) -> Iterator[tuple[str, str, list[str]]]:
    for line in mountinfo.split("\n"):
        where, _, what = line.partition(" - ")
        if what.startswith(("cgroup ", "cgroup2 ")):
            root, mount = map(_unescaped, where.split(" ")[3:5])
            options = what.rpartition(" ")[2].split(",")
            yield root, mount, [UNIFIED] if what.startswith("cgroup2") else options


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


UNIFIED_CONTROLLERS = ("cpu", "memory", "pids")
ANNEX = ".keeper"
"""Ends the name of the cgroup in which moorage's own processes stand aside."""


def is_root(folder: str) -> bool:
    """Of the machine. That of a container is bound by the rule."""
    return not os.path.exists(f"{folder}/cgroup.type")


def writable(folder: str) -> bool:
    names = ("", "cgroup.procs", "cgroup.subtree_control")
    return all(os.access(f"{folder}/{name}", os.W_OK) for name in names)


def has_room(folder: str, ours: set[int]) -> bool:
    """Whether its children can have controllers without a stranger's process being moved."""
    return is_root(folder) or ours.issuperset(members(folder))


def hand_down(folder: str) -> None:
    """Let the children have each of our controllers that the folder has."""
    missing = set(read(f"{folder}/cgroup.controllers").split()).intersection(UNIFIED_CONTROLLERS)
    for name in missing.difference(read(f"{folder}/cgroup.subtree_control").split()):
        # `cpu` is refused while real-time processes run outside the root.
        with suppress(OSError):
            write(f"{folder}/cgroup.subtree_control", f"+{name}")


def step_aside(folder: str, name: str, ours: set[int]) -> None:
    annex = f"{folder}/{name}{ANNEX}"
    os.mkdir(annex)
    for pid in ours.intersection(members(folder)):
        write(f"{annex}/cgroup.procs", pid)


def step_back(folder: str, name: str) -> None:
    """Leave the folder as `step_aside` found it: with processes, it had handed nothing down."""
    annex = f"{folder}/{name}{ANNEX}"
    if not os.path.exists(annex):
        return
    for controller in UNIFIED_CONTROLLERS:
        with suppress(OSError):
            write(f"{folder}/cgroup.subtree_control", f"-{controller}")
    for pid in filter(None, members(annex)):
        with suppress(OSError):
            write(f"{folder}/cgroup.procs", pid)
    remove(annex)
