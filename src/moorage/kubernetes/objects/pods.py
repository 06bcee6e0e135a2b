"""A pod, reduced to what decides where it may stand.

The marks by which other schedulers know that pods belong together.

What pods and nodes say about being disrupted, in the annotations that autoscalers read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pydantic import Field

from moorage.files.diagnostics import shown
from moorage.kubernetes.objects.resources import NO_STATUS, Containers, HostPort, Status
from moorage.kubernetes.objects.scheduling_spec import Labels, SchedulingSpec
from moorage.kubernetes.objects.schema import Loose, Metadata, Raw, ShapeError, at, held_to
from moorage.kubernetes.objects.storage import Claim, Disk, in_tree_disk
from moorage.model.resources import Resources

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

_SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_POD_MARKS = (DO_NOT_DISRUPT, "karpenter.sh/do-not-evict")
NODE_MARKS = (
    DO_NOT_DISRUPT,
    "karpenter.sh/do-not-consolidate",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
)
_CONTROL_PLANE = frozenset(
    f"node-role.kubernetes.io/{role}"
    for role in ("control-plane", "controlplane", "master", "etcd")
)


class Eviction(NamedTuple):
    """What stands against moving a pod, going by the pod alone."""

    forbidden: str = ""
    """Why it never moves."""
    discouraged: str = ""
    """Why it moves only if its node is drained."""
    losses: tuple[str, ...] = ()
    """What a move loses. Each is a sentence, with `{}` for the pods that it is true of."""


_FREE = Eviction()


def eviction_of(
    annotations: Mapping[str, str], volumes: Sequence[Raw], *, is_job: bool
) -> Eviction:
    if annotations.get(_SAFE) == "false":
        return Eviction("it is marked as not safe to evict")
    if mark := _first_mark(annotations, _POD_MARKS):
        return Eviction(f"it is annotated {mark}")
    local = [(kind, str(volume.get("name"))) for volume in volumes if (kind := _local_kind(volume))]
    if not (local or is_job):
        return _FREE
    losses = ["These pods run to completion, and would lose their work so far: {}."] * is_job
    kinds = sorted({kind for kind, _ in local})
    losses += [f"These pods would lose the data in their {kind} volumes: {{}}." for kind in kinds]
    if annotations.get(_SAFE) == "true":
        return Eviction(losses=tuple(losses))
    expendable = {name.strip() for name in annotations.get(_SAFE_VOLUMES, "").split(",")}
    needed = {kind for kind, name in local if name not in expendable}
    if "hostPath" in needed:
        return Eviction("it has a hostPath volume")
    if is_job:
        return Eviction("", "it runs to completion, and would lose its work", tuple(losses))
    return Eviction("", "it has data in an emptyDir volume" if needed else "", tuple(losses))


def why_kept(labels: Labels, annotations: Mapping[str, str]) -> str:
    """Why a node with these must not be given back, if it must not."""
    if not _CONTROL_PLANE.isdisjoint(labels):
        return "it is part of the control plane"
    mark = _first_mark(annotations, NODE_MARKS)
    return mark and f"it is annotated {mark}"


def is_marked(annotations: Mapping[str, str], key: str) -> bool:
    """True for any value but `false`, since Karpenter also takes a duration."""
    return annotations.get(key, "false") != "false"


def _first_mark(annotations: Mapping[str, str], keys: Sequence[str]) -> str:
    return next((key for key in keys if is_marked(annotations, key)), "") if annotations else ""


def _local_kind(volume: Raw) -> str:
    """An emptyDir in memory holds nothing that is meant to last, as `/dev/shm` does not."""
    if "hostPath" in volume:
        return "hostPath"
    if "emptyDir" not in volume:
        return ""
    in_memory = (
        isinstance(volume["emptyDir"], dict) and volume["emptyDir"].get("medium") == "Memory"
    )
    return "" if in_memory else "emptyDir"


_NAMES = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io/name",
    "scheduling.k8s.io/group-name",
    "kueue.x-k8s.io/pod-group-name",
)
_SIZES = (
    "kueue.x-k8s.io/pod-group-total-count",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "scheduling.volcano.sh/group-min-member",
)


class Gang(NamedTuple):
    name: str
    """As `NAMESPACE/NAME`."""
    size: int
    """How many pods it needs, or 0 if the pod does not say."""


class PodGroup(Loose):
    """Of the coscheduling plug-in, of Volcano, or Kubernetes' own."""

    min_member: int = at("spec", "minMember", default=0)
    min_count: int = at("spec", "schedulingPolicy", "gang", "minCount", default=0)

    @property
    def size(self) -> int:
        return self.min_member or self.min_count


