"""Reads a SimGrid platform file as nodes, with the route between each pair of them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from moorage.files import limits
from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.importers.simgrid_routing import Hop, NoRouteError, Point, Zone, route
from moorage.importers.xml_tree import Element, parse_xml
from moorage.model.cluster import Access, Channel, Network, Node, Path, Routing
from moorage.model.resources import MILLI, UNLIMITED, Resources
from moorage.spec.layer import ImportedPart

_DIGITS = r"(?>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
_NUMBER = re.compile(rf"\s*+({_DIGITS})\s*+(\w*+)\s*")
_SPAN = re.compile(r"\s*([0-9]{1,9})\s*+(?:-\s*([0-9]{1,9})\s*)?")

_DECIMAL, _BINARY = "k M G T P E Z Y", "Ki Mi Gi Ti Pi Ei Zi Yi"

_SPLIT = ("SPLITDUPLEX", "FULLDUPLEX")

_ROUTINGS = ("full", "floyd", "dijkstra", "dijkstracache", "cluster", "none")
_ROUTES = ("route", "zoneRoute", "ASroute")
_UNMODELLED = ("bypassRoute", "bypassZoneRoute", "bypassASroute", "trace", "trace_connect")
_IGNORED = ("prop", "config", "disk", "storage", "storage_type", "actor", "process")


def _powers(base: int, prefixes: str, unit: str, scale: float = 1) -> dict[str, float]:
    return {prefix + unit: scale * base**n for n, prefix in enumerate(["", *prefixes.split()])}


class QuantityKind(NamedTuple):
    """A kind of quantity: its units as SimGrid spells them, and its range."""

    units: Mapping[str, float]
    least: float
    most: float
    example: str


SPEED = QuantityKind(
    _powers(1000, _DECIMAL, "f")
    | _powers(1000, "kilo mega giga tera peta exa zeta yotta", "flops"),
    1e-30,
    1e30,
    "2.5Gf",
)
BANDWIDTH = QuantityKind(
    _powers(1000, _DECIMAL, "Bps")
    | _powers(1024, _BINARY, "Bps")
    | _powers(1000, _DECIMAL, "bps", 1 / 8)
    | _powers(1024, _BINARY, "bps", 1 / 8),
    1e-3,
    1e30,
    "125MBps or 1Gbps",
)
LATENCY = QuantityKind(
    {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
    | {"ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12},
    0,
    limits.SECONDS,
    "50us",
)


def quantity(element: Element, key: str, kind: QuantityKind, text: str | None = None) -> float:
    """Parse a quantity into flops, bytes per second or seconds, the units of a bare number."""
    text = element.need(key) if text is None else text
    match = _NUMBER.fullmatch(text)
    if not match or (match[2] and match[2] not in kind.units):
        fault = "has an unknown unit" if match else "is not a number"
    elif kind.least <= (value := float(match[1]) * kind.units.get(match[2], 1)) <= kind.most:
        return value
    else:
        fault = "is out of range"
    raise element.error(
        f"has {key} {quoted(text)}, which {fault}", f"Write it like {kind.example}."
    )


def parse_latency(element: Element, key: str) -> float:
    return quantity(element, key, LATENCY, element.get(key, "0"))


def is_given(element: Element, key: str) -> bool:
    """Return True if an optional bandwidth is given. A value of 0 also means that it is not."""
    return quantity(element, key, BANDWIDTH._replace(least=0), element.get(key, "0")) > 0


def parse_flops(element: Element) -> float:
    """Return the speed of the power state that the host starts in."""
    key = "power" if element.get("power") else "speed"
    states = element.need(key).split(",")
    return quantity(element, key, SPEED, states[whole(element, "pstate", 0, len(states) - 1)])


def whole(element: Element, key: str, least: int, most: int) -> int:
    text = element.get(key, str(least)).strip()
    if re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most:
        return int(text)
    raise element.error(f"has {key} {quoted(text)}", f"Write a number from {least} to {most:,}.")


def host_names(element: Element) -> list[str]:
    """Return the names of the hosts of a cluster or a cabinet."""
    numbers: list[int] = []
    for part in element.need("radical").split(","):
        span = _SPAN.fullmatch(part)
        run = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if not 0 < len(run) <= limits.NODES - len(numbers):
            remedy = f"Write up to {limits.NODES:,} numbers, like 1-29,58."
            raise element.error(f"has {quoted(part)} in its radical", remedy)
        numbers += run
    return [f"{element.get('prefix')}{number}{element.get('suffix')}" for number in numbers]


class Links:
    """A platform's links by name, and the channels that they consist of."""

    def __init__(self) -> None:
        self.channels: list[Channel] = []
        self.uses: Counter[int] = Counter()
        """How many routes and hosts name each channel."""
        self._named: dict[str, tuple[int, int]] = {}

    def add(self, channel: Channel, *, split: bool = False) -> tuple[int, int]:
        """Add a link, and return its channels up and down. They differ only if it is split."""
        first = len(self.channels)
        self.channels += [channel] * (1 + split)
        return first, first + split

    def declare(self, element: Element) -> Path:
        name = element.need("id")
        if name in self._named:
            raise element.error("is given twice", "Rename one.")
        channel, split = parse_link(element, "bandwidth", "latency", "sharing_policy")
        up, down = self._named[name] = self.add(channel, split=split)
        if split:
            self._named |= {f"{name}_UP": (up, up), f"{name}_DOWN": (down, down)}
        return (up,)

    def use(self, element: Element, key: str) -> tuple[int, int]:
        """Return the channel that the element names, and the one for the way back."""
        name, direction = element.need(key), element.get("direction")
        if name not in self._named:
            raise element.error(f"names {quoted(name)}, which is not a link", "Declare it above.")
        up, down = self._named[name]
        if up != down and direction not in ("UP", "DOWN"):
            remedy = f'Add direction="UP" or "DOWN", or name {quoted(name + "_UP")}.'
            raise element.error("names a split link without a direction", remedy)
        return (down, up) if direction == "DOWN" else (up, down)


