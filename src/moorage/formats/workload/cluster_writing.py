"""A cluster as the keys of a workload file: what a replay of its jobs needs, so not its network."""

from typing import Any

from moorage.model.cluster import Cluster, Node, Partition
from moorage.model.resources import MILLI, UNLIMITED

Keys = dict[str, Any]


def cluster_keys(cluster: Cluster) -> Keys:
    return _given(
        nodes=[_node(node) for node in cluster.nodes],
        groups={g: {k: list(n) for k, n in sets.items()} for g, sets in cluster.groups.items()},
        partitions={name: _partition(each) for name, each in cluster.partitions.items()},
    )


def _node(node: Node) -> Keys:
    capacity = node.capacity
    return _given(
        name=node.name,
        cpu=capacity.cpu / MILLI,
        memory=f"{capacity.memory}B" if capacity.memory < UNLIMITED else None,
        resources={name: amount / MILLI for name, amount in capacity.others},
        tags=sorted(node.tags),
        speed=None if node.speed == 1 else node.speed,
    )


def _partition(partition: Partition) -> Keys:
    nodes = list(partition.nodes)
    return _given(nodes=nodes, time_limit=partition.time_limit, default=partition.default)


def _given(**keys: object) -> Keys:
    return {key: value for key, value in keys.items() if value}
