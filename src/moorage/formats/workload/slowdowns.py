"""Times at which nodes and links of a simulation have less than their own pace, or more."""

import math

from moorage.formats.complaints import quoted
from moorage.formats.workload import schema
from moorage.formats.workload.cluster import ClusterBuilder
from moorage.formats.workload.document import Place
from moorage.model.cluster import Cluster, Slowdown
from moorage.model.network import Network
from moorage.model.wording import some


def slowdown_of(
    place: Place, entry: schema.Slowdown, builder: ClusterBuilder, cluster: Cluster | None
) -> Slowdown:
    slowdown = Slowdown(
        nodes=builder.nodes_in(place / "nodes", entry.nodes, cluster) if entry.nodes else (),
        link=entry.link,
        at=entry.at,
        until=entry.at + (entry.duration or math.inf),
        speed=entry.speed or 1.0,
        bandwidth=entry.bandwidth or 1.0,
    )
    if not place.lost_a_value:
        _check_keys(place, entry)
    if entry.bandwidth and place.document.reading.knows_all("nodes", "network"):
        _check_links(place, slowdown, cluster or Cluster(()))
    return slowdown


def _check_keys(place: Place, entry: schema.Slowdown) -> None:
    if bool(entry.nodes) == bool(entry.link):
        place.complain("needs either nodes or a link", "Give one, as in nodes: n1.")
    elif entry.link and entry.speed:
        (place / "speed").complain("is not for a link", "Give it a bandwidth, like 10%.")
    elif not (entry.speed or entry.bandwidth):
        place.complain("changes nothing", "Give it a speed or a bandwidth, like 50%.")


def _check_links(place: Place, slowdown: Slowdown, cluster: Cluster) -> None:
    network = cluster.network or Network()
    if slowdown.link and all(set(link.ends) != set(slowdown.link) for link in network.links):
        remedy = "Name both ends of one of the network's links, or name nodes."
        (place / "link").complain("is no link of the network", remedy)
    if network.links or network.routing or network.bandwidth:
        return
    if free := [n for n in slowdown.nodes if not cluster.nodes[cluster.index[n]].bandwidth]:
        predicate = f"has no effect on {some(map(quoted, free))}, where transfers are free"
        (place / "bandwidth").complain(predicate, "Give the network a bandwidth.")
