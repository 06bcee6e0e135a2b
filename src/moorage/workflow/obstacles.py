"""Why a workflow cannot be planned."""

import math
from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from moorage.model.work import Task, Workflow
from moorage.workflow.costs import costs_of
from moorage.workflow.problem import Problem


def obstacles(problem: Problem, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """By workflow, for those that have one. The `known` ones also stop what comes after them."""
    found = {flow.name: why for flow in problem.workflows if (why := _own(flow, problem))}
    found = {**(known or {}), **found}
    after = {flow.name: flow.after for flow in problem.workflows}
    for name in TopologicalSorter(after).static_order():
        for awaited in after.get(name, ()):
            if awaited in found:
                found.setdefault(name, f"it comes after {awaited}, which is not planned")
    return found


def _own(flow: Workflow, problem: Problem) -> str | None:
    begun = problem.begun.get(flow.name, {})
    tasks = [task for task in flow.tasks if task.name not in begun]
    if not (homeless := _homeless(tasks, problem)):
        return None
    task = homeless[0]
    if task.step.runtime is None and not task.runtime_on:
        return f"its task {task.name} has no runtime, and no history gives one"
    if _homeless([replace(task, step=replace(task.step, time_limit=None))], problem):
        return f"its task {task.name} cannot fit"
    return f"its task {task.name} would overrun its time limit"


def _homeless(tasks: list[Task], problem: Problem) -> list[Task]:
    if not tasks:
        return []
    least = costs_of(tasks, problem.cluster, problem.free).least
    return [tasks[at] for at in np.flatnonzero(least == math.inf)]
