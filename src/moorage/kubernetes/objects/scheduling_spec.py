"""The fields of a pod's spec that say where it may stand.

Selectors of labels, for pods, namespaces, volumes and nodes.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, Field

from moorage.files import limits
from moorage.kubernetes.objects.schema import Exact, Loose
from moorage.model.wording import some

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class _Pairs(dict[str, str]):
    """Labels that can be part of a key. Nothing changes them."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Pairs = Annotated[dict[str, str], AfterValidator(_Pairs)]
NO_PAIRS: Pairs = _Pairs()


class Requirement(Exact):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"] = "In"
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """None stands for a label that is absent."""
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
        """As `kubectl --selector` takes it."""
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


class Selector(Exact):
    """One without requirements matches everything."""

    match_labels: Pairs = NO_PAIRS
    match_expressions: tuple[Requirement, ...] = ()

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(dict.fromkeys([*equalities(self.match_labels), *self.match_expressions]))

    def matches(self, labels: Labels) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def narrowed(self, *more: Requirement) -> "Selector":
        return Selector(match_expressions=(*self.requirements, *more)) if more else self

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "any pod"


class NodeTerm(Exact):
    """One without requirements matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        return ",".join(map(str, (*self.match_expressions, *self.match_fields))) or "no node"


class NodeSelector(Exact):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def __str__(self) -> str:
        return " or ".join(map(str, self.node_selector_terms)) or "no node"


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


class SchedulingSpec(Exact):
    node_selector: Pairs = NO_PAIRS
    affinity: Affinity = Affinity.model_construct()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
