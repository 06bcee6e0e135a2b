"""Attempts on their way to a keeper, and its news on the way back."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path

from moorage.engines.clock import Clock
from moorage.engines.local.gpus import Gpus, Holding
from moorage.engines.local.keeper.messages import Message, Outcome
from moorage.engines.local.keeper.spawn import CANNOT_RUN, NOT_FOUND
from moorage.engines.local.orders import Setting, order_for
from moorage.engines.local.shares import Shares
from moorage.model import wording
from moorage.model.attempt import Attempt, Kind, State, Usage
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.policy import DEFAULT_LOG_LIMIT
from moorage.model.resources import GPU, MILLI
from moorage.model.work import Process
from moorage.scheduler.events import Delayed, Ended, Event, Ready, Started

Settle = Callable[[Attempt, Process], Setting]
"""Raises `InputError` if the attempt cannot run for its user."""

_PROMPT = 0.5
"""Seconds after which an attempt that the keeper has not started is reported as delayed."""


class Dispatcher:
    def __init__(
        self,
        cluster: Cluster,
        shares: Shares,
        logs: Path,
        tell: Callable[..., None],
        post: Callable[[Event], None],
        *,
        services_stay: bool,
    ) -> None:
        """`tell` sends a message to the keeper, and `post` an event to the scheduler.

        If `services_stay` until all other work has ended, nothing can wait for their GPUs.
        """
        self.shares = shares
        self.log_limit = DEFAULT_LOG_LIMIT
        self.clock = Clock()
        self._cluster = cluster
        self._logs = logs
        self._tell = tell
        self._post = post
        self._services_stay = services_stay
        self._gpus = Gpus(cluster)
        self._staying: set[int] = set()
        self._held: dict[int, tuple[Attempt, Settle]] = {}
        """Those that wait for fractions to leave room on a GPU."""
        self._sent: set[int] = set()
        """Those that the keeper has been given, and has not started yet."""
        self._expected: dict[int, tuple[str, float]] = {}
        """Those of them that are not late yet, each with its name and the time when it will be."""

    @property
    def due(self) -> float | None:
        """When to call `report_delays`."""
        return next((late for _, late in self._expected.values()), None)

    def start(self, attempt: Attempt, settle: Settle) -> None:
        nodes = attempt.member_nodes or [self._cluster.nodes[0].name] * attempt.count
        was_held = self._held.pop(attempt.id, None)
        if attempt.process is None or not attempt.process.command:
            self._post(Ended(attempt.id, State.FAILED, NOT_FOUND, "it has no command"))
        elif not self._gpus.has(attempt, nodes):
            self._post(Ended(attempt.id, State.LOST, None, "its node no longer has the GPUs"))
        elif self._gpus.can_take(attempt, nodes):
            self._send(attempt, attempt.process, nodes, settle)
        elif self._gpus.could_take(attempt, nodes, self._staying):
            self._held[attempt.id] = attempt, settle
            if not was_held:
                reason = f"waits for {_wanted(attempt)}, as fractions hold a part of the devices"
                self._post(Delayed(attempt.id, attempt.name, reason))
        else:
            by_itself = not self._gpus.could_take(attempt, nodes, ())
            cause = "its members would overfill" if by_itself else "services hold a part of"
            reason = f"can never have {_wanted(attempt)}, as {cause} the devices"
            self._post(Ended(attempt.id, State.FAILED, CANNOT_RUN, reason, ran=False))

    def stop(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            reason = "stopped while it waited for a GPU"
            self._post(Ended(attempt, State.CANCELLED, None, reason, ran=False))
        else:
            self._tell("stop", attempt)

    def report_delays(self) -> None:
        now = self.clock.now()
        for attempt, (name, _) in list(takewhile(lambda e: e[1][1] <= now, self._expected.items())):
            del self._expected[attempt]
            self._post(Delayed(attempt, name, "waits for the keeper to start its command"))

    def hear(self, message: Message) -> Event:
        verb, attempt, *rest = message
        if verb == "ready":
            return Ready(attempt)
        now, awaited = self.clock.now(), attempt in self._sent
        self._sent.discard(attempt)
        self._expected.pop(attempt, None)
        if verb == "started":
            # A keeper of version 1 gives no time, and repeats old starts when it is adopted.
            return Started(attempt, min(rest[0], now) if rest else now if awaited else None)
        self._gpus.give_back(attempt)
        self._staying.discard(attempt)
        for held in list(self._held.values()):
            self.start(*held)
        end = Outcome(*rest)
        return Ended(
            attempt,
            State(end.state),
            end.exit_code,
            end.reason,
            self._logs / end.log if end.log else None,
            Usage(*end.usage or ()),
            end.at,
            lost_output=end.lost_output,
            began=end.began and min(end.began, now),
        )

    def begin_anew(self, running: Mapping[int, list[Holding]]) -> None:
        """Know of these attempts and their GPUs, and of nothing else."""
        self._held, self._sent, self._expected = {}, set(), {}
        self._gpus = Gpus(self._cluster)
        for attempt, holdings in running.items():
            self._gpus.retake(attempt, holdings)

    def _send(self, attempt: Attempt, process: Process, nodes: list[str], settle: Settle) -> None:
        try:
            setting = settle(attempt, process)
        except InputError as error:
            self._post(Ended(attempt.id, State.FAILED, CANNOT_RUN, error.complaints[0].cause))
            return
        if self._services_stay and attempt.kind is Kind.SERVICE:
            self._staying.add(attempt.id)
        self._sent.add(attempt.id)
        self._expected[attempt.id] = attempt.name, self.clock.now() + _PROMPT
        order = order_for(attempt, nodes, setting, self.shares, self._gpus, self.log_limit)
        self._tell("start", *order)


def _wanted(attempt: Attempt) -> str:
    whole, fraction = divmod(attempt.request[GPU], MILLI)
    parts = [wording.plural(whole, "whole GPU")] if whole else []
    parts += [f"{wording.number(fraction / MILLI)} of one GPU"] if fraction else []
    nodes = wording.some(node for node, _ in attempt.shares)
    return " and ".join(parts) + (" for each member" if attempt.count > 1 else "") + f" on {nodes}"
