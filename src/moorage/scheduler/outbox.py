"""What the parts of the scheduler share within one turn."""

from itertools import count

from moorage.scheduler.actions import Action


class Outbox:
    """The time of this turn, and the actions that it has led to so far."""

    def __init__(self, first_attempt: int = 1) -> None:
        self.now = 0.0
        self._actions: list[Action] = []
        self._attempt_ids = count(first_attempt)
        self._serials = count(1)

    def attempt_id(self) -> int:
        return next(self._attempt_ids)

    def serial(self) -> int:
        """For a plan or a transfer, by which its answer is known."""
        return next(self._serials)

    def put(self, action: Action) -> None:
        self._actions.append(action)

    def take(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions
