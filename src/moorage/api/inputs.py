"""What a workload must have for each use, and what stands in for what it leaves out."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from moorage.formats.choices import check_name
from moorage.model.cluster import Cluster, Node
from moorage.model.errors import Complaint, InputError, Origin
from moorage.model.resources import UNLIMITED, Resources
from moorage.model.schedule import Objective
from moorage.model.work import Step
from moorage.model.workload import Workload
from moorage.placement.placers import BASELINES, PLACERS
from moorage.scheduler.precedence import before_all_jobs
from moorage.search.budget import Budget

POOL = "pool"


def cluster_of(workload: Workload) -> Cluster:
    """The nodes that were given, or else the log's one node, or else this machine."""
    if workload.cluster is not None:
        return workload.cluster
    if workload.log is None:
        from moorage.engines.local.machine import this_machine

        return this_machine()
    if not (workload.log.cluster_cpu or len(workload.log)):
        left_out = ", ".join(workload.dropped) or "it has no rows"
        raise InputError.of(
            f"The log holds no job that ran: {left_out}.",
            "Export a longer period. Without -a and -S, sacct gives only your own jobs of today.",
        )
    if not workload.log.cluster_cpu:
        raise InputError.of(
            "The log does not say how large its machine was.",
            "Give the size with --nodes, as in --nodes 64x32.",
        )
    return Cluster((Node(POOL, Resources(workload.log.cluster_cpu, UNLIMITED)),))


def budget_of(search_time: float, steps: int | None, seed: int) -> Budget:
    if not 0 < search_time < math.inf:
        raise InputError.of(f"The search time is {search_time}.", "Give a time above 0.")
    if steps is not None and steps < 0:
        raise InputError.of(f"The number of steps is {steps}.", "Give 0 or more.")
    return Budget(search_time, steps, seed)


def check_placer(name: str, *, real: bool = False) -> None:
    check_name("placer", name, PLACERS)
    if real and name in BASELINES:
        raise InputError.of(
            f"{name} is a baseline, which may break hard constraints, so nothing is run by it.",
            "Compare it with others in `moorage plan` or `moorage simulate`.",
        )


def check_planner(name: str) -> None:
    # Work without workflows does not pay for importing the planners.
    if name != "search":
        from moorage.workflow.planners import PLANNERS

        check_name("planner", name, PLANNERS)


def planners_of(name: str) -> tuple[str, str]:
    """That of workflows and that of rings. The name of one leaves the other its search."""
    if name == "search":
        return name, name
    from moorage.ring.planners import PLANNERS as OF_RINGS
    from moorage.workflow.planners import PLANNERS as OF_WORKFLOWS

    check_name("planner", name, dict.fromkeys([*OF_WORKFLOWS, *OF_RINGS]))
    return ("search", name) if name in OF_RINGS else (name, "search")


def objective_of(name: str) -> Objective:
    check_name("objective", name, list(Objective))
    return Objective(name)


def steps_of(workload: Workload) -> Iterator[tuple[str, Step, Origin | None]]:
    """Every job and task, with what to call it in a message."""
    for job in workload.jobs:
        yield f'job "{job.name}"', job.step, job.origin
    for workflow in workload.workflows:
        for task in workflow.tasks:
            yield f'workflow "{workflow.name}", task "{task.name}"', task.step, task.origin


def with_steps(workload: Workload, change: Callable[[Step], Step]) -> Workload:
    jobs = (replace(job, step=change(job.step)) for job in workload.jobs)
    workflows = (
        replace(flow, tasks=tuple(replace(task, step=change(task.step)) for task in flow.tasks))
        for flow in workload.workflows
    )
    return replace(workload, jobs=tuple(jobs), workflows=tuple(workflows))


def refuse(complaints: Iterable[Complaint]) -> None:
    if found := list(complaints):
        raise InputError(found)


def late_though_running(workload: Workload) -> Iterator[Complaint]:
    """Jobs could take the seats of such a service before it came to claim them."""
    first = {service.name for service in before_all_jobs(workload.services)}
    for service in workload.services:
        if service.runs_today and service.name not in first:
            cause = (
                f'service "{service.name}" has running_on, but waits for a job or a submit time.'
            )
            yield Complaint(service.origin, cause, "Leave out one or the other.")


def refuse_log(workload: Workload, verb: str) -> None:
    if workload.log is not None:
        raise InputError.of(
            f"A job log or a history has nothing to {verb}.",
            "Play it again with `moorage simulate`, or judge it with `moorage score`.",
        )


def refuse_outages(workload: Workload) -> None:
    if workload.outages or workload.slowdowns:
        what = "Outages" if workload.outages else "Slowdowns"
        remedy = "Keep them in a file of their own, for `moorage simulate`."
        raise InputError.of(f"{what} can only be simulated.", remedy)


def refuse_empty(workload: Workload, verb: str) -> None:
    if workload.pods:
        raise InputError.of(
            f"Objects of Kubernetes are not something to {verb}.",
            "Ask about them with `moorage plan`, or hand them to `kubectl apply`.",
        )
    if not workload.work and workload.log is None:
        raise InputError.of(
            f"There is nothing to {verb}.", "Add a file with services, jobs, workflows or rings."
        )
