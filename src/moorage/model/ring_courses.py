"""How a ring fares while speeds and bandwidths change. Times count from the ring's start."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from moorage.model.ring import RingPlan


class When(StrEnum):
    """A ring is rebalanced."""

    NEVER = "never"
    ALWAYS = "always"
    IT_PAYS = "when_it_pays"


@dataclass(frozen=True, kw_only=True)
class Move:
    kind: Literal["shares", "ring"]
    at: float
    iteration: int
    """So many were done before it."""
    seconds: float
    step_before: float
    step_after: float
    nodes: tuple[str, ...]
    shares: tuple[float, ...]


class Mark(NamedTuple):
    at: float
    iterations: int


@dataclass(frozen=True)
class Course:
    moves: tuple[Move, ...]
    marks: tuple[Mark, ...]
    """From the start to the end. Between two, the pace is even."""

    @property
    def makespan(self) -> float:
        return self.marks[-1].at

    @property
    def moving(self) -> float:
        return sum(move.seconds for move in self.moves)

    def to_dict(self) -> dict[str, Any]:
        moves = [
            asdict(move) | {"nodes": list(move.nodes), "shares": list(move.shares)}
            for move in self.moves
        ]
        return {"makespan": self.makespan, "moving": self.moving, "moves": moves}


@dataclass(frozen=True)
class RingOutcome:
    plan: RingPlan
    """What it started with."""
    courses: Mapping[When, Course] = field(default_factory=dict)
    """In a simulation with slowdowns."""

    def to_dict(self) -> dict[str, Any]:
        courses = {str(when): course.to_dict() for when, course in self.courses.items()}
        return self.plan.to_dict() | ({"rebalancing": courses} if courses else {})
