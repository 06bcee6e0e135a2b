"""An iterative program whose members talk to their two neighbors, and its plan.

How a ring fares while speeds and bandwidths change. Times count from the ring's start.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from moorage.model.cluster import Path
from moorage.model.work import Process, TaskSpec, Work


@dataclass(frozen=True, slots=True, kw_only=True)
class Rebalance:
    """A drift is how much longer an iteration takes than it would after a move: 0.05 is 5%."""

    shares: float = 0.05
    """The drift beyond which new shares are considered."""
    ring: float = 0.25
    """And that beyond which a new ring is."""
    one_way: bool = False
    """Whether the data for new shares can only go from each member to the next."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ring(Work):
    step: TaskSpec
    """Of one member. A node has at most one."""
    work: float
    """The seconds of an iteration on one node of speed 1."""
    exchange: float = 0.0
    """The bytes that a member sends to each neighbor after each iteration."""
    iterations: int = 1
    data: float | None = None
    """The bytes that all members hold together, each by its share."""
    rebalance: Rebalance = Rebalance()


@dataclass(frozen=True, slots=True)
class RingProcess(Process):
    """Of a ring that runs as a gang. It settles the ranks."""

    shares: Mapping[str, float] = field(default_factory=dict, hash=False)
    """By node, in the order of the ranks."""


@dataclass(frozen=True, slots=True)
class Message:
    """What a member sends to one neighbor in each iteration."""

    source: str
    target: str
    rate: float
    """The bytes a second that it has on every link of its route. Infinite if nothing limits it."""
    seconds: float
    path: Path = ()
    via: tuple[str, ...] = ()
    """The routers and nodes on the way or, on a platform, the clusters at its ends."""

    def to_dict(self) -> dict[str, Any]:
        rate = self.rate if self.rate < math.inf else None
        return {"from": self.source, "to": self.target, "via": list(self.via), "rate": rate}


@dataclass(frozen=True, kw_only=True)
class RingPlan:
    """The tuples are by rank. The last member's next neighbor is the first."""

    nodes: tuple[str, ...]
    shares: tuple[float, ...]
    computing: tuple[float, ...]
    sending: tuple[float, ...]
    messages: tuple[Message, ...]
    """Two of each member: to the next, then to the previous. A ring of one has none."""
    step: float
    """The seconds of an iteration."""
    bound: float
    """No ring on the nodes that were open to it has a shorter step."""
    alone: float
    """The step on the fastest of those nodes alone."""
    iterations: int

    @property
    def makespan(self) -> float:
        return self.step * self.iterations

    def to_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "bound": self.bound,
            "makespan": self.makespan,
            "nodes": list(self.nodes),
            "shares": list(self.shares),
            "computing": list(self.computing),
            "sending": list(self.sending),
            "routes": [message.to_dict() for message in self.messages],
        }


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
class RebalanceTrace:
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
    courses: Mapping[When, RebalanceTrace] = field(default_factory=dict)
    """In a simulation with slowdowns."""

    def to_dict(self) -> dict[str, Any]:
        courses = {str(when): course.to_dict() for when, course in self.courses.items()}
        return self.plan.to_dict() | ({"rebalancing": courses} if courses else {})
