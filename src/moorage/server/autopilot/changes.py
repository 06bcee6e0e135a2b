"""Who changed the queue, and when.

All of it is read from the policy's versions, so no crash can part a change from the memory of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from moorage.server.view import Json, PolicyVersion

AUTOPILOT = "autopilot"


@dataclass(frozen=True)
class Change:
    version: PolicyVersion
    before: Json
    after: Json
    """With `before`, the policy's `preset` and, if it has one, its `queue`."""

    @property
    def by_autopilot(self) -> bool:
        return self.version.by == AUTOPILOT


def queue_changes(versions: Sequence[PolicyVersion]) -> list[Change]:
    """Oldest first. A version that changes only limits or the like is none."""
    steps = (Change(new, _queue(old), _queue(new)) for old, new in pairwise(versions))
    return [step for step in steps if step.before != step.after]


def on_trial(changes: Sequence[Change]) -> Change | None:
    """The last change, if the autopilot made it on advice, and not to undo its own."""
    if not changes or not changes[-1].by_autopilot:
        return None
    return None if changes[1:] and _undoes(changes[-1], changes[-2]) else changes[-1]


def spurned(changes: Sequence[Change]) -> list[Json]:
    """The autopilot's queues that were undone, or that an operator replaced."""
    return [
        made.after
        for made, later in pairwise(changes)
        if made.by_autopilot and (_undoes(later, made) or not later.by_autopilot)
    ]


def _queue(version: PolicyVersion) -> Json:
    return {key: value for key, value in version.keys.items() if key in ("preset", "queue")}


def _undoes(later: Change, made: Change) -> bool:
    return made.by_autopilot and later.after == made.before
