"""Numbers, cores, sizes and durations as people write them."""

import math
import re
from decimal import Decimal
from functools import lru_cache

from moorage.formats import limits
from moorage.formats.complaints import BadValueError, shown
from moorage.model import wording
from moorage.model.resources import MILLI

_DIGITS = r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_QUANTITY = re.compile(rf"\s*([+-]?{_DIGITS}(?:e[+-]?[0-9]{{1,3}})?)\s*([a-z]*)\s*", re.IGNORECASE)

_SIZE_UNITS = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_BITS = re.compile(rf"({_DIGITS})\s*((?i:[kmgtp]i?)?)(?:b|(?i:bits?))(?i:/\s*s|ps)?")
_PERIODS = {
    spelling: Decimal(seconds)
    for seconds, spellings in (
        ("0.000001", "us"),
        ("0.001", "ms"),
        ("1", "s sec secs second seconds"),
        ("60", "m min mins minute minutes"),
        ("3600", "h hr hrs hour hours"),
        ("86400", "d day days"),
        ("604800", "w week weeks"),
    )
    for spelling in spellings.split()
}
_PERIOD = re.compile(rf"({_DIGITS})\s*([a-z]+)\s*")
_CLOCK = re.compile(r"(?:([0-9]{1,12})-)?([0-9]{1,12}):([0-5]?[0-9]):([0-5]?[0-9](?:\.[0-9]+)?)")
_TWO_PART_CLOCK = re.compile(r"([0-9]{1,12}):([0-9]{2})")
_DURATION_REMEDY = "Write seconds, or a duration like 90s, 1h30m, 1:30:00 or 2-00:00:00."

# A large file says the same few quantities many thousands of times.
_remembered = lru_cache(maxsize=4096)


@_remembered
def whole(text: str, least: int, most: int) -> int:
    remedy = f"Write a whole number from {least:,} to {most:,}."
    value = _bare(text, remedy)
    if not least <= value <= most:
        raise BadValueError.of(text, "is out of range", remedy)
    if value != int(value):
        raise BadValueError.of(text, "is not a whole number", remedy)
    return int(value)


def weight(text: str, *, zero: bool) -> float:
    """Also a speed. `zero` says whether that is allowed."""
    least = Decimal(1) / limits.WEIGHT
    remedy = f"Write {'0, or ' if zero else ''}a number from {least} to {limits.WEIGHT:,}."
    value = _bare(text, remedy)
    if not (least <= value <= limits.WEIGHT or (zero and value == 0)):
        raise BadValueError.of(text, "is out of range", remedy)
    return float(abs(value))


def signed_weight(text: str) -> float:
    remedy = f"Write a number from -{limits.WEIGHT:,} to {limits.WEIGHT:,}."
    value = _bare(text, remedy)
    if abs(value) > limits.WEIGHT:
        raise BadValueError.of(text, "is out of range", remedy)
    return float(value) + 0.0


@_remembered
def thousandths(text: str) -> int:
    """Of a core, or of another resource: from `2`, `0.5` or `500m`."""
    remedy = "Write a number like 2 or 0.5, or thousandths like 500m."
    value, unit = _split(text, remedy)
    if unit not in ("", "m"):
        raise BadValueError.of(text, "is not a number", remedy)
    held = value if unit else value * MILLI
    if not 0 <= held <= limits.UNITS * MILLI:
        raise BadValueError.of(text, "is out of range", f"Write from 0 to {limits.UNITS:,}.")
    if 0 < held < 1:
        raise BadValueError.of(text, "is less than a thousandth", "Write at least 0.001.")
    return round(held)


@_remembered
def size(text: str) -> int:
    """Bytes, rounded up."""
    remedy = "Write a size like 512Mi, 8Gi or 3GB."
    value, unit = _split(text, remedy)
    if value < 0:
        raise BadValueError.of(text, "is negative", remedy)
    if value and not unit:
        digits = shown(text.strip())
        raise BadValueError.of(text, "has no unit", f"Write {digits}Mi or {digits}Gi.")
    if unit and unit not in _SIZE_UNITS:
        raise BadValueError.of(text, "has an unknown unit", remedy)
    held = math.ceil(value * _SIZE_UNITS.get(unit, 1))
    if held > limits.BYTES:
        raise BadValueError.of(text, "is too large", "Write at most 1Pi.")
    return held


@_remembered
def bandwidth(text: str) -> float:
    """Bytes a second."""
    remedy = "Write bytes a second, like 125MB/s or 10GB/s."
    amount = text.strip()
    if bits := _BITS.fullmatch(amount):
        number, prefix = bits.groups()
        as_bits = f"{Decimal(number) / 8:f}{prefix.upper().replace('I', 'i')}B/s"
        remedy = f"For bits, write {as_bits}. For bytes, write a capital B and /s."
        raise BadValueError.of(text, "may mean bits", remedy)
    match = _QUANTITY.fullmatch(re.sub(r"(?i)/\s*s$", "", amount))
    if not match or match[2].lower() not in _SIZE_UNITS:
        raise BadValueError.of(text, "is not a bandwidth with a unit", remedy)
    value = Decimal(match[1]) * _SIZE_UNITS[match[2].lower()]
    if not Decimal(1) / limits.WEIGHT <= value <= limits.BYTES:
        raise BadValueError.of(text, "is out of range", "Write above zero, and at most 1Pi/s.")
    return float(value)


@_remembered
def duration(text: str) -> float:
    """Seconds."""
    seconds = _seconds(text.strip())
    if seconds < 0:
        raise BadValueError.of(text, "is negative", _DURATION_REMEDY)
    if seconds > limits.SECONDS:
        most = wording.number(limits.SECONDS)
        raise BadValueError.of(text, "is too long", f"Write at most {most} seconds.")
    return float(abs(seconds))


def _seconds(text: str) -> Decimal:
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (Decimal(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if clock := _TWO_PART_CLOCK.fullmatch(text):
        large, small = map(int, clock.groups())
        remedy = f"Write {large}h{small}m or {large}m{small}s."
        raise BadValueError.of(text, "may be hours and minutes, or minutes and seconds", remedy)
    return _periods(text.lower()) or _with_unit(text)


def _periods(text: str) -> Decimal | None:
    """The sum of `1h30m` and its like."""
    total, position = Decimal(0), 0
    while (part := _PERIOD.match(text, position)) and part[2] in _PERIODS:
        total += Decimal(part[1]) * _PERIODS[part[2]]
        position = part.end()
    return total if position == len(text) else None


def _with_unit(text: str) -> Decimal:
    match = _QUANTITY.fullmatch(text)
    unit = _PERIODS.get(match[2].lower() or "s") if match else None
    if not match or not unit:
        raise BadValueError.of(text, "is not a duration", _DURATION_REMEDY)
    return Decimal(match[1]) * unit


def _split(text: str, remedy: str) -> tuple[Decimal, str]:
    """The number, and its unit in lower case."""
    if match := _QUANTITY.fullmatch(text):
        return Decimal(match[1]), match[2].lower()
    if re.search(r"[0-9],[0-9]", text):
        remedy = "Write decimals with a point, and thousands without a separator."
    raise BadValueError.of(text, "is not a number", remedy)


def _bare(text: str, remedy: str) -> Decimal:
    value, unit = _split(text, remedy)
    if unit:
        raise BadValueError.of(text, "is not a number", remedy)
    return value
