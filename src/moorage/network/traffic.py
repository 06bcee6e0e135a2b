"""Kernel: transfers, simulated event by event.

The planners and the simulated engine both use this, so a simulation takes what a plan says.
"""

from __future__ import annotations

import math

from moorage.model.cluster import Contention
from moorage.network.routes import Routes, Streams
from moorage.search.arrays import padded, reals
from moorage.search.heaps import Heaps

_NEVER = math.inf


class Traffic:
    """The flows on a network, which the caller numbers below `most` and may reuse on arrival.

    Ports and bandwidth are handed out only when time moves on, so the order of the sends within one
    instant does not matter.
    """

    def __init__(self, routes: Routes, model: Contention, most: int) -> None:
        pairs = min(most, routes.nodes**2)
        self._routes = routes
        self._one_port = model is Contention.ONE_PORT
        self._shared = model is Contention.SHARED
        self.streams = Streams(routes, pairs)
        self.began = reals(most)
        self._arrivals = Heaps(1, most)  # The flows whose time of arrival is known.
        self._queues = Heaps(pairs, most)  # The others, by stream.
        self._length = reals(most)
        self._sends_until, self._receives_until = reals(routes.nodes), reals(routes.nodes)
        # A stream counts the bytes that each of its flows is served. A flow is queued under the
        # count at which it will be through, and the stream drains when the first of them is.
        self._served, self._drains = reals(pairs), reals(pairs)
        self.restart(0.0)

    def grow(self, most: int) -> None:
        pairs = min(most, self._routes.nodes**2)
        self.streams.grow(pairs)
        self._arrivals.grow(1, most)
        self._queues.grow(pairs, most)
        self.began, self._length = padded(self.began, most), padded(self._length, most)
        self._served, self._drains = padded(self._served, pairs), padded(self._drains, pairs)

    def restart(self, now: float) -> None:
        """Forget all flows."""
        self.now = now
        self._counted = now
        self._next_drain = _NEVER
        self._stale = False
        self._arrivals.clear(0)
        for position in range(self.streams.size):
            self._queues.clear(self.streams.active[position])
        self.streams.size = 0
        for node in range(self._routes.nodes):
            self._sends_until[node] = now
            self._receives_until[node] = now

    def send(self, flow: int, source: int, target: int, size: float, turn: float) -> None:
        """Start a flow now. Under one-port it waits, and the lowest `turn` is served first."""
        self.began[flow] = self.now
        length = self._routes.seconds(source, target, size)
        if length > 0 and self._one_port:
            self._length[flow] = length
            self._queues.push(self.streams.between(source, target), flow, turn)
            self._stale = True
        elif length > 0 and self._shared and self._routes.bandwidth(source, target) < _NEVER:
            self._count_bytes()
            stream = self.streams.between(source, target)
            if self.streams.flows[stream] == 0:
                self._served[stream] = 0.0
            self.streams.flows[stream] += 1
            self._queues.push(stream, flow, self._served[stream] + size)
            self._stale = True
        else:
            self._arrivals.push(0, flow, self.now + length)

    def advance(self, limit: float) -> float:
        """Move on to the next arrival or to `limit`, whichever is first, and return that time."""
        while self.now < min(limit, self._arrivals.least(0)):
            if self._stale and self._one_port:
                self._grant_ports()
            elif self._stale:
                self._share()
            self._stale = False
            self.now = min(limit, self._arrivals.least(0), self._next_drain)
            if self.now == self._next_drain:
                self._drain()
        return self.now

    def arrival(self) -> int:
        """Take one flow that has arrived, or return -1."""
        if self._arrivals.top[0] < 0 or self._arrivals.least(0) > self.now:
            return -1
        self._stale |= self._one_port
        return self._arrivals.pop(0)

    def _grant_ports(self) -> None:
        position = self._first_with_free_ports()
        while position >= 0:
            stream = self.streams.active[position]
            flow = self._queues.pop(stream)
            end = self.now + self._length[flow]
            self.began[flow] = self.now
            self._sends_until[self.streams.source[stream]] = end
            self._receives_until[self.streams.target[stream]] = end
            self._arrivals.push(0, flow, end)
            if self._queues.top[stream] < 0:
                self.streams.close(position)
            position = self._first_with_free_ports()

    def _first_with_free_ports(self) -> int:
        chosen, turn = -1, _NEVER
        self.streams.effort += self.streams.size // 4
        for position in range(self.streams.size):
            stream = self.streams.active[position]
            if (
                self._sends_until[self.streams.source[stream]] <= self.now
                and self._receives_until[self.streams.target[stream]] <= self.now
                and self._queues.least(stream) < turn
            ):
                chosen, turn = position, self._queues.least(stream)
        return chosen

    def _count_bytes(self) -> None:
        if self._counted < self.now:
            for position in range(self.streams.size):
                stream = self.streams.active[position]
                self._served[stream] += self.streams.rate[stream] * (self.now - self._counted)
            self._counted = self.now

    def _share(self) -> None:
        self.streams.divide()
        self._next_drain = _NEVER
        for position in range(self.streams.size):
            stream = self.streams.active[position]
            left = max(0.0, self._queues.least(stream) - self._served[stream])
            self._drains[stream] = self.now + left / self.streams.rate[stream]
            self._next_drain = min(self._next_drain, self._drains[stream])

    def _drain(self) -> None:
        """Let the flows whose last byte has left arrive after the latency of their route."""
        self._count_bytes()
        self._stale = True
        for position in range(self.streams.size - 1, -1, -1):
            stream = self.streams.active[position]
            if self._drains[stream] > self.now:
                continue
            latency = self._routes.latency(self.streams.source[stream], self.streams.target[stream])
            self._served[stream] = self._queues.least(stream)
            while self._queues.least(stream) <= self._served[stream]:
                self._arrivals.push(0, self._queues.pop(stream), self.now + latency)
                self.streams.flows[stream] -= 1
            if self.streams.flows[stream] == 0:
                self.streams.close(position)
