"""The cluster as slowdowns change it over time."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from moorage.model.cluster import Cluster, Node, Slowdown
from moorage.model.network import Network
from moorage.model.routing import Routing

Factors = frozenset[tuple[str | frozenset[str], float]]
"""By node, or by the two ends of a link. Those of 1 are left out."""


@dataclass(frozen=True)
class Conditions:
    speeds: Factors = frozenset()
    bandwidths: Factors = frozenset()

    def of(self, cluster: Cluster) -> Cluster:
        speeds, bandwidths = dict(self.speeds), dict(self.bandwidths)
        network = cluster.network

        def changed(node: Node) -> Node:
            own = node.bandwidth or (network and network.bandwidth)
            bandwidth = own * bandwidths.get(node.name, 1) if own else None
            return replace(node, speed=node.speed * speeds.get(node.name, 1), bandwidth=bandwidth)

        if network and bandwidths:
            network = _narrowed(network, bandwidths)
        return replace(cluster, nodes=tuple(map(changed, cluster.nodes)), network=network)

    def speeds_of(self, cluster: Cluster, names: Iterable[str]) -> list[float]:
        return [cluster.nodes[cluster.index[n]].speed * self._speeds.get(n, 1) for n in names]

    @cached_property
    def _speeds(self) -> Mapping[str | frozenset[str], float]:
        return dict(self.speeds)


class Timeline:
    def __init__(self, slowdowns: Sequence[Slowdown]) -> None:
        turns = defaultdict(list)
        for index, each in enumerate(slowdowns):
            turns[each.at].append(index)
            turns[each.until].append(index)
        self._times: list[float] = []
        self._conditions = [Conditions()]
        active: set[int] = set()
        for time in sorted(turns.keys() - {math.inf}):
            for index in turns[time]:
                active ^= {index}
            conditions = _together([slowdowns[index] for index in sorted(active)])
            if conditions != self._conditions[-1]:
                self._times.append(time)
                self._conditions.append(conditions)

    def __len__(self) -> int:
        """How often the conditions change."""
        return len(self._times)

    def at(self, time: float) -> tuple[Conditions, float]:
        """The conditions then, and until when they hold."""
        index = bisect_right(self._times, time)
        return self._conditions[index], self._times[index] if index < len(self) else math.inf

    def end_of(self, start: float, seconds_under: Callable[[Conditions], float]) -> float:
        """Of something that goes on at the pace which the conditions allow at each moment."""
        now, left = start, 1.0
        while True:
            conditions, until = self.at(now)
            whole = seconds_under(conditions)
            if now + left * whole <= until:
                return now + left * whole
            now, left = until, left - (until - now) / whole


def _together(slowdowns: Iterable[Slowdown]) -> Conditions:
    speeds: dict[str | frozenset[str], float] = {}
    bandwidths: dict[str | frozenset[str], float] = {}
    for each in slowdowns:
        keys: Sequence[str | frozenset[str]] = [frozenset(each.link)] if each.link else each.nodes
        for key in keys:
            speeds[key] = speeds.get(key, 1) * each.speed
            bandwidths[key] = bandwidths.get(key, 1) * each.bandwidth
    return Conditions(
        *(frozenset(f for f in of.items() if f[1] != 1) for of in (speeds, bandwidths))
    )


def _narrowed(network: Network, factors: Mapping[str | frozenset[str], float]) -> Network:
    """A link between two nodes is held to the lower factor of the two, and to its own."""
    if network.routing:
        return replace(network, routing=_narrowed_routing(network.routing, factors))
    links = []
    for link in network.links:
        of_ends = min((factors[end] for end in link.ends if end in factors), default=1)
        factor = of_ends * factors.get(frozenset(link.ends), 1)
        links.append(replace(link, bandwidth=link.bandwidth * factor))
    return replace(network, links=tuple(links))


def _narrowed_routing(routing: Routing, factors: Mapping[str | frozenset[str], float]) -> Routing:
    """A host's own links are the first of its routes out, and the last of those in."""
    by_channel: dict[int, list[float]] = defaultdict(list)
    for name, (site, out, back) in routing.access.items():
        if name in factors:
            ways_out = [out] if out else routing.between[site]
            ways_in = [back] if back else [row[site] for row in routing.between]
            for at in {way[0] for way in ways_out if way} | {way[-1] for way in ways_in if way}:
                by_channel[at].append(factors[name])
    channels = list(routing.channels)
    for at, each in by_channel.items():
        channels[at] = channels[at]._replace(bandwidth=channels[at].bandwidth * min(each))
    return replace(routing, channels=tuple(channels))
