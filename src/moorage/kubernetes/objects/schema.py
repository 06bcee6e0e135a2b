"""The base of the models of Kubernetes' JSON, and what is said when an object does not fit one.

Kubernetes' quantities, in the units of our model.
"""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
)
from pydantic.alias_generators import to_camel

from moorage.files import limits
from moorage.files.diagnostics import BadValueError, shown
from moorage.model.resources import CPU, GPU, MEMORY, MILLI, Resources, in_bytes

Raw = dict[str, Any]
"""An object as the API server sends it. From YAML, its numbers and switches are text."""

SHARE = r"^[0-9]{1,9}%?$"
"""The pattern of a whole number or a percentage."""

_WANTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "tuple_type": "a list",
    "frozen_set_type": "a list",
    "string_pattern_mismatch": "a whole number or a percentage",
}

_Model = TypeVar("_Model", bound=BaseModel)


class Loose(BaseModel):
    """Passes over the fields that it does not name."""

    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class Exact(Loose):
    """For rules, of which a field that we do not know may change the meaning."""

    model_config = ConfigDict(extra="forbid", populate_by_name=True)


class ShapeError(ValueError):
    """Its text is a clause that names the field, as in `spec.replicas is missing`."""


class Owner(Loose):
    kind: str
    name: str
    controller: bool | None = None


class Metadata(Loose):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: str | None = None

    @property
    def space(self) -> str:
        return self.namespace or "default"

    @property
    def path(self) -> str:
        return f"{self.space}/{self.name}"


def api_group(raw: Raw) -> str:
    return str(raw.get("apiVersion", "")).rpartition("/")[0]


def is_builtin(raw: Raw) -> bool:
    """Others have kinds of the same names, as Volcano has a Job and Longhorn a Node."""
    group = api_group(raw)
    return "." not in group or group.endswith(".k8s.io") or raw.get("kind") == "PodGroup"


def at(*path: str, default: object = None) -> Any:  # noqa: ANN401 - as pydantic's Field
    """A field that stands deeper in the JSON."""
    return Field(default, validation_alias=AliasPath(*path))


def held_to(model: type[_Model], value: object, within: str = "") -> _Model:
    """`within` is the field that holds the value. A null counts as left out."""
    try:
        return model.model_validate(value)
    except ValidationError:
        pass  # Nulls are rare, and looking for them first would double the work.
    try:
        return model.model_validate(_without_nulls(value))
    except ValidationError as error:
        raise ShapeError(_clause(error, within)) from None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _clause(failure: ValidationError, within: str) -> str:
    error = failure.errors(include_url=False)[0]
    steps = (f"[{key}]" if isinstance(key, int) else f".{shown(key)}" for key in error["loc"])
    field = (within + "".join(steps)).removeprefix(".")
    reason = error.get("ctx", {}).get("error")
    if isinstance(reason, BadValueError):
        return f"{field} {reason.predicate}"
    if error["type"] == "missing":
        return f"{field} is missing"
    if error["type"] == "extra_forbidden":
        return f"{field} is a field that moorage does not implement"
    if error["type"] == "literal_error":
        return f"{field} is {shown(str(error['input']))}, which moorage does not implement"
    return f"{field} should be " + _WANTED.get(error["type"], error["msg"].partition(" be ")[2])


NVIDIA_GPU = "nvidia.com/gpu"
"""Which workload files and results call `gpu`."""
STORAGE = "storage"
"""The size of a claim or a volume, in bytes."""

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_SCALES = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_SCALES |= {letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}


@lru_cache(maxsize=4096)
def thousandths(text: str) -> int:
    """Rounded up, as the API server does."""
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise BadValueError.of(text, "is not a quantity such as 500m or 2Gi")
    number, exponent, unit = match.groups()
    scale = _SCALES[unit] if unit else Fraction(10) ** int(exponent or 0)
    return math.ceil(Fraction(number) * scale * MILLI)


def in_our_units(quantities: Mapping[str, int]) -> dict[str, int]:
    """Quantities in thousandths, with the names and in the units of `Resources`."""
    return {GPU if name == NVIDIA_GPU else name: _held(name, n) for name, n in quantities.items()}


def _held(resource: str, amount: int) -> int:
    whole = -(-amount // MILLI)
    is_size = in_bytes(resource) or resource == STORAGE
    held = amount if resource == CPU else whole if is_size else whole * MILLI
    return min(held, limits.BYTES)


Quantity = Annotated[int, PlainValidator(lambda value: thousandths(str(value)))]
"""In thousandths."""
Amounts = Annotated[dict[str, Quantity], AfterValidator(in_our_units)]


def resources_of(amounts: Mapping[str, int]) -> Resources:
    return _shared(tuple(sorted(amounts.items())))


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Resources:
    """A hundred thousand pods ask for a few hundred different things."""
    held = {name: amount for name, amount in amounts if amount}
    return Resources(held.pop(CPU, 0), held.pop(MEMORY, 0), tuple(held.items()))
