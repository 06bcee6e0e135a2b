"""The cgroup that holds all of a run's work, with one beneath it for each member of an attempt.

Whose a run's cgroup is. Its keeper holds a lock on it, which the kernel drops at its death.
"""

import errno
import fcntl
import os
import re
import time
from contextlib import suppress

from ..protocol import Limits, Powers, Settings
from . import hierarchy
from .cgroup import V1, V2, Cgroup

_NAME = r"moorage-\d+-[0-9a-f]{6}"
_TRIES = 100


def name_for(run: int) -> str:
    return f"moorage-{os.getpid()}-{run:06x}"


def is_run(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name))


def is_scope_of(folder: str, name: str) -> bool:
    return os.path.basename(folder) == f"{name}.scope"


def in_own_scope(keeper: int) -> bool:
    return bool(re.search(rf"/{_NAME}\.scope\b", hierarchy.read(f"/proc/{keeper}/cgroup")))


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
        hierarchy.destroy(folder, deadline)
        return
    # systemd removes a scope that has run empty, in one walk. A folder that vanishes under that
    # walk can end it, and the scope then stays for good. So we remove nothing here.
    while hierarchy.inhabited(folder) and time.monotonic() < deadline:
        hierarchy.kill(folder)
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


_PATIENCE = 3.0
_EVERY_POWER = {"weight", "quota", "memory", "processes"}


class RootCgroup:
    def __init__(self, parent: Cgroup, settings: Settings) -> None:
        self._parent = parent
        self._settings = settings
        self._own = parent.child(settings.cgroup)
        self._locks: dict[str, int] = {}
        self._powers: list[str] = []
        self._inside = re.compile(rf"/{settings.cgroup}/([^/\n]+)")

    def open(self) -> Powers:
        parent = self._parent
        for folder in parent.folders:
            sweep(folder, _PATIENCE)
            if parent.version == 2:
                if not hierarchy.is_root(folder):
                    hierarchy.step_aside(folder, self._settings.cgroup, _our_processes())
                hierarchy.hand_down(folder)
        self._build()
        obstacle = "" if _EVERY_POWER.issubset(self._powers) else "controllers"
        return Powers(parent.version, parent.folders, self._powers, obstacle)

    def make(self, name: str, limits: Limits) -> Cgroup:
        try:
            return self._make(name, limits)
        except FileNotFoundError:
            # Tools that tidy up remove cgroups that are empty.
            self._build()
            return self._make(name, limits)

    def limit(self, limits: Limits, widest: float) -> None:
        """Change the limits on all work together."""
        changed = limits != self._settings.limits
        self._settings = self._settings._replace(limits=limits, widest=widest)
        if changed:
            # A cgroup that has been removed gets them when it is made again.
            with suppress(OSError):
                if "quota" in self._powers:
                    self._own.make_way(limits.quota)
                self._own.limit(limits, self._powers, widest=1)

    def child_holding(self, pid: int) -> str | None:
        found = self._inside.search(hierarchy.read(f"/proc/{pid}/cgroup"))
        return found[1] if found else None

    def close(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        for folder in self._locks:
            hierarchy.destroy(folder, deadline)
        if self._parent.version == 2:
            hierarchy.step_back(self._parent.folders[0], self._settings.cgroup)

    def _build(self) -> None:
        for folder in self._own.folders:
            if folder not in self._locks or not os.path.exists(folder):
                lost, self._locks[folder] = self._locks.get(folder), claim(folder)
                if lost is not None:
                    os.close(lost)
        if self._own.version == 2:
            hierarchy.hand_down(self._own.folders[0])
        self._powers = self._own.powers()
        self._own.limit(self._settings.limits, self._powers, widest=1)

    def _make(self, name: str, limits: Limits) -> Cgroup:
        cgroup = self._own.child(name)
        try:
            for folder in cgroup.folders:
                os.mkdir(folder)
            cgroup.limit(limits, self._powers, self._settings.widest)
            if "memory" in self._powers:
                cgroup.die_together()
        except OSError:
            cgroup.remove()
            raise
        return cgroup


def open_home(settings: Settings) -> tuple[RootCgroup | None, Powers]:
    folders = {name: place.folder for name, place in hierarchy.own_places().items()}
    parent = _parent(folders)
    if isinstance(parent, str):
        return None, Powers(0, [], [], parent)
    home = RootCgroup(parent, settings)
    try:
        return home, home.open()
    except OSError:
        home.close()
        return None, Powers(0, [], [], "rights")


def clear_away(name: str, parents: list[str]) -> None:
    """Do for a keeper that was killed what it would have done at its end.

    `parents` are the folders of its `Powers`, if it lived to tell them.
    """
    own = [place.folder for place in hierarchy.own_places().values()]
    for parent in {*parents, *(folder.removesuffix(f"/{name}{hierarchy.ANNEX}") for folder in own)}:
        with suppress(OSError):
            evict(f"{parent}/{name}", time.monotonic() + _PATIENCE)
            if not is_scope_of(parent, name):
                hierarchy.step_back(parent, name)


def _parent(folders: dict[str, str]) -> Cgroup | str:
    """Our own cgroup, as far as we may make others in it, or else the obstacle."""
    if not folders:
        return "system"
    if folder := folders.get(hierarchy.UNIFIED):
        if not hierarchy.writable(folder):
            return "rights"
        if not hierarchy.has_room(folder, _our_processes()):
            return "company"
        return V2(dict.fromkeys(hierarchy.UNIFIED_CONTROLLERS, folder))
    usable = {name: folder for name, folder in folders.items() if os.access(folder, os.W_OK)}
    return V1(usable) if usable else "rights"


def _our_processes() -> set[int]:
    """The keeper, and the moorage that started it."""
    return {os.getpid(), os.getppid()}
