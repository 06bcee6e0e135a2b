"""The objects of a cluster that bear on scheduling, by kind and name."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, Field, field_validator

from moorage.kubernetes.objects.pods import NODE_ANNOTATIONS, Pod, PodGroup, pod_of
from moorage.kubernetes.objects.policies import (
    HorizontalPodAutoscaler,
    LimitRange,
    ResourceQuota,
    RuntimeClass,
)
from moorage.kubernetes.objects.scheduling_spec import Labels, LabelSelector, Taint
from moorage.kubernetes.objects.schema import (
    INT_OR_PERCENT,
    Amounts,
    ApiModel,
    Metadata,
    RawObject,
    at,
    resources_of,
    validate_as,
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


class KubeNode(ApiModel):
    """A Node object of Kubernetes."""

    labels: dict[str, str] = at("metadata", "labels", default={})
    annotations: dict[str, str] = at("metadata", "annotations", default={})
    """Only the annotations that protect the node from disruption."""
    declared_features: tuple[str, ...] = at("status", "declaredFeatures", default=())
    unschedulable: bool = at("spec", "unschedulable", default=False)
    listed_taints: tuple[Taint, ...] = at("spec", "taints", default=())
    allocatable: Amounts = at("status", "allocatable", default={})
    capacity: Amounts = at("status", "capacity", default={})

    @field_validator("annotations", mode="before")
    @classmethod
    def _only_about_disruption(cls, annotations: object) -> object:
        """Drop the other annotations, which change often and would each wake the scheduler."""
        if not isinstance(annotations, dict):
            return annotations
        return {
            key: str(annotations[key]).lower() for key in NODE_ANNOTATIONS if key in annotations
        }

    @property
    def room(self) -> Resources:
        return resources_of(self.allocatable or self.capacity)


class PodDisruptionBudget(ApiModel):
    class _Spec(ApiModel):
        selector: LabelSelector | None = None
        min_available: str | None = Field(None, pattern=INT_OR_PERCENT)
        max_unavailable: str | None = Field(None, pattern=INT_OR_PERCENT)

    spec: _Spec = _Spec.model_construct()
    allowed: int | None = at("status", "disruptionsAllowed")

    def allows_one_of(self, pods: int) -> bool:
        """True if one of so many pods may be evicted.

        The cluster's own count holds. For a manifest, all pods count as ready.
        """

        def count(share: str) -> int:
            return math.ceil(pods * int(share[:-1]) / 100) if "%" in share else int(share)

        if self.allowed is not None:
            return self.allowed > 0
        if self.spec.max_unavailable is not None:
            return count(self.spec.max_unavailable) > 0
        return count(self.spec.min_available or "0") < pods


class _CsiDriver(ApiModel):
    name: str
    count: int | None = at("allocatable", "count")


class _CsiNode(ApiModel):
    drivers: tuple[_CsiDriver, ...] = at("spec", "drivers", default=())


class PriorityClass(ApiModel):
    value: int = Field(ge=-(2**31), lt=2**31)
    preemption_policy: str = ""
    global_default: bool = False


class _Named(ApiModel):
    metadata: Metadata


def _attach_limits(raw: RawObject) -> dict[str, int]:
    return {d.name: d.count for d in validate_as(_CsiNode, raw).drivers if d.count is not None}


def _reader(model: type[_Model]) -> Callable[[RawObject], _Model]:
    return lambda raw: validate_as(model, raw)


_KINDS: Mapping[str, tuple[str, Callable[[RawObject], object]]] = {
    "Node": ("nodes", _reader(KubeNode)),
    "Pod": ("pods", pod_of),
    "Namespace": ("namespaces", lambda raw: validate_as(_Named, raw).metadata.labels),
    "PersistentVolumeClaim": ("claims", _reader(Claim)),
    "PersistentVolume": ("volumes", _reader(Volume)),
    "StorageClass": ("classes", _reader(StorageClass)),
    "CSINode": ("attach_limits", _attach_limits),
    "PodDisruptionBudget": ("budgets", _reader(PodDisruptionBudget)),
    "PodGroup": ("gang_sizes", lambda raw: validate_as(PodGroup, raw).size),
    "PriorityClass": ("priorities", _reader(PriorityClass)),
    "ResourceQuota": ("quotas", _reader(ResourceQuota)),
    "LimitRange": ("limit_ranges", _reader(LimitRange)),
    "RuntimeClass": ("runtime_classes", _reader(RuntimeClass)),
    "HorizontalPodAutoscaler": ("autoscalers", _reader(HorizontalPodAutoscaler)),
}
KINDS = frozenset(_KINDS)


@dataclass
class Objects:
    """A cluster's objects by key: `NAMESPACE/NAME`, or the name alone if there is no namespace."""

    nodes: dict[str, KubeNode] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    namespaces: dict[str, Labels] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    volumes: dict[str, Volume] = field(default_factory=dict)
    classes: dict[str, StorageClass] = field(default_factory=dict)
    attach_limits: dict[str, Mapping[str, int]] = field(default_factory=dict)
    """How many volumes can be attached, by node and CSI driver."""
    budgets: dict[str, PodDisruptionBudget] = field(default_factory=dict)
    gang_sizes: dict[str, int] = field(default_factory=dict)
    priorities: dict[str, PriorityClass] = field(default_factory=dict)
    quotas: dict[str, ResourceQuota] = field(default_factory=dict)
    limit_ranges: dict[str, LimitRange] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    autoscalers: dict[str, HorizontalPodAutoscaler] = field(default_factory=dict)

    def put(self, kind: str, key: str, raw: RawObject) -> None:
        """Add or replace an object of one of `KINDS`. Raises `SchemaError`."""
        value = _KINDS[kind][1](raw)
        if value is None:
            self.table(kind).pop(key, None)
        else:
            self.table(kind)[key] = value

    def table(self, kind: str) -> dict[str, Any]:
        table: dict[str, Any] = getattr(self, _KINDS[kind][0])
        return table

    def cluster(self) -> Cluster:
        """Return the nodes, with each label as a group and as a tag."""
        groups: dict[str, dict[str, list[str]]] = {}
        for name, kube_node in self.nodes.items():
            for key, value in kube_node.labels.items():
                groups.setdefault(group_of(key), {}).setdefault(value, []).append(name)
        sets = {g: {value: tuple(n) for value, n in each.items()} for g, each in groups.items()}
        return Cluster(tuple(self._nodes()), sets)

    def _nodes(self) -> Iterator[Node]:
        for name, kube_node in self.nodes.items():
            tags = (f"{key}={value}" for key, value in kube_node.labels.items() if key != HOSTNAME)
            yield Node(name, kube_node.room, frozenset(tags))


def key_of(kind: str, metadata: Metadata) -> str:
    return metadata.key if kind in _NAMESPACED else metadata.name


def group_of(label: str) -> str:
    """Return the group for a label. No group may take the name of the scope of single nodes."""
    return "label node" if label == NODE else label
