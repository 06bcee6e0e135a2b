"""This machine as a cluster of one node, and the assignment of its GPUs to attempts."""

import os
import socket
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, takewhile
from pathlib import Path

from moorage.local.shim.cgroups import hierarchy
from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster, Node
from moorage.model.resources import GPU, MILLI, Resources
from moorage.model.wording import plural

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"

GpuShare = tuple[str, int, int]
"""A node, one of its devices, and the thousandths of that device that an attempt holds."""

_DEVICES = Path("/dev")


def this_machine() -> Cluster:
    """Return this machine, as far as this process may use it, as a cluster of one node."""
    devices = len(usable_gpus())
    others = ((GPU, devices * MILLI),) if devices else ()
    # Under a quota of less than a core, work that asks for the default of one must still fit.
    cpu = max(round(real_cores() * MILLI), MILLI)
    return Cluster((Node(_host_name(), Resources(cpu, _memory(), others)),))


def real_cores() -> float:
    """Return the cores that this process's affinity and cgroups allow it."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *(quota for quota, _ in _allowances())])


def usable_gpus() -> list[str]:
    """List NVIDIA's devices, less those that are closed to us or that the variable hides."""
    present = _device_count()
    exists = takewhile(lambda entry: not entry.isdecimal() or int(entry) < present, _visible())
    return list(exists)[:present]


def excess_warning(cluster: Cluster) -> str | None:
    """Return a warning if the nodes have more GPUs than this machine."""
    declared = cluster.total(GPU) / MILLI
    if not declared or declared <= (real := len(usable_gpus())):
        return None
    return (
        f"the nodes have {plural(declared, 'GPU')} and this machine has {real}, "
        "so some device numbers are shared between nodes or name no device."
    )


def _device_count() -> int:
    return sum(os.access(device, os.R_OK | os.W_OK) for device in _DEVICES.glob("nvidia[0-9]*"))


def _visible() -> list[str]:
    if VISIBLE_DEVICES not in os.environ:
        return list(map(str, range(_device_count())))
    # CUDA reads the list as far as its first invalid entry.
    entries = map(str.strip, os.environ[VISIBLE_DEVICES].split(","))
    valid = takewhile(lambda each: each.isdecimal() or each.startswith(("GPU-", "MIG-")), entries)
    return list(dict.fromkeys(valid))


class GpuAllocator:
    """Assigns devices to attempts.

    The nodes take the machine's devices in turn, and start over when those run out.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._visible = _visible()
        numbers = [int(entry) + 1 for entry in self._visible if entry.isdecimal()]
        self._first_missing = max([_device_count(), *numbers])
        self._free: dict[str, list[int]] = {}
        """The thousandths that are left of each device of each node."""
        self._offsets: dict[str, int] = {}
        self._held: dict[int, list[GpuShare]] = {}
        self._totals = {node.name: node.capacity[GPU] for node in cluster.nodes}
        offset = 0
        for node in cluster.nodes:
            if pieces := _split_by_device(node.capacity[GPU]):
                self._free[node.name], self._offsets[node.name] = pieces, offset
                offset += len(pieces)

    def has(self, attempt: Attempt, nodes: list[str]) -> bool:
        """Return whether the nodes have that many GPUs. They may not if the cluster has changed."""
        return all(
            self._totals.get(node, 0) >= attempt.request[GPU] * members
            for node, members in Counter(nodes).items()
        )

    def can_take(self, attempt: Attempt, nodes: list[str]) -> bool:
        """Return whether it fits now. The scheduler counts only totals, which fractions spread."""
        return _choose_devices(attempt, nodes, self._free) is not None

    def could_take(self, attempt: Attempt, nodes: list[str], staying: Iterable[int]) -> bool:
        """Return whether it would fit once all attempts but those `staying` have ended."""
        free = {node: _split_by_device(self._totals[node]) for node in self._free}
        for node, slot, amount in chain.from_iterable(map(self.held_by, staying)):
            free[node][slot] -= amount
        return _choose_devices(attempt, nodes, free) is not None

    def take(self, attempt: Attempt, nodes: list[str]) -> list[str]:
        """Assign devices, and return the value of CUDA_VISIBLE_DEVICES for each rank."""
        chosen = _choose_devices(attempt, nodes, self._free)
        assert chosen is not None
        self.restore(attempt.id, list(chain.from_iterable(chosen)))
        return [",".join(self._name(node, slot) for node, slot, _ in sorted(own)) for own in chosen]

    def held_by(self, attempt: int) -> list[GpuShare]:
        return self._held.get(attempt, [])

    def restore(self, attempt: int, shares: list[GpuShare]) -> None:
        """Book the devices of work that runs already, as far as the cluster still has them."""
        for node, slot, amount in shares:
            if slot < len(self._free.get(node, ())):
                self._free[node][slot] -= amount
                self._held.setdefault(attempt, []).append((node, slot, amount))

    def release(self, attempt: int) -> None:
        for node, slot, amount in self._held.pop(attempt, ()):
            self._free[node][slot] += amount

    def _name(self, node: str, slot: int) -> str:
        """Name a device. A node with more than the machine has gets numbers that name none."""
        real = len(self._visible)
        if slot < real:
            return self._visible[(self._offsets[node] + slot) % real]
        return str(self._first_missing + slot - real)


def _choose_devices(
    attempt: Attempt, nodes: list[str], free: Mapping[str, list[int]]
) -> list[list[GpuShare]] | None:
    """Return the devices of each rank, or None if one would be overfilled."""
    chosen: list[list[GpuShare]] = [[] for _ in nodes]
    left = {node: list(free.get(node, ())) for node in nodes}
    # Every rank has its whole devices before a fraction breaks into one.
    wanted = [
        (rank, each)
        for rank in range(len(nodes))
        for each in _split_by_device(attempt.request[GPU])
    ]
    for rank, amount in sorted(wanted, key=lambda piece: piece[1] < MILLI):
        node = nodes[rank]
        fitting = [(room, slot) for slot, room in enumerate(left[node]) if room >= amount]
        if not fitting:
            return None
        _, slot = min(fitting)  # The tightest fit leaves the most devices whole.
        left[node][slot] -= amount
        chosen[rank].append((node, slot, amount))
    return chosen


def _split_by_device(amount: int) -> list[int]:
    whole, fraction = divmod(amount, MILLI)
    return [MILLI] * whole + ([fraction] if fraction else [])


def _memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min([physical, *(limit for _, limit in _allowances())]))


def _allowances() -> list[tuple[float, float]]:
    locations = hierarchy.own_locations().values()
    return [hierarchy.allowance(folder) for location in locations for folder in location.lineage()]


def _host_name() -> str:
    name = socket.gethostname().partition(".")[0]
    usable = name.replace("-", "").replace("_", "").isalnum() and not name.isdigit()
    return name if usable else "localhost"
