"""The scheduler cache: the cluster as the watches report it, plus assumed bindings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from moorage.cluster.fit import fits
from moorage.kubernetes.objects.pods import Pod, pod_of
from moorage.kubernetes.objects.schema import RawObject, SchemaError
from moorage.kubernetes.objects.snapshot import Objects
from moorage.kubernetes.scheduler.settings import NAME
from moorage.kubernetes.watch import Change
from moorage.model.resources import CPU, MEMORY

_CPU_AND_MEMORY = (CPU, MEMORY)


@dataclass(frozen=True, slots=True)
class PodRecord:
    """The API server's bookkeeping for one of our pods. Its times sort as text."""

    uid: str
    version: str
    created: str
    scheduled: RawObject
    """The pod's condition `PodScheduled`."""
    pod: Pod | None
    """The pod as the API server has it, or None if it cannot be read."""

    @property
    def waits(self) -> bool:
        return self.pod is None or not self.pod.node


@dataclass
class Changes:
    """What has changed since each flag was last cleared."""

    arrivals: bool = False
    """One of our pods has become pending, or has changed while pending."""
    retry_unschedulable: bool = False
    """A pod that was left out may fit now."""
    revalidate: bool = False
    """A placement that was legal may no longer be."""
    freed: Counter[str] = field(default_factory=Counter)
    """The resources of the pods that have gone."""


