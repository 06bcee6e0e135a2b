"""Kernel: the route between any two nodes, and max-min fair shares of it."""

from __future__ import annotations

import math

import numpy as np

from moorage.model.cluster import Cluster
from moorage.network.topology import routing_of
from moorage.search.arrays import ints, ints_of, padded, reals, reals_of
from moorage.search.tables import Rows

_NEVER = math.inf


class Routes:
    """The bandwidth and latency between any two nodes, which are given by their index.

    A route has three legs: out of the source, between the two sites, and back to the target. Legs
    are numbered in that order, so the tables grow with the nodes and the square of the sites.
    """

    def __init__(self, cluster: Cluster) -> None:
        routing = routing_of(cluster)
        channels, access = routing.channels, [routing.access[name] for name in cluster.index]
        legs = [each.out for each in access] + [each.back for each in access]
        legs += [path for row in routing.between for path in row]
        limits = {at for at, c in enumerate(channels) if c.shared and c.bandwidth < _NEVER}
        self.nodes, self._sites = len(access), len(routing.between)
        self._site = ints_of([each.site for each in access])
        self.capacity = reals_of([channel.bandwidth for channel in channels])
        self._contended = Rows([[at for at in leg if at in limits] for leg in legs])
        self.longest = 2 * max(map(len, legs[: 2 * self.nodes])) + max(map(len, legs)) + 1
        self._bandwidth = reals_of(
            [min([channels[at].bandwidth for at in leg], default=_NEVER) for leg in legs]
        )
        self._latency = reals_of([sum([channels[at].latency for at in leg]) for leg in legs])

    def widest(self) -> float:
        """Return a bandwidth that no route exceeds."""
        legs = np.split(np.asarray(self._bandwidth), [self.nodes, 2 * self.nodes])
        return float(min([leg.max() for leg in legs]))

    def widest_port(self) -> float:
        """Return a rate that no node exceeds in all that it sends, or in all that it receives."""
        widest = 0.0
        for leg in range(2 * self.nodes):
            narrowest = _NEVER
            for at in range(self._contended.start[leg], self._contended.start[leg + 1]):
                narrowest = min(narrowest, self.capacity[self._contended.items[at]])
            widest = max(widest, narrowest)
        return widest

    def alike(self) -> bool:
        """Return whether there is one site, which all nodes reach in the same way."""
        legs = np.array([self._bandwidth, self._latency])[:, : 2 * self.nodes].reshape(4, -1)
        return self._sites == 1 and bool((legs == legs[:, :1]).all())

    def bandwidth(self, source: int, target: int) -> float:
        """Return the bandwidth of the narrowest channel between two different nodes."""
        middle = self._bandwidth[self._middle(source, target)]
        return min(self._bandwidth[source], middle, self._bandwidth[self.nodes + target])

    def latency(self, source: int, target: int) -> float:
        middle = self._latency[self._middle(source, target)]
        return self._latency[source] + middle + self._latency[self.nodes + target]

    def seconds(self, source: int, target: int, size: float) -> float:
        """Return what a transfer takes that has its route to itself. No data is no transfer."""
        if source == target or size == 0:
            return 0.0
        return self.latency(source, target) + size / self.bandwidth(source, target)

    def _middle(self, source: int, target: int) -> int:
        return 2 * self.nodes + self._site[source] * self._sites + self._site[target]


class Streams:
    """The pairs of nodes that have flows between them. Their numbers are `active[:size]`.

    All flows of a stream take the same route and get the same rate, so the cost of sharing grows
    with the pairs, however many flows there are.
    """

    def __init__(self, routes: Routes, most: int) -> None:
        self._routes = routes
        self.size = 0
        self.effort = 0
        self.active = ints_of(np.arange(most))
        self.source, self.target, self.flows = ints(most), ints(most), ints(most)
        self.rate = reals(most)  # The rate of each of a stream's flows.
        self._hops, self._path = ints(most), ints((most, routes.longest))
        self._open, self._ceiling = ints(most), reals(most)
        channels = len(routes.capacity)
        self._spare, self._crossing, self._outbid = reals(channels), ints(channels), ints(channels)

    def grow(self, most: int) -> None:
        self.active = ints_of(np.r_[np.asarray(self.active), len(self.active) : most])
        self.source, self.target = padded(self.source, most), padded(self.target, most)
        self.flows, self.rate = padded(self.flows, most), padded(self.rate, most)
        self._hops, self._path = padded(self._hops, most), padded(self._path, most)
        self._open, self._ceiling = ints(most), padded(self._ceiling, most)

    def between(self, source: int, target: int) -> int:
        """Return the stream between two nodes, which is opened without flows if there is none."""
        for position in range(self.size):
            stream = self.active[position]
            if self.source[stream] == source and self.target[stream] == target:
                return stream
        stream = self.active[self.size]
        self.size += 1
        self.source[stream], self.target[stream] = source, target
        self.flows[stream], self.rate[stream] = 0, 0.0
        self._ceiling[stream] = self._routes.bandwidth(source, target)
        self._hops[stream] = 0
        self._extend(stream, source)
        self._extend(stream, self._routes._middle(source, target))
        self._extend(stream, self._routes.nodes + target)
        return stream

    def close(self, position: int) -> None:
        """Close the stream at this position. The last active one takes its place."""
        self.size -= 1
        stream = self.active[position]
        self.active[position] = self.active[self.size]
        self.active[self.size] = stream

    def divide(self) -> None:
        """Set max-min fair rates.

        Each channel offers its flows equal parts of what it has left. One whose offer is the worst
        for all of them is a bottleneck, and fixes their rates. A few such turns fix them all.
        """
        for position in range(self.size):
            stream = self.active[position]
            self._open[position] = stream
            for hop in range(self._hops[stream]):
                channel = self._path[stream, hop]
                self._spare[channel] = self._routes.capacity[channel]
                self._crossing[channel] += self.flows[stream]
        unsettled = self.size
        while unsettled > 0:
            self.effort += unsettled  # It never repeats, so it also names the turn.
            for position in range(unsettled):
                self._bid(self._open[position], self.effort)
            for position in range(unsettled - 1, -1, -1):
                if self._settle(self._open[position], self.effort):
                    unsettled -= 1
                    self._open[position] = self._open[unsettled]

    def _bid(self, stream: int, turn: int) -> None:
        """Take the worst offer on the route, and mark the channels that offer more."""
        rate = self._ceiling[stream]
        for hop in range(self._hops[stream]):
            channel = self._path[stream, hop]
            rate = min(rate, self._spare[channel] / self._crossing[channel])
        self.rate[stream] = rate
        for hop in range(self._hops[stream]):
            channel = self._path[stream, hop]
            if self._spare[channel] > rate * self._crossing[channel] * (1 + 1e-12):
                self._outbid[channel] = turn

    def _settle(self, stream: int, turn: int) -> bool:
        limited = self.rate[stream] == self._ceiling[stream]
        for hop in range(self._hops[stream]):
            limited |= self._outbid[self._path[stream, hop]] != turn
        if limited:
            for hop in range(self._hops[stream]):
                channel = self._path[stream, hop]
                self._spare[channel] -= self.rate[stream] * self.flows[stream]
                self._crossing[channel] -= self.flows[stream]
        return limited

    def _extend(self, stream: int, leg: int) -> None:
        for at in range(self._routes._contended.start[leg], self._routes._contended.start[leg + 1]):
            self._path[stream, self._hops[stream]] = self._routes._contended.items[at]
            self._hops[stream] += 1
