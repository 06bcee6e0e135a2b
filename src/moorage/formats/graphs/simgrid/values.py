"""Speeds, bandwidths, latencies and lists of numbers, as SimGrid spells them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from moorage.formats import limits
from moorage.formats.complaints import quoted
from moorage.formats.graphs.markup import Element

_DIGITS = r"(?>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
_NUMBER = re.compile(rf"\s*+({_DIGITS})\s*+(\w*+)\s*")
_SPAN = re.compile(r"\s*([0-9]{1,9})\s*+(?:-\s*([0-9]{1,9})\s*)?")


def _powers(base: int, prefixes: str, unit: str, scale: float = 1) -> dict[str, float]:
    return {prefix + unit: scale * base**n for n, prefix in enumerate(["", *prefixes.split()])}


class Kind(NamedTuple):
    units: Mapping[str, float]
    least: float
    most: float
    example: str


_DECIMAL, _BINARY = "k M G T P E Z Y", "Ki Mi Gi Ti Pi Ei Zi Yi"
SPEED = Kind(
    _powers(1000, _DECIMAL, "f")
    | _powers(1000, "kilo mega giga tera peta exa zeta yotta", "flops"),
    1e-30,
    1e30,
    "2.5Gf",
)
BANDWIDTH = Kind(
    _powers(1000, _DECIMAL, "Bps")
    | _powers(1024, _BINARY, "Bps")
    | _powers(1000, _DECIMAL, "bps", 1 / 8)
    | _powers(1024, _BINARY, "bps", 1 / 8),
    1e-3,
    1e30,
    "125MBps or 1Gbps",
)
LATENCY = Kind(
    {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
    | {"ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12},
    0,
    limits.SECONDS,
    "50us",
)


def quantity(element: Element, key: str, kind: Kind, text: str | None = None) -> float:
    """In flops, bytes a second or seconds, which is also what a bare number means."""
    text = element.need(key) if text is None else text
    match = _NUMBER.fullmatch(text)
    if not match or (match[2] and match[2] not in kind.units):
        fault = "has an unknown unit" if match else "is not a number"
    elif kind.least <= (value := float(match[1]) * kind.units.get(match[2], 1)) <= kind.most:
        return value
    else:
        fault = "is out of range"
    raise element.error(
        f"has {key} {quoted(text)}, which {fault}", f"Write it like {kind.example}."
    )


def latency(element: Element, key: str) -> float:
    return quantity(element, key, LATENCY, element.get(key, "0"))


def is_given(element: Element, key: str) -> bool:
    """For a bandwidth that may be left out, which 0 stands for too."""
    return quantity(element, key, BANDWIDTH._replace(least=0), element.get(key, "0")) > 0


def flops(element: Element) -> float:
    """Of the power state that the host starts in."""
    key = "power" if element.get("power") else "speed"
    states = element.need(key).split(",")
    return quantity(element, key, SPEED, states[whole(element, "pstate", 0, len(states) - 1)])


def whole(element: Element, key: str, least: int, most: int) -> int:
    text = element.get(key, str(least)).strip()
    if re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most:
        return int(text)
    raise element.error(f"has {key} {quoted(text)}", f"Write a number from {least} to {most:,}.")


def host_names(element: Element) -> list[str]:
    """Those of a cluster or a cabinet."""
    numbers: list[int] = []
    for part in element.need("radical").split(","):
        span = _SPAN.fullmatch(part)
        run = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if not 0 < len(run) <= limits.NODES - len(numbers):
            remedy = f"Write up to {limits.NODES:,} numbers, like 1-29,58."
            raise element.error(f"has {quoted(part)} in its radical", remedy)
        numbers += run
    return [f"{element.get('prefix')}{number}{element.get('suffix')}" for number in numbers]
