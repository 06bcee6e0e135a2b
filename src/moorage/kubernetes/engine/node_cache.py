"""The cluster's nodes, and what others have put on them."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import replace

from moorage.kubernetes.objects.pods import Pod, pod_of
from moorage.kubernetes.objects.schema import NVIDIA_GPU, Raw, ShapeError, held_to, resources_of
from moorage.kubernetes.objects.snapshot import Machine, Objects
from moorage.kubernetes.watch import Change
from moorage.model.cluster import Cluster
from moorage.model.resources import MILLI, PODS, Resources
from moorage.scheduler.events import ExternalLoadChanged

GPU_TAINT = f"taint {NVIDIA_GPU}"
"""The tag of a node that is kept for work with GPUs. No file can write it."""

_FIRST_SHUN, _LONGEST_SHUN = 1.0, 60.0


def cluster_of(machines: Mapping[str, Machine]) -> Cluster:
    """Without the count of pods, which work does not ask for: a node that reaches it is full."""
    cluster = Objects(nodes=dict(machines)).cluster()
    nodes = []
    for node in cluster.nodes:
        capacity = resources_of({name: n for name, n in node.capacity.items() if name != PODS})
        reserved = {GPU_TAINT} if NVIDIA_GPU in _repellents(machines[node.name]) else set()
        nodes.append(replace(node, capacity=capacity, tags=node.tags | reserved))
    return replace(cluster, nodes=tuple(nodes))


class NodeCache:
    def __init__(self, cluster: Cluster) -> None:
        self._machines: dict[str, Machine] = {}
        self._silent: set[str] = set()
        self._node_of: dict[str, str] = {}
        self._pods: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._nodes = {node.name: node for node in cluster.nodes}
        self._fixtures: dict[str, Resources] = {}
        self._loads: dict[str, Resources] = {}
        self._stale: set[str] = set()
        self._shuns: dict[str, tuple[float, float]] = {}
        """Until when, and for how long."""

    def hear_of_node(self, change: Change) -> None:
        self._machines.pop(change.key, None)
        self._silent.discard(change.key)
        if not change.gone:
            with suppress(ShapeError):  # Then it is not used.
                self._machines[change.key] = held_to(Machine, change.raw)
            if not _is_ready(change.raw):
                self._silent.add(change.key)
        self._stale.add(change.key)

    def hear_of_pod(self, change: Change) -> None:
        if node := self._node_of.pop(change.key, None):
            del self._pods[node][change.key]
            self._stale.add(node)
        with suppress(ShapeError):  # The cluster's scheduler still counts it.
            if not change.gone and (pod := pod_of(change.raw)) and pod.node:
                self._node_of[change.key], self._pods[pod.node][change.key] = pod.node, pod
                self._stale.add(pod.node)

    def has(self, node: str) -> bool:
        return node in self._machines

    def answers(self, node: str) -> bool:
        return node in self._machines and node not in self._silent

    def shun(self, node: str, now: float) -> None:
        """It has refused a pod, perhaps by a rule that we cannot see. So others get their turn."""
        until, length = self._shuns.get(node, (0.0, _FIRST_SHUN / 2))
        if until <= now:
            length = min(2 * length, _LONGEST_SHUN)
            self._shuns[node] = now + length, length

    def trust(self, node: str, now: float) -> None:
        if self._shuns.get(node, (0.0,))[0] <= now:
            self._shuns.pop(node, None)

    def recount(self, node: str) -> None:
        self._stale.add(node)

    def report(self, now: float, booked: Container[str]) -> ExternalLoadChanged:
        """`booked` are the pods that the scheduler counts already."""
        for name in self._stale & self._nodes.keys():
            self._count(name, booked)
        self._stale.clear()
        shut = frozenset(name for name in self._nodes if not self._is_open(name))
        full = {name for name, (until, _) in self._shuns.items() if until > now}
        full.update(name for name in self._nodes if name not in shut and self._has_no_slot(name))
        return ExternalLoadChanged(dict(self._loads), dict(self._fixtures), frozenset(full), shut)

    def _count(self, node: str, booked: Container[str]) -> None:
        others = [pod for key, pod in self._pods[node].items() if key not in booked]
        for loads, fixed in ((self._loads, False), (self._fixtures, True)):
            taken: Counter[str] = Counter()
            for pod in others:
                taken.update(dict(pod.request.items()) if pod.ambient == fixed else {})
            loads[node] = resources_of({r: taken[r] for r, _ in self._nodes[node].capacity.items()})
            if loads[node] == Resources(0):
                del loads[node]

    def _is_open(self, node: str) -> bool:
        if not self.answers(node) or self._machines[node].unschedulable:
            return False
        tolerated = {NVIDIA_GPU} if GPU_TAINT in self._nodes[node].tags else set()
        return _repellents(self._machines[node]) <= tolerated

    def _has_no_slot(self, node: str) -> bool:
        machine = self._machines[node]
        return len(self._pods[node]) * MILLI >= (machine.allocatable or machine.capacity).get(
            PODS, 0
        )


def _repellents(machine: Machine) -> set[str]:
    return {taint.key for taint in machine.listed_taints if taint.effect != "PreferNoSchedule"}


def _is_ready(node: Raw) -> bool:
    conditions = (node.get("status") or {}).get("conditions") or ()
    return all(each["status"] == "True" for each in conditions if each["type"] == "Ready")
