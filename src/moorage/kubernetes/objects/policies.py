"""The objects that admission applies to new pods: quotas, limit ranges and runtime classes."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Self

from pydantic import Field

from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.objects.scheduling_spec import NO_PAIRS, Pairs, Requirement, Toleration
from moorage.kubernetes.objects.schema import STORAGE, Amounts, ApiModel, Quantity, at, in_our_units
from moorage.model import wording
from moorage.model.resources import CPU, MEMORY, MILLI, PODS

_STORAGE_CLASS_INFIX = ".storageclass.storage.k8s.io/"


class QuotaKey(NamedTuple):
    """One thing that a ResourceQuota limits, such as `requests.cpu`."""

    side: str
    """`requests`, `limits` or, for objects, `count`."""
    resource: str
    storage_class: str = ""

    @classmethod
    def of_objects(cls, key: str) -> Self:
        return cls("count", key.removeprefix("count/"))

    def at_most(self, amount: int) -> str:
        """Return a clause that states this limit."""
        of_class = f" of the class {self.storage_class}" * bool(self.storage_class)
        if self.side == "count" or self.resource == PODS:
            return f"it allows {amount // MILLI:,} {self.resource}{of_class}"
        return f"it allows {self.side} of {_amount(self.resource, amount)}{of_class} in all"


def _by_key(quantities: Mapping[str, int]) -> dict[QuotaKey, int]:
    """Normalize a quota's keys, which have several spellings: `cpu` is `requests.cpu`."""
    amounts: dict[QuotaKey, int] = {}
    for key, quantity in quantities.items():
        kind, _, name = key.rpartition(_STORAGE_CLASS_INFIX)
        side, _, resource = name.partition(".")
        if side not in ("requests", "limits"):
            resource = name.removeprefix("count/")
            is_size = resource in (CPU, MEMORY, PODS, "ephemeral-storage")
            side = "requests" if is_size or resource.startswith("hugepages-") else "count"
        ((resource, amount),) = in_our_units({resource: quantity}).items()
        quota_key = QuotaKey(side, resource, kind)
        amounts[quota_key] = min(amount, amounts.get(quota_key, amount))
    return amounts


class _Scope(Requirement):
    key: str = Field(alias="scopeName")


class ResourceQuota(ApiModel):
    written_hard: dict[str, Quantity] = at("spec", "hard", default={})
    written_used: dict[str, Quantity] = at("status", "used", default={})
    named_scopes: tuple[str, ...] = at("spec", "scopes", default=())
    selected_scopes: tuple[_Scope, ...] = at(
        "spec", "scopeSelector", "matchExpressions", default=()
    )

    @cached_property
    def hard(self) -> dict[QuotaKey, int]:
        return _by_key(self.written_hard)

    @cached_property
    def used(self) -> dict[QuotaKey, int]:
        return _by_key(self.written_used)

    @cached_property
    def scopes(self) -> tuple[Requirement, ...]:
        named = (Requirement(key=name, operator="Exists") for name in self.named_scopes)
        return (*named, *self.selected_scopes)

    def covers(self, pod: Pod) -> bool:
        return all(_is_in_scope(pod, scope) for scope in self.scopes)


def _is_in_scope(pod: Pod, scope: Requirement) -> bool:
    match scope.key:
        case "Terminating" | "NotTerminating":
            return pod.has_deadline == (scope.key == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asks = any(each.cpu or each.memory for each in (pod.request, pod.limit))
            return asks == (scope.key == "NotBestEffort")
        case "PriorityClass":
            return scope.accepts(pod.priority_class or None)
        case "CrossNamespacePodAffinity":
            affinity = pod.template.scheduling.affinity
            affinities = affinity.pod_affinity, affinity.pod_anti_affinity
            terms = [term for each in affinities for term in each.required or ()]
            terms += [term.pod_affinity_term for each in affinities for term in each.preferred]
            return any(term.namespaces or term.namespace_selector for term in terms)
    return False  # The other scopes select claims.


class LimitRangeItem(ApiModel):
    type: str = ""
    min: Amounts = Field(default_factory=dict)
    max: Amounts = Field(default_factory=dict)
    default: Amounts = Field(default_factory=dict)
    default_request: Amounts = Field(default_factory=dict)
    max_limit_request_ratio: dict[str, Quantity] = Field(default_factory=dict)

    @property
    def default_limits(self) -> dict[str, int]:
        return self.max | self.default

    @property
    def default_requests(self) -> dict[str, int]:
        return self.min | self.default_limits | self.default_request

    def violations(self, requests: Mapping[str, int], maxima: Mapping[str, int]) -> Iterator[str]:
        """Yield a clause for each way in which these requests and limits break the item."""
        for name, least in self.min.items():
            if requests.get(name, 0) < least:
                yield f"it must ask for at least {_amount(name, least)}"
        for name, most in self.max.items():
            if max(maxima.get(name, most + 1), requests.get(name, 0)) > most:
                yield f"it must be limited to at most {_amount(name, most)}"
        for name, ratio in self.max_limit_request_ratio.items():
            if not 0 < maxima.get(name, 0) * MILLI <= ratio * requests.get(name, 0):
                times = wording.number(ratio / MILLI)
                yield f"its limit of {name} must be at most {times} times its request"
        for name, most in self.default_limits.items():
            if requests.get(name, 0) > most == maxima.get(name):
                yield f"it asks for more than the default limit of {_amount(name, most)}"


class LimitRange(ApiModel):
    limits: tuple[LimitRangeItem, ...] = at("spec", "limits", default=())


class RuntimeClass(ApiModel):
    fixed_overhead: Amounts = at("overhead", "podFixed", default={})
    node_selector: Pairs = at("scheduling", "nodeSelector", default=NO_PAIRS)
    tolerations: tuple[Toleration, ...] = at("scheduling", "tolerations", default=())


class HorizontalPodAutoscaler(ApiModel):
    kind: str = at("spec", "scaleTargetRef", "kind", default="")
    name: str = at("spec", "scaleTargetRef", "name", default="")
    min_replicas: int = at("spec", "minReplicas", default=1)


def _amount(resource: str, amount: int) -> str:
    if resource == STORAGE:
        return f"{wording.size(amount)} of {STORAGE}"
    return wording.amount(resource, amount)
