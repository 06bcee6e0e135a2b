"""Carries the data from one ring to another. It lies around each in the order of the members."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster import Cluster
from moorage.network.transfers import Transfers

Shares = Mapping[str, float]
"""By node, in the order of the ring."""
Parts = dict[tuple[str, str], float]
"""Of the data, by the node that has it and the node that is to have it."""

_Arcs = tuple[NDArray[np.float64], NDArray[np.float64]]
_NOTHING = 1e-12


def parts_to_move(old: Shares, new: Shares) -> Parts:
    """The new ring is turned, and mirrored if that helps, so that the most stays where it is."""
    held = _arcs(old)
    _, names, wanted = max(_turns(old, new), key=lambda turn: turn[0])
    common = _overlap((held[0][:, None], held[1][:, None]), wanted)
    sources = list(old)
    return {
        (sources[i], names[j]): float(common[i, j])
        for i, j in np.argwhere(common > _NOTHING)
        if sources[i] != names[j]
    }


def seconds_to_move(parts: Parts, data: float, cluster: Cluster) -> float:
    """All go straight to their nodes at once, and share the network as its model says."""
    if not (cluster.network and data):
        return 0.0
    transfers, now = Transfers[None](cluster), 0.0
    for (source, target), part in parts.items():
        transfers.send(None, source, target, part * data)
    while transfers:
        now = transfers.advance(math.inf)
        transfers.arrived()
    return now


def _turns(old: Shares, new: Shares) -> Iterator[tuple[float, list[str], _Arcs]]:
    """What stays, the members and their arcs, for each turn that lines up two starts or two ends.

    Between those turns, what stays is convex in the turn, so one of them is the best.
    """
    starts, ends = _arcs(old)
    rank = {name: at for at, name in enumerate(old)}
    for way in (new, dict(reversed(list(new.items())))):
        names, (begins, stops) = list(way), _arcs(way)
        both = [at for at, name in enumerate(names) if name in rank]
        before = [rank[names[at]] for at in both]
        for turn in (0.0, *(starts[before] - begins[both]), *(ends[before] - stops[both])):
            turned = begins + turn, stops + turn
            kept = _overlap((starts[before], ends[before]), (turned[0][both], turned[1][both]))
            yield float(kept.sum()), names, turned


def _arcs(shares: Shares) -> _Arcs:
    edges = np.cumsum([0, *shares.values()], dtype=float)
    return edges[:-1], edges[1:]


def _overlap(one: _Arcs, other: _Arcs) -> NDArray[np.float64]:
    """On a circle of length 1. The other's arcs may lie up to one lap away."""
    laps = [
        np.minimum(one[1], other[1] + lap) - np.maximum(one[0], other[0] + lap)
        for lap in (-1, 0, 1)
    ]
    total: NDArray[np.float64] = np.clip(laps, 0, None).sum(axis=0)
    return total
