"""A long stream of one workflow: what a simulation reaches, and what nothing can beat."""

import math
from dataclasses import replace

from moorage.model.cluster import Cluster, Node
from moorage.model.errors import InputError
from moorage.model.plan import Stream
from moorage.model.resources import Resources
from moorage.model.work import Workflow
from moorage.model.workload import Workload
from moorage.search.budget import DEFAULT_STEPS, Budget
from moorage.workflow.problem import Problem

_MOST_TASKS = 1_000_000
"""Over all copies."""


def check(workload: Workload, count: int) -> None:
    if len(workload.workflows) != 1:
        cause = f"A stream is of one workflow, and the files have {len(workload.workflows):,}."
        raise InputError.of(cause, "Give just the one that is repeated.")
    most = _MOST_TASKS // len(workload.workflows[0].tasks)
    if not 1 <= count <= most:
        remedy = f"Give from 1 to {most:,}: a stream has at most {_MOST_TASKS:,} tasks."
        raise InputError.of(f"The number of copies is {count:,}.", remedy)


def measure(problem: Problem, count: int, planner: str, budget: Budget) -> Stream:
    """Both in the room that the services leave, with no other work."""
    from moorage.api.simulating import simulate
    from moorage.workflow.throughput import throughput_bound

    (workflow,) = problem.workflows
    cluster, alone = _what_is_left(problem, replace(workflow, submit=0.0, after=()))
    copies = tuple(replace(alone, name=f"{workflow.name}-{n}") for n in range(1, count + 1))
    steps = DEFAULT_STEPS if budget.steps is None else budget.steps
    stream = Workload(cluster=cluster, workflows=copies)
    took = float(simulate(stream, planner=planner, steps=steps, seed=budget.seed).history.end.max())
    bound = throughput_bound(workflow, problem.cluster, problem.free, budget)
    return Stream(count, count / took if took else None, bound if bound < math.inf else None)


def _what_is_left(problem: Problem, workflow: Workflow) -> tuple[Cluster, Workflow]:
    """A closed node stays in the cluster, as routes may lead through it, but is barred to tasks."""
    cluster = problem.cluster
    assert problem.free is not None
    rooms = list(zip(cluster.nodes, problem.free.tolist(), strict=True))
    nodes = tuple(_shrunk(node, free, cluster) for node, free in rooms)
    usable = frozenset(node.name for node, free in rooms if free[0] >= 0)
    if len(usable) < len(nodes):
        tasks = (
            replace(task, step=replace(task.step, nodes=usable & (task.step.nodes or usable)))
            for task in workflow.tasks
        )
        workflow = replace(workflow, tasks=tuple(tasks))
    return replace(cluster, nodes=nodes), workflow


def _shrunk(node: Node, free: list[int], cluster: Cluster) -> Node:
    cpu, memory, *further = (max(0, amount) for amount in free)
    others = tuple(each for each in zip(cluster.resources[2:], further, strict=True) if each[1])
    return replace(node, capacity=Resources(cpu, memory, others))
