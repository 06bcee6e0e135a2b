"""Values as Slurm's configuration spells them."""

import math
import re
from collections import Counter
from collections.abc import Callable

from moorage.formats import limits, quantities
from moorage.formats.complaints import BadValueError
from moorage.model.queueing import MINUTE
from moorage.model.resources import CPU, MEMORY, MILLI

ENDLESS = ("infinite", "unlimited", "-1")

_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_SCALED = re.compile(r"(-?(?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20}))([kmgtp]?)", re.IGNORECASE)
_SOCKETS = re.compile(r"\([^()]*\)")


def whole(least: int, most: int) -> Callable[[str], int]:
    return lambda text: quantities.whole(text, least, most)


def yes(text: str) -> bool:
    if text.lower() not in ("yes", "true", "up", "1", "no", "false", "down", "0"):
        raise BadValueError.of(text, "is neither YES nor NO", "Write YES or NO.")
    return text.lower() in ("yes", "true", "up", "1")


def time(text: str) -> float:
    """Seconds, rounded up to whole minutes as Slurm does. A bare number is minutes."""
    if text.lower() in ENDLESS:
        return math.inf
    if not (match := _TIME.fullmatch(text)):
        remedy = "Write minutes, hours:minutes:seconds, days-hours or days-hours:minutes:seconds."
        raise BadValueError.of(text, "is not a time", remedy)
    days, *clock = match.groups()
    units = (3_600, 60, 1) if days or clock[2] else (60, 1, 0)
    seconds = sum(int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return math.ceil((int(days or 0) * 86_400 + seconds) / MINUTE) * MINUTE


def spelled_time(seconds: float) -> str:
    days, minutes = divmod(math.ceil(seconds / MINUTE), 1_440)
    return f"{days}-{minutes // 60:02}:{minutes % 60:02}:00"


def megabytes(text: str) -> int:
    """Bytes. Without a unit it is MiB, and every unit is binary."""
    if text.lower() in ENDLESS:
        return 0
    number, power = scaled(text)
    held = round(math.ldexp(number, 10 * (power or 2)))
    if not 0 <= held <= limits.BYTES:
        raise BadValueError.of(text, "is out of range", "Write megabytes, up to 1P.")
    return held


def scaled(text: str) -> tuple[float, int]:
    """The number of `4G`, and the power of 1,024 that its letter stands for."""
    if not (match := _SCALED.fullmatch(text)):
        raise BadValueError.of(text, "is not a number", "Write one like 2, or 64G.")
    return float(match[1]), " kmgtp".index(match[2].lower() or " ")


def thousandths(text: str) -> int:
    """Held to the most that a node may have, which only a GRES that counts bytes is above."""
    number, power = scaled(text)
    if number < 0:
        raise BadValueError.of(text, "is negative", "Write a count.")
    return round(min(number * 1024**power, limits.UNITS) * MILLI)


def gres(text: str) -> dict[str, int]:
    """A node's resources, as in `gpu:a100:2(S:0-1),gpu:t4:1`. Types are summed."""
    amounts: Counter[str] = Counter()
    for name, *rest in (entry.split(":") for entry in _SOCKETS.sub("", text).split(",")):
        if name and "no_consume" not in rest:
            counted = rest and _SCALED.fullmatch(rest[-1])
            amounts[name.lower()] += thousandths(rest[-1]) if counted else MILLI
    own = amounts.keys() - {CPU, MEMORY}
    return {name: min(amounts[name], limits.UNITS * MILLI) for name in sorted(own) if amounts[name]}


def resource_of(tres: str) -> str | None:
    """Our name for a TRES, if a job's log tells how much of it the job held."""
    name = tres.lower()
    if name.startswith("gres/") and ":" not in name:
        return name.removeprefix("gres/")
    return {"cpu": CPU, "mem": MEMORY}.get(name)


def tres_of(resource: str) -> str:
    return {CPU: "CPU", MEMORY: "Mem"}.get(resource, f"GRES/{resource}")
