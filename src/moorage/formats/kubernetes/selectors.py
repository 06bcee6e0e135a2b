"""Selectors of labels, for pods, namespaces, volumes and nodes."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator

from moorage.formats.kubernetes.shape import Exact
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
