"""The ways through a graph of links that a ring may take beside the usual one, and their names."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from moorage.model.cluster import Cluster
from moorage.model.network import Network
from moorage.model.routing import Path, Routing

_TRIES = 4
"""Searches from each site. Each shuns the links that those before it took."""
_MOST_EFFORT = 1_000_000
"""In links looked at. A larger graph gets fewer tries."""
SWITCH = "the switch"

Arcs = Mapping[str, list[tuple[str, int]]]


def arcs_of(network: Network) -> list[tuple[str, str, int]]:
    """Each direction of each link, with its channel as `routing_of` numbers them."""
    arcs, channel = [], 0
    for link in network.links:
        one, other = link.ends
        arcs += [(one, other, channel), (other, one, channel + link.full_duplex)]
        channel += 1 + link.full_duplex
    return arcs


def detours(
    network: Network | None, routing: Routing, sites: Sequence[int]
) -> dict[tuple[int, int], list[Path]]:
    """By pair of sites. A star and a tree have none, and a platform's routes are given."""
    if network is None or network.routing or not network.links:
        return {}
    vertex = {each.site: name for name, each in routing.access.items() if not each.out}
    leaves = {name: each.site for name, each in routing.access.items() if each.out}
    inner: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for start, end, channel in arcs_of(network):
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
        for _, tree in zip(
            range(max(1, tries)), _trees(vertex[source], inner, routing), strict=False
        ):
            for target in sites:
                known = (routing.between[source][target], *found.get((source, target), ()))
                if (path := tree[vertex[target]]) not in known:
                    found.setdefault((source, target), []).append(path)
    return found


def _trees(root: str, arcs: Arcs, routing: Routing) -> Iterator[dict[str, Path]]:
    """Shortest paths, where a link is as long as it is narrow. So they are wide, and few links."""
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


class Signposts:
    """Names what a route passes."""

    def __init__(self, cluster: Cluster) -> None:
        self._network = network = cluster.network
        self._beyond = {
            (at, start): end for start, end, at in (arcs_of(network) if network else ())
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


def _cluster_names(routing: Routing) -> dict[str, str]:
    """For each host that shares its site, what their names begin with, as in `griffon-*`."""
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
