"""Amounts of resources. They are integers, so nothing is ever over a limit by rounding."""

from collections.abc import Iterator
from dataclasses import dataclass

CPU, MEMORY, GPU = "cpu", "memory", "gpu"
PODS = "pods"
"""Of which a Kubernetes node has so many, and every pod takes one."""

MILLI = 1000
"""All that is not `in_bytes` is held in thousandths: one core, or one GPU, is this much."""

MIB = 2**20
"""Bytes in the megabyte of Slurm and of YARN."""

UNLIMITED = 2**60
"""The memory of a node that gives none. Eight of these overflow a 64-bit sum."""


def in_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")


@dataclass(frozen=True, slots=True)
class Resources:
    """What a node has, or what one container asks for."""

    cpu: int = MILLI
    memory: int = 0
    others: tuple[tuple[str, int], ...] = ()
    """Further resources such as `gpu`, sorted by name, with none that is zero."""

    def __getitem__(self, name: str) -> int:
        return next((amount for known, amount in self.items() if known == name), 0)

    def items(self) -> Iterator[tuple[str, int]]:
        yield CPU, self.cpu
        yield MEMORY, self.memory
        yield from self.others
