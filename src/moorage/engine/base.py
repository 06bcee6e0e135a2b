"""What the loop, and what a server, needs from an engine.

Unix time that follows the wall clock forwards, as after a sleep, but never back.
"""

import time
from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import Protocol, runtime_checkable

from moorage.model.attempt import Attempt, Submitter
from moorage.model.policy import CpuPolicy
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Event


class Engine(Protocol):
    def now(self) -> float:
        """Virtual time, or Unix time. It never goes back."""

    def start(self, attempt: Attempt) -> None:
        """Begin all members, without waiting for them. Starting an id twice starts it once."""

    def stop(self, attempt: int) -> None:
        """Begin to end an attempt. One that is unknown or has ended is ignored."""

    def send(self, transfer: Send) -> None:
        """Begin to bring a task's data to another node."""

    def post(self, event: Event) -> None:
        """Have `wait` return this event. Safe in any thread, and in a signal handler."""

    def wait(self, until: float | None) -> list[Event]:
        """Return the next events, or none if the time `until` comes first."""


class RunEngine(Engine, Protocol):
    """One that `run` can use."""

    @property
    def vcores_are_real(self) -> bool:
        """Whether a core that work asks for is a core of the machine that it runs on."""

    def hurry(self) -> None:
        """Wait no longer for what is being stopped. Safe in a signal handler."""


@runtime_checkable
class QueueingEngine(Protocol):
    """One with a queue of its own. It is handed all jobs and tasks that are ready."""

    def recall(self, attempt: int) -> None:
        """Begin to take an attempt out of that queue. One that has started goes on."""


class DetachedEngine(Protocol):
    """Its work outlives the process that started it. All calls come from one thread."""

    def now(self) -> float:
        """Unix time. It never goes back."""

    def adopt(self, running: Iterable[Attempt]) -> list[Attempt]:
        """Take over the attempts that the store calls running. Return those that never started.

        For the others, `poll` then tells all that has happened: `Started`, `Ready`, and `Ended`
        with its true time, or as `lost`. Any other attempt is stopped and forgotten.

        It comes before the first `start`, and may be repeated whenever the store is read anew.
        """

    def start(self, attempt: Attempt, submitter: Submitter) -> None:
        """Begin an attempt that is in the store. Until it is acknowledged, a repeat is ignored.

        It runs as the submitter. Only for root does the attempt's `user` name someone else.
        """

    def stop(self, attempt: int) -> None:
        """Begin to end an attempt. One that is unknown or has ended is ignored."""

    def acknowledge(self, attempts: Iterable[int]) -> None:
        """Their ends are in the store, and may be forgotten."""

    def send(self, transfer: Send) -> None:
        """Begin to bring a task's data to another node."""

    def share(self, cpu: CpuPolicy) -> None:
        """Change the limit on all work together, and those of the attempts to come."""

    def limit_logs(self, most: int) -> None:
        """Change the cap, in bytes, on each log of the attempts to come."""

    def probe(self, attempt: int) -> None:
        """Run a replica's `ready` command anew, and tell `Ready` again once that succeeds."""

    def inspect(self, attempt: int) -> None:
        """Find out what a replica holds. It is always answered by `Inspected`."""

    def log_of(self, attempt: Attempt, rank: int = 0) -> Path:
        """Where a member's log is, was or will be."""

    def poll(self) -> list[Event]:
        """The events that have come, without waiting."""

    async def events(self) -> list[Event]:
        """Wait for the next events. None is lost if the wait is cancelled."""


class Clock:
    def __init__(self) -> None:
        self._epoch = -inf

    def now(self) -> float:
        wall, steady = time.time(), time.monotonic()
        self._epoch = max(self._epoch, wall - steady)
        return self._epoch + steady
