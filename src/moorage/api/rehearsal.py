"""What `plan` says of jobs and workflows: which could never fit, and how long each would take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from moorage.engines.loop import Loop
from moorage.engines.simulated import SimulatedEngine
from moorage.engines.solvers import instant_solver
from moorage.ledger import Ledger
from moorage.model.cluster import Cluster
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.model.work import Step, Workflow
from moorage.model.workload import Workload
from moorage.placement.problem import Placement
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.precedence import before_all_jobs
from moorage.scheduler.scheduler import Scheduler
from moorage.search.budget import Budget


@dataclass(frozen=True)
class Rehearsal:
    misfits: Mapping[str, str]
    workflows: Mapping[str, WorkflowPlan]
    notes: tuple[str, ...]


def rehearse(
    workload: Workload, cluster: Cluster, placement: Placement, closed: frozenset[int]
) -> Rehearsal:
    """Try them beside the services that would be there before the first job."""
    if not (workload.jobs or workload.workflows):
        return Rehearsal({}, {}, ())
    allocator = Allocator(cluster, workload.policy, workload.constraints)
    allocator.set_down(closed)
    allocator.adopt(
        [s for s in before_all_jobs(workload.services) if s.name in placement], placement
    )
    misfits = {n: allocator.why_never(s) for n, s in _steps(workload) if not allocator.can_hold(s)}
    slowest = min(node.speed for node in cluster.nodes)
    obstacles = {flow.name: _obstacle(flow, misfits, slowest) for flow in workload.workflows}
    return Rehearsal(
        misfits,
        {w.name: _play(w, allocator) for w in workload.workflows if not obstacles[w.name]},
        tuple(f"{name} is not planned: {why}." for name, why in obstacles.items() if why),
    )


def _steps(workload: Workload) -> Iterator[tuple[str, Step]]:
    yield from ((job.name, job.step) for job in workload.jobs)
    for workflow in workload.workflows:
        yield from ((f"{workflow.name}/{task.name}", task.step) for task in workflow.tasks)


def _obstacle(workflow: Workflow, misfits: dict[str, str], slowest: float) -> str | None:
    for task in workflow.tasks:
        if f"{workflow.name}/{task.name}" in misfits:
            return f"its task {task.name} cannot fit"
        if task.step.runtime is None:
            return f"its task {task.name} has no runtime"
        if round(task.step.runtime / slowest, 9) > (task.step.time_limit or math.inf):
            return f"its task {task.name} could overrun its time limit"
    return None


def _play(workflow: Workflow, allocator: Allocator) -> WorkflowPlan:
    """Play the workflow alone beside the services."""
    engine = SimulatedEngine(allocator.cluster)
    loop = Loop(Scheduler(allocator), engine, instant_solver(engine, Budget()))
    slots = {}
    for record in loop.play([replace(workflow, after=(), submit=0.0)]):
        assert record.start is not None
        assert record.end is not None
        name = record.attempt.name.removeprefix(f"{workflow.name}/")
        slots[name] = Slot(record.attempt.shares[0][0], record.start, record.end)
    ordered = {task.name: slots[task.name] for task in workflow.tasks}
    return WorkflowPlan(engine.now(), _bound(workflow, allocator.services), ordered)


def _bound(workflow: Workflow, services: Ledger) -> float:
    """The critical path on the fastest node, or all the work spread over all free cores."""
    speeds = [node.speed for node in services.cluster.nodes]
    runtimes = {task.name: task.step.runtime or 0.0 for task in workflow.tasks}
    path = max(workflow.remaining_paths(runtimes).values()) / max(speeds)
    work = sum(runtimes[task.name] * task.step.request.cpu for task in workflow.tasks)
    pace = float(services.free[:, 0].clip(min=0) @ speeds)
    return max(path, work / pace if work else 0.0)
