"""Which GPUs there are, and which attempt has which."""

import os
from collections import Counter
from itertools import takewhile
from pathlib import Path

from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.model.resources import GPU, MILLI

VARIABLE = "CUDA_VISIBLE_DEVICES"

Holding = tuple[str, int, int]
"""A node, one of its devices, and the thousandths of that."""

_DEVICES = Path("/dev")


def usable() -> list[str]:
    """NVIDIA's devices, less those that are closed to us or that the variable hides."""
    present = _present()
    exists = takewhile(lambda entry: not entry.isdecimal() or int(entry) < present, _allowed())
    return list(exists)[:present]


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
        whole = attempt.request[GPU] // MILLI
        return not whole or all(
            self._free[node].count(MILLI) >= whole * members
            for node, members in Counter(nodes).items()
        )

    def take(self, attempt: Attempt, nodes: list[str]) -> list[str]:
        """The variable's value for each rank."""
        whole, fraction = divmod(attempt.request[GPU], MILLI)
        # Every rank has its whole devices before a fraction breaks into one.
        slots = [[self._take(attempt.id, node, MILLI) for _ in range(whole)] for node in nodes]
        if fraction:
            for node, own in zip(nodes, slots, strict=True):
                own.append(self._take(attempt.id, node, fraction))
        return [
            ",".join(self._name(node, slot) for slot in sorted(own))
            for node, own in zip(nodes, slots, strict=True)
        ]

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

    def _take(self, attempt: int, node: str, amount: int) -> int:
        free = self._free[node]
        # The tightest fit, so that fractions leave whole devices; else the least crowded. That is
        # never one held whole, since the node's total has room.
        *_, slot = min((left < amount, abs(left - amount), slot) for slot, left in enumerate(free))
        free[slot] -= amount
        self._held.setdefault(attempt, []).append((node, slot, amount))
        return slot

    def _name(self, node: str, slot: int) -> str:
        """A node with more devices than the machine gets numbers that name none."""
        real = len(self._allowed)
        if slot < real:
            return self._allowed[(self._offsets[node] + slot) % real]
        return str(self._first_unreal + slot - real)


def _pieces(amount: int) -> list[int]:
    whole, fraction = divmod(amount, MILLI)
    return [MILLI] * whole + ([fraction] if fraction else [])
