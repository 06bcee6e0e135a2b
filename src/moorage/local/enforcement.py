"""What the keeper can enforce, in words.

YARN's arithmetic: from vcores to shares of the machine's real cores.

Asking systemd for a cgroup of our own, where the one that we are in will not do.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from math import inf, isclose
from pathlib import Path
from typing import Self

from moorage.local import users
from moorage.local.shim.cgroups import hierarchy, root
from moorage.local.shim.protocol import Limits, Powers
from moorage.model.cluster import Cluster
from moorage.model.host_check import LIMITS, Enforcement
from moorage.model.policy import CpuPolicy
from moorage.model.resources import CPU, MILLI, Resources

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
    places = hierarchy.own_places()
    if not systemd_runs() or any(map(_confines, places.values())):
        return []
    if not (lasting or _lacks_room(places.get(hierarchy.UNIFIED))):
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
    if not root.in_own_scope(keeper):
        return [
            "Running work may end with the unit or the login session that started this server, "
            "since systemd gave it no scope."
        ]
    if users.can_switch() or (_LINGERING / users.own_name()).exists():
        return []
    return ["Running work may end when you log out. To keep it: loginctl enable-linger"]


def _lacks_room(place: hierarchy.Place | None) -> bool:
    if place is None:  # v1
        return False
    return not (
        hierarchy.writable(place.folder) and hierarchy.has_room(place.folder, {os.getpid()})
    )


def _confines(place: hierarchy.Place) -> bool:
    """Whether a scope would be a way out of a limited unit, or out of another moorage's job."""
    for folder in place.lineage():
        name = Path(folder).name
        shared = name.endswith(".slice") or folder == place.mount
        cores, memory = hierarchy.allowance(folder)
        if root.is_run(name) or (not shared and (cores < inf or memory < _NO_LIMIT)):
            return True
    return False


_TRICKLE = 0.01
"""The real cores of strict work that asks for no CPU."""
_LEAST_MEMORY = 2**20
"""With less, the kernel fails a process before it is one."""


@dataclass(frozen=True)
class Shares:
    policy: CpuPolicy
    cores: float
    """The real ones that all work together may use."""
    vcores: float
    """Of all nodes, since they are slices of one machine."""
    widest: float
    """The vcores of the largest node."""

    @classmethod
    def of(cls, cluster: Cluster, policy: CpuPolicy, real_cores: float) -> Self:
        widest = max(node.capacity.cpu for node in cluster.nodes)
        cores = real_cores * policy.percent / 100
        return cls(policy, cores, cluster.total(CPU) / MILLI, widest / MILLI)

    @property
    def vcores_are_real(self) -> bool:
        """Without `strict`, `percent` caps all work together and leaves each its whole cores."""
        shared = self.cores if self.policy.strict else self.cores * 100 / self.policy.percent
        return isclose(self.vcores, shared, abs_tol=1 / MILLI)

    def of_all_work(self) -> Limits:
        """Against the rest of the machine, it weighs as much as a process for each of its cores."""
        quota = self.cores if self.policy.percent < 100 else 0.0
        return Limits(max(self.cores, 1.0), quota, self.policy.period)

    def of_member(self, request: Resources, processes: int | None) -> Limits:
        vcores = request.cpu / MILLI
        share = min(vcores * self.cores / self.vcores or _TRICKLE, self.cores)
        return Limits(
            weight=vcores,
            quota=share if self.policy.strict else 0.0,
            period=self.policy.period,
            memory=request.memory and max(request.memory, _LEAST_MEMORY),
            processes=processes or 0,
        )


def enforcement_of(powers: Powers) -> Enforcement:
    held = dict(zip(LIMITS, ("weight", "quota", "memory", "processes"), strict=True))
    cause, remedy = _explanation(powers) if powers.obstacle else ("", "")
    return Enforcement(
        cgroup_version=powers.version or None,
        cgroups=tuple(powers.folders),
        enforced={limit: power in powers.limits for limit, power in held.items()},
        cause=cause,
        remedy=remedy,
    )


def _explanation(powers: Powers) -> tuple[str, str]:
    alone = "start moorage alone in a cgroup that it may write to"
    if powers.obstacle == "system":
        on_linux = sys.platform == "linux"
        return "this system has no cgroups", "mount them" if on_linux else "run moorage on Linux"
    if powers.obstacle == "company":
        return "moorage shares its cgroup with other processes", f"{alone}, as with `exec moorage`"
    if powers.obstacle == "controllers":
        remedy = "enable the cpu, memory and pids controllers for moorage's cgroup"
        if powers.version == 2 and systemd_runs() and not users.can_switch():
            remedy = "have root set `Delegate=cpu memory pids` for user@.service"
        return "their cgroup controllers are not available", remedy
    if users.can_switch():
        return "cgroups are read-only here", "give this container a writable /sys/fs/cgroup"
    session = "or on cgroup v2 in a login session of systemd"
    return "this user may not make cgroups", f"run moorage as root, {session}"