def gang_of(metadata: Metadata, scheduling_group: str) -> Gang | None:
    """Each mark may be a label or an annotation."""

    def first(keys: tuple[str, ...]) -> str:
        marks = (metadata.labels.get(key) or metadata.annotations.get(key) for key in keys)
        return next(filter(None, marks), "")

    if not (name := scheduling_group or first(_NAMES)):
        return None
    size = first(_SIZES).strip()
    return Gang(f"{metadata.space}/{name}", int(size[:9]) if size.isdecimal() else 0)


CONSTRAINTS = "moorage/constraints"
"""The annotation that holds our own."""
KUBE_SCHEDULER = "default-scheduler"
REVISION = "pod-template-hash"
"""The label by which a Deployment tells its ReplicaSets' pods apart."""

_WISHES = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_UNDERSTOOD = frozenset(
    """activeDeadlineSeconds automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers evictionResponders hostAliases hostIPC hostNetwork
    hostPID hostUsers hostname hostnameOverride imagePullSecrets initContainers nodeName os overhead
    preemptionPolicy priority priorityClassName readinessGates resources restartPolicy
    runtimeClassName schedulerName schedulingGates schedulingGroup securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds volumes
    """.split()  # noqa: SIM905 - a list would take forty lines
).union(_WISHES)
"""The fields of a spec that we honor, or that are known not to bear on its node."""

_CONTESTED_DISKS = frozenset(
    ["awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd"]
)
"""kube-scheduler counts these, or keeps their users apart, if they are named without a claim."""


class Controller(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True, eq=False)
class Template:
    """What the replicas of a controller have in common. Equal ones are one object."""

    namespace: str
    wishes: SchedulingSpec
    selecting_labels: Labels
    """The pod's values of the label keys that its selectors name."""
    ports: tuple[HostPort, ...]
    features: tuple[str, ...]
    """What its node must list in `declaredFeatures`."""
    annotation: str
    unsupported: str
    """A clause on a field that we cannot honor, if there is one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    """As `NAMESPACE/NAME`."""
    uid: str
    labels: Labels
    template: Template
    request: Resources
    limit: Resources
    images: frozenset[str]
    has_deadline: bool
    unadmitted: Containers | None
    """Its containers as they are written, if no API server has seen it yet."""
    node: str
    """Empty while it waits."""
    scheduler: str
    priority: int | None
    priority_class: str
    preemption_policy: str
    """Empty if it is left to the priority class."""
    controller: Controller | None
    """For a pod of a Deployment's ReplicaSet, the Deployment."""
    gang: Gang | None
    gates: tuple[str, ...]
    claims: tuple[str, ...]
    """As `NAMESPACE/NAME`."""
    blueprints: tuple[Claim, ...]
    """Those of its claims that are made for it if they are missing."""
    disks: tuple[Disk, ...]
    """Those that it names without a claim."""
    leaving: bool
    ambient: bool
    """Whether it is part of its node: a DaemonSet's, or a static pod."""
    eviction: Eviction

    @property
    def owner(self) -> Controller | None:
        """Its controller, by kind and `NAMESPACE/NAME`."""
        if self.controller is None:
            return None
        return Controller(self.controller.kind, f"{self.template.namespace}/{self.controller.name}")

    @property
    def counts_others(self) -> bool:
        """Whether another pod's arrival may be what lets it in."""
        wishes = self.template.wishes
        drawn = wishes.affinity.pod_affinity.required or wishes.topology_spread_constraints
        return bool(drawn or self.template.annotation)


class _Gate(Loose):
    name: str


class _Spec(Containers):
    node_name: str = ""
    scheduler_name: str = KUBE_SCHEDULER
    priority: int | None = Field(None, ge=-(2**31), lt=2**31)
    priority_class_name: str = ""
    preemption_policy: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    scheduling_gates: tuple[_Gate, ...] = ()
    group: str = at("schedulingGroup", "podGroupName", default="")
    volumes: tuple[dict[str, Any], ...] = ()


class _Pod(Loose):
    metadata: Metadata
    spec: _Spec
    status: Status = NO_STATUS


class _Mount(Loose):
    name: str = ""
    claim: str = at("persistentVolumeClaim", "claimName", default="")
    blueprint: Claim | None = at("ephemeral", "volumeClaimTemplate")


_templates: WeakValueDictionary[str, Template] = WeakValueDictionary()


