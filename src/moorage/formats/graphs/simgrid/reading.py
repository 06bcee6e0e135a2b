"""A platform as nodes, and the route between each two."""

from moorage.formats import limits
from moorage.formats.complaints import Complaints, quoted
from moorage.formats.graphs.markup import Element, parse_xml
from moorage.formats.graphs.simgrid.platform import Host, Platform
from moorage.formats.graphs.simgrid.zones import NoRouteError, Point, Zone, route
from moorage.formats.part import Part
from moorage.formats.source import Source
from moorage.model.cluster import Node
from moorage.model.network import Network
from moorage.model.resources import MILLI, UNLIMITED, Resources
from moorage.model.routing import Access, Path, Routing


def read_platform(source: Source, warnings: Complaints) -> Part:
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
    return Part(nodes=nodes, network=Network(routing=routing))


def _node(host: Host, fastest: float) -> Node:
    if host.flops * limits.WEIGHT < fastest:
        predicate = f"is more than {limits.WEIGHT:,} times as slow as the fastest host"
        raise host.element.error(predicate, "Check the unit of its speed.")
    capacity = Resources(host.cores * MILLI, UNLIMITED)
    return Node(host.point.name, capacity, speed=host.flops / fastest)


def _routing(platform: Platform, root: Element) -> Routing:
    """The hosts of a star whose routes differ only in links of their own are one site."""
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
