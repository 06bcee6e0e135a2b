"""A step that no ring can beat."""

import math

import numpy as np

from moorage.ring.fabric import Fabric

_MARKUPS = (0.5, 0.8, 1.0, 1.25, 2.0)


def lower_bound(fabric: Fabric, prices: np.ndarray | None = None) -> float:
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

    def __init__(self, fabric: Fabric) -> None:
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
