"""All that has a command or an image: jobs, tasks and the containers of services."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from moorage.model.errors import Complaint, Origin
from moorage.model.work import Container, Step
from moorage.model.workload import Workload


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


def runnables_of(workload: Workload) -> Iterator[tuple[str, Step | Container, Origin | None]]:
    """Each with what to call it in a message."""
    for service in workload.services:
        for each in service.containers:
            yield f'service "{service.name}", container "{each.name}"', each, each.origin
    yield from steps_of(workload)
    for ring in workload.rings:
        yield f'ring "{ring.name}"', ring.step, ring.origin


def missing_commands(workload: Workload) -> Iterator[Complaint]:
    remedy = "Give it one, or try the workload with `moorage simulate`."
    for what, runnable, origin in runnables_of(workload):
        if runnable.process is None:
            yield Complaint(origin, f"{what} has no command to run.", remedy)


def stray_images(workload: Workload) -> Iterator[Complaint]:
    """For an engine that would run the command outside its image."""
    for what, runnable, origin in runnables_of(workload):
        if runnable.process and runnable.process.image:
            remedy = "Leave it out, or use `moorage run --on kubernetes`."
            yield Complaint(origin, f"{what} has an image, which this engine cannot run.", remedy)