def parse_link(
    element: Element, bandwidth: str, latency: str, sharing: str, default: str = "SHARED"
) -> tuple[Channel, bool]:
    """Return the link that these attributes give, and whether its directions are split."""
    policy = element.get(sharing, default)
    if policy not in ("SHARED", "FATPIPE", *_SPLIT):
        remedy = "Write SHARED, SPLITDUPLEX or FATPIPE."
        raise element.error(f"has {sharing} {quoted(policy)}, which is not modelled", remedy)
    rate = quantity(element, bandwidth, BANDWIDTH)
    return Channel(rate, parse_latency(element, latency), policy != "FATPIPE"), policy in _SPLIT


class Host(NamedTuple):
    point: Point
    flops: float
    cores: int
    element: Element


class Platform:
    """The hosts, links and zones of a platform file."""

    def __init__(self, root: Element) -> None:
        self.hosts: list[Host] = []
        self.links = Links()
        self.zones: dict[Zone, Element] = {}
        self.unmodelled: dict[str, Element] = {}
        """The features that affect SimGrid's times but not ours, each with its first element."""
        self._points: dict[str, Point] = {}
        self._fill(Zone("", None), root)

    def _fill(self, zone: Zone, element: Element) -> None:
        self.zones[zone] = element
        joining = ("host_link", *_ROUTES)
        for child in element.children:
            if child.tag not in joining:
                self._declare(zone, child)
        for child in element.all(*joining):
            (self._host_link if child.tag == "host_link" else self._route)(zone, child)

    def _declare(self, zone: Zone, element: Element) -> None:
        for key in element.attributes:
            if key.endswith("_file"):
                self.unmodelled.setdefault(key, element)
        builders = {
            "zone": self._zone,
            "AS": self._zone,
            "cluster": self._cluster,
            "cabinet": self._cabinet,
            "host": self._host,
            "router": self._router,
            "link": self._link,
            "backbone": self._link,
        }
        if element.tag in builders:
            builders[element.tag](zone, element)
        elif element.tag in _UNMODELLED:
            self.unmodelled.setdefault(f"<{element.tag}>", element)
        elif element.tag not in _IGNORED:
            raise element.error("is not read", "Write it with hosts, clusters, links and routes.")

    def _name(self, point: Point, element: Element) -> None:
        if self._points.setdefault(point.name, point) is not point:
            raise element.error(f"repeats the name {quoted(point.name)}", "Rename one.")

    def _zone(self, parent: Zone, element: Element) -> None:
        routing = element.get("routing", "Full")
        if routing.lower() not in _ROUTINGS:
            remedy = "Write Full, Floyd, Dijkstra or Cluster."
            raise element.error(f"has routing {quoted(routing)}, which is not modelled", remedy)
        zone = Zone(element.need("id"), parent, routing=routing.lower())
        self._name(zone, element)
        self._fill(zone, element)

    def _router(self, zone: Zone, element: Element) -> None:
        router = Point(element.need("id"), zone)
        self._name(router, element)
        zone.gateway = zone.gateway or router

    def _link(self, zone: Zone, element: Element) -> None:
        path = self.links.declare(element)
        if element.tag == "backbone":
            zone.backbone = path

    def _host(self, zone: Zone, element: Element) -> None:
        self._hosts(zone, element, [element.need("id")])

    def _hosts(self, zone: Zone, element: Element, names: list[str]) -> list[Point]:
        if len(self.hosts) + len(names) > limits.NODES:
            raise element.error(f"brings the hosts above {limits.NODES:,}", "Give fewer.")
        flops, cores = parse_flops(element), whole(element, "core", 1, limits.UNITS)
        points = [Point(name, zone) for name in names]
        for point in points:
            self._name(point, element)
            self.hosts.append(Host(point, flops, cores, element))
        return points

    def _cabinet(self, zone: Zone, element: Element) -> None:
        channel, split = parse_link(element, "bw", "lat", "sharing_policy", "SPLITDUPLEX")
        limiter = None
        if is_given(element, "limiter_link"):
            limiter = Channel(quantity(element, "limiter_link", BANDWIDTH))
        for point in self._hosts(zone, element, host_names(element)):
            up, down = self.links.add(channel, split=split)
            both = self.links.add(limiter)[:1] if limiter else ()
            point.ports = ((*both, up), (down, *both))

    def _cluster(self, parent: Zone, element: Element) -> None:
        """Add a cluster: a zone with one cabinet, a router and perhaps a backbone."""
        if (topology := element.get("topology", "FLAT")) != "FLAT":
            remedy = "Leave it out for a flat cluster, or write its links and routes."
            raise element.error(f"has topology {quoted(topology)}, which is not modelled", remedy)
        zone = Zone(element.need("id"), parent, routing="cluster")
        default = f"{element.get('prefix')}{zone.name}_router{element.get('suffix')}"
        zone.gateway = Point(element.get("router_id", default), zone)
        self._name(zone, element)
        self._name(zone.gateway, element)
        self.zones[zone] = element
        if is_given(element, "bb_bw"):
            channel, _ = parse_link(element, "bb_bw", "bb_lat", "bb_sharing_policy")
            zone.backbone = self.links.add(channel)[:1]
        self._cabinet(zone, element)

    def _host_link(self, zone: Zone, element: Element) -> None:
        up, down = self.links.use(element, "up")[0], self.links.use(element, "down")[0]
        self.links.uses.update({up, down})
        self._member(zone, element, "id").ports = ((up,), (down,))

    def _route(self, zone: Zone, element: Element) -> None:
        source, target = self._member(zone, element, "src"), self._member(zone, element, "dst")
        leaves = self._gateway(source, element, "gw_src")
        enters = self._gateway(target, element, "gw_dst")
        links = [self.links.use(each, "id") for each in element.all("link_ctn")]
        self.links.uses.update(channel for link in links for channel in link)
        zone.hops[source][target] = Hop(leaves, tuple(there for there, _ in links), enters)
        if element.get("symmetrical", "YES").upper() == "YES":
            way_back = Hop(enters, tuple(back for _, back in reversed(links)), leaves)
            zone.hops[target].setdefault(source, way_back)

    def _member(self, zone: Zone, element: Element, key: str) -> Point:
        point = self._points.get(name := element.need(key))
        if point is None or point.zone is not zone:
            remedy = "Name a host, a router or a zone that stands directly in it."
            raise element.error(f"has {key} {quoted(name)}, which is not in this zone", remedy)
        return point

    def _gateway(self, member: Point, element: Element, key: str) -> Point:
        if not isinstance(member, Zone):
            return member
        if member.gateway and not element.get(key):
            return member.gateway
        point = self._points.get(name := element.need(key))
        if point is None or isinstance(point, Zone) or member not in point.lineage:
            remedy = f"Name a host or a router of {quoted(member.name)}."
            raise element.error(f"has {key} {quoted(name)}, which is not in that zone", remedy)
        return point


