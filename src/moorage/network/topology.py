"""The routes of a star or a graph of links."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from moorage.model.cluster import Access, Channel, Cluster, Link, Network, Path, Routing


class _Hop(NamedTuple):
    to: str
    there: int
    back: int
    """The channels of its two directions, which are one on a half-duplex link."""


def routing_of(cluster: Cluster) -> Routing:
    """Compute the routes. Without a network all are empty. A bandwidth may be infinite."""
    network = cluster.network
    if network is None:
        return Routing((), dict.fromkeys(cluster.index, Access(0)), (((),),))
    return network.routing or (
        _graph(cluster, network.links) if network.links else _star(cluster, network)
    )


def _star(cluster: Cluster, network: Network) -> Routing:
    channels: list[Channel] = []
    access = {}
    for node in cluster.nodes:
        access[node.name] = Access(0, (len(channels),), (len(channels) + 1,))
        channels += [Channel(node.bandwidth or network.bandwidth or math.inf, network.latency)] * 2
    return Routing(tuple(channels), access, (((),),))


def _graph(cluster: Cluster, links: Sequence[Link]) -> Routing:
    """Route over links. A node with one link joins the site at its end; others are sites."""
    channels: list[Channel] = []
    hops: dict[str, list[_Hop]] = defaultdict(list)
    for link in links:
        there = len(channels)
        channels += [Channel(link.bandwidth, link.latency)] * (2 if link.full_duplex else 1)
        hops[link.ends[0]].append(_Hop(link.ends[1], there, len(channels) - 1))
        hops[link.ends[1]].append(_Hop(link.ends[0], len(channels) - 1, there))
    leaves = {n for n in cluster.index if len(hops[n]) == 1 and len(hops[hops[n][0].to]) > 1}
    sites: dict[str, int] = {}
    access = {}
    for name in cluster.index:
        if name in leaves:
            ((site, there, back),) = hops[name]
            access[name] = Access(sites.setdefault(site, len(sites)), (there,), (back,))
        else:
            access[name] = Access(sites.setdefault(name, len(sites)))
    inner = {name: [hop for hop in each if hop.to not in leaves] for name, each in hops.items()}
    trees = (_paths_from(site, inner, channels) for site in sites)
    between = tuple(tuple(paths[site] for site in sites) for paths in trees)
    return Routing(tuple(channels), access, between)


def _paths_from(root: str, hops: dict[str, list[_Hop]], channels: list[Channel]) -> dict[str, Path]:
    """Find the paths of the fewest links: of those the widest, and then the least latency."""
    paths: dict[str, Path] = {}
    frontier: dict[str, tuple[float, float, Path]] = {root: (-math.inf, 0.0, ())}
    while frontier:
        paths |= {name: path for name, (_, _, path) in frontier.items()}
        beyond: dict[str, tuple[float, float, Path]] = {}
        for name, (narrowness, lag, path) in frontier.items():
            for to, channel, _ in hops[name]:
                if to not in paths:
                    bandwidth, latency, _ = channels[channel]
                    offer = (max(narrowness, -bandwidth), lag + latency, (*path, channel))
                    beyond[to] = min(offer, beyond.get(to, offer))
        frontier = beyond
    return paths
