"""Rings: iterative programs whose members talk to two neighbors, their plans, and rebalancing."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from moorage.model.cluster import Path
from moorage.model.work import Process, TaskSpec, Work


@dataclass(frozen=True, slots=True, kw_only=True)
class Rebalance:
    """When a running ring considers a move.

    The thresholds are drifts: how much longer an iteration takes than it would after the move. A
    drift of 0.05 is 5%.
    """

    shares: float = 0.05
    """The drift beyond which new shares are considered."""
    ring: float = 0.25
    """The drift beyond which a new ring is considered."""
    one_way: bool = False
    """True if the data for new shares can only pass from each member to the next."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ring(Work):
    """A gang whose members compute a share of each iteration, and then exchange boundary data."""

    step: TaskSpec
    """What each member runs and requests. A node has at most one member."""
    work: float
    """The seconds that an iteration takes on one node of speed 1."""
    exchange: float = 0.0
    """The bytes that a member sends to each neighbor after each iteration."""
    iterations: int = 1
    data: float | None = None
    """The bytes that all members hold together, divided by their shares."""
    rebalance: Rebalance = Rebalance()


@dataclass(frozen=True, slots=True)
class RingProcess(Process):
    """The process of a ring that runs as a gang. It fixes the ranks."""

    shares: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The share of each node, in the order of the ranks."""


@dataclass(frozen=True, slots=True)
class Message:
    """What a member sends to one neighbor in each iteration."""

    source: str
    target: str
    rate: float
    """The bytes per second that it gets on every link of its route. Infinite if unlimited."""
    seconds: float
    path: Path = ()
    via: tuple[str, ...] = ()
    """The routers and nodes on the way or, on a platform, the clusters at its ends."""

    def to_dict(self) -> dict[str, Any]:
        rate = self.rate if self.rate < math.inf else None
        return {"from": self.source, "to": self.target, "via": list(self.via), "rate": rate}


@dataclass(frozen=True, kw_only=True)
class RingPlan:
    """The members of a ring and their shares, by rank. The last member is followed by the first."""

    nodes: tuple[str, ...]
    shares: tuple[float, ...]
    computing: tuple[float, ...]
    sending: tuple[float, ...]
    messages: tuple[Message, ...]
    """Two for each member: to the next, then to the previous. A ring of one has none."""
    step: float
    """The seconds that an iteration takes."""
    bound: float
    """No ring on the available nodes has a shorter step."""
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


class RebalanceRule(StrEnum):
    """When a ring is rebalanced."""

    NEVER = "never"
    ALWAYS = "always"
    IT_PAYS = "when_it_pays"


@dataclass(frozen=True, kw_only=True)
class RebalanceMove:
    """One rebalancing: new shares on the same nodes, or a new ring."""

    kind: Literal["shares", "ring"]
    at: float
    iteration: int
    """The number of iterations that were done before the move."""
    seconds: float
    step_before: float
    step_after: float
    nodes: tuple[str, ...]
    shares: tuple[float, ...]


class Mark(NamedTuple):
    """The number of iterations that were done at some time."""

    at: float
    iterations: int


@dataclass(frozen=True)
class RebalanceTrace:
    """The course of a ring under one rule for rebalancing. Times count from its start."""

    moves: tuple[RebalanceMove, ...]
    marks: tuple[Mark, ...]
    """The progress from start to end. The pace between two marks is constant."""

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
    """The plan that the ring started with."""
    courses: Mapping[RebalanceRule, RebalanceTrace] = field(default_factory=dict)
    """The course under each rule, in a simulation with slowdowns."""

    def to_dict(self) -> dict[str, Any]:
        courses = {str(when): course.to_dict() for when, course in self.courses.items()}
        return self.plan.to_dict() | ({"rebalancing": courses} if courses else {})
