"""The errors that moorage raises on purpose, as opposed to internal errors."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Origin:
    """The file and line where something was written."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One thing that is wrong with the input, and what to do about it."""

    origin: Origin | None
    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        head = f"{self.origin}: {self.cause}" if self.origin else self.cause
        return f"{head}\n{self.remedy}" if self.remedy else head


class MoorageError(Exception):
    """The base of every error that moorage raises on purpose."""


class InputError(MoorageError):
    """Bad input or usage. The error lists every problem that was found, not only the first."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))

    @classmethod
    def of(cls, cause: str, remedy: str = "", origin: Origin | None = None) -> "InputError":
        return cls([Diagnostic(origin, cause, remedy)])


class EngineError(MoorageError):
    """The engine cannot be reached, or has stopped answering."""
