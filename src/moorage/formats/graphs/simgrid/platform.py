"""The elements of a platform file, to hosts in zones."""

from typing import NamedTuple

from moorage.formats import limits
from moorage.formats.complaints import quoted
from moorage.formats.graphs.markup import Element
from moorage.formats.graphs.simgrid import values
from moorage.formats.graphs.simgrid.links import Links, described
from moorage.formats.graphs.simgrid.zones import Hop, Point, Zone
from moorage.model.routing import Channel

_ROUTINGS = ("full", "floyd", "dijkstra", "dijkstracache", "cluster", "none")
_ROUTES = ("route", "zoneRoute", "ASroute")
_UNMODELLED = ("bypassRoute", "bypassZoneRoute", "bypassASroute", "trace", "trace_connect")
_OF_NO_ACCOUNT = ("prop", "config", "disk", "storage", "storage_type", "actor", "process")


class Host(NamedTuple):
    point: Point
    flops: float
    cores: int
    element: Element


class Platform:
    def __init__(self, root: Element) -> None:
        self.hosts: list[Host] = []
        self.links = Links()
        self.zones: dict[Zone, Element] = {}
        self.unmodelled: dict[str, Element] = {}
        """What would change SimGrid's times and not ours, each where it first stands."""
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
        elif element.tag not in _OF_NO_ACCOUNT:
            raise element.error("is not read", "Write it with hosts, clusters, links and routes.")

    def _name(self, point: Point, element: Element) -> None:
        if self._points.setdefault(point.name, point) is not point:
            raise element.error(f"repeats the name {quoted(point.name)}", "Rename one.")

    def _zone(self, around: Zone, element: Element) -> None:
        routing = element.get("routing", "Full")
        if routing.lower() not in _ROUTINGS:
            remedy = "Write Full, Floyd, Dijkstra or Cluster."
            raise element.error(f"has routing {quoted(routing)}, which is not modelled", remedy)
        zone = Zone(element.need("id"), around, routing=routing.lower())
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
        flops, cores = values.flops(element), values.whole(element, "core", 1, limits.UNITS)
        points = [Point(name, zone) for name in names]
        for point in points:
            self._name(point, element)
            self.hosts.append(Host(point, flops, cores, element))
        return points

    def _cabinet(self, zone: Zone, element: Element) -> None:
        channel, split = described(element, "bw", "lat", "sharing_policy", "SPLITDUPLEX")
        limiter = None
        if values.is_given(element, "limiter_link"):
            limiter = Channel(values.quantity(element, "limiter_link", values.BANDWIDTH))
        for point in self._hosts(zone, element, values.host_names(element)):
            up, down = self.links.add(channel, split=split)
            both = self.links.add(limiter)[:1] if limiter else ()
            point.ports = ((*both, up), (down, *both))

    def _cluster(self, around: Zone, element: Element) -> None:
        """A zone of its own, with one cabinet, a router and perhaps a backbone."""
        if (topology := element.get("topology", "FLAT")) != "FLAT":
            remedy = "Leave it out for a flat cluster, or write its links and routes."
            raise element.error(f"has topology {quoted(topology)}, which is not modelled", remedy)
        zone = Zone(element.need("id"), around, routing="cluster")
        usual = f"{element.get('prefix')}{zone.name}_router{element.get('suffix')}"
        zone.gateway = Point(element.get("router_id", usual), zone)
        self._name(zone, element)
        self._name(zone.gateway, element)
        self.zones[zone] = element
        if values.is_given(element, "bb_bw"):
            channel, _ = described(element, "bb_bw", "bb_lat", "bb_sharing_policy")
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
