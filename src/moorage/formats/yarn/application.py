"""What both of YARN's formats describe: an application, and the conditions on its containers."""

from collections.abc import Sequence
from dataclasses import dataclass

from moorage.formats.workload.document import Place
from moorage.model.constraint import Cardinality
from moorage.model.work import Service

SELF, NOT_SELF, ALL, APP_ID, APP_TAG = "self", "not-self", "all", "app-id", "app-tag"
"""What YARN calls a megabyte."""

_DEFAULT_PREFIX = "rm.yarn.io/"


@dataclass(frozen=True, slots=True)
class Count:
    """How many other containers with an allocation tag there are, in some applications."""

    tag: str
    scope: str
    min: int
    max: int | None
    namespace: str = SELF
    owner: str = ""
    """The id or the tag of the applications, in the two namespaces that have one."""


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Condition", ...]


Condition = AllOf | AnyOf | Count | Cardinality
"""A `Cardinality` is a test of the node's own tags."""


@dataclass(frozen=True, slots=True)
class Rule:
    place: Place
    container: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Application:
    place: Place
    service: Service
    """Without constraints, which depend on what the other files hold."""
    rules: tuple[Rule, ...]


def on_nodes_with(tags: Sequence[str]) -> Condition:
    return AnyOf(tuple(Cardinality(frozenset([tag]), min=1) for tag in tags))


def attribute(name: str, values: Sequence[str], *, equal: bool = True) -> Condition:
    """An attribute is the node tag `NAME=VALUE`. A node without it differs from every value."""
    tags = [f"{name.removeprefix(_DEFAULT_PREFIX)}={value}" for value in values]
    if equal:
        return on_nodes_with(tags)
    return AllOf(tuple(Cardinality(frozenset([tag]), max=0) for tag in tags))
