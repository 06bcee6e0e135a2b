"""What a ring's planner is asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from moorage.model.cluster import Cluster
from moorage.model.ring import Ring


@dataclass(frozen=True)
class Problem:
    ring: Ring
    cluster: Cluster
    """With the speeds and bandwidths to plan for."""
    nodes: Sequence[str]
    """Those that may be members: at least one."""
    most: int | None = None
    """It may have no more members."""
