"""The objects of a cluster that bear on scheduling, by kind and name."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, Field, field_validator

from moorage.kubernetes.objects.pods import NODE_MARKS, Pod, PodGroup, pod_of
from moorage.kubernetes.objects.policies import Autoscaler, LimitRange, Quota, RuntimeClass
from moorage.kubernetes.objects.scheduling_spec import Labels, Selector, Taint
from moorage.kubernetes.objects.schema import (
    SHARE,
    Amounts,
    Loose,
    Metadata,
    Raw,
    at,
    held_to,
    resources_of,
)
from moorage.kubernetes.objects.storage import Claim, StorageClass, Volume
from moorage.model.cluster import NODE, Cluster, Node
from moorage.model.resources import Resources

HOSTNAME = "kubernetes.io/hostname"
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")

_NAMESPACED = (
    "Pod",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "PodGroup",
    "ResourceQuota",
    "LimitRange",
    "HorizontalPodAutoscaler",
)
_Model = TypeVar("_Model", bound=BaseModel)


class Machine(Loose):
    """A Node."""

    labels: dict[str, str] = at("metadata", "labels", default={})
    marks: dict[str, str] = at("metadata", "annotations", default={})
    """Of its annotations, those that keep it from being disrupted."""
    declared_features: tuple[str, ...] = at("status", "declaredFeatures", default=())
    unschedulable: bool = at("spec", "unschedulable", default=False)
    listed_taints: tuple[Taint, ...] = at("spec", "taints", default=())
    allocatable: Amounts = at("status", "allocatable", default={})
    capacity: Amounts = at("status", "capacity", default={})

    @field_validator("marks", mode="before")
    @classmethod
    def _only_marks(cls, annotations: object) -> object:
        """Other annotations change often, and a watch would take each change for news."""
        if not isinstance(annotations, dict):
            return annotations
        return {key: str(annotations[key]).lower() for key in NODE_MARKS if key in annotations}

    @property
    def room(self) -> Resources:
        return resources_of(self.allocatable or self.capacity)


class Budget(Loose):
    """A PodDisruptionBudget."""

    class _Spec(Loose):
        selector: Selector | None = None
        min_available: str | None = Field(None, pattern=SHARE)
        max_unavailable: str | None = Field(None, pattern=SHARE)

    spec: _Spec = _Spec.model_construct()
    allowed: int | None = at("status", "disruptionsAllowed")

    def allows_one_of(self, pods: int) -> bool:
        """As the cluster has worked out or, for a manifest, if all the pods are ready."""

        def count(share: str) -> int:
            return math.ceil(pods * int(share[:-1]) / 100) if "%" in share else int(share)

        if self.allowed is not None:
            return self.allowed > 0
        if self.spec.max_unavailable is not None:
            return count(self.spec.max_unavailable) > 0
        return count(self.spec.min_available or "0") < pods


class _Driver(Loose):
    name: str
    count: int | None = at("allocatable", "count")


class _CsiNode(Loose):
    drivers: tuple[_Driver, ...] = at("spec", "drivers", default=())


class PriorityClass(Loose):
    value: int = Field(ge=-(2**31), lt=2**31)
    preemption_policy: str = ""
    global_default: bool = False


class _Named(Loose):
    metadata: Metadata


def _attach_limits(raw: Raw) -> dict[str, int]:
    return {d.name: d.count for d in held_to(_CsiNode, raw).drivers if d.count is not None}


def _reader(model: type[_Model]) -> Callable[[Raw], _Model]:
    return lambda raw: held_to(model, raw)


_KINDS: Mapping[str, tuple[str, Callable[[Raw], object]]] = {
    "Node": ("nodes", _reader(Machine)),
    "Pod": ("pods", pod_of),
    "Namespace": ("namespaces", lambda raw: held_to(_Named, raw).metadata.labels),
    "PersistentVolumeClaim": ("claims", _reader(Claim)),
    "PersistentVolume": ("volumes", _reader(Volume)),
    "StorageClass": ("classes", _reader(StorageClass)),
    "CSINode": ("attach_limits", _attach_limits),
    "PodDisruptionBudget": ("budgets", _reader(Budget)),
    "PodGroup": ("gang_sizes", lambda raw: held_to(PodGroup, raw).size),
    "PriorityClass": ("priorities", _reader(PriorityClass)),
    "ResourceQuota": ("quotas", _reader(Quota)),
    "LimitRange": ("limit_ranges", _reader(LimitRange)),
    "RuntimeClass": ("runtime_classes", _reader(RuntimeClass)),
    "HorizontalPodAutoscaler": ("autoscalers", _reader(Autoscaler)),
}
KINDS = frozenset(_KINDS)


@dataclass
class Objects:
    """A key is `NAMESPACE/NAME`, or the name alone for a kind that has no namespace."""

    nodes: dict[str, Machine] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    namespaces: dict[str, Labels] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    volumes: dict[str, Volume] = field(default_factory=dict)
    classes: dict[str, StorageClass] = field(default_factory=dict)
    attach_limits: dict[str, Mapping[str, int]] = field(default_factory=dict)
    """By node and driver."""
    budgets: dict[str, Budget] = field(default_factory=dict)
    gang_sizes: dict[str, int] = field(default_factory=dict)
    priorities: dict[str, PriorityClass] = field(default_factory=dict)
    quotas: dict[str, Quota] = field(default_factory=dict)
    limit_ranges: dict[str, LimitRange] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    autoscalers: dict[str, Autoscaler] = field(default_factory=dict)

    def put(self, kind: str, key: str, raw: Raw) -> None:
        """Add or replace an object of one of `KINDS`. Raises `ShapeError`."""
        value = _KINDS[kind][1](raw)
        if value is None:
            self.table(kind).pop(key, None)
        else:
            self.table(kind)[key] = value

    def table(self, kind: str) -> dict[str, Any]:
        table: dict[str, Any] = getattr(self, _KINDS[kind][0])
        return table

    def cluster(self) -> Cluster:
        """The nodes, with each label as a group and as a tag."""
        groups: dict[str, dict[str, list[str]]] = {}
        for name, machine in self.nodes.items():
            for key, value in machine.labels.items():
                groups.setdefault(group_of(key), {}).setdefault(value, []).append(name)
        sets = {g: {value: tuple(n) for value, n in each.items()} for g, each in groups.items()}
        return Cluster(tuple(self._nodes()), sets)

    def _nodes(self) -> Iterator[Node]:
        for name, machine in self.nodes.items():
            tags = (f"{key}={value}" for key, value in machine.labels.items() if key != HOSTNAME)
            yield Node(name, machine.room, frozenset(tags))


def key_of(kind: str, metadata: Metadata) -> str:
    return metadata.path if kind in _NAMESPACED else metadata.name


def group_of(label: str) -> str:
    """No group may take the name of the scope of single nodes."""
    return "label node" if label == NODE else label
