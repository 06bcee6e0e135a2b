"""Reasons as data: why work waits, why an action is taken, and why work did not succeed.

The scheduler's own reasons are in `job_reasons` and `service_reasons`. Only `report.reasons` puts
them into words. What an engine, Slurm or a user says is text already, and travels as text.
"""

from dataclasses import FrozenInstanceError, dataclass
from typing import ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True)
class Reason:
    """The base of all reasons. Each subclass is a frozen dataclass with a stable code.

    The methods are written once here, since generating them for a hundred types slows every start.
    """

    _code: ClassVar[str]

    def __init_subclass__(cls, code: str = "") -> None:
        """A subclass that names no code overrides the property."""
        cls._code = code
        dataclass(eq=False, repr=False)(cls)

    @property
    def code(self) -> str:
        """The `reason_code` in JSON. Scripts rely on it, and several types may share one."""
        return self._code

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        self.__dict__[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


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
