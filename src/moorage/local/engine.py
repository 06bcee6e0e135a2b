"""The engine that runs work as processes on this machine.

A run on this machine.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from moorage.engine.backend import RunContext
from moorage.engine.environment import DEFAULT_VARIABLES, inheritable
from moorage.local import machine
from moorage.local import users as accounts
from moorage.local.dispatch import Dispatcher, RunTenants
from moorage.local.enforcement import Shares, enforcement_of
from moorage.local.log_folder import LogFolder
from moorage.local.machine import real_cores
from moorage.local.shim_process import ShimProcess, new_settings, start_keeper
from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.model.errors import Diagnostic, InputError
from moorage.model.host_check import Enforcement
from moorage.model.policy import DEFAULT_LOG_LIMIT, CpuPolicy
from moorage.model.workload import Workload
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Event
from moorage.spec import validation
from moorage.spec.validation import runnables_of, stray_images


class LocalEngine:
    """A context manager. Leaving it kills whatever still runs.

    `grace` is the time from SIGTERM to SIGKILL, and `probe_timeout` what one try of a `ready`
    command may take.
    """

    def __init__(
        self,
        cluster: Cluster,
        logs: Path,
        *,
        cpu: CpuPolicy | None = None,
        log_limit: int = DEFAULT_LOG_LIMIT,
        grace: float = 5.0,
        probe_timeout: float = 30.0,
    ) -> None:
        self._logs = logs.absolute()
        self._shares = Shares.of(cluster, cpu or CpuPolicy(), real_cores())
        self._patience = {"grace": grace, "probe_timeout": probe_timeout}
        self._events: deque[Event] = deque()
        self._started: set[int] = set()
        self._dispatcher = Dispatcher(
            cluster, self._shares, self._logs, self._tell, self.post, services_stay=True
        )
        self._dispatcher.log_limit = log_limit
        self._process: ShimProcess | None = None
        self._hurry = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = LogFolder(self._logs)
            stack.callback(folder.close)
            environment = DEFAULT_VARIABLES | inheritable(os.environ)
            self._tenants = RunTenants(folder, environment)
            settings = new_settings(self._shares, folder, environment, **self._patience)
            self._process = start_keeper(settings)
            stack.callback(self._process.abort)
            self._leave = stack.pop_all().close
        return self

    def __exit__(self, *_exception: object) -> None:
        self._leave()

    @property
    def enforcement(self) -> Enforcement:
        return enforcement_of(self._keeper.powers)

    @property
    def vcores_are_real(self) -> bool:
        return self._shares.vcores_are_real

    def admit(self, user: str) -> str | None:
        """Prepare for a user's work, or raise `InputError`. Return a warning, if there is one."""
        return self._tenants.admit(user)

    def now(self) -> float:
        return self._dispatcher.clock.now()

    def start(self, attempt: Attempt) -> None:
        if attempt.id in self._started:
            return
        self._started.add(attempt.id)
        self._dispatcher.start(attempt, self._tenants.setting)

    def stop(self, attempt: int) -> None:
        self._dispatcher.stop(attempt)

    def send(self, transfer: Send) -> None:
        """All nodes see the same files."""
        self.post(Delivered(transfer.serial))

    def hurry(self) -> None:
        """End every grace period, also those to come. Safe in a signal handler."""
        self._hurry = True
        self._ring()

    def post(self, event: Event) -> None:
        self._events.append(event)
        self._ring()

    def wait(self, until: float | None) -> list[Event]:
        line = self._keeper.channel
        while line.connected:
            if self._hurry:
                self._hurry = False
                line.send("hurry")
            due = min((t for t in (until, self._dispatcher.due) if t is not None), default=None)
            timeout = 0 if self._events else None if due is None else due - self.now()
            self._events.extend([self._dispatcher.hear(each) for each in line.exchange(timeout)])
            self._dispatcher.report_delays()
            if self._events:
                return [self._events.popleft() for _ in range(len(self._events))]
            if line.connected and until is not None and self.now() >= until:
                return []
        raise self._keeper.loss()

    @property
    def _keeper(self) -> ShimProcess:
        assert self._process, "a LocalEngine works only inside its `with` block"
        return self._process

    def _tell(self, *message: object) -> None:
        self._keeper.channel.send(*message)
        self._keeper.channel.flush()

    def _ring(self) -> None:
        if self._process:
            # A bell that is full is ringing already, and one that is closed has no listener.
            with suppress(OSError):
                self._process.channel.ringer.send(b"\0")


class LocalBackend:
    queues = False

    def own_cluster(self) -> None:
        return None

    def admit(self, workload: Workload) -> Workload:
        validation.refuse([*stray_images(workload), *_other_users(workload)])
        return workload

    @contextmanager
    def open(self, occasion: RunContext) -> Iterator[LocalEngine]:
        workload, policy = occasion.workload, occasion.workload.policy
        with LocalEngine(
            occasion.cluster, occasion.logs, cpu=policy.cpu, log_limit=policy.log_limit
        ) as engine:
            for warning in _prepare(engine, workload):
                occasion.warn(warning)
            yield engine


def _other_users(workload: Workload) -> Iterator[Diagnostic]:
    refusals = {}
    for user in {work.user for work in workload.work} - {accounts.own_name()}:
        try:
            accounts.look_up(user)
        except InputError as error:
            refusals[user] = error.complaints[0]
    for work in workload.work:
        if refusal := refusals.get(work.user):
            yield Diagnostic(work.origin, f'"{work.name}": {refusal.cause}', refusal.remedy)


def _prepare(engine: LocalEngine, workload: Workload) -> tuple[str, ...]:
    """Admit the users, and say what will not be as the workload has it."""
    users = sorted({work.user for work in workload.work})
    found = [
        engine.enforcement.warning,
        machine.excess_warning(workload.cluster) if workload.cluster else None,
        _devices_warning(workload),
        *map(engine.admit, users),
    ]
    return tuple(filter(None, found))


def _devices_warning(workload: Workload) -> str | None:
    processes = (runnable.process for _, runnable, _ in runnables_of(workload))
    if not any(process and machine.VARIABLE in dict(process.env) for process in processes):
        return None
    return (
        f"{machine.VARIABLE} in env is replaced by the devices that the work is given. "
        "Ask for them with `resources: {gpu: 1}`."
    )
