"""What a run remembers of its work, and what a later one makes of that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from moorage.model.attempt import State

Fingerprint = Mapping[str, str]
"""A digest for each aspect of a job or a task whose change calls for running it again."""


@dataclass(frozen=True, slots=True)
class Trace:
    """The last that is known of a job, an array's index or a task."""

    run: str
    state: State
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Resumption:
    skipped: tuple[str, ...]
    """What had succeeded and has not changed."""
    due: Mapping[str, str]
    """All other jobs and tasks, each with the reason."""

    def to_dict(self) -> dict[str, Any]:
        return {"skipped": list(self.skipped), "due": dict(self.due)}
