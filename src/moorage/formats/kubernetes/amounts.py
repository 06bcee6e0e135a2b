"""Kubernetes' quantities, in the units of our model."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, PlainValidator

from moorage.formats import limits
from moorage.formats.complaints import BadValueError
from moorage.model.resources import CPU, GPU, MEMORY, MILLI, Resources, in_bytes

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
