"""What `plan` returns. `to_dict` gives the JSON of `--json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from moorage.model.cluster import Cluster
from moorage.model.explanation import Explanation
from moorage.model.policy import Objectives
from moorage.model.results import Json, NamedPlacement, Timings, placement_json
from moorage.model.schedule import WorkflowPlan
from moorage.model.work import Service


@dataclass(frozen=True)
class NamedMove:
    container: str
    source: str
    target: str

    def to_dict(self) -> Json:
        return {"container": self.container, "from": self.source, "to": self.target}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Where services would go, what could never run, and how long each workflow would take."""

    cluster: Cluster = field(repr=False)
    services: tuple[Service, ...] = field(repr=False)
    placement: NamedPlacement
    unplaced: Mapping[str, str]
    """The reason, for each service that was left out and each job or task that cannot fit."""
    nodes_used: int
    nodes_bound: int
    """The placed services cannot stand on fewer nodes."""
    violations: int
    """Containers that break a soft constraint, once for each."""
    reasons: Mapping[str, Explanation] = field(default_factory=dict)
    """For the services that were left out: the proof, the conflict and the remedies."""
    objectives: Objectives = field(default_factory=Objectives)
    """The value of each, whatever its weight."""
    proved: bool = False
    """Whether no placement is better."""
    gap: float | None = None
    faults: tuple[str, ...] = ()
    """Hard constraints that a baseline broke, or that are broken today and stay so."""
    moves: tuple[NamedMove, ...] = ()
    removable: tuple[str, ...] = ()
    drained: tuple[str, ...] = ()
    undrained: Mapping[str, str] = field(default_factory=dict)
    """Nodes that were to be drained and could not be, each with the reason."""
    worst_share: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each service and group, the largest share of its containers that one set holds."""
    workflows: Mapping[str, WorkflowPlan]
    notes: tuple[str, ...] = ()
    timings: Timings

    @property
    def ok(self) -> bool:
        return not (self.unplaced or self.undrained)

    def to_dict(self) -> Json:
        result: Json = {
            "placement": placement_json(self.placement),
            "unplaced": dict(self.unplaced),
            "nodes_used": self.nodes_used,
            "nodes_bound": self.nodes_bound,
            "violations": self.violations,
            "reasons": {name: reason.to_dict() for name, reason in self.reasons.items()},
            "objectives": asdict(self.objectives),
            "proved": self.proved,
            "gap": self.gap,
            "faults": list(self.faults),
            "moves": [move.to_dict() for move in self.moves],
            "removable": list(self.removable),
            "drained": list(self.drained),
            "undrained": dict(self.undrained),
            "worst_share": {name: dict(shares) for name, shares in self.worst_share.items()},
        }
        if self.workflows:
            result["workflows"] = {name: plan.to_dict() for name, plan in self.workflows.items()}
        return {**result, "notes": list(self.notes), "timings": asdict(self.timings)}
