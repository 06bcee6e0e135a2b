"""What the placed services leave to other work: which could never fit, and the room."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from moorage.api.ring_planning import problem_of
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.schedule import Objective
from moorage.model.wording import some
from moorage.model.work import Service, Step, Work, Workflow
from moorage.model.workload import Workload
from moorage.placement.problem import Placement
from moorage.ring.problem import Problem as RingProblem
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.planned.forecast import confined
from moorage.scheduler.precedence import before_all_jobs
from moorage.scheduler.verdicts import beyond_limits
from moorage.workflow.obstacles import obstacles
from moorage.workflow.problem import Problem


@dataclass(frozen=True)
class Rehearsal:
    misfits: Mapping[str, str]
    problem: Problem | None
    """Of the workflows that can be planned, if any can."""
    notes: tuple[str, ...]
    rings: Sequence[RingProblem] = ()


def rehearse(
    workload: Workload,
    cluster: Cluster,
    placement: Placement,
    closed: frozenset[int],
    objective: Objective,
) -> Rehearsal:
    """Try them beside the services that would be there before the first job."""
    if not (workload.jobs or workload.workflows or workload.rings):
        return Rehearsal({}, None, ())
    allocator = Allocator(cluster, workload.policy, workload.constraints)
    allocator.set_down(closed)
    first = [s for s in before_all_jobs(workload.services) if s.name in placement]
    allocator.adopt(first, placement)
    free = allocator.services.free.copy()
    free[sorted(closed), 0] = -1
    problem = Problem(
        [confined(each, allocator) for each in workload.workflows], cluster, free, objective
    )
    refused = {w.name: why for w in workload.workflows if (why := _refusal(w, workload.policy))}
    stopped = obstacles(problem, refused)
    plannable = [workflow for workflow in problem.workflows if workflow.name not in stopped]
    rings = {ring.name: problem_of(ring, allocator) for ring in workload.rings}
    return Rehearsal(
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
    doubtful: list[tuple[str, Step, Work]] = [(job.name, job.step, job) for job in workload.jobs]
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
