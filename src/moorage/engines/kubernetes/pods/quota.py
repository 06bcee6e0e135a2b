"""Tells a quota that is used up for now from one that could never admit the work."""

import re
from http import HTTPStatus

from moorage.engines.kubernetes.api import ApiError
from moorage.formats.kubernetes.amounts import thousandths

_EXCEEDED = re.compile(r"exceeded quota: \S+, requested: (\S+), used: \S+, limited: (\S+)")


def is_worth_waiting(error: ApiError, members: int) -> bool:
    """The API server has no field for this, only its message."""
    if error.status != HTTPStatus.FORBIDDEN:
        return False
    if not (found := _EXCEEDED.search(str(error))):
        return "status unknown for quota" in str(error)  # It is new, and not counted yet.
    requested, limited = map(_amounts, found.groups())
    return all(members * amount <= limited[name] for name, amount in requested.items())


def _amounts(text: str) -> dict[str, int]:
    pairs = (each.partition("=") for each in text.split(","))
    return {name: thousandths(amount) for name, _, amount in pairs}
