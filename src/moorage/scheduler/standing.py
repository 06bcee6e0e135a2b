"""How some work that has not concluded is doing."""

from collections.abc import Mapping
from dataclasses import dataclass

from moorage.model.attempt import State


@dataclass(frozen=True, slots=True)
class Standing:
    state: State
    """`running` if any part runs, else `held` or `waiting`."""
    parts: Mapping[State, int]
    """Its indices, tasks or replicas by state, with those that have ended."""
    nodes: tuple[str, ...] = ()
    """Where it runs now."""
    reason: str = ""
    """In a few words, why it waits or is being stopped."""