def read_platform(source: Source, warnings: Diagnostics) -> ImportedPart:
    root = parse_xml(source)
    platform = Platform(root)
    if not platform.hosts:
        raise root.error("has no hosts", "Add a <host> or a <cluster>.")
    try:
        routing = _routing(platform, root)
    except NoRouteError as error:
        zone, *ends = error.args
        predicate = f"has no route from {_pair(*ends)}"
        raise platform.zones[zone].error(predicate, "Add one: any host may send to any.") from None
    for what, element in platform.unmodelled.items():
        warnings.add(element.origin, f"{what} is not modelled, so it has no effect.")
    for zone, element in platform.zones.items():
        if zone.guessed:
            cause = f"some routes are missing, as from {_pair(*zone.guessed)}"
            warnings.add(element.origin, f"{cause}: others are chained, by the fewest links.")
    fastest = max(host.flops for host in platform.hosts)
    nodes = tuple(_node(host, fastest) for host in platform.hosts)
    return ImportedPart(nodes=nodes, network=Network(routing=routing))


def _node(host: Host, fastest: float) -> Node:
    if host.flops * limits.WEIGHT < fastest:
        predicate = f"is more than {limits.WEIGHT:,} times as slow as the fastest host"
        raise host.element.error(predicate, "Check the unit of its speed.")
    capacity = Resources(host.cores * MILLI, UNLIMITED)
    return Node(host.point.name, capacity, speed=host.flops / fastest)


