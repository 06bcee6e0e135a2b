"""The values that YARN spells in its own way."""

from collections.abc import Sequence
from decimal import Decimal

from moorage.formats import limits, quantities
from moorage.formats.choices import write_one_of
from moorage.formats.complaints import BadValueError
from moorage.model.cluster import NODE, RACK
from moorage.model.resources import MIB

_NO_MAXIMUM = 2**31 - 1
"""Java's largest integer, which Hadoop reads as no limit."""
_UNITS = {
    "": Decimal(1),
    **{unit: Decimal(1000) ** -power for power, unit in enumerate("munp", start=1)},
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTP", start=1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTP", start=1)},
}


def keyword(text: str, known: Sequence[str]) -> str:
    if text.strip().upper() not in known:
        raise BadValueError.of(text, "YARN does not know", write_one_of(known))
    return text.strip().upper()


def scope(text: str) -> str:
    return keyword(text, (NODE.upper(), RACK.upper())).lower()


def minimum(text: str) -> int:
    return quantities.whole(text, 0, limits.WHOLE)


def maximum(text: str) -> int | None:
    most = quantities.whole(text, 0, _NO_MAXIMUM)
    return None if most > limits.WHOLE else most


def memory(text: str) -> int:
    try:
        return quantities.whole(text, 0, limits.BYTES // MIB) * MIB
    except BadValueError as error:
        raise BadValueError(error.predicate, 'Write whole megabytes, like "2048".') from None


def unit(text: str) -> Decimal:
    if text not in _UNITS:
        remedy = f"Leave it empty, or write one of {', '.join(filter(None, _UNITS))}."
        raise BadValueError.of(text, "is not one of YARN's units", remedy)
    return _UNITS[text]
