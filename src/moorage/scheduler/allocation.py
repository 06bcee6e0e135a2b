"""A job as the allocator knows it, and what it holds while it runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

from moorage.cluster.ledger import Allocation
from moorage.model.cluster import Cluster
from moorage.model.work import TaskSpec, Work
from moorage.scheduler.constrained_jobs import holding_of
from moorage.scheduler.reasons import lost_scope


class QueuedJob(Protocol):
    name: str
    step: TaskSpec

    @property
    def work(self) -> Work: ...


@dataclass(slots=True, eq=False)
class JobAllocation:
    step: TaskSpec
    holding: Allocation
    start: float
    due: float
    """When it will have ended at the latest."""

    @classmethod
    def of(cls, name: str, step: TaskSpec, shares: Mapping[int, int], start: float) -> Self:
        due = math.inf if step.time_limit is None else start + step.time_limit
        return cls(step, holding_of(name, step, shares), start, due)


def within(step: TaskSpec, cluster: Cluster) -> TaskSpec:
    """Without the resources and scopes that the cluster has lost since the step was started."""
    others = tuple(each for each in step.request.others if each[0] in cluster.resources)
    constraints = () if lost_scope(step, cluster) else step.constraints
    return replace(step, request=replace(step.request, others=others), constraints=constraints)
