"""The fields of a pod's spec that say where it may run: selectors, affinity and tolerations."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, Field

from moorage.files import limits
from moorage.kubernetes.objects.schema import ApiModel, StrictModel
from moorage.model.wording import some

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")

_Required = TypeVar("_Required")
_Preferred = TypeVar("_Preferred")
_Weight = Annotated[int, Field(ge=1, le=100)]
_Count = Annotated[int, Field(ge=1, le=limits.WHOLE)]


class _Pairs(dict[str, str]):
    """A hashable dictionary of labels, which nothing may change."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Pairs = Annotated[dict[str, str], AfterValidator(_Pairs)]
NO_PAIRS: Pairs = _Pairs()


class Requirement(StrictModel):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"] = "In"
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """True if a label with this value meets the requirement. None is an absent label."""
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        numbers = [int(each) for each in (value or "", *self.values) if _INTEGER.fullmatch(each)]
        if len(numbers) != 2 or len(self.values) != 1:
            return False
        return numbers[0] > numbers[1] if self.operator == "Gt" else numbers[0] < numbers[1]

    def __str__(self) -> str:
        """Spell the requirement as `kubectl --selector` takes it."""
        key, values = self.key, some(self.values, 6)
        one = len(self.values) == 1
        return {
            "In": f"{key}={values}" if one else f"{key} in ({values})",
            "NotIn": f"{key}!={values}" if one else f"{key} notin ({values})",
            "Exists": key,
            "DoesNotExist": f"!{key}",
            "Gt": f"{key}>{values}",
            "Lt": f"{key}<{values}",
        }[self.operator]


def equalities(labels: Labels) -> Iterator[Requirement]:
    return (Requirement(key=key, values=(value,)) for key, value in sorted(labels.items()))


class LabelSelector(StrictModel):
    """A label selector. One without requirements matches everything."""

    match_labels: Pairs = NO_PAIRS
    match_expressions: tuple[Requirement, ...] = ()

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(dict.fromkeys([*equalities(self.match_labels), *self.match_expressions]))

    def matches(self, labels: Labels) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def narrowed(self, *more: Requirement) -> "LabelSelector":
        return LabelSelector(match_expressions=(*self.requirements, *more)) if more else self

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "any pod"


class NodeSelectorTerm(StrictModel):
    """A term of a node selector. One without requirements matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        return ",".join(map(str, (*self.match_expressions, *self.match_fields))) or "no node"


class NodeSelector(StrictModel):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def __str__(self) -> str:
        return " or ".join(map(str, self.node_selector_terms)) or "no node"


class Taint(ApiModel):
    key: str
    value: str = ""
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


class Toleration(StrictModel):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        applies = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return applies and (self.operator == "Exists" or self.value == taint.value)


class _PodSelectingTerm(StrictModel):
    topology_key: str
    label_selector: LabelSelector | None = None
    """Without a selector, the term selects no pod."""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def selector_for(self, own: Labels) -> LabelSelector | None:
        """Return the selector with the pod's values of the label keys merged in.

        The API server may have merged them already.
        """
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


class PodAffinityTerm(_PodSelectingTerm):
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class TopologySpreadConstraint(_PodSelectingTerm):
    max_skew: _Count
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: _Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class PreferredSchedulingTerm(StrictModel):
    weight: _Weight
    preference: NodeSelectorTerm


class WeightedPodAffinityTerm(StrictModel):
    weight: _Weight
    pod_affinity_term: PodAffinityTerm


class AffinityTerms(StrictModel, Generic[_Required, _Preferred]):
    """The required and the preferred terms of one kind of affinity."""

    required: _Required | None = Field(None, alias="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[_Preferred, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


PodAffinity = AffinityTerms[tuple[PodAffinityTerm, ...], WeightedPodAffinityTerm]
NodeAffinity = AffinityTerms[NodeSelector, PreferredSchedulingTerm]


class Affinity(StrictModel):
    node_affinity: NodeAffinity = NodeAffinity.model_construct()
    pod_affinity: PodAffinity = PodAffinity.model_construct()
    pod_anti_affinity: PodAffinity = PodAffinity.model_construct()


class SchedulingSpec(StrictModel):
    """The part of a pod's spec that constrains its node."""

    node_selector: Pairs = NO_PAIRS
    affinity: Affinity = Affinity.model_construct()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