class SchedulerCache:
    """The cluster's objects, each node's load, and what has changed since the last cycle."""

    def __init__(self) -> None:
        self.objects, self.changes = Objects(), Changes()
        self.records: dict[str, PodRecord] = {}
        self.waiting: dict[str, Pod] = {}
        """Our pods that have no node, nor one that is assumed."""
        self.assumed: dict[str, Pod] = {}
        self.unreadable: dict[str, str] = {}
        """The error for each of our pending pods that cannot be read."""
        self.unreadable_bound: dict[str, str] = {}
        """The node of each pod that cannot be read. Nobody knows what room is left there."""
        self.ordered_sets: set[str] = set()
        """The StatefulSets that make each pod only when the one before is ready."""
        self.versions: dict[tuple[str, str], str] = {}
        """The resource versions of claims and volumes, by kind and key."""
        self._load: dict[str, Counter[str]] = defaultdict(Counter)

    def apply(self, kind: str, change: Change) -> str:
        """Apply a watch event. If the object cannot be read, drop it and return the reason."""
        handlers = {"Pod": self._apply_pod, "StatefulSet": self._apply_stateful_set}
        apply = handlers.get(kind, self._apply_other)
        try:
            apply(kind, change)
        except Exception as error:  # Whatever one object holds, the others are scheduled.
            reason = str(error) if isinstance(error, SchemaError) else repr(error)
            apply(kind, replace(change, gone=True))
            if kind == "Pod":
                self._note_unreadable(change, reason)
            return reason
        return ""

    def assume(self, pod: Pod, node: str) -> None:
        """Count a pod as bound, until the watch shows it bound or gone, or it is forgotten."""
        self.assumed[pod.name] = replace(self.waiting[pod.name], node=node)
        self._put(pod.name, self.assumed[pod.name])

    def forget(self, pod: Pod) -> None:
        if self.is_assumed(pod):
            del self.assumed[pod.name]
            self._put(pod.name, self.records[pod.name].pod)
            self.changes.retry_unschedulable = self.changes.revalidate = True

    def is_assumed(self, pod: Pod) -> bool:
        return pod.name in self.assumed and self.assumed[pod.name].uid == pod.uid

    def has_room(self, node: str, pods: Iterable[Pod]) -> bool:
        kube_node = self.objects.nodes.get(node)
        if kube_node is None or node in self.unreadable_bound.values():
            return False
        requested: Counter[str] = Counter()
        for pod in pods:
            requested.update(dict(pod.request.items()))
        room, load = kube_node.room, self._load[node]
        free = np.array([room[name] - load[name] for name in requested])
        return bool(fits(free, list(requested.values())))

    def share_of_room(self, pods: Sequence[Pod]) -> float:
        """Return the share of the free cores or memory that these pods request.

        Only the nodes that they select count, and what was freed lately is taken off both sides.
        """
        selectors = [each.items() for each in {p.template.scheduling.node_selector for p in pods}]
        free: Counter[str] = Counter()
        for node, kube_node in self.objects.nodes.items():
            if any(each <= kube_node.labels.items() for each in selectors):
                room, load = kube_node.room, self._load[node]
                free.update({r: max(room[r] - load[r], 0) for r in _CPU_AND_MEMORY})
        freed = self.changes.freed
        requested = {r: sum(pod.request[r] for pod in pods) - freed[r] for r in _CPU_AND_MEMORY}
        return max(requested[r] / max(free[r] - freed[r], 1) for r in _CPU_AND_MEMORY)

    def snapshot(self, waiting: Iterable[Pod]) -> Objects:
        """Return the objects with only these pods pending. It is valid until the next change."""
        pods = {name: pod for name, pod in self.objects.pods.items() if pod.node}
        return replace(self.objects, pods=pods | {pod.name: pod for pod in waiting})

    def _apply_pod(self, _: str, change: Change) -> None:
        name, pod = change.key, None if change.gone else pod_of(change.raw)
        self.unreadable.pop(name, None)
        self.changes.retry_unschedulable |= self.unreadable_bound.pop(name, None) is not None
        if pod and pod.scheduler == NAME:
            self.records[name] = _record(change.raw, pod)
        else:
            self.records.pop(name, None)
            pod = pod if pod is None or pod.node else _nominated(pod, change.raw)
        if pod and not pod.node and self.is_assumed(pod):
            return
        self.assumed.pop(name, None)
        if pod != (old := self.objects.pods.get(name)):
            self._note_change(old, pod)
            self._put(name, pod)

    def _note_change(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.node:
            self.changes.arrivals = True
            return
        self.changes.revalidate = True
        if old and old.node and new is None:
            self.changes.freed.update(dict(old.request.items()))
        # A pod that only takes room helps none but those that count others.
        if not self.changes.retry_unschedulable:
            self.changes.retry_unschedulable = old is not None or any(
                p.counts_others for p in self.waiting.values()
            )

    def _put(self, name: str, pod: Pod | None) -> None:
        if (old := self.objects.pods.pop(name, None)) and old.node:
            self._load[old.node].subtract(dict(old.request.items()))
        self.waiting.pop(name, None)
        if pod is None:
            return
        self.objects.pods[name] = pod
        if pod.node:
            self._load[pod.node].update(dict(pod.request.items()))
        else:
            self.waiting[name] = pod

    def _note_unreadable(self, change: Change, reason: str) -> None:
        spec, phase = change.raw.get("spec", {}), change.raw.get("status", {}).get("phase")
        if phase in ("Succeeded", "Failed"):
            return
        if node := spec.get("nodeName"):
            self.unreadable_bound[change.key], self.changes.revalidate = node, True
        elif spec.get("schedulerName") == NAME:
            self.records[change.key] = _record(change.raw, None)
            self.unreadable[change.key] = reason

    def _apply_stateful_set(self, _: str, change: Change) -> None:
        if change.gone or change.raw["spec"].get("podManagementPolicy") == "Parallel":
            self.ordered_sets.discard(change.key)
        elif change.key not in self.ordered_sets:
            self.ordered_sets.add(change.key)
            self.changes.retry_unschedulable = True

    def _apply_other(self, kind: str, change: Change) -> None:
        table = self.objects.table(kind)
        old = table.get(change.key)
        if change.gone:
            table.pop(change.key, None)
            self.versions.pop((kind, change.key), None)
        else:
            self.objects.put(kind, change.key, change.raw)
            if kind.startswith("PersistentVolume"):
                self.versions[kind, change.key] = change.raw["metadata"]["resourceVersion"]
        if table.get(change.key) != old:  # A node's heartbeat changes nothing.
            self.changes.retry_unschedulable = self.changes.revalidate = True


def _nominated(pod: Pod, raw: RawObject) -> Pod | None:
    """Count another scheduler's pod as bound to its nominated node.

    That scheduler has preempted others for it, and would do so again if we took the room.
    """
    node = raw.get("status", {}).get("nominatedNodeName")
    return replace(pod, node=node, claims=(), gang=None) if node else None


def _record(raw: RawObject, pod: Pod | None) -> PodRecord:
    metadata, conditions = raw["metadata"], raw.get("status", {}).get("conditions") or ()
    scheduled: RawObject = next(
        (each for each in conditions if each.get("type") == "PodScheduled"), {}
    )
    return PodRecord(
        metadata["uid"], metadata["resourceVersion"], metadata["creationTimestamp"], scheduled, pod
    )
