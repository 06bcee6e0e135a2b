"""A ring planner's problem, and the nodes and routes that are open to the ring, as tables."""

import copy
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from moorage.model.cluster import Cluster, Contention, Network, Path, Routing
from moorage.model.ring import Ring
from moorage.network.topology import routing_of

_TRIES = 4
"""How many trees are grown from each site. Each avoids the links that those before it took."""
_MOST_EFFORT = 1_000_000
"""The most links to look at. A larger graph gets fewer tries."""
SWITCH = "the switch"

Arcs = Mapping[str, list[tuple[str, int]]]


@dataclass(frozen=True)
class RingProblem:
    ring: Ring
    cluster: Cluster
    """The cluster, with the speeds and bandwidths to plan for."""
    nodes: Sequence[str]
    """The nodes that may be members, of which there is at least one."""
    most: int | None = None
    """The most members that the ring may have."""


class Candidate(NamedTuple):
    """A ring of nodes by their position in the problem."""

    order: Sequence[int]
    picks: Sequence[int] = ()
    """Each message's leg between the sites. Without any, each takes the widest."""


class RingTopology:
    """The speeds of a problem's nodes, and the legs of the routes between them.

    A route has three legs: out of the source, between the two sites, and back to the target. Legs
    are numbered: all nodes' ways out, then their ways back, then each pair of sites' choices.
    """

    def __init__(self, problem: RingProblem) -> None:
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

        others = _alternative_paths(network, routing, sites.tolist())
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
        """The channels of each leg whose bandwidth the messages divide."""

    def unshared(self) -> "RingTopology":
        """Return a copy in which every message has its route to itself."""
        twin = copy.copy(self)
        twin.contended, twin.shared = False, [[] for _ in self.legs]
        return twin

    def distances(self) -> np.ndarray:
        """Return the seconds of a message from each site to each, alone on its way."""
        return self.between_sites(self.latency + self.exchange / self.width)

    def kinds(self) -> list[list[int]]:
        """Group the nodes that can stand in for each other, the fastest first."""
        found: dict[tuple[object, ...], list[int]] = {}
        for node in np.argsort(-self.speeds, kind="stable").tolist():
            ends = [self.channels[at] for leg in (node, self.nodes + node) for at in self.legs[leg]]
            duplex = self.legs[node] != self.legs[self.nodes + node]
            found.setdefault((self.speeds[node], self.site[node], duplex, *ends), []).append(node)
        return list(found.values())

    def between_sites(self, by_leg: np.ndarray) -> np.ndarray:
        """Return, for each pair of sites, the least of these values among its choices."""
        return np.minimum.reduceat(by_leg, self.first_choice[:-1]).reshape(self.sites, self.sites)

    def choices(self, source: int, target: int) -> range:
        pair = self.site[source] * self.sites + self.site[target]
        return range(self.first_choice[pair], self.first_choice[pair + 1])

    def path(self, source: int, pick: int, target: int) -> Path:
        return (*self.legs[source], *self.legs[pick], *self.legs[self.nodes + target])


def ends_of(order: Sequence[int]) -> list[tuple[int, int]]:
    """List each message's source and target: to the next member, then to the previous."""
    size = len(order)
    return [
        (order[at], order[(at + way) % size]) for at in range(size * (size > 1)) for way in (1, -1)
    ]


class RouteNames:
    """Names the switches and routers that a route passes."""

    def __init__(self, cluster: Cluster) -> None:
        self._network = network = cluster.network
        self._beyond = {
            (at, start): end for start, end, at in (_arcs_of(network) if network else ())
        }
        self._clusters = _cluster_names(network.routing) if network and network.routing else {}

    def via(self, source: str, path: Path, target: str) -> tuple[str, ...]:
        if self._network is None:
            return ()
        if self._network.routing:
            ends = (self._clusters.get(source), self._clusters.get(target))
            return tuple(dict.fromkeys(filter(None, ends)))
        if not self._network.links:
            return (SWITCH,)
        stops = [source]
        for channel in path[:-1]:
            stops.append(self._beyond[channel, stops[-1]])
        return tuple(stops[1:])


def _arcs_of(network: Network) -> list[tuple[str, str, int]]:
    """List each direction of each link, with its channel as `routing_of` numbers them."""
    arcs, channel = [], 0
    for link in network.links:
        one, other = link.ends
        arcs += [(one, other, channel), (other, one, channel + link.full_duplex)]
        channel += 1 + link.full_duplex
    return arcs


def _alternative_paths(
    network: Network | None, routing: Routing, sites: Sequence[int]
) -> dict[tuple[int, int], list[Path]]:
    """Find other paths than the usual one, by pair of sites.

    A star and a tree have none, and a platform's routes are given.
    """
    if network is None or network.routing or not network.links:
        return {}
    vertex = {each.site: name for name, each in routing.access.items() if not each.out}
    leaves = {name: each.site for name, each in routing.access.items() if each.out}
    inner: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for start, end, channel in _arcs_of(network):
        if start in leaves:
            vertex[leaves[start]] = end
        elif end not in leaves:
            inner[start].append((end, channel))
    # Routers that no node can reach count for nothing.
    reached = next(_trees(vertex[sites[0]], inner, routing))
    if sum(len(inner[name]) for name in reached) < 2 * len(reached):
        return {}
    tries = min(_TRIES, _MOST_EFFORT // (len(sites) * sum(map(len, inner.values())) + 1))
    found: dict[tuple[int, int], list[Path]] = {}
    for source in sites:
        for tree in islice(_trees(vertex[source], inner, routing), max(1, tries)):
            for target in sites:
                known = (routing.between[source][target], *found.get((source, target), ()))
                if (path := tree[vertex[target]]) not in known:
                    found.setdefault((source, target), []).append(path)
    return found


def _trees(root: str, arcs: Arcs, routing: Routing) -> Iterator[dict[str, Path]]:
    """Yield trees of shortest paths, where a link is as long as it is narrow."""
    taken: Counter[int] = Counter()
    while True:
        paths: dict[str, Path] = {}
        frontier: list[tuple[float, int, str, Path]] = [(0.0, 0, root, ())]
        while frontier:
            length, hops, name, path = heapq.heappop(frontier)
            if name not in paths:
                paths[name] = path
                for end, at in arcs[name]:
                    if end not in paths:
                        longer = length + 8 ** taken[at] / routing.channels[at].bandwidth
                        heapq.heappush(frontier, (longer, hops + 1, end, (*path, at)))
        yield paths
        taken.update(path[-1] for path in paths.values() if path)


def _cluster_names(routing: Routing) -> dict[str, str]:
    """Name each host that shares its site by what their names begin with: `griffon-*`."""
    hosts: dict[int, list[str]] = defaultdict(list)
    for name, access in routing.access.items():
        hosts[access.site].append(name)
    stems = {site: _stem(names) + "*" for site, names in hosts.items() if len(names) > 1}
    uses = Counter(stems.values())
    return {
        name: stem if uses[stem] == 1 else f"{stem} ({number})"
        for number, (site, stem) in enumerate(stems.items(), 1)
        for name in hosts[site]
    }


def _stem(names: Sequence[str]) -> str:
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(min(names), max(names), strict=False))
    return "".join(letter for letter, _ in alike)
