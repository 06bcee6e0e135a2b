"""Where a job may run: in its partition, and on the nodes that it is tied to."""

import numpy as np

from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.work import Step


def nodes_for(step: Step, cluster: Cluster) -> list[int] | None:
    """Their indices, or None for all."""
    names = step.nodes
    if partition := cluster.partitions.get(step.partition):
        names = frozenset(partition.nodes) if names is None else names.intersection(partition.nodes)
    known = cluster.index  # restored work may name nodes that are gone
    return None if names is None else sorted(known[name] for name in names if name in known)


def only_for(step: Step, cluster: Cluster, room: Ints) -> Ints:
    """The room by node, in which those that it may not use look as if they were down."""
    allowed = nodes_for(step, cluster)
    if allowed is None:
        return room
    left = np.full_like(room, -1)
    left[allowed] = room[allowed]
    return left


def tier_of(step: Step, cluster: Cluster) -> int:
    partition = cluster.partitions.get(step.partition)
    return partition.tier if partition else 0
