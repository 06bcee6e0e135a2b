"""What the placed services leave to other work: which could never fit, and the room.

Rings beside what the services hold.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from moorage.model.cluster import Cluster
from moorage.model.constraint import Tags
from moorage.model.plan import Plan
from moorage.model.policy import Policy
from moorage.model.ring import Ring, RingPlan
from moorage.model.schedule import Objective
from moorage.model.wording import duration, some
from moorage.model.work import Service, TaskSpec, Work, Workflow
from moorage.model.workload import Workload
from moorage.placement.problem import Placement
from moorage.ring.topology import RingProblem
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.constrained_jobs import quotas_for
from moorage.scheduler.dependencies import before_all_jobs
from moorage.scheduler.reasons import beyond_limits
from moorage.scheduler.workflows.forecast import confined
from moorage.search.budget import Budget
from moorage.workflow.planners import obstacles
from moorage.workflow.problem import WorkflowProblem


def problem_of(ring: Ring, allocator: Allocator) -> RingProblem | str:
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
    return RingProblem(ring, cluster, nodes, most)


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


def with_rings(plan: Plan, problems: Sequence[RingProblem], planner: str, budget: Budget) -> Plan:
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


def premises(plan: Plan, problems: Sequence[RingProblem]) -> Iterator[str]:
    """What the rings' plans rest on, and so a simulation of them too."""
    if len(problems) > 1 or plan.workflows:
        yield "Each ring is planned as if only the services ran beside it."
    for problem in problems:
        ring, own = problem.ring, plan.rings[problem.ring.name]
        if ring.exchange and plan.cluster.network is None and len(own.nodes) > 1:
            yield f"{ring.name} sends at no cost, as no network is given."
        if problem.most == len(own.nodes) < len(problem.nodes):
            yield f"{ring.name} has as many members as the policy's limits allow."


def _overruns(plan: Plan, problems: Sequence[RingProblem]) -> Iterator[str]:
    for problem in problems:
        ring, own = problem.ring, plan.rings[problem.ring.name]
        if (limit := ring.step.time_limit) is not None and own.makespan > limit:
            needs = f"{ring.name} needs {duration(own.makespan)}"
            yield f"{needs}, and would be stopped at its time limit of {duration(limit)}."


@dataclass(frozen=True)
class FeasibilityCheck:
    misfits: Mapping[str, str]
    problem: WorkflowProblem | None
    """Of the workflows that can be planned, if any can."""
    notes: tuple[str, ...]
    rings: Sequence[RingProblem] = ()


def rehearse(
    workload: Workload,
    cluster: Cluster,
    placement: Placement,
    closed: frozenset[int],
    objective: Objective,
) -> FeasibilityCheck:
    """Try them beside the services that would be there before the first job."""
    if not (workload.jobs or workload.workflows or workload.rings):
        return FeasibilityCheck({}, None, ())
    allocator = Allocator(cluster, workload.policy, workload.constraints)
    allocator.set_down(closed)
    first = [s for s in before_all_jobs(workload.services) if s.name in placement]
    allocator.adopt(first, placement)
    free = allocator.services.free.copy()
    workflows = [confined(each, allocator) for each in workload.workflows]
    problem = WorkflowProblem(workflows, cluster, free, objective, closed=closed)
    refused = {w.name: why for w in workload.workflows if (why := _refusal(w, workload.policy))}
    stopped = obstacles(problem, refused)
    plannable = [workflow for workflow in problem.workflows if workflow.name not in stopped]
    rings = {ring.name: problem_of(ring, allocator) for ring in workload.rings}
    return FeasibilityCheck(
        dict(_misfits(workload, stopped, allocator))
        | {name: why for name, why in rings.items() if isinstance(why, str)},
        replace(problem, workflows=plannable) if plannable else None,
        (
            *(f"{name} is not planned: {why}." for name, why in stopped.items()),
            *_unplanned_waits(plannable, first),
            *(workload.assumptions if plannable else ()),
        ),
        [each for each in rings.values() if isinstance(each, RingProblem)],
    )


def _refusal(workflow: Workflow, policy: Policy) -> str | None:
    barred = (task for task in workflow.tasks if beyond_limits(task.step, workflow, policy))
    return next((f"its task {task.name} is beyond a limit" for task in barred), None)


def _misfits(
    workload: Workload, stopped: Mapping[str, str], allocator: Allocator
) -> Iterator[tuple[str, str]]:
    doubtful: list[tuple[str, TaskSpec, Work]] = [
        (job.name, job.step, job) for job in workload.jobs
    ]
    for flow in workload.workflows:
        if flow.name in stopped:
            doubtful += [(f"{flow.name}/{task.name}", task.step, flow) for task in flow.tasks]
    for name, step, work in doubtful:
        if not allocator.can_hold(step):
            yield name, allocator.why_never(step)
        elif why := allocator.refusal(step, work):
            yield name, why


def _unplanned_waits(workflows: Sequence[Workflow], services: Sequence[Service]) -> Iterator[str]:
    known = {work.name for work in (*services, *workflows)}
    for workflow in workflows:
        if awaited := [name for name in workflow.after if name not in known]:
            yield f"{workflow.name} is planned as if it did not wait for {some(awaited)}."