def _routing(platform: Platform, root: Element) -> Routing:
    """Build the routes. Hosts of a star that differ only in their own links form one site."""
    hops = (hop for zone in platform.zones for ways in zone.hops.values() for hop in ways.values())
    gateways = {end for hop in hops for end in (hop.leaves, hop.enters)}
    hubs = {z: Point(z.name, z, ((), ())) for z in platform.zones if z.routing == "cluster"}
    sites: dict[Point, int] = {}
    access = {}
    for point in (host.point for host in platform.hosts):
        out, back = point.ports or ((), ())
        own = out and all(platform.links.uses[channel] <= 1 for channel in out + back)
        if own and point.zone in hubs and point not in gateways:
            access[point.name] = Access(sites.setdefault(hubs[point.zone], len(sites)), out, back)
        else:
            access[point.name] = Access(sites.setdefault(point, len(sites)))
    if len(sites) > limits.SITES:
        predicate = f"has more than {limits.SITES:,} clusters and hosts outside of clusters"
        raise root.error(predicate, "Write equal hosts as a <cluster>.")
    between = tuple(tuple(_between(source, target) for target in sites) for source in sites)
    return Routing(tuple(platform.links.channels), access, between)


def _between(source: Point, target: Point) -> Path:
    if source is target:
        assert isinstance(source.zone, Zone)
        return source.zone.backbone
    return tuple(dict.fromkeys(route(source, target)))


def _pair(source: Point, target: Point) -> str:
    return f"{quoted(source.name)} to {quoted(target.name)}"
