"""The part of a job's order that is fixed when it joins the queue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np

from moorage.model.cluster import Cluster
from moorage.model.history import Floats, Ints, Labels
from moorage.model.policy import Policy
from moorage.model.queue_policy import MINUTE, WEEK, Multifactor, Owner, PriorityWeights
from moorage.model.resources import CPU, MILLI, UNLIMITED, Resources
from moorage.model.work import TaskSpec


@dataclass(frozen=True)
class Traits:
    """What an order may go by, for some jobs, as columns."""

    totals: Mapping[str, Ints]
    estimate: Floats
    name: Labels
    user: Labels
    account: Labels
    qos: Labels
    partition: Labels


class StaticPriority:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self._policy = cluster, policy
        self._totals = {name: cluster.total(name) for name in cluster.resources}
        self._minds_names = bool(policy.scoring.job_class.names)
        self._remembered = lru_cache(maxsize=4096)(self._parts_of_one)
        self._in_partition = cache(self._sum_in_partition)

    def of(self, jobs: Traits) -> Floats:
        return reduce(np.add, self._parts(jobs).values())

    def parts_of(self, name: str, step: TaskSpec, owner: Owner) -> Mapping[str, float]:
        """Of one job, by the name of each weight."""
        alike = (step.request, step.count, step.time_limit, step.partition)
        return self._remembered(name if self._minds_names else "", owner, *alike)

    def _parts_of_one(
        self,
        name: str,
        owner: Owner,
        request: Resources,
        count: int,
        limit: float | None,
        partition: str,
    ) -> dict[str, float]:
        totals = {key: np.array([min(n * count, UNLIMITED)]) for key, n in request.items()}
        texts = (Labels.repeat(text, 1) for text in (name, *owner, partition))
        job = Traits(totals, np.array([math.inf if limit is None else limit]), *texts)
        return {part: float(values[0]) for part, values in self._parts(job).items()}

    def _parts(self, jobs: Traits) -> dict[str, Floats]:
        order = self._policy.queue.order
        return (
            self._own(order, jobs)
            if isinstance(order, PriorityWeights)
            else self._slurms(order, jobs)
        )

    def _own(self, order: PriorityWeights, jobs: Traits) -> dict[str, Floats]:
        cpu, cores = jobs.totals[CPU], self._totals[CPU]
        size = np.log(np.maximum(cpu / MILLI, 1.0)) / np.log(max(cores / MILLI, 2.0))
        estimate = np.log1p(np.minimum(jobs.estimate, WEEK) / MINUTE) / np.log1p(WEEK / MINUTE)
        parts = {"size": order.size * size, "estimate": order.estimate * estimate}
        if order.in_class:
            chosen = self._policy.scoring.job_class
            members = chosen.members(cores, cpu, jobs.user, jobs.account, jobs.name)
            parts["in_class"] = order.in_class * members
        return parts

    def _slurms(self, order: Multifactor, jobs: Traits) -> dict[str, Floats]:
        factors = {name: each.factor for name, each in self._cluster.partitions.items()}
        parts = {
            "job_size": order.job_size * self._job_size(order, jobs),
            "partition": order.partition * _of_the_highest(factors, jobs.partition),
            "qos": order.qos * _of_the_highest(self._policy.accounts.qos_priorities, jobs.qos),
        }
        for name, weight in order.resources.items():
            if name in jobs.totals and self._totals.get(name):
                wholes = [self._in_partition(name, each) for each in jobs.partition.values]
                whole = np.array(wholes, dtype=np.float64)[jobs.partition.codes]
                parts[f"share of {name}"] = weight * jobs.totals[name] / whole
        return parts

    def _sum_in_partition(self, resource: str, partition: str) -> float:
        """What Slurm divides a job's request by. With none of it there, the share is nothing."""
        cluster = self._cluster
        if partition not in cluster.partitions:
            return self._totals[resource]
        nodes = (cluster.nodes[cluster.index[n]] for n in cluster.partitions[partition].nodes)
        return sum(node.capacity[resource] for node in nodes) or math.inf

    def _job_size(self, order: Multifactor, jobs: Traits) -> Floats:
        """Slurm takes the mean of a job's shares of the cores and of the nodes."""
        nodes = len(self._cluster.nodes)
        of_cores = jobs.totals[CPU] / self._totals[CPU]
        of_nodes = np.ceil(np.round(of_cores * nodes, 9)) / nodes if nodes > 1 else of_cores
        if order.relative_to_time:
            size = of_nodes / np.maximum(jobs.estimate / MINUTE, 1.0)
        else:
            size = (of_cores + of_nodes) / 2
        return np.clip(1 - size if order.favor_small else size, 0.0, 1.0)


def _of_the_highest(values: Mapping[str, int], names: Labels) -> Floats:
    highest = max(values.values(), default=0) or 1
    return np.array([values.get(name, 0) / highest for name in names.values])[names.codes]
