"""The compiled pacer, for drafts.

The best shares of a ring whose members and sending times are fixed.

A step that no ring can beat.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.ring.step_time import StepTimer
from moorage.ring.topology import Draft, RingTopology

_ROUNDS, _TOLERANCE = 2_000, 1e-6


class RingEvaluator:
    """After each question, `pacer` holds the routes and rates of the answer."""

    def __init__(self, fabric: RingTopology) -> None:
        self.fabric, self.pacer = fabric, StepTimer(fabric)
        self._order, self._pick = np.asarray(self.pacer.order), np.asarray(self.pacer.pick)
        self._pinned, self._pinned_to = (
            np.asarray(self.pacer.pinned),
            np.asarray(self.pacer.pinned_to),
        )

    def lay(self, draft: Draft) -> None:
        """Its picks stay pinned until the next draft is laid."""
        size = len(draft.order)
        self._order[:size] = draft.order
        if self.fabric.meshed:
            self._pinned_to[:] = -1
            if draft.picks:
                order = self._order[:size]
                pins = np.c_[2 * order, 2 * order + 1].ravel()
                self._pinned[pins] = draft.picks
                self._pinned_to[pins] = np.c_[np.roll(order, -1), np.roll(order, 1)].ravel()
        self.pacer.lay(size)

    def laid(self, order: Sequence[int]) -> Draft:
        """The ring that was laid last, with the routes that it took."""
        return Draft(order, self._pick[: 2 * len(order) * (len(order) > 1)].tolist())

    def fair(self, draft: Draft) -> float:
        self.lay(draft)
        return self.pacer.fair()

    def prices(self, draft: Draft) -> np.ndarray:
        """What more bandwidth on each channel would be worth to this ring."""
        prices = np.asarray(self.pacer.price)
        prices[:] = 0
        self.lay(draft)
        self.pacer.tuned(_ROUNDS, _TOLERANCE, math.inf)
        return prices.copy()

    def best(self, draft: Draft, cutoff: float = math.inf) -> float:
        """Its step at the best rates. It may be given as infinite if it is above `cutoff`."""
        # Where fair rates are the best, they are exact, and prices only come near them.
        fair = self.fair(draft)
        tuned = self.pacer.tuned(_ROUNDS, _TOLERANCE, cutoff)
        return tuned if tuned < fair else self.pacer.fair()


class Balance(NamedTuple):
    step: float
    shares: tuple[float, ...]


def balance(work: float, speeds: Sequence[float], sending: Sequence[float]) -> Balance:
    """`sending` is each member's seconds for both of its messages.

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
    """With these shares, whether or not they are the best."""
    members = zip(shares, speeds, sending, strict=True)
    return max(share * work / speed + sends for share, speed, sends in members)


_MARKUPS = (0.5, 0.8, 1.0, 1.25, 2.0)


def lower_bound(fabric: RingTopology, prices: np.ndarray | None = None) -> float:
    """Each node sends as fast as its own link and its best route allow, and joins if that helps.

    `prices` on the channels between sites, as the quadratic step leaves them, charge each message
    for its rate and credit the channels' whole bandwidth. By Lagrange, any prices give a bound.
    """
    alone = float(fabric.work / fabric.speeds.max())
    if fabric.most == 1:
        return alone
    reach = _Reach(fabric)
    unpriced = [np.zeros(len(fabric.channels))]
    marked = [] if prices is None or fabric.meshed else [markup * prices for markup in _MARKUPS]
    return min(alone, max(reach.bound(each) for each in unpriced + marked))


class _Reach:
    """What each node's messages meet at best."""

    def __init__(self, fabric: RingTopology) -> None:
        self._fabric, nodes = fabric, fabric.nodes
        self._capacity = np.array([channel.bandwidth for channel in fabric.channels])
        # Both of its messages leave by its own link.
        halves = [min(self._capacity[leg], default=math.inf) / 2 for leg in fabric.shared[:nodes]]
        self._rate = np.minimum(halves, fabric.width[:nodes])
        self._lag = fabric.latency[:nodes]
        if fabric.meshed:
            # Not every way through a mesh is among the choices, but each has a last link.
            self._rate = np.minimum(self._rate, self._capacity.max())
        else:
            self._rate = np.minimum(self._rate, -self._onward(-fabric.width, np.maximum))
            self._lag = self._lag + self._onward(fabric.latency, np.add)

    def bound(self, prices: np.ndarray) -> float:
        fabric, speeds = self._fabric, self._fabric.speeds
        middles = fabric.shared[2 * fabric.nodes :]
        priced = sorted({channel for leg in middles for channel in leg})
        credit = float(prices[priced] @ self._capacity[priced])
        tolls = [0.0] * (2 * fabric.nodes) + [prices[leg].sum() for leg in middles]
        toll = self._onward(np.array(tolls), np.add)
        rate, paid, charged = self._rate.copy(), np.zeros(fabric.nodes), toll > 0
        wanted = np.sqrt(speeds[charged] * fabric.exchange / toll[charged])
        rate[charged] = np.minimum(rate[charged], wanted)
        paid[charged] = toll[charged] * rate[charged] / speeds[charged]
        sending = 2 * (self._lag + fabric.exchange / rate + paid)
        work = fabric.work - credit
        return _least_step(work, speeds, sending, fabric.most) if work > 0 else 0.0

    def _onward(self, by_leg: np.ndarray, join: np.ufunc) -> np.ndarray:
        """For each node, the least that the last two legs of a route to another come to."""
        fabric = self._fabric
        last = np.full(fabric.sites, math.inf)
        np.minimum.at(last, fabric.site, by_leg[fabric.nodes : 2 * fabric.nodes])
        onward = join(fabric.between_sites(by_leg), last)
        lone = np.flatnonzero(np.bincount(fabric.site) == 1)
        onward[lone, lone] = math.inf
        least: np.ndarray = onward.min(axis=1)[fabric.site]
        return least


def _least_step(work: float, speeds: np.ndarray, sending: np.ndarray, most: int) -> float:
    """Over all choices of members, by Dinkelbach's method: take those that do most in a step."""
    step, shorter = math.inf, float((work / speeds + sending).min())
    while shorter < step:
        step, done = shorter, speeds * (shorter - sending)
        best = np.argsort(-done)[:most]
        if len(members := best[done[best] > 0]):
            shorter = float((work + speeds[members] @ sending[members]) / speeds[members].sum())
    return step
