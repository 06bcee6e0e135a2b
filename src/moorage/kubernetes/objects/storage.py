"""PersistentVolumeClaims, PersistentVolumes and StorageClasses."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

from pydantic import PlainValidator

from moorage.kubernetes.objects.scheduling_spec import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
)
from moorage.kubernetes.objects.schema import Amounts, ApiModel, Metadata, RawObject, at

SELECTED_NODE = "volume.kubernetes.io/selected-node"
"""The annotation by which a scheduler has a claim's volume made for a node."""

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
"""The labels by which older volumes give their zone, each with its successor."""


_MIGRATED = (
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
"""The in-tree plug-ins whose volumes count against a CSI driver's limit. Each has its field in a
volume, the key there that names the disk, its provisioner, and the driver."""
_DISK_FIELDS = {field: (key, driver) for field, key, _, driver in _MIGRATED}
_DRIVERS = {provisioner: driver for _, _, provisioner, driver in _MIGRATED}


class Disk(NamedTuple):
    """A volume as a CSI driver attaches it: once to a node, however many pods use it."""

    driver: str
    handle: str


def in_tree_disk(volume: RawObject) -> Disk | None:
    """Return the disk that a pod's volume, or a PersistentVolume's spec, names without CSI."""
    for field, source in volume.items():
        if field in _DISK_FIELDS and isinstance(source, dict):
            key, driver = _DISK_FIELDS[field]
            return Disk(driver, str(source.get(key)))
    return None


class _StorageObject(ApiModel):
    """The fields that a claim and a volume share."""

    metadata: Metadata = Metadata.model_construct()
    named_class: str | None = at("spec", "storageClassName")
    access_modes: frozenset[str] = at("spec", "accessModes", default=frozenset())
    volume_mode: str = at("spec", "volumeMode", default="Filesystem")
    attributes: str = at("spec", "volumeAttributesClassName", default="")
    phase: str = at("status", "phase", default="")

    @property
    def storage_class(self) -> str | None:
        return self.metadata.annotations.get(_OLD_CLASS, self.named_class)


class Claim(_StorageObject):
    """A PersistentVolumeClaim."""

    volume_name: str = at("spec", "volumeName", default="")
    selector: LabelSelector | None = at("spec", "selector")
    requests: Amounts = at("spec", "resources", "requests", default={})

    @property
    def exists(self) -> bool:
        """True if the claim comes from a cluster, and not from a manifest."""
        return bool(self.metadata.uid or self.phase)

    @property
    def is_bound(self) -> bool:
        completed = "pv.kubernetes.io/bind-completed" in self.metadata.annotations
        return bool(self.volume_name) and (completed or self.phase != "Pending")

    @property
    def selected_node(self) -> str | None:
        return self.metadata.annotations.get(SELECTED_NODE)

    def named(self, namespace: str, name: str) -> Self:
        """Return the claim that would be made from this template."""
        metadata = Metadata(name=name, namespace=namespace, annotations=self.metadata.annotations)
        return self.model_copy(update={"metadata": metadata, "phase": ""})


def _disk_in(spec: object) -> Disk | None:
    return in_tree_disk(spec) if isinstance(spec, dict) else None


class Volume(_StorageObject):
    """A PersistentVolume."""

    capacity: Amounts = at("spec", "capacity", default={})
    affinity: NodeSelector | None = at("spec", "nodeAffinity", "required")
    driver: str = at("spec", "csi", "driver", default="")
    handle: str = at("spec", "csi", "volumeHandle", default="")
    in_tree: Annotated[Disk | None, PlainValidator(_disk_in)] = at("spec")
    claim_namespace: str = at("spec", "claimRef", "namespace", default="")
    claim_name: str = at("spec", "claimRef", "name", default="")

    @property
    def size(self) -> int:
        return self.capacity.get("storage", 0)

    @property
    def disk(self) -> Disk | None:
        return Disk(self.driver, self.handle or self.metadata.name) if self.driver else self.in_tree

    @property
    def claim_ref(self) -> str | None:
        return f"{self.claim_namespace}/{self.claim_name}" if self.claim_name else None

    def suits(self, claim: Claim) -> bool:
        """True if the claim could be bound to this volume."""
        if self.metadata.deletion_timestamp or self.size < claim.requests.get("storage", 0):
            return False
        if (self.volume_mode, self.attributes) != (claim.volume_mode, claim.attributes):
            return False
        if self.claim_ref:
            return self.claim_ref == claim.metadata.key and self.phase != "Released"
        wanted = claim.selector is None or claim.selector.matches(self.metadata.labels)
        return (
            wanted and self.phase in ("", "Available") and claim.access_modes <= self.access_modes
        )

    def selectors(self) -> Iterator[NodeSelector]:
        """Yield the selectors that a node must all match to reach the volume."""
        if self.affinity:
            yield self.affinity
        # A node that has none of the zone labels is taken to be in the cluster's only zone.
        for key in sorted(_ZONE_LABELS.keys() & self.metadata.labels.keys()):
            absent = tuple(Requirement(key=k, operator="DoesNotExist") for k in _ZONE_LABELS)
            zones = tuple(self.metadata.labels[key].split("__"))
            ways = [(Requirement(key=k, values=zones),) for k in {key: 0, _ZONE_LABELS[key]: 0}]
            terms = tuple(NodeSelectorTerm(match_expressions=way) for way in (*ways, absent))
            yield NodeSelector(node_selector_terms=terms)


class _Topology(ApiModel):
    match_label_expressions: tuple[Requirement, ...] = ()


class StorageClass(ApiModel):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()

    @property
    def is_default(self) -> bool:
        return self.metadata.annotations.get(_DEFAULT_CLASS) == "true"

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def driver(self) -> str:
        return _DRIVERS.get(self.provisioner, self.provisioner)

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", _NO_PROVISIONER)

    def selectors(self) -> Iterator[NodeSelector]:
        """Yield the selector of the nodes for which the class can provision a volume."""
        if ways := [each.match_label_expressions for each in self.allowed_topologies]:
            yield NodeSelector(
                node_selector_terms=tuple(NodeSelectorTerm(match_expressions=w) for w in ways)
            )
