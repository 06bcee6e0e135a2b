"""What the scheduler is called, and how it paces itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from moorage.search.budget import Budget

NAME = "moorage"
"""As pods give it in `schedulerName`."""


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    quiet: float
    """Waiting pods are gathered until none has come for so long, ..."""
    gathering: float
    """... or the first has waited so long."""
    grace: float
    """How long a gang may stay bound in part."""
    retry: float = 1.0
    """The least between two tries for the same pods. It doubles with each binding that fails."""
    longest_retry: float = 60.0
    second_look: float = 300.0
    """The most between two tries, though nothing has changed: a search can miss a place."""
    doubt: float = 10.0
    """How long room is kept for a binding that got no answer."""
    provisioning: float = 600.0
    """How long room is kept for a pod whose volumes are being made."""
    retelling: float = 30.0
    """The least between two reasons for the same pod."""
    lease: int = 15
    renewal: float = 2.0

    @classmethod
    def gathering_for(cls, seconds: float) -> Self:
        """The grace outlasts a gathering, so that no gang is undone before it has had a try."""
        return cls(quiet=seconds / 20, gathering=seconds, grace=seconds + 10)


@dataclass(frozen=True)
class Settings:
    budget: Budget
    say: Callable[[str], None]
    pace: Pace
    dry_run: bool = False
