"""Nodes, and the named sets that they form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from moorage.model.network import Network
from moorage.model.resources import CPU, MEMORY, Resources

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
