"""The cluster as the watches tell it, with the bindings in flight counted as done."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from moorage.kubernetes.objects.pods import Pod, pod_of
from moorage.kubernetes.objects.schema import Raw, ShapeError
from moorage.kubernetes.objects.snapshot import Objects
from moorage.kubernetes.scheduler.settings import NAME
from moorage.kubernetes.watch import Change
from moorage.model.resources import CPU, MEMORY

_MAIN = (CPU, MEMORY)


@dataclass(frozen=True, slots=True)
class Record:
    """What a pod of ours says beyond its needs. Times are the API server's, and sort as text."""

    uid: str
    version: str
    created: str
    scheduled: Raw
    """Its condition `PodScheduled`."""
    pod: Pod | None
    """As the API server has it. None if it cannot be read."""

    @property
    def waits(self) -> bool:
        return self.pod is None or not self.pod.node


@dataclass
class News:
    """What has changed since each flag was last taken down."""

    arrivals: bool = False
    """A pod of ours waits that did not, or not in this form."""
    hope: bool = False
    """A pod that was left out may fit now."""
    danger: bool = False
    """A placement that was legal may no longer be."""
    freed: Counter[str] = field(default_factory=Counter)
    """What the pods held that have gone."""


class SchedulerCache:
    def __init__(self) -> None:
        self.objects, self.news = Objects(), News()
        self.records: dict[str, Record] = {}
        self.waiting: dict[str, Pod] = {}
        """Our pods that have no node, nor one that is assumed."""
        self.assumed: dict[str, Pod] = {}
        self.unreadable: dict[str, str] = {}
        """Why, for our pods that wait."""
        self.obscured: dict[str, str] = {}
        """The node of each pod that cannot be read. Nobody knows what room is left there."""
        self.ordered: set[str] = set()
        """The StatefulSets that make each pod only when the one before is ready."""
        self.versions: dict[tuple[str, str], str] = {}
        """Of claims and volumes, by kind and key."""
        self._load: dict[str, Counter[str]] = defaultdict(Counter)

    def apply(self, kind: str, change: Change) -> str:
        """Gives the reason if the object cannot be read, and so counts as absent."""
        take = {"Pod": self._take_pod, "StatefulSet": self._take_set}.get(kind, self._take_other)
        try:
            take(kind, change)
        except Exception as error:  # Whatever one object holds, the others are scheduled.
            fault = str(error) if isinstance(error, ShapeError) else repr(error)
            take(kind, replace(change, gone=True))
            if kind == "Pod":
                self._take_unreadable(change, fault)
            return fault
        return ""

    def assume(self, pod: Pod, node: str) -> None:
        """Until the watch shows it bound or gone, or it is forgotten."""
        self.assumed[pod.name] = replace(self.waiting[pod.name], node=node)
        self._stand(pod.name, self.assumed[pod.name])

    def forget(self, pod: Pod) -> None:
        if self.is_assumed(pod):
            del self.assumed[pod.name]
            self._stand(pod.name, self.records[pod.name].pod)
            self.news.hope = self.news.danger = True

    def is_assumed(self, pod: Pod) -> bool:
        return pod.name in self.assumed and self.assumed[pod.name].uid == pod.uid

    def has_room(self, node: str, pods: Iterable[Pod]) -> bool:
        if (machine := self.objects.nodes.get(node)) is None or node in self.obscured.values():
            return False
        asked: Counter[str] = Counter()
        for pod in pods:
            asked.update(dict(pod.request.items()))
        room, load = machine.room, self._load[node]
        return all(load[name] + amount <= room[name] for name, amount in asked.items() if amount)

    def share_of_room(self, pods: Sequence[Pod]) -> float:
        """Of the cores or the memory free on the nodes that they select, beyond what was freed."""
        selectors = [each.items() for each in {p.template.wishes.node_selector for p in pods}]
        free: Counter[str] = Counter()
        for node, machine in self.objects.nodes.items():
            if any(each <= machine.labels.items() for each in selectors):
                free.update({r: max(machine.room[r] - self._load[node][r], 0) for r in _MAIN})
        asked = {r: sum(pod.request[r] for pod in pods) - self.news.freed[r] for r in _MAIN}
        return max(asked[r] / max(free[r] - self.news.freed[r], 1) for r in _MAIN)

    def snapshot(self, waiting: Iterable[Pod]) -> Objects:
        """In which only these pods wait. It is good until the next change."""
        pods = {name: pod for name, pod in self.objects.pods.items() if pod.node}
        return replace(self.objects, pods=pods | {pod.name: pod for pod in waiting})

    def _take_pod(self, _: str, change: Change) -> None:
        name, pod = change.key, None if change.gone else pod_of(change.raw)
        self.unreadable.pop(name, None)
        self.news.hope |= self.obscured.pop(name, None) is not None
        if pod and pod.scheduler == NAME:
            self.records[name] = _record(change.raw, pod)
        else:
            self.records.pop(name, None)
            pod = pod if pod is None or pod.node else _nominated(pod, change.raw)
        if pod and not pod.node and self.is_assumed(pod):
            return
        self.assumed.pop(name, None)
        if pod != (old := self.objects.pods.get(name)):
            self._note(old, pod)
            self._stand(name, pod)

    def _note(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.node:
            self.news.arrivals = True
            return
        self.news.danger = True
        if old and old.node and new is None:
            self.news.freed.update(dict(old.request.items()))
        # A pod that only takes room helps none but those that count others.
        if not self.news.hope:
            self.news.hope = old is not None or any(p.counts_others for p in self.waiting.values())

    def _stand(self, name: str, pod: Pod | None) -> None:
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

    def _take_unreadable(self, change: Change, fault: str) -> None:
        spec, phase = change.raw.get("spec", {}), change.raw.get("status", {}).get("phase")
        if phase in ("Succeeded", "Failed"):
            return
        if node := spec.get("nodeName"):
            self.obscured[change.key], self.news.danger = node, True
        elif spec.get("schedulerName") == NAME:
            self.records[change.key] = _record(change.raw, None)
            self.unreadable[change.key] = fault

    def _take_set(self, _: str, change: Change) -> None:
        if change.gone or change.raw["spec"].get("podManagementPolicy") == "Parallel":
            self.ordered.discard(change.key)
        elif change.key not in self.ordered:
            self.ordered.add(change.key)
            self.news.hope = True

    def _take_other(self, kind: str, change: Change) -> None:
        table = self.objects.table(kind)
        old = table.get(change.key)
        if change.gone:
            table.pop(change.key, None)
            self.versions.pop((kind, change.key), None)
        else:
            self.objects.put(kind, change.key, change.raw)
            if kind.startswith("PersistentVolume"):
                self.versions[kind, change.key] = change.raw["metadata"]["resourceVersion"]
        if table.get(change.key) != old:  # A node's heartbeat is no news.
            self.news.hope = self.news.danger = True


def _nominated(pod: Pod, raw: Raw) -> Pod | None:
    """Its scheduler has preempted others for it, and would do so again if we took the room."""
    node = raw.get("status", {}).get("nominatedNodeName")
    return replace(pod, node=node, claims=(), gang=None) if node else None


def _record(raw: Raw, pod: Pod | None) -> Record:
    metadata, conditions = raw["metadata"], raw.get("status", {}).get("conditions") or ()
    scheduled: Raw = next((each for each in conditions if each.get("type") == "PodScheduled"), {})
    return Record(
        metadata["uid"], metadata["resourceVersion"], metadata["creationTimestamp"], scheduled, pod
    )
