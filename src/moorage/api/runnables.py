"""All that has a command or an image: jobs, tasks and the containers of services."""

from collections.abc import Iterator

from moorage.api.inputs import steps_of
from moorage.model.errors import Complaint, Origin
from moorage.model.work import Container, Step
from moorage.model.workload import Workload


def runnables_of(workload: Workload) -> Iterator[tuple[str, Step | Container, Origin | None]]:
    """Each with what to call it in a message."""
    for service in workload.services:
        for each in service.containers:
            yield f'service "{service.name}", container "{each.name}"', each, each.origin
    yield from steps_of(workload)
    for ring in workload.rings:
        yield f'ring "{ring.name}"', ring.step, ring.origin


def stray_images(workload: Workload) -> Iterator[Complaint]:
    """For an engine that would run the command outside its image."""
    for what, runnable, origin in runnables_of(workload):
        if runnable.process and runnable.process.image:
            remedy = "Leave it out, or use `moorage run --on kubernetes`."
            yield Complaint(origin, f"{what} has an image, which this engine cannot run.", remedy)
