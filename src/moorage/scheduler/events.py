"""What the scheduler is told. Any event may come late or twice."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from moorage.model.attempt import Record, State, Usage
from moorage.model.schedule import WorkflowPlan
from moorage.model.work import Work
from moorage.scheduler.proposal import Proposal


@dataclass(frozen=True, slots=True)
class Submitted:
    """Work has arrived. What its `after` names may arrive later."""

    work: Work


@dataclass(frozen=True, slots=True)
class Started:
    """All members of an attempt run."""

    attempt: int


@dataclass(frozen=True, slots=True)
class Ready:
    """A replica's `ready` command has succeeded. One without it is ready once it has started."""

    attempt: int


@dataclass(frozen=True, slots=True)
class Ended:
    """Nothing of an attempt runs any more, or it could not be started at all.

    One that ends because it was told to stop is `cancelled`, whatever its exit code.
    """

    attempt: int
    state: State
    exit_code: int | None = None
    reason: str = ""
    log: Path | None = None
    usage: Usage = field(default=Usage(), compare=False)

    def close(self, running: Record, now: float, *, last: bool) -> Record:
        return replace(
            running,
            state=self.state,
            end=now,
            exit_code=self.exit_code,
            reason=self.reason,
            log=self.log,
            usage=self.usage,
            last=last,
        )


@dataclass(frozen=True, slots=True)
class Proposed:
    """The solver's answer to a `Solve`."""

    cycle: int
    proposal: Proposal


@dataclass(frozen=True, slots=True)
class Planned:
    """The planner's answer to a `Plan`."""

    serial: int
    plans: Mapping[str, WorkflowPlan]


@dataclass(frozen=True, slots=True)
class Delivered:
    """The data of a `Send` has arrived."""

    serial: int


@dataclass(frozen=True, slots=True)
class NodesDown:
    """Just these nodes are down. What ran on them is reported as `Ended`, and `lost`."""

    nodes: frozenset[str]
    serial: int
    """Higher in each later report."""


@dataclass(frozen=True, slots=True)
class Shutdown:
    """Start nothing more, and stop all that runs."""

    interrupted: bool = False


Event = Submitted | Started | Ready | Ended | Proposed | Planned | Delivered | NodesDown | Shutdown
