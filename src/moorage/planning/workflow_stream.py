"""A long stream of one workflow: the throughput that a simulation reaches, and its bound."""

import math
from collections.abc import Callable
from dataclasses import replace

from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.plan import Stream
from moorage.model.work import Workflow
from moorage.model.workload import Workload
from moorage.placement.problem import resources_of
from moorage.search.budget import Budget
from moorage.workflow.problem import WorkflowProblem

_MOST_TASKS = 1_000_000
"""The most tasks in all copies together."""


def check_stream(workload: Workload, count: int) -> None:
    if len(workload.workflows) != 1:
        cause = f"A stream is of one workflow, and the files have {len(workload.workflows):,}."
        raise InputError.of(cause, "Give just the one that is repeated.")
    most = _MOST_TASKS // len(workload.workflows[0].tasks)
    if not 1 <= count <= most:
        remedy = f"Give from 1 to {most:,}: a stream has at most {_MOST_TASKS:,} tasks."
        raise InputError.of(f"The number of copies is {count:,}.", remedy)


def measure_stream(
    problem: WorkflowProblem, count: int, makespan_of: Callable[[Workload], float], budget: Budget
) -> Stream:
    """Simulate and bound the stream in the room that the services leave, with no other work."""
    from moorage.workflow.throughput import throughput_bound

    (workflow,) = problem.workflows
    cluster, alone = _what_is_left(problem, replace(workflow, submit=0.0, after=()))
    copies = tuple(replace(alone, name=f"{workflow.name}-{n}") for n in range(1, count + 1))
    took = makespan_of(Workload(cluster=cluster, workflows=copies))
    bound = throughput_bound(workflow, problem.cluster, problem.free, budget, problem.closed)
    return Stream(count, count / took if took else None, bound if bound < math.inf else None)


def _what_is_left(problem: WorkflowProblem, workflow: Workflow) -> tuple[Cluster, Workflow]:
    """Shrink the nodes to their free room, and keep the tasks off the closed ones.

    A closed node stays in the cluster, as routes may lead through it.
    """
    cluster = problem.cluster
    assert problem.free is not None
    rooms = list(zip(cluster.nodes, problem.free.tolist(), strict=True))
    nodes = tuple(
        replace(node, capacity=resources_of(zip(cluster.resources, free, strict=True)))
        for node, free in rooms
    )
    closed = {cluster.nodes[node].name for node in problem.closed}
    usable = frozenset(node.name for node, free in rooms if free[0] >= 0) - closed
    if len(usable) < len(nodes):
        tasks = (
            replace(task, step=replace(task.step, nodes=usable & (task.step.nodes or usable)))
            for task in workflow.tasks
        )
        workflow = replace(workflow, tasks=tuple(tasks))
    return replace(cluster, nodes=nodes), workflow
