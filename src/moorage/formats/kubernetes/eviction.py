"""What pods and nodes say about being disrupted, in the annotations that autoscalers read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.formats.kubernetes.selectors import Labels
from moorage.formats.kubernetes.shape import Raw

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
