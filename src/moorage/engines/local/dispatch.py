"""Attempts on their way to a keeper, and its news on the way back."""

from collections.abc import Callable, Mapping
from pathlib import Path

from moorage.engines.local.gpus import Gpus, Holding
from moorage.engines.local.keeper.messages import Message, Outcome
from moorage.engines.local.keeper.spawn import CANNOT_RUN, NOT_FOUND
from moorage.engines.local.orders import Setting, order_for
from moorage.engines.local.shares import Shares
from moorage.model.attempt import Attempt, State, Usage
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.work import Process
from moorage.scheduler.events import Ended, Event, Ready, Started

Settle = Callable[[Attempt, Process], Setting]
"""Raises `InputError` if the attempt cannot run for its user."""


class Dispatcher:
    def __init__(
        self,
        cluster: Cluster,
        shares: Shares,
        logs: Path,
        tell: Callable[..., None],
        post: Callable[[Event], None],
    ) -> None:
        """`tell` sends a message to the keeper, and `post` an event to the scheduler."""
        self.shares = shares
        self._cluster = cluster
        self._logs = logs
        self._tell = tell
        self._post = post
        self._gpus = Gpus(cluster)
        self._held: dict[int, tuple[Attempt, Settle]] = {}
        """Those that wait for fractions to leave a whole GPU."""

    def start(self, attempt: Attempt, settle: Settle) -> None:
        nodes = attempt.member_nodes or [self._cluster.nodes[0].name] * attempt.count
        if attempt.process is None or not attempt.process.command:
            self._post(Ended(attempt.id, State.FAILED, NOT_FOUND, "it has no command"))
        elif not self._gpus.has(attempt, nodes):
            self._post(Ended(attempt.id, State.LOST, None, "its node no longer has the GPUs"))
        elif not self._gpus.can_take(attempt, nodes):
            self._held[attempt.id] = attempt, settle
        else:
            try:
                setting = settle(attempt, attempt.process)
            except InputError as error:
                self._post(Ended(attempt.id, State.FAILED, CANNOT_RUN, error.complaints[0].cause))
            else:
                self._tell("start", *order_for(attempt, nodes, setting, self.shares, self._gpus))

    def stop(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            self._post(Ended(attempt, State.CANCELLED, None, "stopped while it waited for a GPU"))
        else:
            self._tell("stop", attempt)

    def hear(self, message: Message) -> Event:
        verb, attempt, *rest = message
        if verb == "started":
            return Started(attempt)
        if verb == "ready":
            return Ready(attempt)
        self._gpus.give_back(attempt)
        for held in list(self._held):
            self.start(*self._held.pop(held))
        state, exit_code, reason, log, usage, at = Outcome(*rest)
        path = self._logs / log if log else None
        return Ended(attempt, State(state), exit_code, reason, path, Usage(*usage or ()), at)

    def begin_anew(self, running: Mapping[int, list[Holding]]) -> None:
        """Know of these attempts and their GPUs, and of nothing else."""
        self._held.clear()
        self._gpus = Gpus(self._cluster)
        for attempt, holdings in running.items():
            self._gpus.retake(attempt, holdings)
