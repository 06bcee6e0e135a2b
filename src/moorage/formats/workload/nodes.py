"""The nodes of one layer of files."""

from collections.abc import Iterable, Mapping

from moorage.formats import limits
from moorage.formats.workload import schema
from moorage.formats.workload.document import Place, Reading
from moorage.formats.workload.naming import Allowance, Names
from moorage.model.cluster import Node
from moorage.model.resources import MILLI, UNLIMITED, Resources


def further_resources(amounts: Mapping[str, int] | None) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(pair for pair in amounts.items() if pair[1])) if amounts else ()


class Nodes:
    def __init__(self, reading: Reading, from_flag: Iterable[Node] = ()) -> None:
        self._reading = reading
        self._count = Allowance(limits.NODES, "nodes")
        self._resource_count = Allowance(limits.RESOURCES, "kinds of resource")
        self._resources: set[str] = set()
        self.named = {node.name: node for node in from_flag}
        self.names = Names()
        self.tags: dict[str, Place] = {}
        """Each tag of a node, and where it was first given."""

    def may_have(self, resource: str) -> bool:
        """Whether a node has it, or may have it and could not be read."""
        return resource in self._resources or not self._reading.knows_all("nodes")

    def add_entry(self, place: Place, entry: schema.Node) -> None:
        others = further_resources(entry.resources)
        capacity = Resources(entry.cpu or MILLI, entry.memory or UNLIMITED, others)
        traits = (capacity, entry.tags or frozenset(), entry.speed or 1.0, entry.bandwidth)
        self.add(place, entry.name.size, (Node(name, *traits) for name in entry.name))

    def add(self, place: Place, count: int, nodes: Iterable[Node]) -> None:
        if not self._count.take(count, place):
            self._reading.lost.add("nodes")
            return
        repeated = []
        kinds: set[tuple[Resources, frozenset[str]]] = set()
        for node in nodes:
            if node.name in self.named:
                repeated.append(node.name)
            else:
                self.named[node.name] = node
                self.names.places[node.name] = place
                kinds.add((node.capacity, node.tags))
        if repeated:
            self.names.complain_of_repeat(repeated, place)
        for capacity, tags in kinds:
            new = {name for name, _ in capacity.others} - self._resources
            self._resources |= new
            self._resource_count.take(len(new), place)
            for tag in sorted(tags):
                self.tags.setdefault(tag, place)
