"""The limit on how many volumes of a CSI driver a node can attach.

A disk that one pod uses is a resource which that pod asks for. A disk that several use counts once
on each node, which no sum of requests can say. So it is taken off the nodes' supply beforehand,
where it is attached and where a place is set aside for it, and its pods may go only to those nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from moorage.formats.kubernetes.storage import Disk
from moorage.formats.kubernetes.topology import PLENTY, Names, Topology
from moorage.model.resources import MILLI


class Attachments:
    def __init__(
        self,
        limits: Mapping[str, Mapping[str, int]],
        topology: Topology,
        attached: Sequence[tuple[Disk, str]],
        wanted: Sequence[tuple[Disk, Names]],
    ) -> None:
        """`limits` are by node and driver. Each disk of a running pod comes with that pod's node,
        and each disk of a waiting pod with the nodes that admit the pod."""
        self._limits, self._topology = limits, topology
        self._users = Counter(disk for disk, _ in (*attached, *wanted))
        self._reach: dict[Disk, set[str]] = defaultdict(set)
        """For each shared disk, the nodes with a limit on which it has a place."""
        self._unlimited: dict[str, Names] = {}
        limited = {driver for each in limits.values() for driver in each}
        for driver in sorted(limited.intersection(disk.driver for disk in self._users)):
            on_node: dict[str, set[Disk]] = defaultdict(set)
            for disk, node in (use for use in attached if use[0].driver == driver):
                on_node[node].add(disk)
            self._supply(driver, on_node, [use for use in wanted if use[0].driver == driver])

    def requests(self, disks: Sequence[Disk]) -> Counter[str]:
        own = (d for d in disks if d.driver in self._unlimited and self._users[d] == 1)
        return Counter(
            {name: n * MILLI for name, n in Counter(_resource(d.driver) for d in own).items()}
        )

    def places(self, disks: Sequence[Disk]) -> Iterator[tuple[str, Names]]:
        """For each shared disk, the words for it and the nodes that may have it."""
        for disk in disks:
            if disk.driver in self._unlimited and self._users[disk] > 1:
                wording = f"room among the {_resource(disk.driver)} for {disk.handle}"
                yield wording, self._unlimited[disk.driver] | self._reach[disk]

    def _supply(
        self, driver: str, attached: Mapping[str, set[Disk]], wanted: Sequence[tuple[Disk, Names]]
    ) -> None:
        shared = list(dict.fromkeys(use for use in wanted if self._users[use[0]] > 1))
        own = Counter(nodes for disk, nodes in wanted if self._users[disk] == 1)
        limits = {node: each[driver] for node, each in self._limits.items() if driver in each}
        self._unlimited[driver] = self._topology.everywhere.difference(limits)
        supply = dict.fromkeys(self._unlimited[driver], PLENTY)
        for node, limit in limits.items():
            there = attached.get(node, set())
            placed = [disk for disk in there if self._users[disk] > 1]
            if new := dict.fromkeys(d for d, nodes in shared if node in nodes and d not in there):
                # Up to half of the spare places stay for the disks that one pod uses.
                spare = max(limit - len(there), 0)
                rivals = sum(count for nodes, count in own.items() if node in nodes)
                placed += islice(new, spare - min(rivals, (spare + 1) // 2))
            for disk in placed:
                self._reach[disk].add(node)
            supply[node] = min(max(limit - len(placed), 0) * MILLI, PLENTY)
        self._topology.supplies[_resource(driver)] = supply


def _resource(driver: str) -> str:
    return f"attached volumes of {driver}"
