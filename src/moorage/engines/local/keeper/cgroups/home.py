"""The cgroup that holds all of a run's work, with one beneath it for each member of an attempt."""

import os
import re
import time
from contextlib import suppress

from ..messages import Limits, Powers, Settings
from . import claims, files, mounts, unified
from .group import V1, V2, Cgroup

_PATIENCE = 3.0
_EVERY_POWER = {"weight", "quota", "memory", "processes"}


class Home:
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
            claims.sweep(folder, _PATIENCE)
            if parent.version == 2:
                if not unified.is_root(folder):
                    unified.step_aside(folder, self._settings.cgroup, _our_processes())
                unified.hand_down(folder)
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
        found = self._inside.search(files.read(f"/proc/{pid}/cgroup"))
        return found[1] if found else None

    def close(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        for folder in self._locks:
            files.destroy(folder, deadline)
        if self._parent.version == 2:
            unified.step_back(self._parent.folders[0], self._settings.cgroup)

    def _build(self) -> None:
        for folder in self._own.folders:
            if folder not in self._locks or not os.path.exists(folder):
                lost, self._locks[folder] = self._locks.get(folder), claims.claim(folder)
                if lost is not None:
                    os.close(lost)
        if self._own.version == 2:
            unified.hand_down(self._own.folders[0])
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


def open_home(settings: Settings) -> tuple[Home | None, Powers]:
    folders = {name: place.folder for name, place in mounts.own_places().items()}
    parent = _parent(folders)
    if isinstance(parent, str):
        return None, Powers(0, [], [], parent)
    home = Home(parent, settings)
    try:
        return home, home.open()
    except OSError:
        home.close()
        return None, Powers(0, [], [], "rights")


def clear_away(name: str, parents: list[str]) -> None:
    """Do for a keeper that was killed what it would have done at its end.

    `parents` are the folders of its `Powers`, if it lived to tell them.
    """
    own = [place.folder for place in mounts.own_places().values()]
    for parent in {*parents, *(folder.removesuffix(f"/{name}{unified.ANNEX}") for folder in own)}:
        with suppress(OSError):
            claims.evict(f"{parent}/{name}", time.monotonic() + _PATIENCE)
            if not claims.is_scope_of(parent, name):
                unified.step_back(parent, name)


def _parent(folders: dict[str, str]) -> Cgroup | str:
    """Our own cgroup, as far as we may make others in it, or else the obstacle."""
    if not folders:
        return "system"
    if folder := folders.get(mounts.UNIFIED):
        if not unified.writable(folder):
            return "rights"
        if not unified.has_room(folder, _our_processes()):
            return "company"
        return V2(dict.fromkeys(unified.CONTROLLERS, folder))
    usable = {name: folder for name, folder in folders.items() if os.access(folder, os.W_OK)}
    return V1(usable) if usable else "rights"


def _our_processes() -> set[int]:
    """The keeper, and the moorage that started it."""
    return {os.getpid(), os.getppid()}
