"""SimGrid's nested zones, and the route between two of their hosts or routers."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from moorage.model.cluster import Path


class NoRouteError(Exception):
    """A zone does not join two of its members. The arguments are the zone and the two."""


@dataclass(eq=False)
class Point:
    """A host or a router."""

    name: str
    zone: "Zone | None"
    ports: tuple[Path, Path] | None = None
    """In a star, the point's links out and back."""

    @cached_property
    def lineage(self) -> tuple["Point", ...]:
        """The zones that contain it, from the outermost, and then the point itself."""
        return (*self.zone.lineage, self) if self.zone else (self,)


class Hop(NamedTuple):
    """A route as it was declared. Between zones, it leaves and enters by their gateways."""

    leaves: Point
    path: Path
    enters: Point


@dataclass(eq=False)
class Zone(Point):
    """A set of points with routes between them. In its parent zone, it is a point itself."""

    routing: str = "full"
    backbone: Path = ()
    gateway: Point | None = None
    """The gateway of a route that names none."""
    hops: dict[Point, dict[Point, Hop]] = field(default_factory=lambda: defaultdict(dict))
    guessed: tuple[Point, Point] | None = None
    """A pair that should have had a route of its own, and was joined through others."""
    _trees: dict[Point, dict[Point, tuple[Point, Hop]]] = field(default_factory=dict)

    def across(self, source: Point, target: Point) -> list[Hop]:
        """Return the hops from one member of the zone to another."""
        if self.routing == "cluster" and (source.ports or target.ports):
            out = source.ports[0] if source.ports else ()
            back = target.ports[1] if target.ports else ()
            return [Hop(_gateway(source), out + self.backbone + back, _gateway(target))]
        if self.routing == "full":
            if hop := self.hops[source].get(target):
                return [hop]
            self.guessed = self.guessed or (source, target)
        return list(self._way_back(source, target))[::-1]

    def _way_back(self, source: Point, target: Point) -> Iterator[Hop]:
        if source not in self._trees:
            self._trees[source] = self._fewest_links(source)
        if target not in self._trees[source]:
            raise NoRouteError(self, source, target)
        while target is not source:
            target, hop = self._trees[source][target]
            yield hop

    def _fewest_links(self, source: Point) -> dict[Point, tuple[Point, Hop]]:
        """Run Dijkstra. Return each reachable member's predecessor, and the hop from there."""
        tree: dict[Point, tuple[Point, Hop]] = {}
        least, ties = {source: 0}, count()
        frontier = [(0, next(ties), source)]
        while frontier:
            links, _, here = heapq.heappop(frontier)
            for there, hop in self.hops[here].items() if links == least[here] else ():
                total = links + len(hop.path)
                if total < least.get(there, total + 1):
                    least[there], tree[there] = total, (here, hop)
                    heapq.heappush(frontier, (total, next(ties), there))
        return tree


def route(source: Point, target: Point) -> Path:
    """Return the path across the innermost zone with both points, and through zones on the way."""
    if source is target:
        return ()
    lines = zip(source.lineage, target.lineage, strict=False)
    first, last = next((one, other) for one, other in lines if one is not other)
    assert first.zone is not None
    path: Path = ()
    for hop in first.zone.across(first, last):
        path += route(source, hop.leaves) + hop.path
        source = hop.enters
    return path + route(source, target)


def _gateway(member: Point) -> Point:
    if not isinstance(member, Zone):
        return member
    if member.gateway is None:
        raise NoRouteError(member.zone, member, member.zone)
    return member.gateway
