"""The base classes for models of Kubernetes' JSON, their error messages, and quantities."""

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

RawObject = dict[str, Any]
"""An object as the API server sends it. From YAML, its numbers and switches are text."""

INT_OR_PERCENT = r"^[0-9]{1,9}%?$"
"""The pattern of a whole number or a percentage."""

_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "tuple_type": "a list",
    "frozen_set_type": "a list",
    "string_pattern_mismatch": "a whole number or a percentage",
}

_Model = TypeVar("_Model", bound=BaseModel)

NVIDIA_GPU = "nvidia.com/gpu"
"""Workload files and results call this resource `gpu`."""
STORAGE = "storage"
"""The size of a claim or a volume, in bytes."""

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_SCALES = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_SCALES |= {letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}


class ApiModel(BaseModel):
    """A model of an API object, which ignores the fields that it does not name."""

    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class StrictModel(ApiModel):
    """A model of a scheduling rule, where an unknown field could change the meaning."""

    model_config = ConfigDict(extra="forbid", populate_by_name=True)


class SchemaError(ValueError):
    """An object does not fit its model. The text is a clause like `spec.replicas is missing`."""


class OwnerReference(ApiModel):
    kind: str
    name: str
    controller: bool | None = None


class Metadata(ApiModel):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: str | None = None

    @property
    def namespace_name(self) -> str:
        return self.namespace or "default"

    @property
    def key(self) -> str:
        return f"{self.namespace_name}/{self.name}"


def api_group(raw: RawObject) -> str:
    return str(raw.get("apiVersion", "")).rpartition("/")[0]


def is_builtin(raw: RawObject) -> bool:
    """True for Kubernetes' own kinds. Others reuse their names, as Volcano does with Job."""
    group = api_group(raw)
    return "." not in group or group.endswith(".k8s.io") or raw.get("kind") == "PodGroup"


def at(*path: str, default: object = None) -> Any:  # noqa: ANN401 - as pydantic's Field
    """Declare a field that stands deeper in the JSON."""
    return Field(default, validation_alias=AliasPath(*path))


def validate_as(model: type[_Model], value: object, within: str = "") -> _Model:
    """Validate a value, or raise `SchemaError`. A null counts as left out.

    `within` is the path of the field that holds the value, for the error.
    """
    try:
        return model.model_validate(value)
    except ValidationError:
        pass  # Nulls are rare, and looking for them first would double the work.
    try:
        return model.model_validate(_without_nulls(value))
    except ValidationError as error:
        raise SchemaError(_clause(error, within)) from None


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
    return f"{field} should be " + _EXPECTED.get(error["type"], error["msg"].partition(" be ")[2])


@lru_cache(maxsize=4096)
def thousandths(text: str) -> int:
    """Parse a quantity into thousandths, rounded up as the API server does."""
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise BadValueError.of(text, "is not a quantity such as 500m or 2Gi")
    number, exponent, unit = match.groups()
    scale = _SCALES[unit] if unit else Fraction(10) ** int(exponent or 0)
    return math.ceil(Fraction(number) * scale * MILLI)


def in_our_units(quantities: Mapping[str, int]) -> dict[str, int]:
    """Convert quantities in thousandths to the names and units of `Resources`."""
    return {
        GPU if name == NVIDIA_GPU else name: _in_our_unit(name, n) for name, n in quantities.items()
    }


def _in_our_unit(resource: str, amount: int) -> int:
    whole = -(-amount // MILLI)
    is_size = in_bytes(resource) or resource == STORAGE
    held = amount if resource == CPU else whole if is_size else whole * MILLI
    return min(held, limits.BYTES)


Quantity = Annotated[int, PlainValidator(lambda value: thousandths(str(value)))]
"""An amount such as `500m` or `2Gi`, in thousandths."""
Amounts = Annotated[dict[str, Quantity], AfterValidator(in_our_units)]


def resources_of(amounts: Mapping[str, int]) -> Resources:
    return _shared(tuple(sorted(amounts.items())))


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Resources:
    """Intern a request: a hundred thousand pods ask for a few hundred different things."""
    held = {name: amount for name, amount in amounts if amount}
    return Resources(held.pop(CPU, 0), held.pop(MEMORY, 0), tuple(held.items()))
