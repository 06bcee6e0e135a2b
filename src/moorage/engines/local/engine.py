"""The engine that runs work as processes on this machine."""

import random
import time
from collections import deque
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from typing import Self

from moorage.engines.local.enforcement import enforcement_of
from moorage.engines.local.folder import LogFolder
from moorage.engines.local.keeper import procfs
from moorage.engines.local.keeper.cgroups.claims import name_for
from moorage.engines.local.keeper.messages import Message, Outcome, Settings
from moorage.engines.local.keeper.spawn import CANNOT_RUN, NOT_FOUND
from moorage.engines.local.keeping import KeeperProcess, start_keeper
from moorage.engines.local.machine import real_cores
from moorage.engines.local.orders import Orders, submitters_environment
from moorage.engines.local.shares import Shares
from moorage.model.attempt import Attempt, State, Usage
from moorage.model.checkup import Enforcement
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.policy import CpuPolicy
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Ended, Event, Ready, Started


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
        grace: float = 5.0,
        probe_timeout: float = 30.0,
    ) -> None:
        self._cluster = cluster
        self._logs = logs.absolute()
        self._shares = Shares.of(cluster, cpu or CpuPolicy(), real_cores())
        self._patience = {"grace": grace, "probe_timeout": probe_timeout}
        self._events: deque[Event] = deque()
        self._started: set[int] = set()
        self._held: dict[int, Attempt] = {}
        """Those that wait for fractions to leave a whole GPU."""
        self._process: KeeperProcess | None = None
        self._hurry = False
        self._epoch = -inf

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = LogFolder(self._logs)
            stack.callback(folder.close)
            self._orders = Orders(self._cluster, self._shares, folder)
            self._process = start_keeper(self._settings(folder))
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
        return self._orders.admit(user)

    def now(self) -> float:
        # Unix time, which follows the wall clock forwards, as after a sleep, but never back.
        wall, steady = time.time(), time.monotonic()
        self._epoch = max(self._epoch, wall - steady)
        return self._epoch + steady

    def start(self, attempt: Attempt) -> None:
        if attempt.id in self._started:
            return
        self._started.add(attempt.id)
        self._dispatch(attempt)

    def stop(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            self.post(Ended(attempt, State.CANCELLED, None, "stopped while it waited for a GPU"))
            return
        self._keeper.channel.send("stop", attempt)
        self._keeper.channel.flush()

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
            timeout = 0 if self._events else None if until is None else until - self.now()
            self._events.extend([self._hear(message) for message in line.exchange(timeout)])
            if self._events:
                return [self._events.popleft() for _ in range(len(self._events))]
            if line.connected and until is not None and self.now() >= until:
                return []
        raise self._keeper.loss()

    @property
    def _keeper(self) -> KeeperProcess:
        assert self._process, "a LocalEngine works only inside its `with` block"
        return self._process

    def _settings(self, folder: LogFolder) -> Settings:
        run = random.SystemRandom().getrandbits(procfs.RUN_BITS)
        return Settings(
            run=run,
            cgroup=name_for(run),
            limits=self._shares.of_all_work(),
            widest=self._shares.widest,
            logs=folder.descriptor,
            environment=submitters_environment(),
            **self._patience,
        )

    def _dispatch(self, attempt: Attempt) -> None:
        if attempt.process is None or not attempt.process.command:
            self.post(Ended(attempt.id, State.FAILED, NOT_FOUND, "it has no command"))
            return
        try:
            order = self._orders.open(attempt, attempt.process)
        except InputError as error:
            self.post(Ended(attempt.id, State.FAILED, CANNOT_RUN, error.complaints[0].cause))
            return
        if order is None:
            self._held[attempt.id] = attempt
            return
        self._keeper.channel.send("start", *order)
        self._keeper.channel.flush()

    def _ring(self) -> None:
        if self._process:
            # A bell that is full is ringing already, and one that is closed has no listener.
            with suppress(OSError):
                self._process.channel.ringer.send(b"\0")

    def _hear(self, message: Message) -> Event:
        verb, attempt, *rest = message
        if verb == "started":
            return Started(attempt)
        if verb == "ready":
            return Ready(attempt)
        self._orders.close(attempt)
        for held in list(self._held):
            self._dispatch(self._held.pop(held))
        state, exit_code, reason, log, usage = Outcome(*rest)
        path = self._logs / log if log else None
        return Ended(attempt, State(state), exit_code, reason, path, Usage(*usage or ()))
