"""What is allocated on each node."""

import os
import re
from typing import NamedTuple

from moorage.engines.slurm.commands import call
from moorage.formats.slurm.config import values
from moorage.model.resources import MIB, MILLI, Resources

_FIELDS = ("NodeList", "StateLong", "CPUsState", "AllocMem", "GresUsed")
_CLOSED = re.compile(r"down|drain|fail|future|inval|maint|reboot|unknown|.*[*$@^]")
"""The signs mark a node that does not respond, is kept for maintenance, or is to reboot."""


class NodeUse(NamedTuple):
    used: Resources
    closed: bool
    reserved: bool = False
    """Idle, in a reservation."""


def node_use() -> dict[str, NodeUse]:
    """Of the nodes that are in a partition."""
    fields = ",".join(f"{name}:0|" for name in _FIELDS)
    found = {}
    for line in call("sinfo", "--all", "--Node", "--noheader", f"--Format={fields}").splitlines():
        name, state, cpus, memory, gres, *_ = map(str.strip, line.split("|"))
        others = values.gres("" if gres == "N/A" else gres)
        used = Resources(
            int(cpus.partition("/")[0]) * MILLI, int(memory) * MIB, tuple(others.items())
        )
        found[name] = NodeUse(used, bool(_CLOSED.match(state)), state.startswith("reserved"))
    return found


def open_nodes() -> dict[str, NodeUse]:
    """Those on which this user's jobs can start, now or once there is room."""
    invited = bool(os.environ.get("SBATCH_RESERVATION"))
    nodes = node_use().items()
    return {name: use for name, use in nodes if not use.closed and (invited or not use.reserved)}
