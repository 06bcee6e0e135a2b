"""The plan of a workflow: where and when each task would run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class Objective(StrEnum):
    """What a planner minimizes. A workflow's flow is the time from its release to its end."""

    MAKESPAN = "makespan"
    SUM_COMPLETION = "sum-completion"
    MAX_FLOW = "max-flow"
    SUM_FLOW = "sum-flow"
    MAX_STRETCH = "max-stretch"
    SUM_STRETCH = "sum-stretch"


class Slot(NamedTuple):
    """Where and when one task runs."""

    node: str
    start: float
    end: float
    turn: int = 0
    """The order in which tasks start on their node, across all workflows of the plan."""


class Transfer(NamedTuple):
    """What a parent sends to a child on another node."""

    parent: str
    child: str
    size: float
    start: float
    end: float
    turn: int = 0
    """Under one-port, the lowest turn goes first among waiting transfers with free ports."""


@dataclass(frozen=True)
class WorkflowPlan:
    """The plan of one workflow. Times count from the start of the schedule that it is part of."""

    makespan: float
    """The time from its release to the end of its last task."""
    bound: float
    """No schedule on this cluster is shorter."""
    tasks: Mapping[str, Slot]
    release: float = 0.0
    transfers: tuple[Transfer, ...] = ()
    critical_path: tuple[str, ...] = ()
    """The chain that ends last. Each task waits for the data or the node of the one before."""
    uncontended: float | None = None
    """The makespan of the same nodes and order on an ideal network. None if it is ideal."""

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "tasks": {name: slot._asdict() for name, slot in self.tasks.items()},
            "transfers": [transfer._asdict() for transfer in self.transfers],
            "critical_path": list(self.critical_path),
        }


@dataclass(frozen=True)
class Schedule:
    """One planner's answer for workflows that share a cluster."""

    workflows: Mapping[str, WorkflowPlan]
    objective: Objective
    value: float
    bound: float
    """No schedule has a lower value."""
    seconds: float = field(default=0.0, compare=False)
    """How long the planner took to choose nodes and an order, once the graph was encoded."""
