"""The nodes, groups, partitions and network of all files, as one cluster."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from moorage.formats import limits
from moorage.formats.complaints import BadValueError, quoted
from moorage.formats.part import Part
from moorage.formats.ranges import HostList, nodes_or_sets
from moorage.formats.workload import schema
from moorage.formats.workload.document import Place, Reading
from moorage.formats.workload.naming import Allowance, Names
from moorage.formats.workload.network import NetworkBuilder
from moorage.formats.workload.nodes import Nodes
from moorage.formats.workload.partitions import Partitions
from moorage.model.cluster import NODE, RACK, Cluster, Node, Outage, Partition
from moorage.model.wording import some


@dataclass
class Parsed:
    """One layer of files, each with the place that stands for all of it."""

    files: list[tuple[Place, schema.File]]
    parts: list[tuple[Place, Part]]

    def gives(self, section: str) -> bool:
        return any(getattr(content, section) for _, content in (*self.files, *self.parts))


class ClusterBuilder:
    """The upper layer's nodes, if it has any, replace the lower's. So do its partitions."""

    def __init__(
        self, reading: Reading, layers: Sequence[Parsed], flag_nodes: tuple[Node, ...] | None
    ) -> None:
        """There are one or two layers. The flag replaces the nodes of the lower."""
        self._reading = reading
        self._groups: dict[str, dict[str, tuple[str, ...]]] = {}
        self._member_count = Allowance(limits.SET_MEMBERS, "nodes in sets")
        self.network = NetworkBuilder(reading)
        self._from_flag = flag_nodes is not None
        self._former: Collection[str] = ()
        """The nodes that the upper layer has replaced. The lower may still name them."""
        self.nodes = Nodes(reading, flag_nodes) if flag_nodes else self._nodes_of(layers[0])
        self.partitions = Partitions(reading)

        lower, upper = layers[0], layers[-1]
        renewed = upper is not lower and upper.gives("nodes")
        if renewed:
            self._former, self.nodes = self.nodes.named, self._nodes_of(upper)
            self._from_flag = False
            if self._former and any(part.live for _, part in upper.parts):
                cause = "The files' nodes, with their tags, are replaced by those of the engine."
                reading.warnings.add(None, cause, "Groups keep only the nodes that it has.")
        for layer in layers:
            self._import_groups(layer)
            self._add_groups(layer)
            self._add_network(layer, layer is lower and (renewed or self._from_flag))
        inherited = upper is lower or not upper.gives("partitions")
        self._add_partitions(lower if inherited else upper, self._former if inherited else ())

    @property
    def scopes(self) -> list[str]:
        return list(dict.fromkeys([NODE, RACK, *self._groups]))

    def build(self) -> Cluster | None:
        network = self.network.build(self.nodes.named, self.nodes.names.places)
        nodes = tuple(self.nodes.named.values())
        return Cluster(nodes, self._groups, self.partitions.named, network) if nodes else None

    def outage(self, place: Place, entry: schema.Outage, cluster: Cluster | None) -> Outage:
        return Outage(
            self.nodes_in(place / "nodes", entry.nodes, cluster), entry.at, entry.duration
        )

    def nodes_in(self, place: Place, hosts: HostList, cluster: Cluster | None) -> tuple[str, ...]:
        """Where a set may stand for its nodes."""
        try:
            nodes = nodes_or_sets(self._spelled(place, hosts), cluster or Cluster(()))
        except BadValueError as error:
            if self._reading.knows_all("nodes", "groups"):
                place.complain(error.predicate, error.remedy)
            nodes = ()
        self._member_count.take(len(nodes), place)
        return nodes

    def members(self, place: Place, hosts: HostList) -> tuple[str, ...]:
        """Each once, and without those that are replaced."""
        names = self._spelled(place, hosts)
        self.check_known(place, (name for name in names if name not in self._former))
        return tuple(n for n in names if n in self.nodes.named or n not in self._former)

    def check_known(self, place: Place, names: Iterable[str]) -> None:
        known = self.nodes.named
        unknown = [name for name in dict.fromkeys(names) if name not in known]
        if unknown and self._reading.knows_all("nodes"):
            if self._from_flag:
                remedy = f"--nodes replaces the files' nodes with n1 to n{len(known)}."
            else:
                remedy = self._reading.errors.suggest(unknown[0], known, "Add it to nodes.")
            which = "is no node" if len(unknown) == 1 else "are no nodes"
            place.complain(f"names {some(map(quoted, unknown))}, which {which}", remedy)

    def _spelled(self, place: Place, hosts: HostList) -> tuple[str, ...]:
        return tuple(dict.fromkeys(hosts)) if self._member_count.take(hosts.size, place) else ()

    def _nodes_of(self, layer: Parsed) -> Nodes:
        nodes = Nodes(self._reading)
        for place, part in layer.parts:
            nodes.add(place, len(part.nodes), part.nodes)
        for top, file in layer.files:
            for place, entry in top.each("nodes", file.nodes):
                nodes.add_entry(place, entry)
        return nodes

    def _import_groups(self, layer: Parsed) -> None:
        known = self.nodes.named
        for name, sets in (each for _, part in layer.parts for each in part.groups.items()):
            kept = {key: tuple(filter(known.__contains__, each)) for key, each in sets.items()}
            if any(kept.values()):
                self._groups[name] = {key: nodes for key, nodes in kept.items() if nodes}

    def _add_groups(self, layer: Parsed) -> None:
        names = Names()
        for top, file in layer.files:
            for name, sets in (file.groups or {}).items():
                place = top / "groups" / name
                if name == NODE:
                    place.complain("has the name of the scope of single nodes", "Rename it.")
                elif not sets and not place.lost_a_value:
                    place.complain("has no sets", 'Write them like {r1: "n[01-20]"}.')
                members = {key: self.members(place / key, hosts) for key, hosts in sets.items()}
                if names.claim(name, place):
                    self._groups[name] = {key: nodes for key, nodes in members.items() if nodes}

    def _add_network(self, layer: Parsed, nodes_replaced: bool) -> None:
        imported = [(place, part.network) for place, part in layer.parts if part.network]
        for place, _ in imported if nodes_replaced and self._from_flag else ():
            place.warn("is a platform whose nodes --nodes replaces, so its network is left out")
        self.network.add_layer(
            [(top / "network", file.network) for top, file in layer.files if file.network],
            [] if nodes_replaced else imported,
            [part.implied_network for _, part in layer.parts if part.implied_network],
        )

    def _add_partitions(self, layer: Parsed, former: Collection[str]) -> None:
        """`former` are the layer's own nodes, if they are replaced."""
        own = [node.name for _, part in layer.parts for node in part.nodes if self._from_flag]
        known = self.nodes.named
        for top, part in layer.parts:
            if part.partitions and not known:
                top.warn("has partitions, but no file has nodes", "Add `scontrol show nodes`.")
            for name, partition in part.partitions.items() if known else ():
                self.partitions.carry_over(
                    Place(top.document), name, partition, former or own, known
                )
        for top, file in layer.files:
            for name, entry in (file.partitions or {}).items():
                place = top / "partitions" / name
                names = self._spelled(place / "nodes", entry.nodes)
                self.check_known(place / "nodes", (n for n in names if n not in former))
                partition = Partition(names, entry.time_limit, bool(entry.default))
                if former:
                    self.partitions.carry_over(place, name, partition, former, known)
                else:
                    self.partitions.add(place, name, partition)
        if former or own:
            self.partitions.warn_of_outsiders(known)
