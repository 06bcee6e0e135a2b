"""Rings beside what the services hold."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter

from moorage.model.constraint import Tags
from moorage.model.plan import Plan
from moorage.model.ring import Ring, RingPlan
from moorage.model.wording import duration
from moorage.ring.problem import Problem
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.quotas import quotas_for
from moorage.scheduler.verdicts import beyond_limits
from moorage.search.budget import Budget


def problem_of(ring: Ring, allocator: Allocator) -> Problem | str:
    """The nodes that could take a member and how many the policy allows, or why there are none."""
    step, cluster = ring.step, allocator.cluster
    if not allocator.can_hold(step):
        return allocator.why_never(step)
    if why := allocator.refusal(step, ring):
        return why
    named = (name for name in cluster.index if step.nodes is None or name in step.nodes)
    nodes = [name for name in named if allocator.can_hold(replace(step, nodes=frozenset([name])))]
    nodes = _within_quotas(nodes, step.tags, allocator)

    def too_many(count: int) -> bool:
        return beyond_limits(replace(step, count=count), ring, allocator.policy) is not None

    most = bisect_left(range(1, len(nodes) + 1), True, key=too_many)
    return Problem(ring, cluster, nodes, most)


def _within_quotas(names: list[str], tags: Tags, allocator: Allocator) -> list[str]:
    """Where the services let a set of nodes take only so many with these tags, its fastest."""
    cluster = allocator.cluster
    quotas = quotas_for([tags], allocator.services, allocator.everything)
    room, kept = [quota.room for quota in quotas], set[str]()
    counting: dict[int, list[int]] = defaultdict(list)
    for at, quota in enumerate(quotas):
        for node in quota.nodes:
            counting[node].append(at)
    for node in sorted(
        map(cluster.index.__getitem__, names), key=lambda n: -cluster.nodes[n].speed
    ):
        if all(room[at] > 0 for at in counting[node]):
            kept.add(cluster.nodes[node].name)
            for at in counting[node]:
                room[at] -= 1
    return [name for name in names if name in kept]


def with_rings(plan: Plan, problems: Sequence[Problem], planner: str, budget: Budget) -> Plan:
    """Each has an equal part of the time that those before it have left."""
    from moorage.ring.planners import plan_ring

    began, rings = perf_counter(), dict[str, RingPlan]()
    for problem in problems:
        seconds = (budget.seconds - (perf_counter() - began)) / (len(problems) - len(rings))
        rings[problem.ring.name] = plan_ring(problem, planner, replace(budget, seconds=seconds))
    timings = replace(plan.timings, solve=plan.timings.solve + perf_counter() - began)
    planned = replace(plan, rings=rings, timings=timings)
    notes = (*plan.notes, *premises(planned, problems), *_overruns(planned, problems))
    return replace(planned, notes=notes)


def premises(plan: Plan, problems: Sequence[Problem]) -> Iterator[str]:
    """What the rings' plans rest on, and so a simulation of them too."""
    if len(problems) > 1 or plan.workflows:
        yield "Each ring is planned as if only the services ran beside it."
    for problem in problems:
        ring, own = problem.ring, plan.rings[problem.ring.name]
        if ring.exchange and plan.cluster.network is None and len(own.nodes) > 1:
            yield f"{ring.name} sends at no cost, as no network is given."
        if problem.most == len(own.nodes) < len(problem.nodes):
            yield f"{ring.name} has as many members as the policy's limits allow."


def _overruns(plan: Plan, problems: Sequence[Problem]) -> Iterator[str]:
    for problem in problems:
        ring, own = problem.ring, plan.rings[problem.ring.name]
        if (limit := ring.step.time_limit) is not None and own.makespan > limit:
            needs = f"{ring.name} needs {duration(own.makespan)}"
            yield f"{needs}, and would be stopped at its time limit of {duration(limit)}."
