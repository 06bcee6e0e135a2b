"""A run on a Slurm cluster, by an ordinary user.

The order in which a run wants its work started, in the one lever that Slurm gives its users.

Keeps the placer to the nodes on which Slurm will let a service start.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from moorage.cluster.ledger import Allocation, Ledger
from moorage.engine.backend import Backend, RunContext, refuse_rings
from moorage.local.users import own_name
from moorage.model.cluster import Cluster, Partition
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.errors import Diagnostic
from moorage.model.policy import Policy
from moorage.model.resources import MILLI, UNLIMITED
from moorage.model.wording import duration
from moorage.model.work import Service, TaskSpec, Work
from moorage.model.workload import Workload
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.planning.feasibility import rehearse
from moorage.scheduler.actions import PlanWorkflows
from moorage.search.budget import short_budget
from moorage.slurm.commands import NodeUse, open_nodes, require
from moorage.slurm.engine.cluster import LiveCluster, read_cluster
from moorage.slurm.engine.engine import Run, SlurmEngine
from moorage.slurm.engine.sbatch import SbatchOptions, rounded
from moorage.slurm.engine.submissions import read_rosters, take_over
from moorage.spec import validation
from moorage.spec.validation import runnables_of, steps_of, stray_images, with_steps

_LEVEL = 1_000
"""Nice points between two priorities."""
_PLAN = 100
"""Between a plan's first task and its last. Few, as they count against others' jobs too."""


def nice_values(occasion: RunContext) -> dict[str, int]:
    """For each job and task. The lowest is submitted first, and Slurm ranks it highest."""
    workload = occasion.workload
    levels = sorted({work.priority for work in (*workload.jobs, *workload.workflows)}, reverse=True)
    base = {priority: place * _LEVEL for place, priority in enumerate(levels)}
    nice = {job.name: base[job.priority] for job in workload.jobs}
    starts = _planned_starts(occasion)
    places = {start: place for place, start in enumerate(sorted(set(starts.values())))}
    for workflow in workload.workflows:
        for name in (f"{workflow.name}/{task.name}" for task in workflow.tasks):
            place = places[starts[name]] if name in starts else 0
            nice[name] = base[workflow.priority] + place * _PLAN // max(len(places), _PLAN)
    return nice


def _planned_starts(occasion: RunContext) -> dict[str, float]:
    """On the empty cluster, for the workflows whose runtimes are known."""
    timed = [w for w in occasion.workload.workflows if all(task.is_timed for task in w.tasks)]
    workload = replace(occasion.workload, services=(), jobs=(), workflows=tuple(timed))
    problem = rehearse(workload, occasion.cluster, {}, frozenset(), occasion.objective).problem
    if problem is None:
        return {}
    horizon = max(task.step.runtime or 0.0 for workflow in timed for task in workflow.tasks)
    action = PlanWorkflows(0, problem, horizon, len(timed), "Slurm is to be told the order")
    plans = occasion.searches.plan(action).plans
    return {f"{w}/{t}": slot.start for w, plan in plans.items() for t, slot in plan.tasks.items()}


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

    def tagged(step: TaskSpec) -> TaskSpec:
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
            ledger.add(Allocation("other jobs", use[name].used, {cluster.index[name]: 1}))
    closed = frozenset(place for name, place in cluster.index.items() if name not in usable)
    objectives = workload.policy.objectives
    problem = PlacementProblem(
        ledger, workload.services, workload.constraints, objectives, closed=closed
    )
    replicas = sum(service.size for service in workload.services)
    placement = place(problem, short_budget(replicas)).placement
    if len(placement) < len(workload.services):
        return set()
    layouts = (nodes for layout in placement.values() for nodes in layout.values())
    return {cluster.nodes[node].name for nodes in layouts for node in nodes}


_Work = TypeVar("_Work", bound=Work)


class SlurmBackend(Backend):
    has_queue = True

    def __init__(self, partition: str = "", account: str = "", qos: str = "") -> None:
        """Each is for work that names none. Users of Slurm keep theirs in sbatch's variables."""
        require("sbatch", "scancel", "scontrol", "sinfo", "squeue")
        self._partition = partition or os.environ.get("SBATCH_PARTITION", "")
        self._account = account or os.environ.get("SBATCH_ACCOUNT", "")
        self._qos = qos or os.environ.get("SBATCH_QOS", "")

    @cached_property
    def _live(self) -> LiveCluster:
        return read_cluster(self._partition)

    def own_cluster(self) -> Cluster:
        """Partitions are bare, or a job that gives no time limit would ask for their longest."""
        cluster = self._live.cluster
        partitions = {name: Partition(each.nodes) for name, each in cluster.partitions.items()}
        return replace(cluster, partitions=partitions)

    def admit(self, workload: Workload) -> Workload:
        refuse_rings(workload, "slurm")
        default = self._live.partition
        workload = with_steps(
            workload,
            lambda s: replace(s, partition=s.partition or default, request=rounded(s.request)),
        )
        validation.refuse(self._complaints(workload))
        workload = replace(
            workload,
            services=tuple(self._charged(self._as_allocated(s)) for s in workload.services),
            jobs=tuple(map(self._charged, workload.jobs)),
            workflows=tuple(map(self._charged, workload.workflows)),
        )
        exclusive = self._live.exclusive
        workload = with_whole_nodes(workload, default, exclusive)
        return with_services_confined(workload, default, whole_nodes=default in exclusive)

    @contextmanager
    def open(self, occasion: RunContext) -> Iterator[SlurmEngine]:
        workload, fingerprints = occasion.workload, occasion.fingerprints
        for warning in _without_effect(workload):
            occasion.warn(warning)
        replicas = {s.name: s.size for s in workload.services}
        entries = read_rosters(
            occasion.earlier_logs,
            lambda name: name in fingerprints or name.rsplit("/", 2)[0] in replicas,
        )
        run = Run(
            name=occasion.name,
            logs=occasion.logs,
            terms=self._terms(occasion),
            replicas=replicas,
            fingerprints=fingerprints,
            adoptable=take_over(entries, fingerprints, occasion.unfinished, occasion.warn),
        )
        with SlurmEngine(run, occasion.warn) as engine:
            yield engine

    def _charged(self, work: _Work) -> _Work:
        return replace(work, account=work.account or self._account, qos=work.qos or self._qos)

    def _as_allocated(self, service: Service) -> Service:
        """Or the placer would pin more replicas to a node than Slurm ever lets start there."""
        partition = self._live.cluster.partitions.get(self._live.partition, Partition(()))
        containers = []
        for container in service.containers:
            request = rounded(container.request, self._live.threads)
            memory = request.memory or partition.memory_per_core * (request.cpu // MILLI)
            containers.append(replace(container, request=replace(request, memory=memory)))
        return replace(service, containers=tuple(containers))

    def _terms(self, occasion: RunContext) -> SbatchOptions:
        workload, nodes = occasion.workload, occasion.cluster.nodes
        steps = {job.name: job.step for job in workload.jobs}
        steps |= {f"{w.name}/{t.name}": t.step for w in workload.workflows for t in w.tasks}
        return SbatchOptions(
            partition=self._live.partition,
            array_size=self._live.array_size,
            counts_memory=any(node.capacity.memory != UNLIMITED for node in nodes),
            log_limit=workload.policy.log_limit,
            nice=nice_values(occasion),
            excluded={
                name: tuple(node.name for node in nodes if node.name not in step.nodes)
                for name, step in steps.items()
                if step.nodes is not None
            },
        )

    def _complaints(self, workload: Workload) -> Iterator[Diagnostic]:
        yield from stray_images(workload)
        for work in workload.work:
            if work.user != own_name():
                cause = f'"{work.name}" names another user, but Slurm runs it as its submitter.'
                yield Diagnostic(work.origin, cause, "Leave out user.")
        for what, step, origin in steps_of(workload):
            for cause, remedy in self._faults(step):
                yield Diagnostic(origin, f"{what} {cause}.", remedy)

    def _faults(self, step: TaskSpec) -> Iterator[tuple[str, str]]:
        if step.constraints:
            yield "has constraints, but Slurm chooses its nodes", "Give it a partition instead."
        name = step.partition
        partition = self._live.cluster.partitions.get(name)
        longest = partition and partition.time_limit
        # Slurm would take it, and let it wait for ever.
        if step.time_limit and longest and step.time_limit > longest:
            cause = f'asks for {duration(step.time_limit)}, and partition "{name}" allows'
            yield f"{cause} {duration(longest)}", "Ask for less, or choose another partition."


def _without_effect(workload: Workload) -> Iterator[str]:
    policy, usual = workload.policy, Policy()
    keys = ("queue", "limits", "preemption", "cpu")
    if changed := [key for key in keys if getattr(policy, key) != getattr(usual, key)]:
        yield f"Slurm's own policy holds, in place of the workload's {', '.join(changed)}."
    processes = (runnable.process for _, runnable, _ in runnables_of(workload))
    if any(process and process.most_processes for process in processes):
        yield "the limit on processes is not enforced on Slurm."
    if any(step.preemptible for _, step, _ in steps_of(workload)):
        yield "preemptible has no effect on Slurm, where the QOS and the partition decide that."
    if workload.services and any(step.tags - OWN_TAGS for _, step, _ in steps_of(workload)):
        yield "Slurm chooses the nodes of jobs and tasks, so no constraint sees their tags."
