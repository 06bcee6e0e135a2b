"""What a workload must have for each use, and what stands in for what it leaves out.

All that has a command or an image: jobs, tasks and the containers of services.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from moorage.model.cluster import Cluster, Node
from moorage.model.errors import Diagnostic, InputError, Origin
from moorage.model.resources import UNLIMITED, Resources
from moorage.model.work import Container, TaskSpec
from moorage.model.workload import Workload
from moorage.scheduler.dependencies import before_all_jobs

POOL = "pool"


def cluster_of(workload: Workload) -> Cluster:
    """The nodes that were given, or else the log's one node, or else this machine."""
    if workload.cluster is not None:
        return workload.cluster
    if workload.log is None:
        from moorage.local.machine import this_machine

        return this_machine()
    if not (workload.log.cluster_cpu or len(workload.log)):
        left_out = ", ".join(workload.dropped) or "it has no rows"
        remedy = (
            "Export a longer period. Without -a and -S, sacct gives only your own jobs of today."
        )
        if workload.dropped.keys() - {"never started", "still waiting", "still running"}:
            remedy = "Mend its rows, or export it again."
        raise InputError.of(f"The log holds no job that ran: {left_out}.", remedy)
    if not workload.log.cluster_cpu:
        raise InputError.of(
            "The log does not say how large its machine was.",
            "Give the size with --nodes, as in --nodes 64x32.",
        )
    return Cluster((Node(POOL, Resources(workload.log.cluster_cpu, UNLIMITED)),))


def refuse(complaints: Iterable[Diagnostic]) -> None:
    if found := list(complaints):
        raise InputError(found)


def late_though_running(workload: Workload) -> Iterator[Diagnostic]:
    """Jobs could take the seats of such a service before it came to claim them."""
    first = {service.name for service in before_all_jobs(workload.services)}
    for service in workload.services:
        if service.runs_today and service.name not in first:
            cause = (
                f'service "{service.name}" has running_on, but waits for a job or a submit time.'
            )
            yield Diagnostic(service.origin, cause, "Leave out one or the other.")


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


def steps_of(workload: Workload) -> Iterator[tuple[str, TaskSpec, Origin | None]]:
    """Every job and task, with what to call it in a message."""
    for job in workload.jobs:
        yield f'job "{job.name}"', job.step, job.origin
    for workflow in workload.workflows:
        for task in workflow.tasks:
            yield f'workflow "{workflow.name}", task "{task.name}"', task.step, task.origin


def with_steps(workload: Workload, change: Callable[[TaskSpec], TaskSpec]) -> Workload:
    jobs = (replace(job, step=change(job.step)) for job in workload.jobs)
    workflows = (
        replace(flow, tasks=tuple(replace(task, step=change(task.step)) for task in flow.tasks))
        for flow in workload.workflows
    )
    return replace(workload, jobs=tuple(jobs), workflows=tuple(workflows))


def runnables_of(workload: Workload) -> Iterator[tuple[str, TaskSpec | Container, Origin | None]]:
    """Each with what to call it in a message."""
    for service in workload.services:
        for each in service.containers:
            yield f'service "{service.name}", container "{each.name}"', each, each.origin
    yield from steps_of(workload)
    for ring in workload.rings:
        yield f'ring "{ring.name}"', ring.step, ring.origin


def missing_commands(workload: Workload) -> Iterator[Diagnostic]:
    remedy = "Give it one, or try the workload with `moorage simulate`."
    for what, runnable, origin in runnables_of(workload):
        if runnable.process is None:
            yield Diagnostic(origin, f"{what} has no command to run.", remedy)


def stray_images(workload: Workload) -> Iterator[Diagnostic]:
    """For an engine that would run the command outside its image."""
    for what, runnable, origin in runnables_of(workload):
        if runnable.process and runnable.process.image:
            remedy = "Leave it out, or use `moorage run --on kubernetes`."
            yield Diagnostic(origin, f"{what} has an image, which this engine cannot run.", remedy)
