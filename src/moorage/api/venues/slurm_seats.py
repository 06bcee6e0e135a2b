"""Keeps the placer to the nodes on which Slurm will let a service start."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from moorage.api.runnables import with_steps
from moorage.engines.slurm.nodes import NodeUse, open_nodes
from moorage.ledger import Holding, Ledger
from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.work import Step
from moorage.model.workload import Workload
from moorage.placement.placer import place
from moorage.placement.problem import Problem
from moorage.search.budget import short_budget

_OPEN = "open in Slurm"
"""A node's tag. No file can write it."""
_IN_SLURM, _EXCLUSIVE = "job in Slurm", "job with whole nodes"
OWN_TAGS = Tags([_IN_SLURM, _EXCLUSIVE])
"""The tags that work is given here."""


def with_whole_nodes(workload: Workload, partition: str, exclusive: Collection[str]) -> Workload:
    """Keep all else off a replica's node if either of them is in an `exclusive` partition.

    The services are in `partition`.
    """
    if not (workload.services and exclusive):
        return workload
    if partition in exclusive:
        wording = f"a node to itself, as partition {partition} gives each job whole nodes"
        rule = Constraint(((Cardinality(Tags([_IN_SLURM]), max=0),),), wording=wording)
    else:
        wording = "no job beside it that Slurm gives whole nodes"
        rule = Constraint(((Cardinality(Tags([_EXCLUSIVE]), max=0),),), wording=wording)

    def tagged(step: Step) -> Step:
        own = OWN_TAGS if step.partition in exclusive else {_IN_SLURM}
        return replace(step, tags=step.tags | own)

    services = (
        replace(
            service,
            containers=tuple(replace(c, tags=c.tags | {_IN_SLURM}) for c in service.containers),
            constraints=(*service.constraints, rule),
        )
        for service in workload.services
    )
    return replace(with_steps(workload, tagged), services=tuple(services))


def with_services_confined(workload: Workload, partition: str, *, whole_nodes: bool) -> Workload:
    """To the partition's nodes that are up; if others' jobs leave room for all, to that room."""
    cluster = workload.cluster
    if not (workload.services and cluster):
        return workload
    use = open_nodes()
    members = cluster.partitions[partition].nodes if partition in cluster.partitions else use
    usable = {name for name in members if name in use}
    idle = {name for name in usable if not use[name].used.cpu}
    with_room = idle if whole_nodes else usable
    if idle != usable and (chosen := _room_now(workload, cluster, with_room, use)):
        usable = idle | chosen
    nodes = (replace(n, tags=n.tags | {_OPEN}) if n.name in usable else n for n in cluster.nodes)
    wording = f"a node that is up in partition {partition}" if partition else "a node that is up"
    rule = Constraint(((Cardinality(Tags([_OPEN]), min=1),),), lasting=False, wording=wording)
    return replace(
        workload,
        cluster=replace(cluster, nodes=tuple(nodes)),
        constraints=(*workload.constraints, rule),
    )


def _room_now(
    workload: Workload, cluster: Cluster, usable: Collection[str], use: Mapping[str, NodeUse]
) -> set[str]:
    """The nodes of a placement of all services beside what runs, if a short search finds one."""
    ledger = Ledger(cluster)
    for name in usable:
        if use[name].used.cpu and cluster.vector(use[name].used):
            ledger.add(Holding("other jobs", use[name].used, {cluster.index[name]: 1}))
    closed = frozenset(place for name, place in cluster.index.items() if name not in usable)
    objectives = workload.policy.objectives
    problem = Problem(ledger, workload.services, workload.constraints, objectives, closed=closed)
    replicas = sum(service.size for service in workload.services)
    placement = place(problem, short_budget(replicas)).placement
    if len(placement) < len(workload.services):
        return set()
    layouts = (nodes for layout in placement.values() for nodes in layout.values())
    return {cluster.nodes[node].name for nodes in layouts for node in nodes}
