"""The question that a placer is asked, and its answer. Nodes are given by their index."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.constraint import Constraint
from moorage.model.policy import DEFAULT_OBJECTIVES, Objectives
from moorage.model.work import Container, Service

Layout = Mapping[str, tuple[int, ...]]
"""For each container of one service, the node of each replica."""

Placement = Mapping[str, Layout]


@dataclass(frozen=True)
class PlacementProblem:
    """Services to place beside what the ledger already holds. A placer changes none of it."""

    ledger: Ledger
    services: tuple[Service, ...]
    constraints: tuple[Constraint, ...] = ()
    """The operator's."""
    objectives: Objectives = DEFAULT_OBJECTIVES
    max_moves: int | None = 0
    """How many moves of running containers there may be. None allows any number."""
    closed: frozenset[int] = frozenset()
    """Nodes that take no container and, if moves allow, are emptied."""
    shrink: bool = False
    """Whether to empty as many nodes as possible."""
    mends: bool = True
    """Whether moves are spent on what is wrong today. If not, that only gets no worse."""

    @cached_property
    def today(self) -> Placement:
        """The services with `running_on`, as they stand. They are not in the ledger."""
        index = self.ledger.cluster.index
        return {
            s.name: {c.name: tuple(sorted(index[n] for n in c.running_on)) for c in s.containers}
            for s in self.services
            if s.runs_today
        }

    @property
    def empties_nodes(self) -> bool:
        """Whether it is asked to, in which case few moves come before the objectives."""
        nodes = (n for layout in self.today.values() for each in layout.values() for n in each)
        return self.shrink or not self.closed.isdisjoint(nodes)

    def binding(self, service: Service, container: Container) -> tuple[Constraint, ...]:
        """The container's constraints, less those on arrival if none of its replicas can arrive."""
        constraints = service.constraints_of(container, self.constraints)
        if self.max_moves == 0 and len(container.running_on) == container.count:
            return tuple(constraint for constraint in constraints if constraint.lasting)
        return constraints

    def allocations(self, placement: Placement) -> list[Allocation]:
        """What the ledger would gain from the whole placement."""
        placed = (service for service in self.services if service.name in placement)
        return [h for s in placed for h in self.allocations_of(s, placement[s.name])]

    def allocations_of(self, service: Service, layout: Layout) -> list[Allocation]:
        """What the ledger would gain if the service stood like this."""
        return [
            Allocation(
                f"{service.name}/{container.name}",
                container.request,
                Counter(layout[container.name]),
                service.tags_of(container),
                tuple(c for c in service.constraints_of(container, self.constraints) if c.lasting),
                container.ambient,
                service.name if container.names else "",
                container.daemon,
            )
            for container in service.containers
            if layout[container.name]
        ]

    holdings = allocations_of


def is_whole(service: Service, placement: Placement) -> bool:
    """Whether it counts as placed. A running service that could not grow does not."""
    layout = placement.get(service.name)
    return layout is not None and all(len(layout[c.name]) == c.count for c in service.containers)


@dataclass(frozen=True, slots=True)
class Move:
    container: str
    """As `SERVICE/CONTAINER`."""
    source: int
    target: int


@dataclass(frozen=True)
class Solution:
    placement: Placement
    """Whole services, and at today's size the running ones that could not grow."""
    unplaced: Mapping[str, str]
    """The reason, for each service that is not there whole."""
    nodes_used: int
    """By the placed services."""
    nodes_bound: int
    """The placed services cannot stand on fewer nodes."""
    violations: int
    """Containers that break a soft constraint, once for each."""
    objectives: Objectives = field(default_factory=Objectives)
    """The value of each, whatever its weight."""
    moves: tuple[Move, ...] = ()
    """In an order in which each is legal. New containers start after the last."""
    removable: tuple[int, ...] = ()
    """Nodes that hold nothing afterwards, and whose tags no constraint leans on."""
    undrained: Mapping[int, str] = field(default_factory=dict)
    """Closed nodes on which containers of the services remain, and why."""
    faults: tuple[str, ...] = ()
    """What breaks a hard constraint or overfills a node: by a baseline, or today and not mended."""
    proved: bool = False
    """Whether it is known to be optimal in the whole order of goals."""
    gap: float | None = None
    """The ILP's relative gap."""
