"""What a replica is and where it stands, in the terms of the ledger and of the solver."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from moorage.cluster.ledger import Allocation
from moorage.model.cluster import Cluster
from moorage.model.constraint import Constraint
from moorage.model.work import Container, Service


@dataclass(frozen=True, slots=True, eq=False)
class ReplicaTemplate:
    """One container of one revision of a service."""

    service: Service
    container: Container

    @property
    def name(self) -> str:
        return self.container.name

    def runs_like(self, other: "ReplicaTemplate") -> bool:
        """Whether a replica of the one becomes a replica of the other without a restart."""
        return self.container.runs_like(other.container)

    def is_like(self, other: "ReplicaTemplate") -> bool:
        same_rules = self.constraints(()) == other.constraints(())
        return self.runs_like(other) and self.container.tags == other.container.tags and same_rules

    def constraints(self, operator: Iterable[Constraint]) -> tuple[Constraint, ...]:
        return self.service.constraints_of(self.container, operator)


class ReplicaAllocation(NamedTuple):
    mold: ReplicaTemplate
    node: str

    def continues(self, other: "ReplicaAllocation") -> bool:
        """Whether a replica goes from that seat to this one without a restart."""
        return self.node == other.node and self.mold.runs_like(other.mold)


def holdings_of(
    seats: Iterable[ReplicaAllocation],
    cluster: Cluster,
    operator: Sequence[Constraint],
    *,
    arriving: bool = False,
) -> list[Allocation]:
    """A replica may outlive its node or its resource in the cluster's files. It holds nothing.

    Constraints that bind only on arrival are left out, unless the replicas may be `arriving`.
    """
    shares: dict[ReplicaTemplate, dict[int, int]] = {}
    for (mold, node), count in Counter(seats).items():
        if node in cluster.index:
            shares.setdefault(mold, {})[cluster.index[node]] = count
    return [
        Allocation(
            f"{mold.service.name}/{mold.name}",
            mold.container.request,
            nodes,
            mold.service.tags_of(mold.container),
            tuple(c for c in mold.constraints(operator) if arriving or c.lasting),
        )
        for mold, nodes in shares.items()
        if cluster.vector(mold.container.request) is not None
    ]


def owner_of(name: str) -> str:
    """A stand-in is named by its service, a space and a number."""
    return name.partition(" ")[0]


def placement_request(
    name: str,
    counts: Mapping[ReplicaTemplate, int],
    running_on: Mapping[ReplicaTemplate, Sequence[str]] | None = None,
) -> Service:
    """Some replicas of one revision, as a service for the solver."""
    containers = tuple(
        replace(
            mold.container,
            count=count,
            tags=mold.service.tags_of(mold.container),
            running_on=tuple((running_on or {}).get(mold, ())),
        )
        for mold, count in counts.items()
    )
    return replace(next(iter(counts)).service, name=name, containers=containers, after=())
