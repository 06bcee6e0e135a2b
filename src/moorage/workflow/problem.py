"""What a planner is asked, and what a task costs where."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.model.cluster import Cluster, Node
from moorage.model.history import Ints
from moorage.model.resources import Resources
from moorage.model.schedule import Objective, Slot
from moorage.model.work import Task, Workflow


class Hold(NamedTuple):
    """Other work, which has a part of a node's free capacity for a while."""

    node: str
    request: Resources
    until: float


@dataclass(frozen=True)
class Problem:
    """Each workflow is released at its `submit`, and waits for those here that it comes `after`."""

    workflows: Sequence[Workflow]
    cluster: Cluster
    free: Ints | None = None
    """For each node, what tasks may use of each of `cluster.resources`; by default all of it.
    A node with less than no cores takes no task."""
    objective: Objective = Objective.MAKESPAN
    now: float = 0.0
    """Nothing new starts earlier."""
    begun: Mapping[str, Mapping[str, Slot]] = field(default_factory=dict)
    """By workflow, the tasks that have ended or run, the latter with the end that is expected."""
    holds: Sequence[Hold] = ()
    earlier: Mapping[str, Mapping[str, Slot]] = field(default_factory=dict)
    """By workflow, what an earlier plan said of some tasks. The search starts from that too."""


def seconds_on(task: Task, node: Node) -> float:
    """How long the task takes there: for ever, if nothing says."""
    if node.name in task.runtime_on:
        return task.runtime_on[node.name]
    return math.inf if task.step.runtime is None else task.step.runtime / node.speed
