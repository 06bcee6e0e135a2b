"""What a machine has, and which limits it can enforce."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from moorage.model.cluster import Node
from moorage.model.resources import MILLI
from moorage.model.wording import listed

LIMITS = {
    "cpu_weights": "CPU weights",
    "cpu_quotas": "CPU quotas",
    "memory": "memory limits",
    "processes": "process limits",
}


@dataclass(frozen=True, kw_only=True)
class Enforcement:
    cgroup_version: int | None
    cgroups: tuple[str, ...]
    """The folders beneath which work gets its own."""
    enforced: Mapping[str, bool]
    """For each of `LIMITS`."""
    cause: str
    """Why some are not, if any."""
    remedy: str

    @property
    def warning(self) -> str | None:
        missing = listed(LIMITS[limit] for limit, held in self.enforced.items() if not held)
        if not missing:
            return None
        return f"{missing} are not enforced, since {self.cause}. To get them, {self.remedy}."


@dataclass(frozen=True, kw_only=True)
class HostCheck:
    node: Node
    gpus: tuple[str, ...]
    enforcement: Enforcement
    other_users: bool
    """Whether work can run as its `user`."""

    def to_dict(self) -> dict[str, Any]:
        node, enforcement = self.node, self.enforcement
        return {
            "node": node.name,
            "cpu": node.capacity.cpu / MILLI,
            "memory": node.capacity.memory,
            "gpus": list(self.gpus),
            "cgroup_version": enforcement.cgroup_version,
            "cgroups": list(enforcement.cgroups),
            "enforced": {**enforcement.enforced, "users": self.other_users},
            "cause": enforcement.cause or None,
            "remedy": enforcement.remedy or None,
        }
