"""What `run`, `simulate` and `score` return. `to_dict` gives the JSON of `--json`.

How a planned workflow went.

What a run remembers of its work, and what a later one makes of that.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.history import History, Interval
from moorage.model.policy import Scoring
from moorage.model.ring import RingOutcome
from moorage.model.scorecard import Breakdown, Efficiency, Metrics, Scorecard
from moorage.model.work import Service


@dataclass(frozen=True)
class PlannedVsActual:
    """Both times are seconds from the workflow's submission to its end."""

    promised: float | None
    """By the first plan that held all its tasks, if one did."""
    reached: float | None
    """None unless it succeeded."""
    replans: int


Fingerprint = Mapping[str, str]
"""A digest for each aspect of a job or a task whose change calls for running it again."""


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """The last that is known of a job, an array's index or a task."""

    run: str
    state: State
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Resumption:
    skipped: tuple[str, ...]
    """What had succeeded and has not changed."""
    due: Mapping[str, str]
    """All other jobs and tasks, each with the reason."""

    def to_dict(self) -> dict[str, Any]:
        return {"skipped": list(self.skipped), "due": dict(self.due)}


Json = dict[str, Any]

NamedLayout = Mapping[str, tuple[str, ...]]
"""For each container of one service, the node of each replica."""

NamedPlacement = Mapping[str, NamedLayout]


@dataclass(frozen=True)
class Timings:
    """Wall seconds: reading the files, and the algorithm alone."""

    read: float
    solve: float


@dataclass(frozen=True)
class Availability:
    """The share of a service's containers that ran, from when it was due to the end of the run."""

    mean: float
    lowest: float
    down_seconds: float
    """For how long none ran."""
    at_end: float
    """Below 1, some never came back, and a longer run would have a lower mean."""


@dataclass(frozen=True)
class Failure:
    """Work whose last attempt did not succeed, or that never started."""

    name: str
    state: State
    reason: str
    exit_code: int | None = None
    log: Path | None = None

    def to_dict(self) -> Json:
        return {**asdict(self), "state": str(self.state), "log": self.log and str(self.log)}


@dataclass(frozen=True)
class Request:
    """For one member: cores, and bytes. None where there is nothing to say."""

    cpu: float | None
    memory: int | None


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """Used against requested, for a job or array, a task, or a service's container."""

    attempts: int
    seconds: float
    """The runtime of the longest."""
    requested: Request
    used: Request
    """The most that an attempt did: its mean of cores, and its peak of memory."""
    suggested: Request
    cpu_seconds: float | None
    throttled_seconds: float | None
    out_of_memory: bool


@dataclass(frozen=True)
class Recorded(Scorecard):
    """How the jobs of a replay fared in fact, as far as their log says."""

    history: History = field(repr=False)

    def to_dict(self) -> Json:
        return asdict(Scorecard(self.jobs, self.metrics, self.efficiency))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What happened in a run, a simulation or a recorded history, and how well it went."""

    jobs: int
    metrics: Metrics
    efficiency: Efficiency
    states: Mapping[str, int]
    """How many rows of the history ended in each state."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()
    """Sentences on what the files left open, and what was taken in its place."""
    period: Interval | None = None
    """The time that was scored, for a history as it was recorded and under `since` or `until`."""
    recorded: Recorded | None = None
    failures: tuple[Failure, ...] = ()
    """Of the workload files' own work; the rows of a log are only counted."""
    placement: NamedPlacement = field(default_factory=dict)
    unplaced: Mapping[str, str] = field(default_factory=dict)
    """The reason, for each service that never got its nodes."""
    faults: tuple[str, ...] = ()
    """Hard constraints that a baseline broke."""
    availability: Mapping[str, Availability] = field(default_factory=dict)
    """For each service, in a simulation with outages."""
    workflows: Mapping[str, PlannedVsActual] = field(default_factory=dict)
    """Of each that was planned."""
    rings: Mapping[str, RingOutcome] = field(default_factory=dict)
    """Likewise."""
    resumed: Resumption | None = None
    interrupted: bool = False
    logs: Path | None = None
    """The folder with a real run's output."""
    warnings: tuple[str, ...] = ()
    """What a real run could not do as the workload has it."""
    lost_output: Mapping[str, str] = field(default_factory=dict)
    """What is missing from the logs of a real run and why, by the name of the work."""
    usage: Mapping[str, Sizing] = field(default_factory=dict)
    """Of the work that was measured, that with the most CPU time first."""
    timings: Timings
    history: History = field(repr=False)
    cluster: Cluster = field(repr=False)
    services: tuple[Service, ...] = field(default=(), repr=False)

    scoring: Scoring = field(default_factory=Scoring, repr=False)
    break_down: Callable[[], Breakdown] = field(repr=False, compare=False)

    @cached_property
    def breakdown(self) -> Breakdown:
        """The figures over time and by group. They are worked out when they are first read."""
        return self.break_down()

    @property
    def ok(self) -> bool:
        return not (self.failures or self.unplaced or self.interrupted)

    def to_dict(self) -> Json:
        result: Json = {
            "jobs": self.jobs,
            "dropped": dict(self.dropped),
            "metrics": asdict(self.metrics),
            "efficiency": asdict(self.efficiency),
            "states": dict(self.states),
            "failures": [failure.to_dict() for failure in self.failures],
            "assumptions": list(self.assumptions),
        }
        if self.period:
            result["period"] = asdict(self.period)
        if self.recorded:
            result["recorded"] = self.recorded.to_dict()
        if self.services:
            result |= {"placement": placement_json(self.placement), "unplaced": dict(self.unplaced)}
            result["faults"] = list(self.faults)
        if self.availability:
            result["availability"] = {name: asdict(a) for name, a in self.availability.items()}
        if self.workflows:
            result["workflows"] = {name: asdict(each) for name, each in self.workflows.items()}
        if self.rings:
            result["rings"] = {name: each.to_dict() for name, each in self.rings.items()}
        if self.resumed:
            result["resumed"] = self.resumed.to_dict()
        if self.logs:
            result |= {"logs": str(self.logs), "interrupted": self.interrupted}
            result["warnings"] = list(self.warnings)
            result["lost_output"] = dict(self.lost_output)
        if self.usage:
            result["usage"] = {name: asdict(sizing) for name, sizing in self.usage.items()}
        parts = {key: list(map(asdict, each)) for key, each in vars(self.breakdown).items()}
        return {**result, "breakdown": parts, "timings": asdict(self.timings)}


def placement_json(placement: NamedPlacement) -> Json:
    return {
        service: {container: list(nodes) for container, nodes in containers.items()}
        for service, containers in placement.items()
    }
