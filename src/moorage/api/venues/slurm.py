"""A run on a Slurm cluster, by an ordinary user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from moorage.api import inputs
from moorage.api.runnables import runnables_of, steps_of, stray_images, with_steps
from moorage.api.venues.slurm_order import nice_values
from moorage.api.venues.slurm_seats import OWN_TAGS, with_services_confined, with_whole_nodes
from moorage.api.venues.venue import Occasion
from moorage.engines.local.accounts import own_name
from moorage.engines.slurm.commands import require
from moorage.engines.slurm.run.cluster import LiveCluster, read_cluster
from moorage.engines.slurm.run.engine import Run, SlurmEngine
from moorage.engines.slurm.run.leftovers import take_over
from moorage.engines.slurm.run.request import Terms, rounded
from moorage.engines.slurm.run.roster import read_rosters
from moorage.model.cluster import Cluster, Partition
from moorage.model.errors import Complaint
from moorage.model.policy import Policy
from moorage.model.resources import MILLI, UNLIMITED
from moorage.model.wording import duration
from moorage.model.work import Service, Step, Work
from moorage.model.workload import Workload

_Work = TypeVar("_Work", bound=Work)


class Venue:
    queues = True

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
        default = self._live.partition
        workload = with_steps(
            workload,
            lambda s: replace(s, partition=s.partition or default, request=rounded(s.request)),
        )
        inputs.refuse(self._complaints(workload))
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
    def open(self, occasion: Occasion) -> Iterator[SlurmEngine]:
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

    def _terms(self, occasion: Occasion) -> Terms:
        workload, nodes = occasion.workload, occasion.cluster.nodes
        steps = {job.name: job.step for job in workload.jobs}
        steps |= {f"{w.name}/{t.name}": t.step for w in workload.workflows for t in w.tasks}
        return Terms(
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

    def _complaints(self, workload: Workload) -> Iterator[Complaint]:
        yield from stray_images(workload)
        for work in workload.work:
            if work.user != own_name():
                cause = f'"{work.name}" names another user, but Slurm runs it as its submitter.'
                yield Complaint(work.origin, cause, "Leave out user.")
        for what, step, origin in steps_of(workload):
            for cause, remedy in self._faults(step):
                yield Complaint(origin, f"{what} {cause}.", remedy)

    def _faults(self, step: Step) -> Iterator[tuple[str, str]]:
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
