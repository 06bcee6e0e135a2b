"""The fields of a pod's spec that say where it may stand."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from moorage.formats import limits
from moorage.formats.kubernetes.selectors import (
    NO_PAIRS,
    Labels,
    NodeSelector,
    NodeTerm,
    Pairs,
    Requirement,
    Selector,
)
from moorage.formats.kubernetes.shape import Exact, Loose

_Required = TypeVar("_Required")
_Preferred = TypeVar("_Preferred")
_Weight = Annotated[int, Field(ge=1, le=100)]
_Count = Annotated[int, Field(ge=1, le=limits.WHOLE)]


class Taint(Loose):
    key: str
    value: str = ""
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


class Toleration(Exact):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def covers(self, taint: Taint) -> bool:
        meant = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return meant and (self.operator == "Exists" or self.value == taint.value)


class _Selecting(Exact):
    topology_key: str
    label_selector: Selector | None = None
    """Without one it selects no pod."""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def selector_for(self, own: Labels) -> Selector | None:
        """With the pod's own values of the label keys, if the API server has not merged them in."""
        if (selector := self.label_selector) is None:
            return None
        merged = {each.key for each in selector.requirements}
        keys = dict.fromkeys(self.match_label_keys, "In")
        keys |= dict.fromkeys(self.mismatch_label_keys, "NotIn")
        more = (
            Requirement.model_validate({"key": key, "operator": operator, "values": [own[key]]})
            for key, operator in keys.items()
            if key in own and key not in merged
        )
        return selector.narrowed(*more)


class PodTerm(_Selecting):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(_Selecting):
    max_skew: _Count
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: _Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class WeightedNodeTerm(Exact):
    weight: _Weight
    preference: NodeTerm


class WeightedPodTerm(Exact):
    weight: _Weight
    pod_affinity_term: PodTerm


class Leaning(Exact, Generic[_Required, _Preferred]):
    required: _Required | None = Field(None, alias="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[_Preferred, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


PodLeaning = Leaning[tuple[PodTerm, ...], WeightedPodTerm]
NodeLeaning = Leaning[NodeSelector, WeightedNodeTerm]


class Affinity(Exact):
    node_affinity: NodeLeaning = NodeLeaning.model_construct()
    pod_affinity: PodLeaning = PodLeaning.model_construct()
    pod_anti_affinity: PodLeaning = PodLeaning.model_construct()


class Wishes(Exact):
    node_selector: Pairs = NO_PAIRS
    affinity: Affinity = Affinity.model_construct()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
