"""The interface through which the dashboard, the metrics and the autopilot see a server."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from moorage.metrics.scorecard import Scorer
from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.outcome import Scorecard
from moorage.model.policy import Policy, Scoring
from moorage.server.permissions import Caller

Json = dict[str, Any]


class Selection(NamedTuple):
    """Which work to list."""

    ended: bool = False
    user: str | None = None
    state: State | None = None
    limit: int = 200
    after: int | None = None
    """List the oldest work whose id is above this. Without it, the newest work is listed."""
    viewer: Caller | None = None
    """The user who asks. Only an owner and the operator see commands and folders in reasons."""


@dataclass(frozen=True, slots=True)
class PolicyVersion:
    """One stored version of the policy."""

    version: int
    time: float
    by: str
    """A user's name, `files` or `autopilot`."""
    reason: str
    keys: Json
    """The policy, as the keys under `policy` in a workload file."""
    restores: int | None = None
    """The version that this is a copy of, if a rollback made it."""
    files: Json | None = None
    """The keys that the server's files gave, if `keys` has changes of `policy set` beside them."""


class Gauge(NamedTuple):
    """A further metric for Prometheus, with its help text."""

    name: str
    about: str
    value: float


@runtime_checkable
class ExternalQueueView(Protocol):
    """The further methods of a view whose queue belongs to another scheduler."""

    def notes(self) -> Sequence[str]:
        """Return sentences that describe the current state."""

    def gauges(self) -> Sequence[Gauge]: ...


class View(Protocol):
    """A server, seen from within its process. Only `history` may be called off the event loop."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def trouble(self) -> str | None:
        """The reason that nothing can be stored, or None if all is well."""

    def now(self) -> float: ...

    def listed(self, wanted: Selection) -> Json:
        """Return the answer of `GET /v1/work`."""

    def nodes(self) -> list[Json]:
        """Return the nodes as `GET /v1/nodes` lists them."""

    def counts(self) -> Mapping[tuple[str, State], int]:
        """Count the jobs, tasks and replicas that wait, are held or run, by user and state."""

    def totals(self) -> Mapping[State, int]:
        """Count the attempts that have ended in each state since the server started."""

    def history(
        self, since: float = 0.0, *, running: bool = False, most: int | None = None
    ) -> History:
        """Return the last `most` attempts to end since then, and with `running` all that run.

        Call this in another thread. It reads the store through a connection of its own.
        """

    def policies(self) -> Sequence[PolicyVersion]:
        """Return all versions, oldest first. The last is in force."""

    def set_policy(self, policy: Policy, by: str, reason: str) -> PolicyVersion:
        """Put a policy in force and keep the defaults. Raise `MoorageError` if storing fails."""

    def roll_back(self, version: int | None, by: str, reason: str = "") -> PolicyVersion:
        """Add a copy of this version, or of the one before the current."""

    def recall(self, key: str) -> Json | None:
        """Return the note that `remember` stored, even before a restart."""

    def remember(self, key: str, value: Json) -> None:
        """Store a note, or raise `MoorageError`."""


class _HasState(Protocol):
    @property
    def state(self) -> State: ...


_Listed = TypeVar("_Listed", bound=_HasState)


def page(
    found: Iterable[_Listed], wanted: Selection, id_of: Callable[[_Listed], int]
) -> tuple[list[_Listed], int | None]:
    """Return the work that a list shows, by id, and the id after which the next page begins."""
    if wanted.after is None:
        first = sorted(found, key=lambda each: (each.state is not State.RUNNING, -id_of(each)))
        return sorted(first[: wanted.limit], key=id_of), None
    later = sorted((each for each in found if id_of(each) > wanted.after), key=id_of)
    shown = later[: wanted.limit]
    return shown, id_of(shown[-1]) if shown and len(later) > len(shown) else None


def resource_totals(nodes: Sequence[Json], side: str) -> dict[str, float | None]:
    """Sum the nodes' `capacity` or `used` by resource. A sum is None if a node has no limit."""
    totals: dict[str, float | None] = {}
    for node in nodes:
        for name, amount in node[side].items():
            so_far = totals.get(name, 0)
            totals[name] = None if amount is None or so_far is None else so_far + amount
    return totals


def recent(view: View, now: float, seconds: float, most: int) -> tuple[History, float]:
    """Return what ran in the last seconds, and when that period begins: later if too much ran.

    This reads the store, so do not call it on the event loop.
    """
    since = now - seconds
    history = view.history(since, running=True, most=most)
    if np.isfinite(history.end).sum() >= most:
        since = max(since, float(np.nanmin(history.end)))
    return _cut_to(history.select(np.isfinite(history.start)), since, now), since


def card_of(history: History, cluster: Cluster, scoring: Scoring, seconds: float) -> Scorecard:
    """Score a history. Utilization is over all these seconds, even those after the last end."""
    return replace(Scorer.of(history, cluster.totals(), scoring), span=seconds).card()


def _cut_to(history: History, since: float, now: float) -> History:
    """Clip a history to a period. What began earlier still takes room, but has no wait to score."""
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
