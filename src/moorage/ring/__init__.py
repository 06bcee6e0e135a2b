"""Iterative programs on a ring of unequal nodes. `Balancer` is public; nothing else here is."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.ring.balancer import Balancer

__all__ = ["Balancer"]


def __getattr__(name: str) -> object:
    if name != "Balancer":
        raise AttributeError(f"module 'moorage.ring' has no attribute {name!r}")
    # Importing it starts MPI, which the planner must neither need nor do.
    from moorage.ring.balancer import Balancer

    return Balancer
