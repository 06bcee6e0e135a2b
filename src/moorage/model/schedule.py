"""The plan of a workflow: where and when each task would run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Slot:
    node: str
    start: float
    end: float


@dataclass(frozen=True)
class Transfer:
    """What a parent sends to a child on another node."""

    parent: str
    child: str
    size: int
    start: float
    end: float


@dataclass(frozen=True)
class WorkflowPlan:
    """Times count from the start of the plan, which all workflows in it share."""

    makespan: float
    """From its release to the end of its last task."""
    bound: float
    """No schedule on this cluster is shorter."""
    tasks: Mapping[str, Slot]
    release: float = 0.0
    transfers: tuple[Transfer, ...] = ()
    critical_path: tuple[str, ...] = ()
    """The chain that ends last. Each task waits for the one before, for its data or its node."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
