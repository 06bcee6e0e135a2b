"""The server as the dashboard, the metrics and the autopilot see it, from within its process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.policy import Policy
from moorage.server.identity import Caller

Json = dict[str, Any]


class Selection(NamedTuple):
    """Which work to list."""

    ended: bool = False
    user: str | None = None
    state: State | None = None
    limit: int = 200
    after: int | None = None
    """The oldest with a higher id. Without it, the newest."""
    viewer: Caller | None = None
    """Who asks. Reasons quote commands and folders only for their owner and the operator."""


@dataclass(frozen=True, slots=True)
class PolicyVersion:
    version: int
    time: float
    by: str
    """A user's name, `files` or `autopilot`."""
    reason: str
    keys: Json
    """All that stands under `policy` in a workload file."""
    restores: int | None = None
    """The version that it is a copy of, after a rollback."""
    files: Json | None = None
    """The keys that the server's files gave, if `keys` has changes of `policy set` beside them."""


class Gauge(NamedTuple):
    name: str
    about: str
    value: float


@runtime_checkable
class Onlooker(Protocol):
    """What a view has besides, if the queue is another scheduler's."""

    def notes(self) -> Sequence[str]:
        """Sentences on how things stand."""

    def gauges(self) -> Sequence[Gauge]: ...


class View(Protocol):
    """All but `history` is for the thread of the event loop. The JSON is that of docs/http.md."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def revision(self) -> int:
        """Higher after every change."""

    @property
    def trouble(self) -> str | None:
        """Why nothing can be stored, if that is so."""

    def now(self) -> float: ...

    def listed(self, wanted: Selection) -> Json:
        """As `GET /v1/work`."""

    def nodes(self) -> list[Json]:
        """As in `GET /v1/nodes`."""

    def counts(self) -> Mapping[tuple[str, State], int]:
        """How many jobs, tasks and replicas wait, are held or run, by user and state."""

    def totals(self) -> Mapping[State, int]:
        """How many attempts have ended in each state since the server started."""

    def running(self) -> Sequence[Record]: ...

    def history(
        self, since: float = 0.0, *, running: bool = False, most: int | None = None
    ) -> History:
        """The `most` attempts that ended last after this time, and with `running` all that run.

        It reads the store through a connection of its own: call it in another thread.
        """

    def policies(self) -> Sequence[PolicyVersion]:
        """Oldest first. The last is in force."""

    def set_policy(self, policy: Policy, by: str, reason: str) -> PolicyVersion:
        """The defaults stay. Raises `MoorageError` if it cannot be stored."""

    def roll_back(self, version: int | None, by: str, reason: str = "") -> PolicyVersion:
        """Add a copy of this version, or of the one before the current."""

    def recall(self, key: str) -> Json | None:
        """What `remember` stored, also before a restart."""

    def remember(self, key: str, value: Json) -> None:
        """Raises `MoorageError` if it cannot be stored."""
