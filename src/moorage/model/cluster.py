"""Nodes, and the named sets that they form.

What joins the nodes. Bandwidths are bytes a second, and times seconds.

Routes that are given outright, as a SimGrid platform gives them, and not found in a graph.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from moorage.model.resources import CPU, MEMORY, Resources

Path = tuple[int, ...]
"""Positions in `Routing.channels`."""


class Channel(NamedTuple):
    """A link, or one direction of a link whose directions do not share their bandwidth."""

    bandwidth: float
    latency: float = 0.0
    shared: bool = True
    """If not, every transfer may have the whole bandwidth."""


class Access(NamedTuple):
    """How a node reaches its site, and is reached from there."""

    site: int
    out: Path = ()
    back: Path = ()


@dataclass(frozen=True)
class Routing:
    """The nodes of one cabinet or cluster are one site, which keeps the table of routes small."""

    channels: tuple[Channel, ...]
    access: Mapping[str, Access]
    """For every node."""
    between: tuple[tuple[Path, ...], ...]
    """From each site to each, itself included."""

    def route(self, source: str, target: str) -> Path:
        """Between two different nodes. No channel is in it twice."""
        sender, receiver = self.access[source], self.access[target]
        return (*sender.out, *self.between[sender.site][receiver.site], *receiver.back)


class Contention(StrEnum):
    IDEAL = "ideal"
    """Every transfer has its route to itself."""
    ONE_PORT = "one-port"
    """A node takes part in one send and one receive at a time."""
    SHARED = "shared"
    """Transfers share each link max-min fairly."""


@dataclass(frozen=True, slots=True)
class Link:
    ends: tuple[str, str]
    """An end that is no node is a router."""
    bandwidth: float
    latency: float = 0.0
    full_duplex: bool = True
    """If not, both directions share the bandwidth."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Network:
    """A star unless it has links. Every node can reach every other."""

    model: Contention = Contention.SHARED
    bandwidth: float | None = None
    """In a star, of each node that gives none of its own. None is without limit."""
    latency: float = 0.0
    """In a star, of each node's link."""
    links: tuple[Link, ...] = ()
    routing: Routing | None = None
    """It takes the place of the star and the links."""


NODE, RACK = "node", "rack"

_NOTHING = Resources(cpu=0)


def own_tag(node: str) -> str:
    """The tag by which a constraint names one node. No other node is alike in that."""
    return f"node {node}"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    capacity: Resources
    tags: frozenset[str] = frozenset()
    speed: float = 1.0
    bandwidth: float | None = None
    """Of its link in a star, in bytes a second."""
    kept: str = ""
    """Why the node must not be given back even when it is empty, if it must not."""
    overhead: Resources = _NOTHING
    """What DaemonSets and static pods would take of a new node like it. On this node itself they
    are containers, so nothing is subtracted here."""


@dataclass(frozen=True, slots=True)
class Partition:
    nodes: tuple[str, ...]
    time_limit: float | None = None
    """The longest that a job may ask for, and the limit of one that asks for none."""
    default: bool = False
    """Whether it takes the jobs that name no partition. If none does, they run anywhere."""
    tier: int = 0
    """Slurm's PriorityTier: it is added to the priority of the partition's jobs."""
    factor: int = 1
    """Slurm's PriorityJobFactor."""
    memory_per_core: int = 0
    """For a logged job that gives no memory."""


@dataclass(frozen=True, slots=True)
class Outage:
    """For simulations: these nodes go down, and all that runs on them is lost."""

    nodes: tuple[str, ...]
    at: float
    duration: float | None = None
    """None if they never come back."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Slowdown:
    """For simulated rings: factors on the speed of nodes, and on the bandwidth of links."""

    nodes: tuple[str, ...] = ()
    """A bandwidth is that of their own links."""
    link: tuple[str, str] | None = None
    at: float
    until: float = math.inf
    speed: float = 1.0
    bandwidth: float = 1.0


@dataclass(frozen=True)
class Scope:
    """The sets that a constraint counts over. Nodes and sets are given by their index."""

    names: tuple[str, ...]
    members: tuple[tuple[int, ...], ...]
    """For each set, its nodes."""
    sets_of: tuple[tuple[int, ...], ...]
    """For each node, the sets that hold it: none, one or several."""

    @cached_property
    def overlap(self) -> int:
        """The most sets that hold one node."""
        return max(map(len, self.sets_of), default=0)


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[Node, ...]
    groups: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """Group, then set, then the names of its nodes, each once."""
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    network: Network | None = None
    """Without one, transfers are free."""
    failure_domains: tuple[str, ...] | None = None
    """The groups whose sets fail as one, if not all are of that kind."""

    @cached_property
    def index(self) -> Mapping[str, int]:
        """Each node's position in `nodes`, by name."""
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def resources(self) -> tuple[str, ...]:
        """The names of all resources, in the order of every resource vector."""
        others = {name for node in self.nodes for name, _ in node.capacity.others}
        return (CPU, MEMORY, *sorted(others))

    @cached_property
    def scopes(self) -> Mapping[str, Scope]:
        """Every scope that a constraint may name. An undeclared `rack` holds all nodes."""
        implied: dict[str, Mapping[str, tuple[str, ...]]] = {
            NODE: {node.name: (node.name,) for node in self.nodes},
            RACK: {"all": tuple(self.index)},
        }
        return {name: self._scope(sets) for name, sets in {**implied, **self.groups}.items()}

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.groups) if self.failure_domains is None else self.failure_domains

    def total(self, resource: str) -> int:
        return sum(node.capacity[resource] for node in self.nodes)

    def vector(self, amounts: Resources) -> tuple[int, ...] | None:
        """The amounts in the order of `resources`, or None if no node has one of them."""
        others = dict(amounts.others)
        vector = (amounts.cpu, amounts.memory, *(others.pop(n, 0) for n in self.resources[2:]))
        return None if others else vector

    def members(self, name: str) -> tuple[str, ...]:
        """The nodes that a name stands for: a node, a set of just one group, or `GROUP/SET`,
        which may also be written as a label is, `GROUP=SET`."""
        if name in self.index:
            return (name,)
        group, _, key = name.rpartition("=" if "=" in name else "/")
        found = [sets[key] for g, sets in self.groups.items() if key in sets and group in ("", g)]
        return found[0] if len(found) == 1 else ()

    def named(self, layout: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[str, ...]]:
        """The same lists of nodes, by name."""
        return {key: tuple(self.nodes[n].name for n in nodes) for key, nodes in layout.items()}

    def _scope(self, sets: Mapping[str, tuple[str, ...]]) -> Scope:
        members = tuple(tuple(self.index[name] for name in names) for names in sets.values())
        sets_of: list[list[int]] = [[] for _ in self.nodes]
        for position, nodes in enumerate(members):
            for node in nodes:
                sets_of[node].append(position)
        return Scope(tuple(sets), members, tuple(map(tuple, sets_of)))
