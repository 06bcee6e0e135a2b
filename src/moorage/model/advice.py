"""What `advise` returns. Times are in seconds, on the log's clock."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from moorage.model.cluster import Cluster
from moorage.model.history import History, Interval
from moorage.model.outcome import Json, Scorecard, Timings, WaitChanges
from moorage.model.policy import Scoring
from moorage.model.queue_policy import QueuePolicy

GUARD_NAMES = {"max_wait": "longest wait", "mean_wide_wait": "mean wait of wide jobs"}


class Goal(StrEnum):
    """The figure that the advised policy should improve."""

    EFFICIENCY = "efficiency"
    SLOWDOWN = "slowdown"
    WAIT = "wait"


class Verdict(StrEnum):
    CHANGE = "change"
    KEEP = "keep"


@dataclass(frozen=True)
class Span(Interval):
    """A period of the log, with the number of jobs that arrived in it."""

    jobs: int


@dataclass(frozen=True)
class Gain:
    """The fraction by which the goal improves: the score rises, or the wait or slowdown falls."""

    share: float
    low: float
    high: float
    """The upper end of the 90% confidence interval that starts at `low`."""


@dataclass(frozen=True)
class Guard:
    """A wait that the tested policy may lengthen only by the margin."""

    current: float
    tested: float
    holds: bool


@dataclass(frozen=True)
class Waits:
    mean: float
    median: float
    longest: float


@dataclass(frozen=True)
class Realism:
    """The waits of the same jobs in the log, and in a replay of the current policy."""

    recorded: Waits
    replayed: Waits


@dataclass(frozen=True)
class Replay:
    """A replay of the held-out jobs under one policy."""

    queue: QueuePolicy
    card: Scorecard
    history: History = field(repr=False)

    def to_dict(self) -> Json:
        return {**asdict(self.card.metrics), "efficiency": asdict(self.card.efficiency)}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """How the policy that the search chose did on the held-out jobs."""

    replay: Replay
    gain: Gain
    guards: Mapping[str, Guard]
    """`max_wait`, and `mean_wide_wait` if there are enough wide jobs to tell."""
    groups: WaitChanges

    def to_dict(self) -> Json:
        return {
            "replay": self.replay.to_dict(),
            "gain": asdict(self.gain),
            "guards": {name: asdict(guard) for name, guard in self.guards.items()},
            "groups": _plain(self.groups),
        }


@dataclass(frozen=True)
class HeldOut(Span):
    """The last part of the log, which the search does not see and on which its choice is tested."""

    current: Replay
    advised: Replay
    """The replay of the advised policy. If the verdict is `keep`, that is the current policy."""
    recorded: History = field(repr=False)

    def to_dict(self) -> Json:
        replays = {"current": self.current.to_dict(), "advised": self.advised.to_dict()}
        return {"since": self.since, "until": self.until, "jobs": self.jobs, **replays}


@dataclass(frozen=True)
class Search:
    """What the search for a better policy did."""

    policies: int = 0
    """The number of policies that it tried."""
    periods: tuple[Span, ...] = ()
    gains: tuple[float, ...] = ()
    """The gain of the chosen policy in each period."""
    longest_wait: float | None = None
    """The longest wait in those periods under the current policy."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The verdict, and the evidence for it."""

    verdict: Verdict
    reason: str
    reason_code: str
    goal: Goal
    margin: float
    search: Search
    held_out: HeldOut
    unused_jobs: int
    """The number of jobs that the search had no time to replay."""
    tested: Evidence | None
    """None if the search chose nothing or did not run."""
    waits: Realism | None
    """None if the log records no starts."""


@dataclass(frozen=True)
class Edit:
    """A change to one line of a file. `old` is None for an addition, and `new` for a removal."""

    old: str | None
    new: str | None


@dataclass(frozen=True, kw_only=True)
class Advice(Finding):
    """What to change, what that would gain, who would lose, and how far to trust it."""

    policy: Json
    """The advised policy, as the `policy` section of a workload file."""
    rejected: Json | None
    """The search's choice in the same form, if it failed the test."""
    changes: tuple[Edit, ...]
    rejected_changes: tuple[Edit, ...] = field(repr=False)
    in_slurm_conf: bool
    """True if the changes are lines of slurm.conf, and False if they are keys of `policy.queue`."""
    assumptions: tuple[str, ...]
    dropped: Mapping[str, int]
    timings: Timings
    cluster: Cluster = field(repr=False)
    scoring: Scoring = field(repr=False)
    diff: str | None = None
    """The changes to a cluster's own slurm.conf, once Slurm has parsed the result."""

    def to_dict(self) -> Json:
        return {
            "verdict": self.verdict.value,
            "reason": self.reason,
            "reason_code": self.reason_code,
            "goal": self.goal.value,
            "margin": self.margin,
            "policy": self.policy,
            "rejected": self.rejected,
            "changes": [asdict(edit) for edit in self.changes],
            "in_slurm_conf": self.in_slurm_conf,
            "diff": self.diff,
            "assumptions": list(self.assumptions),
            "held_out": self.held_out.to_dict(),
            "tested": self.tested and self.tested.to_dict(),
            "waits": self.waits and asdict(self.waits),
            "search": _plain(self.search),
            "unused_jobs": self.unused_jobs,
            "dropped": dict(self.dropped),
            "timings": asdict(self.timings),
        }


def _plain(record: Search | WaitChanges) -> Json:
    return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(record).items()}
