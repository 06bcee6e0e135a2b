"""The server as the dashboard, the metrics and the autopilot see it, from within its process.

Sums over the nodes of a view.

The latest stretch of a server's history, for those who judge or draw it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from moorage.metrics.scorecard import Scorer
from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.policy import Policy, Scoring
from moorage.model.resources import UNLIMITED
from moorage.model.scorecard import Scorecard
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


class _HasState(Protocol):
    @property
    def state(self) -> State: ...


_Listed = TypeVar("_Listed", bound=_HasState)


def page(
    found: Iterable[_Listed], wanted: Selection, id_of: Callable[[_Listed], int]
) -> tuple[list[_Listed], int | None]:
    """Returns the work that a list shows, by id, and the id after which the next page begins."""
    if wanted.after is None:
        first = sorted(found, key=lambda each: (each.state is not State.RUNNING, -id_of(each)))
        return sorted(first[: wanted.limit], key=id_of), None
    later = sorted((each for each in found if id_of(each) > wanted.after), key=id_of)
    shown = later[: wanted.limit]
    return shown, id_of(shown[-1]) if shown and len(later) > len(shown) else None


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
class ViewListener(Protocol):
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


def resource_totals(nodes: Sequence[Json], side: str) -> dict[str, float | None]:
    """Of `capacity` or `used`, by resource. None if a node has no limit on it."""
    totals: dict[str, float | None] = {}
    for node in nodes:
        for name, amount in node[side].items():
            so_far = totals.get(name, 0)
            totals[name] = None if amount is None or so_far is None else so_far + amount
    return totals


def recent(view: View, now: float, seconds: float, most: int) -> tuple[History, float]:
    """What ran in the last seconds, and when that stretch begins: later, if too much ran.

    It reads the store, so it is not for the event loop.
    """
    since = now - seconds
    history = view.history(since, running=True, most=most)
    if np.isfinite(history.end).sum() >= most:
        since = max(since, float(np.nanmin(history.end)))
    return _cut_to(history.select(np.isfinite(history.start)), since, now), since


def card_of(history: History, cluster: Cluster, scoring: Scoring, seconds: float) -> Scorecard:
    """Utilization is over all these seconds, with the idle time since the last end."""
    totals = {name: cluster.total(name) for name in cluster.resources}
    capacity = {name: total for name, total in totals.items() if total < UNLIMITED}
    return replace(Scorer.of(history, capacity, scoring), span=seconds).card()


def _cut_to(history: History, since: float, now: float) -> History:
    """What runs ends now. What began earlier still takes its room, but has no wait to judge."""
    earlier = history.start < since
    start = np.maximum(history.start, since)
    end = np.where(np.isnan(history.end), np.maximum(start, now), history.end)
    return replace(
        history,
        submit=np.where(earlier, np.nan, history.submit),
        eligible=np.where(earlier, since, history.eligible),
        start=start,
        end=end,
        runtime=np.maximum(end - start, 0.0),
    )
