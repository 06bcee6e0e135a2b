"""Names that have moved to `moorage.cluster.state`."""

from moorage.cluster.state import JobAllocation, QueuedJob

__all__ = ["JobAllocation", "QueuedJob"]
