"""How a planned workflow went."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Promise:
    """Both times are seconds from the workflow's submission to its end."""

    promised: float | None
    """By the first plan that held all its tasks, if one did."""
    reached: float | None
    """None unless it succeeded."""
    replans: int
