"""What the loop needs from an engine."""

from typing import Protocol

from moorage.model.attempt import Attempt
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
