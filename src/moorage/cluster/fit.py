"""Whether a request fits on a node, and how many times.

This is the one test of fit outside the compiled kernels and the independent checkers. `free` has
a column for each resource of the cluster, and is either one node's row or a row for each node.
The answer has one value for each row. `demand` is a request as `Cluster.vector` gives it.

A resource that the request does not ask for never keeps it out, even where that resource is
overbooked. `closed` is a mask that is true for the nodes that the request may not use.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Amounts = NDArray[np.int64]
NodeMask = NDArray[np.bool_]
Demand = Amounts | Sequence[int]


def node_mask(nodes: Iterable[int], size: int) -> NodeMask:
    """Return a mask over `size` nodes that is true for the given ones."""
    mask = np.zeros(size, np.bool_)
    mask[list(nodes)] = True
    return mask


def exhausted(free: Amounts, demand: Demand) -> NDArray[np.bool_]:
    """Return a mask, shaped like `free`, of the resources that are too short for the request."""
    demand = np.asarray(demand)
    return (free < demand) & (demand > 0)


def fits(free: Amounts, demand: Demand, closed: NodeMask | None = None) -> NodeMask:
    """Return whether each node has room for the request."""
    short: NodeMask = np.logical_or.reduce(exhausted(free, demand), axis=-1)
    return ~short if closed is None else ~(short | closed)


def max_count(free: Amounts, demand: Demand, most: int, closed: NodeMask | None = None) -> Amounts:
    """Return how many copies of the request each node has room for, up to `most`."""
    demand = np.asarray(demand)
    asked = demand > 0
    counts: Amounts = np.maximum((free[..., asked] // demand[asked]).min(-1, initial=most), 0)
    return counts if closed is None else counts * ~closed
