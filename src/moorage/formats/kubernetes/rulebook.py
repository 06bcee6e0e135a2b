"""All the rules of a pod's template, worked out once for all its replicas."""

from dataclasses import dataclass, replace
from functools import cache

from moorage.formats.kubernetes.annotation import read_annotation
from moorage.formats.kubernetes.node_rules import NodeRules
from moorage.formats.kubernetes.pod_rules import Attraction, PodRules, Spreading, port_tags
from moorage.formats.kubernetes.pods import Template
from moorage.formats.kubernetes.selections import Selections
from moorage.formats.kubernetes.shape import ShapeError
from moorage.formats.kubernetes.topology import Topology
from moorage.model.constraint import Constraint, Tags


@dataclass(frozen=True, eq=False)
class Rules:
    tags: Tags
    constraints: tuple[Constraint, ...]
    fault: str
    """A clause on why they are not all there."""
    spreads: tuple[Spreading, ...] = ()
    attraction: Attraction | None = None
    apart: tuple[Constraint, ...] = ()
    """Those of the constraints that stand for its preferred anti-affinity."""

    def for_pod(self, tags: Tags, *, runs: bool) -> tuple[Constraint, ...]:
        """A pod that runs keeps its wish to be spread. What drew it was weighed when it came."""
        kept = (c for c in self.constraints if not runs or c.hard or c.lasting or c in self.apart)
        return (*kept, *(spread.for_pod(tags) for spread in self.spreads))


class Rulebook:
    def __init__(self, topology: Topology, selections: Selections, scopes: list[str]) -> None:
        self.nodes = NodeRules(topology)
        self.pods = PodRules(topology, self.nodes, selections)
        self.standing = cache(self._standing)
        """For a pod that stays where it is."""
        self.arriving = cache(self._arriving)
        """For a pod that waits, or that may move."""
        self._own = cache(lambda text: read_annotation(text, scopes, selections))

    def _standing(self, template: Template) -> Rules:
        constraints, fault = list(self.pods.repulsions(template)), template.unsupported
        try:
            constraints += self._own(template.annotation) if template.annotation else ()
        except ShapeError as error:
            fault = fault or str(error)
        return Rules(port_tags(template), tuple(constraints), fault)

    def _arriving(self, template: Template) -> Rules:
        standing, apart = self.standing(template), tuple(self.pods.aversions(template))
        constraints = (
            *self.nodes.constraints(template.wishes),
            *self.nodes.features(template.features),
            *self.pods.ports(template),
            *standing.constraints,
            *apart,
            *self.pods.preferences(template),
        )
        return replace(
            standing,
            constraints=tuple(dict.fromkeys(constraints)),
            apart=apart,
            spreads=tuple(self.pods.spreads(template)),
            attraction=self.pods.attraction(template),
        )
