"""The planners by name, and the one way to call them."""

import math
import threading
from dataclasses import replace
from time import perf_counter

from moorage.model.collector import collector_paused
from moorage.model.errors import Complaint, InputError
from moorage.model.schedule import Schedule
from moorage.model.work import Workflow
from moorage.search.budget import Budget, Meter
from moorage.workflow.bounds import Bounds
from moorage.workflow.checker import faults_of
from moorage.workflow.decoding import decode
from moorage.workflow.encoding import Encoding, encode
from moorage.workflow.goal import Goal
from moorage.workflow.obstacles import obstacles
from moorage.workflow.problem import Problem
from moorage.workflow.searching import Search
from moorage.workflow.starts import CLASSICS

PLANNERS = ("search", *CLASSICS)


def plan_workflows(
    problem: Problem,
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
                Complaint(flow.origin, f'The workflow "{flow.name}" cannot be planned: {why}.')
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


def _with_obstacles(problem: Problem) -> list[tuple[Workflow, str]]:
    found = obstacles(problem)
    return [(flow, found[flow.name]) for flow in problem.workflows if flow.name in found]
