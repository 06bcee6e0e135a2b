"""Reasons as data: why work waits, why an action is taken, and why work did not succeed.

The scheduler's own reasons are in `reason_types` and `service_reasons`. Only `report.reasons` puts
them into words. What an engine, Slurm or a user says is text already, and travels as text.
"""

from dataclasses import dataclass
from typing import ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True)
class Reason:
    """The base of all reasons. Each subclass is a frozen dataclass with a stable code."""

    _code: ClassVar[str]

    def __init_subclass__(cls, code: str = "") -> None:
        """A subclass that names no code overrides the property."""
        cls._code = code
        dataclass(frozen=True)(cls)

    @property
    def code(self) -> str:
        """The `reason_code` in JSON. Scripts rely on it, and several types may share one."""
        return self._code


AnyReason = Reason | str
"""A reason, or free text from outside the scheduler. The empty text means that there is none."""


class Verbatim(Reason):
    """Text whose code is known, such as a stored reason or one of Slurm's."""

    text: str
    known_code: str

    @property
    def code(self) -> str:
        return self.known_code


def code_of(reason: AnyReason, state: str) -> str:
    """Return the code of a reason. Free text takes the state that it explains as its code."""
    if isinstance(reason, Reason):
        return reason.code
    return str(state) if reason else ""
