"""The planners by name, and the one way to call them.

Why a workflow cannot be planned.
"""

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from time import perf_counter

import numpy as np

from moorage.model.errors import Diagnostic, InputError
from moorage.model.garbage_collection import collector_paused
from moorage.model.schedule import Schedule
from moorage.model.work import Task, Workflow
from moorage.search.budget import Budget, Meter
from moorage.workflow.bounds import Bounds
from moorage.workflow.checker import faults_of
from moorage.workflow.decoding import decode
from moorage.workflow.encoding import Encoding, Goal, encode
from moorage.workflow.problem import WorkflowProblem, costs_of
from moorage.workflow.search import CLASSICS, Search


def obstacles(problem: WorkflowProblem, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """By workflow, for those that have one. The `known` ones also stop what comes after them."""
    found = {flow.name: why for flow in problem.workflows if (why := _own(flow, problem))}
    found = {**(known or {}), **found}
    after = {flow.name: flow.after for flow in problem.workflows}
    for name in TopologicalSorter(after).static_order():
        for awaited in after.get(name, ()):
            if awaited in found:
                found.setdefault(name, f"it comes after {awaited}, which is not planned")
    return found


def _own(flow: Workflow, problem: WorkflowProblem) -> str | None:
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


def _homeless(tasks: list[Task], problem: WorkflowProblem) -> list[Task]:
    if not tasks:
        return []
    least = costs_of(tasks, problem).least
    return [tasks[at] for at in np.flatnonzero(least == math.inf)]


PLANNERS = ("search", *CLASSICS)


def plan_workflows(
    problem: WorkflowProblem,
    planner: str = "search",
    budget: Budget | None = None,
    stop: threading.Event | None = None,
) -> Schedule:
    """The times are what the planner's nodes and order give on the cluster's own network."""
    meter = Meter(budget := budget or Budget(), stop)
    if not problem.workflows:
        return Schedule({}, problem.objective, 0.0, 0.0)
    with collector_paused():
        encoding = encode(problem)
        if encoding.columns.costs.least.max() == math.inf:
            raise InputError(
                Diagnostic(flow.origin, f'The workflow "{flow.name}" cannot be planned: {why}.')
                for flow, why in _with_obstacles(problem)
            )
        if planner != "search":
            return _classic(encoding, planner)
        return _searched(encoding, meter, budget.seed)


def _classic(encoding: Encoding, planner: str) -> Schedule:
    began = perf_counter()
    draft = CLASSICS[planner](encoding)
    seconds = perf_counter() - began
    return replace(decode(encoding, draft, Goal.of(encoding), Bounds(encoding)), seconds=seconds)


def _searched(encoding: Encoding, meter: Meter, seed: int) -> Schedule:
    """It stops at the bound, so that is part of its work."""
    began = perf_counter()
    goal, bounds = Goal.of(encoding), Bounds(encoding)
    draft = Search(encoding, goal, bounds.value(goal), meter, seed).run()
    seconds = perf_counter() - began
    schedule = replace(decode(encoding, draft, goal, bounds), seconds=seconds)
    faults = list(faults_of(encoding.problem, schedule))
    assert not faults, f"the search made an illegal plan: {faults[0]}"
    return schedule


def _with_obstacles(problem: WorkflowProblem) -> list[tuple[Workflow, str]]:
    found = obstacles(problem)
    return [(flow, found[flow.name]) for flow in problem.workflows if flow.name in found]
