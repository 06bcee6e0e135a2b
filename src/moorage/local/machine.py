"""This machine, as far as this process may use it, as a cluster of one node.

Which GPUs there are, and which attempt has which.
"""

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

VARIABLE = "CUDA_VISIBLE_DEVICES"

Holding = tuple[str, int, int]
"""A node, one of its devices, and the thousandths of that."""

_DEVICES = Path("/dev")


def usable_gpus() -> list[str]:
    """NVIDIA's devices, less those that are closed to us or that the variable hides."""
    present = _present()
    exists = takewhile(lambda entry: not entry.isdecimal() or int(entry) < present, _allowed())
    return list(exists)[:present]


def excess_warning(cluster: Cluster) -> str | None:
    """A warning, if the nodes have more GPUs than this machine."""
    declared = cluster.total(GPU) / MILLI
    if not declared or declared <= (real := len(usable_gpus())):
        return None
    return (
        f"the nodes have {plural(declared, 'GPU')} and this machine has {real}, "
        "so some device numbers are shared between nodes or name no device."
    )


def _present() -> int:
    return sum(os.access(device, os.R_OK | os.W_OK) for device in _DEVICES.glob("nvidia[0-9]*"))


def _allowed() -> list[str]:
    if VARIABLE not in os.environ:
        return list(map(str, range(_present())))
    # CUDA reads the list as far as its first invalid entry.
    entries = map(str.strip, os.environ[VARIABLE].split(","))
    valid = takewhile(lambda each: each.isdecimal() or each.startswith(("GPU-", "MIG-")), entries)
    return list(dict.fromkeys(valid))


class Gpus:
    """The nodes take the machine's devices in turn, and start over when those run out."""

    def __init__(self, cluster: Cluster) -> None:
        self._allowed = _allowed()
        numbers = [int(entry) + 1 for entry in self._allowed if entry.isdecimal()]
        self._first_unreal = max([_present(), *numbers])
        self._free: dict[str, list[int]] = {}
        """For each node, the thousandths that are left of each of its devices."""
        self._offsets: dict[str, int] = {}
        self._held: dict[int, list[Holding]] = {}
        self._totals = {node.name: node.capacity[GPU] for node in cluster.nodes}
        offset = 0
        for node in cluster.nodes:
            if pieces := _pieces(node.capacity[GPU]):
                self._free[node.name], self._offsets[node.name] = pieces, offset
                offset += len(pieces)

    def has(self, attempt: Attempt, nodes: list[str]) -> bool:
        """False only for an attempt that was placed before the cluster changed."""
        return all(
            self._totals.get(node, 0) >= attempt.request[GPU] * members
            for node, members in Counter(nodes).items()
        )

    def can_take(self, attempt: Attempt, nodes: list[str]) -> bool:
        """The scheduler counts a node's total, which fractions may have spread over its devices."""
        return _choose(attempt, nodes, self._free) is not None

    def could_take(self, attempt: Attempt, nodes: list[str], staying: Iterable[int]) -> bool:
        """Whether it would fit once all attempts but those `staying` have ended."""
        free = {node: _pieces(self._totals[node]) for node in self._free}
        for node, slot, amount in chain.from_iterable(map(self.held_by, staying)):
            free[node][slot] -= amount
        return _choose(attempt, nodes, free) is not None

    def take(self, attempt: Attempt, nodes: list[str]) -> list[str]:
        """The variable's value for each rank."""
        chosen = _choose(attempt, nodes, self._free)
        assert chosen is not None
        self.retake(attempt.id, list(chain.from_iterable(chosen)))
        return [",".join(self._name(node, slot) for node, slot, _ in sorted(own)) for own in chosen]

    def held_by(self, attempt: int) -> list[Holding]:
        return self._held.get(attempt, [])

    def retake(self, attempt: int, holdings: list[Holding]) -> None:
        """For work that runs already, as far as the cluster still has its devices."""
        for node, slot, amount in holdings:
            if slot < len(self._free.get(node, ())):
                self._free[node][slot] -= amount
                self._held.setdefault(attempt, []).append((node, slot, amount))

    def give_back(self, attempt: int) -> None:
        for node, slot, amount in self._held.pop(attempt, ()):
            self._free[node][slot] += amount

    def _name(self, node: str, slot: int) -> str:
        """A node with more devices than the machine gets numbers that name none."""
        real = len(self._allowed)
        if slot < real:
            return self._allowed[(self._offsets[node] + slot) % real]
        return str(self._first_unreal + slot - real)


def _choose(
    attempt: Attempt, nodes: list[str], free: Mapping[str, list[int]]
) -> list[list[Holding]] | None:
    """The devices of each rank, or None if one would be overfilled."""
    chosen: list[list[Holding]] = [[] for _ in nodes]
    left = {node: list(free.get(node, ())) for node in nodes}
    # Every rank has its whole devices before a fraction breaks into one.
    wanted = [(rank, each) for rank in range(len(nodes)) for each in _pieces(attempt.request[GPU])]
    for rank, amount in sorted(wanted, key=lambda piece: piece[1] < MILLI):
        node = nodes[rank]
        fitting = [(room, slot) for slot, room in enumerate(left[node]) if room >= amount]
        if not fitting:
            return None
        _, slot = min(fitting)  # the tightest, so that fractions leave whole devices
        left[node][slot] -= amount
        chosen[rank].append((node, slot, amount))
    return chosen


def _pieces(amount: int) -> list[int]:
    whole, fraction = divmod(amount, MILLI)
    return [MILLI] * whole + ([fraction] if fraction else [])


def this_machine() -> Cluster:
    devices = len(usable_gpus())
    others = ((GPU, devices * MILLI),) if devices else ()
    # Under a quota of less than a core, work that asks for the default of one must still fit.
    cpu = max(round(real_cores() * MILLI), MILLI)
    return Cluster((Node(_name(), Resources(cpu, _memory(), others)),))


def real_cores() -> float:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *(quota for quota, _ in _allowances())])


def _memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min([physical, *(limit for _, limit in _allowances())]))


def _allowances() -> list[tuple[float, float]]:
    places = hierarchy.own_places().values()
    return [hierarchy.allowance(folder) for place in places for folder in place.lineage()]


def _name() -> str:
    name = socket.gethostname().partition(".")[0]
    usable = name.replace("-", "").replace("_", "").isalnum() and not name.isdigit()
    return name if usable else "localhost"
