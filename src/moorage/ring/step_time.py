"""Kernel: the step time of a ring, at the rates that its messages can have."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from moorage.search.arrays import ints, ints_of, reals, reals_of
from moorage.search.tables import Rows

if TYPE_CHECKING:
    from moorage.ring.topology import RingTopology

_NEVER = math.inf


class StepTimer:
    """Times one ring after another.

    Write a ring into `order`, `route` it, and ask for its step at `fair` or `optimal` rates. Both
    leave each message's `rate` and `seconds`. The member of rank i sends the messages 2i, to the
    next, and 2i + 1. A message keeps to the leg `pinned` while its target is `pinned_to`.
    """

    def __init__(self, topology: RingTopology) -> None:
        self._work, self._exchange = topology.work, topology.exchange
        self._nodes, self._sites = topology.nodes, topology.sites
        self._speed, self._site = reals_of(topology.speeds), ints_of(topology.site)
        self._first_choice, self._shared = ints_of(topology.first_choice), Rows(topology.shared)
        self._width, self._latency = reals_of(topology.width), reals_of(topology.latency)
        self._capacity = reals_of([channel.bandwidth for channel in topology.channels])
        most, channels = 2 * topology.nodes, len(topology.channels)
        longest = 2 * max(map(len, topology.shared[:most])) + max(map(len, topology.shared))
        self.order, self._weight = ints(topology.nodes), reals(topology.nodes)
        self.pinned, self.pinned_to, self.pick = ints(most), ints(most, -1), ints(most)
        self.rate, self.seconds, self._trial = reals(most), reals(most), reals(most)
        self._ceiling, self._lag, self._open = reals(most), reals(most), ints(most)
        self._hops, self._path = ints(most), ints((most, longest + 1))
        self._used, self._crossing, self._left = ints(channels), ints(channels), ints(channels)
        self.price, self._load = reals(channels), reals(channels)
        self._size = self._messages = self._in_use = 0
        self.dual_bound = 0.0

    def route(self, size: int) -> None:
        """Route the ring `order[:size]`. A message without a pin takes the widest way left."""
        for at in range(self._in_use):
            self._crossing[self._used[at]] = 0
        self._size, self._in_use = size, 0
        self._messages = 2 * size if size > 1 else 0
        undecided = 0
        for message in range(self._messages):
            source, target = self.order[message >> 1], self._target(message)
            pair = self._site[source] * self._sites + self._site[target]
            pin = 2 * source + (message & 1)
            self._hops[message], self._ceiling[message], self._lag[message] = 0, _NEVER, 0.0
            self._extend(message, source)
            self._extend(message, self._nodes + target)
            self.pick[message] = self._first_choice[pair]
            if self.pinned_to[pin] == target:
                self.pick[message] = self.pinned[pin]
            elif self._first_choice[pair + 1] > self.pick[message] + 1:
                self._open[undecided], self.pick[message] = message, pair
                undecided += 1
                continue
            self._extend(message, self.pick[message])
        for at in range(undecided):
            message = self._open[at]
            self.pick[message] = self._widest(message, self.pick[message])
            self._extend(message, self.pick[message])

    def fair(self) -> float:
        """Return the step at max-min fair rates: all rise, and each stops at a full link."""
        for at in range(self._in_use):
            channel = self._used[at]
            self._load[channel], self._left[channel] = 0.0, self._crossing[channel]
        for message in range(self._messages):
            self._open[message] = message
        rising = self._messages
        while rising > 0:
            # A message can stop once no other on its narrowest link is offered less elsewhere.
            for at in range(self._in_use):
                self.price[self._used[at]] = _NEVER
            for at in range(rising):
                self._bid(self._open[at])
            for at in range(rising - 1, -1, -1):
                if self._settle(self._open[at]):
                    rising -= 1
                    self._open[at] = self._open[rising]
        return self._step(self.rate)

    def optimal(self, rounds: int, tolerance: float, cutoff: float) -> float:
        """Return the step at the rates that make it least, by dual decomposition.

        This is the *quadratic step*. Each message takes the rate that is best for its sender at its
        route's price, and the price of a link follows its load. Every round gives legal rates, and
        a `dual_bound` that no rates can beat. It ends when they are within `tolerance`, or when the
        bound is above `cutoff`.
        """
        self._init_prices()
        best, self.dual_bound = _NEVER, 0.0
        for _ in range(rounds):
            level = self._solve_relaxation()
            self.dual_bound = max(self.dual_bound, level)
            if self.dual_bound > cutoff:
                return _NEVER
            step = self._make_feasible()
            if step < best:
                best = step
                for message in range(self._messages):
                    self.rate[message] = self._trial[message]
            if best <= self.dual_bound * (1 + tolerance):
                break
            self._update_prices(level)
        return self._step(self.rate)

    def _target(self, message: int) -> int:
        rank = message >> 1
        if message & 1:
            return self.order[rank - 1 if rank else self._size - 1]
        return self.order[rank + 1 if rank + 1 < self._size else 0]

    def _extend(self, message: int, leg: int) -> None:
        self._ceiling[message] = min(self._ceiling[message], self._width[leg])
        self._lag[message] += self._latency[leg]
        for at in range(self._shared.start[leg], self._shared.start[leg + 1]):
            channel = self._shared.items[at]
            self._path[message, self._hops[message]] = channel
            self._hops[message] += 1
            if self._crossing[channel] == 0:
                self._used[self._in_use] = channel
                self._in_use += 1
            self._crossing[channel] += 1

    def _widest(self, message: int, pair: int) -> int:
        """Return the leg on which the message would arrive first, at equal parts of each link."""
        chosen, least = self._first_choice[pair], _NEVER
        for leg in range(self._first_choice[pair], self._first_choice[pair + 1]):
            width = min(self._ceiling[message], self._width[leg])
            for at in range(self._shared.start[leg], self._shared.start[leg + 1]):
                channel = self._shared.items[at]
                width = min(width, self._capacity[channel] / (self._crossing[channel] + 1))
            seconds = self._latency[leg] + self._exchange / width
            if seconds < least:
                chosen, least = leg, seconds
        return chosen

    def _bid(self, message: int) -> None:
        """Take the worst offer on the message's route. A link's price is the least bid on it."""
        rate = self._ceiling[message]
        for hop in range(self._hops[message]):
            rate = min(rate, self._offer(self._path[message, hop]))
        self.rate[message] = rate
        for hop in range(self._hops[message]):
            channel = self._path[message, hop]
            self.price[channel] = min(self.price[channel], rate)

    def _offer(self, channel: int) -> float:
        return (self._capacity[channel] - self._load[channel]) / self._left[channel]

    def _settle(self, message: int) -> bool:
        rate = self.rate[message]
        limited = rate == self._ceiling[message]
        for hop in range(self._hops[message]):
            channel = self._path[message, hop]
            limited |= self._offer(channel) <= self.price[channel] * (1 + 1e-9)
        if limited:
            for hop in range(self._hops[message]):
                self._load[self._path[message, hop]] += rate
                self._left[self._path[message, hop]] -= 1
        return limited

    def _init_prices(self) -> None:
        """Start each link at the price that would fill it if it were the only one."""
        for at in range(self._in_use):
            self._load[self._used[at]] = 0.0
        for rank in range(self._size):
            self._weight[rank] = self._speed[self.order[rank]]
        for message in range(self._messages):
            demand = math.sqrt(self._weight[message >> 1] * self._exchange)
            for hop in range(self._hops[message]):
                self._load[self._path[message, hop]] += demand
        for at in range(self._in_use):
            channel = self._used[at]
            fill = self._load[channel] / self._capacity[channel]
            self.price[channel] = fill * fill

    def _solve_relaxation(self) -> float:
        """Set the rates that are asked for, and the loads. Return the Lagrangian bound."""
        cost, weights = self._work, 0.0
        for at in range(self._in_use):
            channel = self._used[at]
            cost -= self.price[channel] * self._capacity[channel]
            self._load[channel] = 0.0
        for rank in range(self._size):
            weights += self._weight[rank]
        for message in range(self._messages):
            weight, rate, price = self._weight[message >> 1], self._ceiling[message], 0.0
            for hop in range(self._hops[message]):
                price += self.price[self._path[message, hop]]
            if price > 0:
                rate = min(rate, math.sqrt(weight * self._exchange / price))
                cost += price * rate
            cost += weight * (self._lag[message] + self._exchange / rate)
            self._trial[message] = rate
            for hop in range(self._hops[message]):
                self._load[self._path[message, hop]] += rate
        return cost / weights

    def _make_feasible(self) -> float:
        """Scale each rate by the fullest link on its route, which leaves none overfull."""
        for at in range(self._in_use):
            self._load[self._used[at]] /= self._capacity[self._used[at]]
        for message in range(self._messages):
            fill = 0.0
            for hop in range(self._hops[message]):
                fill = max(fill, self._load[self._path[message, hop]])
            if fill > 0:
                self._trial[message] = min(self._ceiling[message], self._trial[message] / fill)
        return self._step(self._trial)

    def _update_prices(self, level: float) -> None:
        """Follow the loads. A member weighs more while its sending alone outlasts the step."""
        for at in range(self._in_use):
            channel = self._used[at]
            fill = self._load[channel]
            self.price[channel] = max(1e-200, self.price[channel] * fill * fill)
        for rank in range(self._messages >> 1 if level > 0 else 0):
            excess = min(2.0, (self.seconds[2 * rank] + self.seconds[2 * rank + 1]) / level)
            weight = min(1e100, self._weight[rank] * excess)
            self._weight[rank] = max(self._speed[self.order[rank]], weight)

    def _step(self, rates: memoryview[float]) -> float:
        work, speeds, longest = self._work, 0.0, 0.0
        for rank in range(self._size):
            speeds += self._speed[self.order[rank]]
        for message in range(self._messages):
            self.seconds[message] = self._lag[message] + self._exchange / rates[message]
            work += self._speed[self.order[message >> 1]] * self.seconds[message]
            if message & 1:
                longest = max(longest, self.seconds[message - 1] + self.seconds[message])
        return max(longest, work / speeds)
