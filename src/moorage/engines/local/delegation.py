"""Asking systemd for a cgroup of our own, where the one that we are in will not do."""

import os
import shutil
from math import inf
from pathlib import Path

from moorage.engines.local import accounts
from moorage.engines.local.keeper.cgroups import claims, mounts, unified

_LINGERING = Path("/var/lib/systemd/linger")
_NO_LIMIT = 2**62
"""v1 shows the lack of a memory limit as a larger one."""


def systemd_runs() -> bool:
    """The test of sd_booted(3)."""
    return Path("/run/systemd/system").is_dir()


def scope_command(name: str, *, lasting: bool = False) -> list[str]:
    """What to put before the keeper's command. Nothing, if a scope is of no use.

    It is always of use to a keeper that is to outlast the unit or the session that starts it.
    """
    places = mounts.own_places()
    if not systemd_runs() or any(map(_confines, places.values())):
        return []
    if not (lasting or _lacks_room(places.get(mounts.UNIFIED))):
        return []
    if (program := shutil.which("systemd-run")) is None:
        return []
    manager = "--system" if os.geteuid() == 0 else "--user"
    options = ["--scope", "--quiet", "--collect", "--no-ask-password", "--property=Delegate=yes"]
    if lasting:
        # By default, all the work of a large machine would share a few thousand threads.
        options.append("--property=TasksMax=infinity")
    return [program, manager, *options, f"--unit={name}", "--description=moorage", "--"]


def mortality(keeper: int) -> list[str]:
    """Warnings of what systemd would end a lasting keeper for."""
    if not systemd_runs():
        return []
    if not claims.in_own_scope(keeper):
        return [
            "Running work may end with the unit or the login session that started this server, "
            "since systemd gave it no scope."
        ]
    if accounts.can_switch() or (_LINGERING / accounts.own_name()).exists():
        return []
    return ["Running work may end when you log out. To keep it: loginctl enable-linger"]


def _lacks_room(place: mounts.Place | None) -> bool:
    if place is None:  # v1
        return False
    return not (unified.writable(place.folder) and unified.has_room(place.folder, {os.getpid()}))


def _confines(place: mounts.Place) -> bool:
    """Whether a scope would be a way out of a limited unit, or out of another moorage's job."""
    for folder in place.lineage():
        name = Path(folder).name
        shared = name.endswith(".slice") or folder == place.mount
        cores, memory = mounts.allowance(folder)
        if claims.is_run(name) or (not shared and (cores < inf or memory < _NO_LIMIT)):
            return True
    return False
