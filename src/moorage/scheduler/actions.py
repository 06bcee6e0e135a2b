"""What the scheduler asks for. Every action names its cause.

What the parts of the scheduler share within one turn.
"""

from dataclasses import dataclass, field
from itertools import count

from moorage.model.attempt import Attempt, Record, State
from moorage.model.reasons import AnyReason
from moorage.model.work import Service
from moorage.scheduler.lifecycle import TransitionLog
from moorage.scheduler.services.proposal import Snapshot
from moorage.workflow.problem import WorkflowProblem

IN_TURN = "first in the queue"
"""The cause of most starts."""


@dataclass(frozen=True, slots=True)
class Start:
    """Answered by `Started` and later `Ended`, or by `Ended` or `Refused` alone.

    The engine keeps the limit. To one that queues it is a request, with nodes only for a service.
    """

    attempt: Attempt
    cause: AnyReason
    eligible: float | None = field(default=None, compare=False)
    """Since when nothing but the cluster has held it back."""


@dataclass(frozen=True, slots=True)
class AttemptStarted:
    """An engine that queues has granted a `Start`, on these nodes. It needs no answer."""

    attempt: Attempt


@dataclass(frozen=True, slots=True)
class Stop:
    """Answered by `Ended`, unless that is already on its way."""

    attempt: int
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class Recall:
    """An engine that queues is to give an attempt back. Answered by `Refused`, unless it starts."""

    attempt: int
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class Probe:
    """A replica's `ready` command is to run anew. Answered by `Ready` once it succeeds."""

    attempt: int
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class Inspect:
    """Asks whether a running replica holds a port or a lock. Answered by `Inspected`."""

    attempt: int
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class Solve:
    """Answered by `Proposed`, with what `propose` makes of the snapshot."""

    cycle: int
    snapshot: Snapshot
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class PlanWorkflows:
    """Answered by `Planned`, with what a planner makes of the problem."""

    serial: int
    problem: WorkflowProblem
    horizon: float
    """Roughly how long the workflows take."""
    newcomers: int
    """How many of them have had no plan yet."""
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class Send:
    """A task's data is wanted on another node. Answered by `Delivered`."""

    serial: int
    source: str
    target: str
    size: float
    turn: int
    cause: AnyReason


@dataclass(frozen=True, slots=True)
class RecordAttempt:
    """A fact for the history. It needs no answer, and its cause is the record's reason."""

    record: Record


@dataclass(frozen=True, slots=True)
class WorkFinished:
    """A whole job, array, workflow or service has ended. It follows its last `RecordAttempt`."""

    name: str
    state: State
    """That of the first part that did not succeed, unless the whole was cancelled."""
    reason: AnyReason = ""
    exit_code: int | None = None


@dataclass(frozen=True, slots=True)
class Amended:
    """A service's update has advanced or was rolled back, so this definition is to be stored.

    It needs no answer, and must be stored together with the other facts of its pass.
    """

    service: Service
    restores: int | None = None
    """After a rollback, the revision of which the new one is a copy."""


Command = Start | Stop | Recall | Probe | Inspect | Solve | PlanWorkflows | Send
Action = Command | AttemptStarted | RecordAttempt | WorkFinished | Amended


class Outbox:
    """The time of this turn, and the actions that it has led to so far."""

    def __init__(self, first_attempt: int = 1) -> None:
        self.now = 0.0
        self.transitions = TransitionLog()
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
