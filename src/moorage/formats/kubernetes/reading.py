"""Dumps and manifests, merged as `kubectl apply` would lay the one over the other."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from moorage.formats import limits
from moorage.formats.complaints import Complaints, printable, quoted
from moorage.formats.kubernetes.documents import objects_in
from moorage.formats.kubernetes.manifests import CONTROLLERS, Manifest, manifest_of
from moorage.formats.kubernetes.objects import KINDS, Objects, key_of
from moorage.formats.kubernetes.pods import Pod
from moorage.formats.kubernetes.shape import Loose, Metadata, Raw, ShapeError, held_to
from moorage.formats.kubernetes.translation import Batch, translate
from moorage.formats.part import Part
from moorage.formats.source import Source
from moorage.model.errors import InputError, Origin
from moorage.model.wording import listed, plural
from moorage.model.workload import Workload

_POD_MAKERS = ("DaemonSet", "CronJob", "ReplicaSet", "ReplicationController")
_KEPT_BY_THE_CLUSTER = ("PersistentVolumeClaim", "PersistentVolume", "Namespace")
"""To apply one of these again leaves what the cluster has added to it."""


class _Head(Loose):
    kind: str
    metadata: Metadata = Metadata.model_construct()


class Reader:
    def __init__(self, errors: Complaints) -> None:
        self._errors, self._objects = errors, Objects()
        self._written: dict[tuple[str, str], Origin] = {}
        """Where each object stands that was not exported from a cluster."""
        self._batches: dict[tuple[str, str], Batch] = {}
        self._passed_over: Counter[str] = Counter()
        self._room = limits.PODS
        self.source_of_nodes: Source | None = None

    def read(self, source: Source) -> None:
        manifests: list[tuple[Origin, Manifest]] = []
        kinds = set()
        for origin, raw in objects_in(source, self._errors):
            try:
                kinds.add(self._take(origin, raw, manifests))
            except ShapeError as error:
                self._complain(origin, raw, error)
        if "Node" in kinds:
            self.source_of_nodes = replace(source, data=b"")
        for origin, manifest in manifests:
            # In a dump, its pods show what a controller has made.
            if not (manifest.metadata.uid and kinds & {"Node", "Pod"}):
                self._add_batch(origin, manifest)

    def part(self) -> Part:
        cluster = self._objects.cluster()
        return Part(nodes=cluster.nodes, groups=cluster.groups)

    def added_to(self, workload: Workload) -> Workload:
        """The workload has the nodes of `part`, unless it has others in their place."""
        if workload.cluster is None:
            raise InputError.of(
                "The files have objects of Kubernetes, but no nodes.",
                "Add the output of `kubectl get nodes,pods -A -o json`, or give --nodes.",
            )
        nodes = {n: each for n, each in self._objects.nodes.items() if n in workload.cluster.index}
        pods = {name: pod for name, pod in self._objects.pods.items() if not self._is_replaced(pod)}
        batches = [batch for batch in self._batches.values() if batch.pods]
        found = translate(
            replace(self._objects, nodes=nodes, pods=pods), workload.cluster, batches=batches
        )
        own = (replace(s, constraints=(*s.constraints, *found.taints)) for s in workload.services)
        remarks = replace(found.remarks, notes=(*found.remarks.notes, *self._notes()))
        return replace(
            workload, cluster=found.cluster, services=(*own, *found.services), pods=remarks
        )

    def _take(self, origin: Origin, raw: object, manifests: list[tuple[Origin, Manifest]]) -> str:
        if not isinstance(raw, dict):
            raise ShapeError("it is not a mapping with a kind")
        kind = str(raw.get("kind") or "")
        if kind not in (*KINDS, *CONTROLLERS, "") or not _is_builtin(raw):
            self._passed_over[kind] += kind in _POD_MAKERS and not raw.get("status")
            return kind
        metadata = _named(held_to(_Head, raw).metadata, raw)
        if kind in CONTROLLERS:
            manifests.append((origin, manifest_of(raw)))
        elif self._prevails(
            origin, kind, key := key_of(kind, metadata), _is_exported(raw, metadata)
        ):
            self._objects.put(kind, key, raw)
        return kind

    def _prevails(self, origin: Origin, kind: str, key: str, exported: bool) -> bool:
        """Whether an object takes the place of an earlier one of its name. Dumps may overlap."""
        earlier = self._written.get((kind, key))
        if exported:
            return earlier is None or kind in _KEPT_BY_THE_CLUSTER
        if earlier:
            raise ShapeError(f"it is given twice, first at {earlier}")
        self._written[kind, key] = origin
        return kind not in _KEPT_BY_THE_CLUSTER or key not in self._objects.table(kind)

    def _add_batch(self, origin: Origin, manifest: Manifest) -> None:
        key = manifest.kind, manifest.metadata.path
        try:
            self._room -= manifest.count
            if self._room < 0:
                raise ShapeError(f"the manifests up to here make over {limits.PODS:,} pods")
            if self._prevails(origin, *key, bool(manifest.metadata.uid)):
                self._batches[key] = manifest.batch()
        except ShapeError as error:
            self._errors.add(origin, f"{manifest.kind} {quoted(key[1])}: {error}.")

    def _is_replaced(self, pod: Pod) -> bool:
        if pod.controller is None or not self._batches:
            return False
        kind, name = pod.controller
        if kind == "ReplicaSet":
            kind, name = "Deployment", name.rpartition("-")[0]
        return (kind, f"{pod.template.namespace}/{name}") in self._batches

    def _complain(self, origin: Origin, raw: object, error: ShapeError) -> None:
        keys = raw if isinstance(raw, dict) else {}
        name = keys["metadata"].get("name") if isinstance(keys.get("metadata"), dict) else None
        what = printable(str(keys.get("kind") or "an object")) + (
            f" {quoted(str(name))}" if name else ""
        )
        self._errors.add(origin, f"{what}: {error}.")

    def _notes(self) -> Iterator[str]:
        if makers := [plural(count, kind) for kind, count in self._passed_over.items() if count]:
            yield f"Not counted are the pods that {listed(makers)} would make."


def _is_builtin(raw: Raw) -> bool:
    """Others have kinds of the same names, as Volcano has a Job and Longhorn a Node."""
    group = str(raw.get("apiVersion", "")).rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io") or raw.get("kind") == "PodGroup"


def _named(metadata: Metadata, raw: Raw) -> Metadata:
    if not metadata.name:
        stem = isinstance(raw.get("metadata"), dict) and raw["metadata"].get("generateName")
        if not stem:
            raise ShapeError("metadata.name is missing")
        raw["metadata"]["name"] = str(stem).rstrip("-")
        return _named(held_to(_Head, raw).metadata, raw)
    return metadata


def _is_exported(raw: Raw, metadata: Metadata) -> bool:
    spec = raw.get("spec")
    return bool(
        metadata.uid or raw.get("status") or (isinstance(spec, dict) and spec.get("nodeName"))
    )
