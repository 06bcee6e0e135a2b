"""A workflow problem as arrays, from which the compiled `Graph` is built."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from moorage.model.cluster import Cluster, Contention
from moorage.model.history import Floats, Ints
from moorage.network.routes import Routes
from moorage.workflow.problem import Costs

_SAMPLE = 64
"""On a larger cluster, the routes among this many nodes stand for all of them."""


class LinkCost(NamedTuple):
    """The seconds that a transfer takes, as a linear function of its size."""

    latency: float = 0.0
    per_byte: float = 0.0

    def seconds(self, size: Floats) -> Floats:
        return np.where(size > 0, self.latency + size * self.per_byte, 0.0)


@dataclass(frozen=True)
class NetworkCosts:
    """The network, and what a transfer between two nodes costs on it."""

    routes: Routes
    model: Contention
    least: LinkCost
    """A cost that no route is below."""
    mean: LinkCost
    most: LinkCost
    uniform: bool
    """Whether all routes cost the same."""
    per_byte_at_port: float = 0.0
    """A node takes at least this long for each byte that it sends, and for each that it gets."""

    @classmethod
    def of(cls, cluster: Cluster) -> NetworkCosts:
        routes, network, count = Routes(cluster), cluster.network, len(cluster.nodes)
        if network is None or count == 1:
            free = LinkCost()
            return cls(routes, Contention.IDEAL, free, free, free, uniform=True)
        nodes = sorted({at * count // _SAMPLE for at in range(_SAMPLE)})
        pairs = [(one, other) for one in nodes for other in nodes if one != other]
        sample = np.array([(routes.latency(*pair), 1 / routes.bandwidth(*pair)) for pair in pairs])
        least, mean, most = (LinkCost(*f(sample, 0).tolist()) for f in (np.min, np.mean, np.max))
        uniform = least == most if count <= _SAMPLE else routes.alike()
        if uniform:
            mean = least
        elif count > _SAMPLE:
            least = LinkCost(0.0, 1 / routes.widest())
        port = least.per_byte if network.model is Contention.ONE_PORT else 0.0
        if network.model is Contention.SHARED:
            port = 1 / routes.widest_port()
        return cls(routes, network.model, least, mean, most, uniform, port)


@dataclass(frozen=True)
class ProblemArrays:
    """The tasks and edges of all workflows, by number.

    The first `begun` tasks have ended or run. Barriers follow, and from `first_pending` on the
    tasks that are to be planned. A barrier stands between a workflow and those that come after it.
    Neither it nor a task that has begun waits for its turn or for room.
    """

    costs: Costs
    network: NetworkCosts
    now: float
    begun: int
    first_pending: int
    release: Floats
    parent: Ints
    child: Ints
    """The child of each edge, in rising order."""
    size: Floats

    @cached_property
    def by_parent(self) -> Ints:
        # NumPy sorts short integers in linear time.
        keys = self.parent.astype(np.min_scalar_type(len(self.release)))
        return np.argsort(keys, kind="stable")

    def mirrored(self) -> ProblemArrays:
        """Return the problem in reverse: children come first, and all are released at 0."""
        order = self.by_parent
        return replace(
            self,
            now=0.0,
            begun=0,
            release=np.zeros_like(self.release),
            parent=self.child[order],
            child=self.parent[order],
            size=self.size[order],
        )