def pod_of(raw: Raw, within: str = "") -> Pod | None:
    """None for a pod that holds nothing and wants nothing: one that has ended, or is given up."""
    pod = held_to(_Pod, raw, within)
    metadata, spec = pod.metadata, pod.spec
    leaving = metadata.deletion_timestamp is not None
    if pod.status.phase in ("Succeeded", "Failed") or (leaving and not spec.node_name):
        return None
    controller = _controller(metadata)
    static = "kubernetes.io/config.mirror" in metadata.annotations
    ambient = static or (controller is not None and controller.kind in ("DaemonSet", "Node"))
    claims, blueprints = _claims(pod, within)
    # A bare pod of `kubectl run --restart=Never` runs to completion too.
    is_job = spec.restart_policy != "Always" or (
        controller is not None and controller.kind == "Job"
    )
    return Pod(
        name=metadata.path,
        uid=metadata.uid,
        labels=_shared(tuple(metadata.labels.items())),
        template=_template(pod, raw["spec"], settled=ambient and bool(spec.node_name)),
        request=spec.request(pod.status),
        limit=spec.limit(),
        images=_shared_set(frozenset([container.image for container in spec.all])),
        has_deadline=spec.active_deadline_seconds is not None,
        unadmitted=None if metadata.uid or spec.node_name or pod.status.phase else spec,
        node=spec.node_name,
        scheduler=spec.scheduler_name,
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        preemption_policy=spec.preemption_policy,
        controller=controller,
        gang=gang_of(metadata, spec.group),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        claims=claims,
        blueprints=blueprints,
        disks=tuple(filter(None, map(in_tree_disk, spec.volumes))),
        leaving=leaving,
        ambient=ambient,
        eviction=eviction_of(metadata.annotations, spec.volumes, is_job=is_job),
    )


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> Labels:
    return dict(labels)


@lru_cache(maxsize=4096)
def _shared_set(names: frozenset[str]) -> frozenset[str]:
    return names


def _controller(metadata: Metadata) -> Controller | None:
    owners = metadata.owner_references
    owner = next((o for o in owners if o.controller), owners[0] if owners else None)
    if owner is None or owner.controller is False:
        return None
    stem, _, ending = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and ending == metadata.labels.get(REVISION):
        return Controller("Deployment", stem)
    return Controller(owner.kind, owner.name)


def _claims(pod: _Pod, within: str) -> tuple[tuple[str, ...], tuple[Claim, ...]]:
    claims, blueprints, space = [], [], pod.metadata.space
    for index, volume in enumerate(pod.spec.volumes):
        if "persistentVolumeClaim" in volume or "ephemeral" in volume:
            mount = held_to(_Mount, volume, f"{within}.spec.volumes[{index}]")
            name = mount.claim or f"{pod.metadata.name}-{mount.name}"
            claims.append(f"{space}/{name}")
            if mount.blueprint:
                blueprints.append(mount.blueprint.named(space, name))
    return tuple(dict.fromkeys(claims)), tuple(blueprints)


def _template(pod: _Pod, spec: Raw, *, settled: bool) -> Template:
    wishes = {key: spec[key] for key in _WISHES if spec.get(key)}
    if settled and isinstance(affinity := wishes.get("affinity"), dict):
        # A DaemonSet names the node in each pod's affinity, which would make them all differ.
        wishes["affinity"] = {key: each for key, each in affinity.items() if key != "nodeAffinity"}
    metadata, text = pod.metadata, repr(wishes)
    labels = metadata.labels if "atchLabelKeys" in text else {}
    own = {key: value for key, value in labels.items() if repr(key) in text}
    ports, annotation = tuple(pod.spec.host_ports()), metadata.annotations.get(CONSTRAINTS, "")
    unsupported, features = _unsupported(pod, spec), tuple(pod.spec.node_features())
    key = f"{metadata.space} {text} {own} {ports} {features} {annotation!r} {unsupported}"
    if (template := _templates.get(key)) is None:
        parsed, fault = _wishes(wishes)
        fault = unsupported or fault
        template = Template(metadata.space, parsed, own, ports, features, annotation, fault)
        _templates[key] = template
    return template


def _wishes(fields: Raw) -> tuple[SchedulingSpec, str]:
    """What can be read of them, and a clause on the first that cannot."""
    sound, faults = {}, []
    for key, value in fields.items():
        try:
            held_to(SchedulingSpec, {key: value}, "spec")
            sound[key] = value
        except ShapeError as error:
            faults.append(str(error))
    return held_to(SchedulingSpec, sound), next(iter(faults), "")


def _unsupported(pod: _Pod, spec: Raw) -> str:
    fields = [f"spec.{shown(key)}" for key in sorted(spec.keys() - _UNDERSTOOD) if spec[key]]
    for index, volume in enumerate(pod.spec.volumes):
        fields += [f"spec.volumes[{index}].{kind}" for kind in _CONTESTED_DISKS & volume.keys()]
    return f"{fields[0]} is a field that moorage does not implement" if fields else ""
