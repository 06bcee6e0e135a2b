"""The step time of a ring: for given members, at its best shares, and its lower bound."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.ring.step_time import StepTimer
from moorage.ring.topology import Candidate, RingTopology

_ROUNDS, _TOLERANCE = 2_000, 1e-6

_PRICE_FACTORS = (0.5, 0.8, 1.0, 1.25, 2.0)


class RingEvaluator:
    """Times candidates. After each call, `timer` holds the routes and rates of the answer."""

    def __init__(self, topology: RingTopology) -> None:
        self.topology, self.timer = topology, StepTimer(topology)
        self._order, self._pick = np.asarray(self.timer.order), np.asarray(self.timer.pick)
        self._pinned = np.asarray(self.timer.pinned)
        self._pinned_to = np.asarray(self.timer.pinned_to)

    def route(self, candidate: Candidate) -> None:
        """Route the candidate. Its picks stay pinned until the next one is routed."""
        size = len(candidate.order)
        self._order[:size] = candidate.order
        if self.topology.meshed:
            self._pinned_to[:] = -1
            if candidate.picks:
                order = self._order[:size]
                pins = np.c_[2 * order, 2 * order + 1].ravel()
                self._pinned[pins] = candidate.picks
                self._pinned_to[pins] = np.c_[np.roll(order, -1), np.roll(order, 1)].ravel()
        self.timer.route(size)

    def routed(self, order: Sequence[int]) -> Candidate:
        """Return the ring that was routed last, with the routes that it took."""
        return Candidate(order, self._pick[: 2 * len(order) * (len(order) > 1)].tolist())

    def fair(self, candidate: Candidate) -> float:
        self.route(candidate)
        return self.timer.fair()

    def prices(self, candidate: Candidate) -> np.ndarray:
        """Return what more bandwidth on each channel would be worth to this ring."""
        prices = np.asarray(self.timer.price)
        prices[:] = 0
        self.route(candidate)
        self.timer.optimal(_ROUNDS, _TOLERANCE, math.inf)
        return prices.copy()

    def best(self, candidate: Candidate, cutoff: float = math.inf) -> float:
        """Return the step at the best rates. Above `cutoff`, it may be given as infinite."""
        # Where fair rates are the best, they are exact, and prices only come near them.
        fair = self.fair(candidate)
        optimal = self.timer.optimal(_ROUNDS, _TOLERANCE, cutoff)
        return optimal if optimal < fair else self.timer.fair()


class Balance(NamedTuple):
    step: float
    shares: tuple[float, ...]


def balance(work: float, speeds: Sequence[float], sending: Sequence[float]) -> Balance:
    """Find the best shares. `sending` is each member's seconds for both of its messages.

    All end together, unless one takes longer than that just to send. Then it sets the step, and the
    others fill the same part of the time that they have left.
    """
    members = list(zip(speeds, sending, strict=True))
    longest = max(sending)
    # Counted from the longest sending, so that little work is not lost in rounding beside it.
    room = [speed * (longest - sends) for speed, sends in members]
    beyond = max(0.0, (work - sum(room)) / sum(speeds))
    done = [each + speed * beyond for each, speed in zip(room, speeds, strict=True)]
    total = sum(done)
    return Balance(longest + beyond, tuple(each / total for each in done))


def step_of(
    work: float, speeds: Sequence[float], sending: Sequence[float], shares: Sequence[float]
) -> float:
    """Return the step with these shares, whether or not they are the best."""
    members = zip(shares, speeds, sending, strict=True)
    return max(share * work / speed + sends for share, speed, sends in members)


def lower_bound(topology: RingTopology, prices: np.ndarray | None = None) -> float:
    """Return a step that no ring can beat.

    Each node sends as fast as its own link and its best route allow, and joins if that helps.
    `prices` on the channels between sites, as the quadratic step leaves them, charge each message
    for its rate and credit the channels' whole bandwidth. By Lagrange, any prices give a bound.
    """
    alone = float(topology.work / topology.speeds.max())
    if topology.most == 1:
        return alone
    relaxation = _Relaxation(topology)
    unpriced = [np.zeros(len(topology.channels))]
    priced = [] if prices is None or topology.meshed else [f * prices for f in _PRICE_FACTORS]
    return min(alone, max(relaxation.bound(each) for each in unpriced + priced))


class _Relaxation:
    """The Lagrangian relaxation, in which each node's messages take their best routes."""

    def __init__(self, topology: RingTopology) -> None:
        self._topology, nodes = topology, topology.nodes
        self._capacity = np.array([channel.bandwidth for channel in topology.channels])
        # Both of its messages leave by its own link.
        halves = [min(self._capacity[leg], default=math.inf) / 2 for leg in topology.shared[:nodes]]
        self._rate = np.minimum(halves, topology.width[:nodes])
        self._lag = topology.latency[:nodes]
        if topology.meshed:
            # Not every way through a mesh is among the choices, but each has a last link.
            self._rate = np.minimum(self._rate, self._capacity.max())
        else:
            self._rate = np.minimum(self._rate, -self._onward(-topology.width, np.maximum))
            self._lag = self._lag + self._onward(topology.latency, np.add)

    def bound(self, prices: np.ndarray) -> float:
        topology, speeds = self._topology, self._topology.speeds
        middles = topology.shared[2 * topology.nodes :]
        priced = sorted({channel for leg in middles for channel in leg})
        credit = float(prices[priced] @ self._capacity[priced])
        leg_prices = [0.0] * (2 * topology.nodes) + [prices[leg].sum() for leg in middles]
        price = self._onward(np.array(leg_prices), np.add)
        rate, paid, charged = self._rate.copy(), np.zeros(topology.nodes), price > 0
        wanted = np.sqrt(speeds[charged] * topology.exchange / price[charged])
        rate[charged] = np.minimum(rate[charged], wanted)
        paid[charged] = price[charged] * rate[charged] / speeds[charged]
        sending = 2 * (self._lag + topology.exchange / rate + paid)
        work = topology.work - credit
        return _least_step(work, speeds, sending, topology.most) if work > 0 else 0.0

    def _onward(self, by_leg: np.ndarray, join: np.ufunc) -> np.ndarray:
        """Return, for each node, the least value of the last two legs of a route to another."""
        topology = self._topology
        last = np.full(topology.sites, math.inf)
        np.minimum.at(last, topology.site, by_leg[topology.nodes : 2 * topology.nodes])
        onward = join(topology.between_sites(by_leg), last)
        lone = np.flatnonzero(np.bincount(topology.site) == 1)
        onward[lone, lone] = math.inf
        least: np.ndarray = onward.min(axis=1)[topology.site]
        return least


def _least_step(work: float, speeds: np.ndarray, sending: np.ndarray, most: int) -> float:
    """Find the least step over all choices of members, by Dinkelbach's method."""
    step, shorter = math.inf, float((work / speeds + sending).min())
    while shorter < step:
        step, done = shorter, speeds * (shorter - sending)
        best = np.argsort(-done)[:most]
        if len(members := best[done[best] > 0]):
            shorter = float((work + speeds[members] @ sending[members]) / speeds[members].sum())
    return step
