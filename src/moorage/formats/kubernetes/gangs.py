"""The marks by which other schedulers know that pods belong together."""

from typing import NamedTuple

from moorage.formats.kubernetes.shape import Loose, Metadata, at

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
