"""Draws a ring as a circle, with the network that carries its messages inside."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from moorage.model.cluster import Cluster
from moorage.model.ring import RingPlan
from moorage.model.wording import data_size, plural
from moorage.network.topology import routing_of
from moorage.report.text import clipped
from moorage.ring.topology import Signposts

_RADIUS = 170
_INNER = 0.72
"""How far out anything but a member may lie, as a fraction of the radius."""
_MOST_UPRIGHT = 8
_MOST_NAMED = 72
_MOST_MEMBERS = 2_000
_MOST_LEFT_OUT = 12
_MOST_INSIDE = 120
_LONGEST_LABEL = 16
_ROUNDS = 150

Point = tuple[float, float]
Hop = tuple[str, str]


@dataclass(frozen=True)
class Dot:
    kind: str
    at: Point
    radius: float
    label: str
    details: Sequence[str]
    turn: float = 0.0
    """The direction from the center to a member, in degrees."""


@dataclass(frozen=True)
class Line:
    start: Point
    end: Point
    width: float
    used: bool
    details: Sequence[str]


@dataclass(frozen=True)
class Wheel:
    lines: list[Line]
    dots: list[Dot]
    upright: bool
    """True if the members' names have room to be horizontal. Otherwise they point outwards."""
    radius: int = _RADIUS


def draw(ring: RingPlan, cluster: Cluster, details: Sequence[Sequence[str]]) -> Wheel | None:
    """Draw the ring, with `details` by rank. Of a large network, only the used part is drawn."""
    if not 1 < len(ring.nodes) <= _MOST_MEMBERS:
        return None
    rates: dict[Hop, list[float]] = defaultdict(list)
    for message in ring.messages if cluster.network else ():
        for hop in pairwise([message.source, *message.via, message.target]):
            rates[min(hop), max(hop)].append(message.rate)
    hops = {(min(hop), max(hop)): list[float]() for hop in _spare_hops(ring, cluster)} | rates
    inside = sorted({name for hop in hops for name in hop} - set(ring.nodes))
    if len(inside) > _MOST_INSIDE:
        hops, inside = {}, []
    places = _places(ring.nodes, inside, hops)
    dots = [_member(ring, rank, places, each) for rank, each in enumerate(details)]
    for name in inside:
        kind = "spare" if name in cluster.index else "router"
        label = _label(name) if len(inside) <= 2 * _MOST_LEFT_OUT else ""
        dots.append(Dot(kind, places[name], 4.5, label, [name]))
    lines = [_line(hop, each, places) for hop, each in hops.items()]
    return Wheel(lines, dots, len(ring.nodes) <= _MOST_UPRIGHT)


def _spare_hops(ring: RingPlan, cluster: Cluster) -> Iterable[Hop]:
    network = cluster.network
    if network is None or len(cluster.nodes) - len(ring.nodes) > _MOST_LEFT_OUT:
        return []
    if network.links:
        return [link.ends for link in network.links] if len(network.links) <= _MOST_INSIDE else []
    routing, signposts, first = routing_of(cluster), Signposts(cluster), ring.nodes[0]
    return [
        hop
        for name in sorted(cluster.index.keys() - set(ring.nodes))
        for hop in pairwise([name, *signposts.via(name, routing.route(name, first), first), first])
    ]


def _places(members: Sequence[str], inside: Sequence[str], hops: Iterable[Hop]) -> dict[str, Point]:
    """Put the members on the rim, with rank 0 at the top, and lay out the rest by forces.

    A point inside is pulled towards its neighbors, and pushed away by the other points.
    """
    index = {name: at for at, name in enumerate([*members, *inside])}
    rim = -1j * np.exp(2j * math.pi * np.arange(len(members)) / len(members))
    # Points are complex numbers. Those inside start on a spiral, which keeps them apart.
    free = 0.3 * np.exp(2.4j * np.arange(len(inside))) * np.linspace(0.3, 1, len(inside))
    ties = np.zeros((len(index), len(inside)))
    for hop in hops:
        for one, other in (hop, hop[::-1]):
            if (column := index[other] - len(members)) >= 0:
                ties[index[one], column] = 1
    ties /= ties.sum(axis=0)
    for stride in np.linspace(0.1, 0.005, _ROUNDS):
        apart = free[:, None] - free
        push = (apart / (abs(apart) ** 3 + 1e-4)).sum(axis=1) * 0.1 / (len(inside) + 2)
        force = np.r_[rim, free] @ ties - free + push
        free += force * np.minimum(0.5, stride / (abs(force) + 1e-12))
        free /= np.maximum(1, abs(free) / _INNER)
    points = (_RADIUS * np.r_[rim, free]).round(1).tolist()
    return {name: (points[at].real, points[at].imag) for name, at in index.items()}


def _member(ring: RingPlan, rank: int, places: Mapping[str, Point], details: Sequence[str]) -> Dot:
    name, count = ring.nodes[rank], len(ring.nodes)
    largest = max(2.0, min(12.0, 2.6 * _RADIUS / count))
    radius = max(1.5, largest * math.sqrt(ring.shares[rank] / max(ring.shares)))
    label = _label(name) if count <= _MOST_NAMED else ""
    return Dot("member", places[name], round(radius, 1), label, details, 360 * rank / count - 90)


def _label(name: str) -> str:
    """Shorten a long name, first by dropping its domain."""
    host = name.partition(".")[0] if len(name) > _LONGEST_LABEL else name
    return clipped(host or name, _LONGEST_LABEL)


def _line(hop: Hop, rates: Sequence[float], places: Mapping[str, Point]) -> Line:
    carried = f", at {data_size(sum(rates))}/s in all" if 0 < sum(rates) < math.inf else ""
    details = [" and ".join(hop), f"{plural(len(rates), 'message')} a step{carried}"]
    width = min(6.0, max(1.0, 0.75 * math.sqrt(len(rates))))
    return Line(places[hop[0]], places[hop[1]], round(width, 1), bool(rates), details)
