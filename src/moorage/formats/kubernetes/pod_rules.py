"""Pod affinity, anti-affinity, topology spread and host ports, as constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from moorage.formats.kubernetes.node_rules import FULL_WEIGHT, NodeRules, on_arrival
from moorage.formats.kubernetes.pods import Template
from moorage.formats.kubernetes.requests import ANY_ADDRESS, HostPort
from moorage.formats.kubernetes.selections import Selection, Selections
from moorage.formats.kubernetes.topology import Names, Topology
from moorage.formats.kubernetes.wishes import PodTerm, Spread
from moorage.model.constraint import Cardinality, Constraint, Tags

_NOBODY = Tags(["no pod"])


@dataclass(frozen=True)
class Attraction:
    """A pod's required affinity: one and the same pod must match all its terms."""

    target: Tags
    keys: tuple[str, ...]
    wording: str


@dataclass(frozen=True)
class Spreading:
    """A spread whose limit depends on whether the pod is among those that it counts."""

    constraint: Constraint
    too_few_domains: bool
    """Then the emptiest counts as empty."""

    def for_pod(self, tags: Tags) -> Constraint:
        if not self.too_few_domains:
            return self.constraint
        (term,) = self.constraint.terms()
        most = (term.max_skew or 0) - (term.target <= tags)
        return replace(self.constraint, options=((replace(term, max=most, max_skew=None),),))


class PodRules:
    def __init__(self, topology: Topology, nodes: NodeRules, selections: Selections) -> None:
        self._topology, self._nodes, self._selections = topology, nodes, selections

    def repulsions(self, template: Template) -> Iterator[Constraint]:
        """The only rules that bind newcomers too, for as long as the pod runs."""
        for term in template.wishes.affinity.pod_anti_affinity.required or ():
            yield from (replace(c, lasting=True) for c in self._apart(term, template, None))

    def ports(self, template: Template) -> Iterator[Constraint]:
        for port in template.ports:
            clashing = [port[:2]] if port.address == ANY_ADDRESS else [port, _wildcard(port)]
            for each in clashing:
                term = Cardinality(Tags([_port_tag(each)]), max=0)
                yield on_arrival(f"hostPort {port.number}/{port.protocol}", term)

    def aversions(self, template: Template) -> Iterator[Constraint]:
        for each in template.wishes.affinity.pod_anti_affinity.preferred:
            yield from self._apart(each.pod_affinity_term, template, each.weight / FULL_WEIGHT)

    def preferences(self, template: Template) -> Iterator[Constraint]:
        for each in template.wishes.affinity.pod_affinity.preferred:
            term = each.pod_affinity_term
            near = self.near(self._target(term, template), term.topology_key, 1)
            yield on_arrival(_said("podAffinity", term), near, weight=each.weight / FULL_WEIGHT)

    def attraction(self, template: Template) -> Attraction | None:
        if not (terms := template.wishes.affinity.pod_affinity.required):
            return None
        return Attraction(
            Tags().union(*(self._target(term, template) for term in terms)),
            tuple(dict.fromkeys(term.topology_key for term in terms)),
            " and ".join(_said("podAffinity", term) for term in terms),
        )

    def near(self, target: Tags, key: str, least: int) -> Cardinality:
        """With a `least` of 0, this only asks that the node has the label."""
        labelled = self._topology.labelled(key)
        if not (least and labelled):
            return self._topology.among(labelled)
        return Cardinality(target, self._topology.scope(key, labelled), min=least)

    def spreads(self, template: Template) -> Iterator[Spreading]:
        for spread in template.wishes.topology_spread_constraints:
            hard = spread.when_unsatisfiable == "DoNotSchedule"
            key, nodes = spread.topology_key, self._spread_over(spread, template)
            selector = spread.selector_for(template.selecting_labels)
            wording = f"topologySpread of {selector} by {key}, maxSkew {spread.max_skew}"
            if nodes and selector and selector.requirements:
                own = Selection(selector, frozenset([template.namespace]), with_leaving=False)
                scope = self._topology.scope(key, nodes)
                term = Cardinality(self._selections.add(own), scope, max_skew=spread.max_skew)
                few = hard and self._topology.domains(key, nodes) < spread.min_domains
                yield Spreading(on_arrival(wording, term, weight=None if hard else 1.0), few)
            elif hard:  # It counts no pod, and still turns a node without the label away.
                yield Spreading(on_arrival(wording, self.near(_NOBODY, key, 0)), False)

    def _spread_over(self, spread: Spread, template: Template) -> Names:
        wishes, strictness = template.wishes, spread.when_unsatisfiable
        alike = (
            s for s in wishes.topology_spread_constraints if s.when_unsatisfiable == strictness
        )
        nodes = Names.intersection(*(self._topology.labelled(s.topology_key) for s in alike))
        if spread.node_affinity_policy == "Honor":
            nodes &= self._nodes.selected(wishes)
        if spread.node_taints_policy == "Honor":
            nodes -= self._nodes.repelling(wishes)
        return nodes

    def _apart(
        self, term: PodTerm, template: Template, weight: float | None
    ) -> Iterator[Constraint]:
        """A node without the label is near to nothing."""
        topology, key = self._topology, term.topology_key
        if labelled := topology.labelled(key):
            target, scope = self._target(term, template), topology.scope(key, labelled)
            apart = Cardinality(target, scope, max=0, lenient=labelled != topology.everywhere)
            yield on_arrival(_said("podAntiAffinity", term), apart, weight=weight)

    def _target(self, term: PodTerm, template: Template) -> Tags:
        if (selector := term.selector_for(template.selecting_labels)) is None:
            return _NOBODY
        spaces: frozenset[str] | None = frozenset(term.namespaces or [template.namespace])
        if term.namespace_selector and term.namespace_selector.requirements:
            spaces = self._selections.namespaces(term.namespace_selector).union(term.namespaces)
        elif term.namespace_selector:
            spaces = None
        return self._selections.add(Selection(selector, spaces))


def port_tags(template: Template) -> Tags:
    return Tags(_port_tag(each) for port in template.ports for each in (port, port[:2]))


def _wildcard(port: HostPort) -> HostPort:
    return port._replace(address=ANY_ADDRESS)


def _port_tag(port: tuple[object, ...]) -> str:
    return " ".join(map(str, ("port", *port)))


def _said(field: str, term: PodTerm) -> str:
    return f"{field} to {term.label_selector or 'no pod'} by {term.topology_key}"
