"""The nodes that are open to a ring and the routes between them, as tables."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.model.network import Contention
from moorage.model.routing import Path
from moorage.network.wiring import routing_of
from moorage.ring.paths import detours
from moorage.ring.problem import Problem


class Draft(NamedTuple):
    """A ring of nodes by their position in the problem."""

    order: Sequence[int]
    picks: Sequence[int] = ()
    """For each message, its leg between the sites. Without any, each takes the widest."""


class Fabric:
    """A route has three legs: out of the source, between the two sites, and back to the target.

    Legs are numbered: all nodes' ways out, then their ways back, then each pair of sites' choices.
    """

    def __init__(self, problem: Problem) -> None:
        cluster, ring = problem.cluster, problem.ring
        routing, network = routing_of(cluster), cluster.network
        access = [routing.access[name] for name in problem.nodes]
        self.work, self.exchange = ring.work, ring.exchange
        self.channels = routing.channels
        self.contended = network is not None and network.model is Contention.SHARED
        self.speeds = np.array(
            [cluster.nodes[cluster.index[n]].speed for n in problem.nodes], float
        )
        self.nodes = len(access)
        self.most = min(self.nodes, problem.most or self.nodes)
        sites, self.site = np.unique([each.site for each in access], return_inverse=True)
        self.sites = len(sites)

        others = detours(network, routing, sites.tolist())
        choices = [(routing.between[a][b], *others.get((a, b), ())) for a in sites for b in sites]
        self.meshed = bool(others)
        """Whether some sites have more than one route between them."""
        self.first_choice = 2 * self.nodes + np.cumsum([0, *map(len, choices)])
        self.legs: list[Path] = [each.out for each in access] + [each.back for each in access]
        self.legs += [path for paths in choices for path in paths]

        # No data is no message, so it meets no link.
        crossed = [[self.channels[at] for at in leg if self.exchange] for leg in self.legs]
        self.width = np.array(
            [min([c.bandwidth for c in leg], default=math.inf) for leg in crossed]
        )
        self.latency = np.array([sum([c.latency for c in leg]) for leg in crossed], float)
        limiting = [c.shared and c.bandwidth < math.inf for c in self.channels]
        self.shared = [
            [at for at in leg if limiting[at]] if self.contended and self.exchange else []
            for leg in self.legs
        ]
        """Of each leg, the channels whose bandwidth its messages divide."""

    def unshared(self) -> "Fabric":
        """The same, as if every message had its route to itself."""
        blind = copy.copy(self)
        blind.contended, blind.shared = False, [[] for _ in self.legs]
        return blind

    def distances(self) -> np.ndarray:
        """The seconds of a message from each site to each, alone on its way."""
        return self.between_sites(self.latency + self.exchange / self.width)

    def kinds(self) -> list[list[int]]:
        """Nodes that can stand in for each other, the fastest first."""
        found: dict[tuple[object, ...], list[int]] = {}
        for node in np.argsort(-self.speeds, kind="stable").tolist():
            ends = [self.channels[at] for leg in (node, self.nodes + node) for at in self.legs[leg]]
            duplex = self.legs[node] != self.legs[self.nodes + node]
            found.setdefault((self.speeds[node], self.site[node], duplex, *ends), []).append(node)
        return list(found.values())

    def between_sites(self, by_leg: np.ndarray) -> np.ndarray:
        """For each pair of sites, the least of these values among its choices."""
        return np.minimum.reduceat(by_leg, self.first_choice[:-1]).reshape(self.sites, self.sites)

    def choices(self, source: int, target: int) -> range:
        pair = self.site[source] * self.sites + self.site[target]
        return range(self.first_choice[pair], self.first_choice[pair + 1])

    def path(self, source: int, pick: int, target: int) -> Path:
        return (*self.legs[source], *self.legs[pick], *self.legs[self.nodes + target])


def ends_of(order: Sequence[int]) -> list[tuple[int, int]]:
    """Each message's source and target: to the next member, then to the previous."""
    size = len(order)
    return [
        (order[at], order[(at + way) % size]) for at in range(size * (size > 1)) for way in (1, -1)
    ]
