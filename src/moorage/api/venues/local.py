"""A run on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api import inputs
from moorage.api.runnables import runnables_of, stray_images
from moorage.api.venues.venue import Occasion
from moorage.engines.local import accounts, gpus
from moorage.engines.local.engine import LocalEngine
from moorage.model.errors import Complaint, InputError
from moorage.model.workload import Workload


class Venue:
    queues = False

    def own_cluster(self) -> None:
        return None

    def admit(self, workload: Workload) -> Workload:
        inputs.refuse([*stray_images(workload), *_other_users(workload)])
        return workload

    @contextmanager
    def open(self, occasion: Occasion) -> Iterator[LocalEngine]:
        workload, policy = occasion.workload, occasion.workload.policy
        with LocalEngine(
            occasion.cluster, occasion.logs, cpu=policy.cpu, log_limit=policy.log_limit
        ) as engine:
            for warning in _prepare(engine, workload):
                occasion.warn(warning)
            yield engine


def _other_users(workload: Workload) -> Iterator[Complaint]:
    refusals = {}
    for user in {work.user for work in workload.work} - {accounts.own_name()}:
        try:
            accounts.look_up(user)
        except InputError as error:
            refusals[user] = error.complaints[0]
    for work in workload.work:
        if refusal := refusals.get(work.user):
            yield Complaint(work.origin, f'"{work.name}": {refusal.cause}', refusal.remedy)


def _prepare(engine: LocalEngine, workload: Workload) -> tuple[str, ...]:
    """Admit the users, and say what will not be as the workload has it."""
    users = sorted({work.user for work in workload.work})
    found = [
        engine.enforcement.warning,
        gpus.excess_warning(workload.cluster) if workload.cluster else None,
        _devices_warning(workload),
        *map(engine.admit, users),
    ]
    return tuple(filter(None, found))


def _devices_warning(workload: Workload) -> str | None:
    processes = (runnable.process for _, runnable, _ in runnables_of(workload))
    if not any(process and gpus.VARIABLE in dict(process.env) for process in processes):
        return None
    return (
        f"{gpus.VARIABLE} in env is replaced by the devices that the work is given. "
        "Ask for them with `resources: {gpu: 1}`."
    )
