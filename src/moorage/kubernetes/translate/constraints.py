"""Selectors, node affinity, taints and cordons, as constraints.

Pod affinity, anti-affinity, topology spread and host ports, as constraints.

All the rules of a pod's template, worked out once for all its replicas.

Our own constraints on a pod: the list that a service has in a workload file.

A tag is a label, as `KEY=VALUE` or just `KEY`, and a scope is the key of a node's label.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.kubernetes.objects.pods import CONSTRAINTS, Template
from moorage.kubernetes.objects.resources import ANY_ADDRESS, HostPort
from moorage.kubernetes.objects.scheduling_spec import (
    NodeSelector,
    PodTerm,
    Requirement,
    SchedulingSpec,
    Selector,
    Spread,
    Taint,
    Toleration,
    equalities,
)
from moorage.kubernetes.objects.schema import ShapeError
from moorage.kubernetes.objects.snapshot import CORDON, HOSTNAME
from moorage.kubernetes.translate.topology import Names, Selection, Selections, Topology
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.wording import some
from moorage.spec.constraints import ConstraintBuilder
from moorage.spec.document import Place, Reading
from moorage.spec.schema_check import check_shape
from moorage.spec.syntax import parse_yaml

FULL_WEIGHT = 100
"""Of a preference in Kubernetes. It is 1 here."""


def on_arrival(wording: str, term: Cardinality, weight: float | None = None) -> Constraint:
    """Like nearly all of Kubernetes' rules, it does not last."""
    return Constraint(((term,),), weight=weight, lasting=False, wording=wording)


class NodeRules:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.taints = cache(self._taints)
        self._admitting: dict[Hashable, Names] = {}

    def constraints(self, wishes: SchedulingSpec) -> Iterator[Constraint]:
        for wording, nodes in self._demands(wishes):
            yield from self.only_on(nodes, wording)
        for term in wishes.affinity.node_affinity.preferred:
            nodes, weight = self._topology.matching(term.preference), term.weight / FULL_WEIGHT
            if nodes:
                yield from self.only_on(nodes, f"nodeAffinity {term.preference}", weight)
        yield from self.taints(wishes.tolerations)

    def only_on(
        self, nodes: Names, wording: str, weight: float | None = None
    ) -> Iterator[Constraint]:
        if nodes != self._topology.everywhere:
            by_name = HOSTNAME in wording or "metadata.name" in wording
            yield on_arrival(wording, self._topology.among(nodes, by_name=by_name), weight=weight)

    def selected(self, wishes: SchedulingSpec) -> Names:
        """The nodes that meet the selector and the required affinity."""
        return self._topology.everywhere.intersection(*(n for _, n in self._demands(wishes)))

    def repelling(self, wishes: SchedulingSpec) -> Names:
        """The nodes with a taint that keeps the pod off."""
        taints = (
            t for t in self._untolerated(wishes.tolerations) if t.effect != "PreferNoSchedule"
        )
        return Names().union(*(self._topology.tainted[taint] for taint in taints))

    def admitting(self, wishes: SchedulingSpec) -> Names:
        """The nodes that the pod selects and tolerates. Pods that agree in that share one set."""
        selector = frozenset(wishes.node_selector.items())
        key = selector, wishes.affinity.node_affinity.required, wishes.tolerations
        if (nodes := self._admitting.get(key)) is None:
            nodes = self._admitting[key] = self.selected(wishes) - self.repelling(wishes)
        return nodes

    def features(self, names: Iterable[str]) -> Iterator[Constraint]:
        for name in names:
            yield from self.only_on(self._topology.declaring(name), f"a node that declares {name}")

    def _demands(self, wishes: SchedulingSpec) -> Iterator[tuple[str, Names]]:
        for requirement in equalities(wishes.node_selector):
            yield f"nodeSelector {requirement}", self._topology.meeting(requirement)
        required: NodeSelector | None = wishes.affinity.node_affinity.required
        if required:
            yield f"nodeAffinity {required}", self._topology.matching(required)

    def _untolerated(self, tolerations: tuple[Toleration, ...]) -> Iterator[Taint]:
        return (t for t in self._topology.tainted if not any(o.covers(t) for o in tolerations))

    def _taints(self, tolerations: tuple[Toleration, ...]) -> tuple[Constraint, ...]:
        """One for each key: some taints have another value on every node."""
        alike: dict[tuple[str, str], list[Taint]] = {}
        for taint in self._untolerated(tolerations):
            alike.setdefault((taint.key, taint.effect), []).append(taint)
        return tuple(map(self._away_from, alike.values()))

    def _away_from(self, taints: list[Taint]) -> Constraint:
        nodes = Names().union(*(self._topology.tainted[taint] for taint in taints))
        named = some(map(str, taints), 2)
        wording = "no cordoned node" if taints == [CORDON] else f"no node with the taint {named}"
        weight = 1.0 if taints[0].effect == "PreferNoSchedule" else None
        return on_arrival(wording, self._topology.away_from(nodes), weight=weight)


def read_annotation(text: str, scopes: list[str], selections: Selections) -> list[Constraint]:
    """Raises `ShapeError`."""
    reading = Reading(Diagnostics(), Diagnostics())
    constraints = []
    with reading.errors.catching():
        builder = ConstraintBuilder(reading, scopes, ())
        for document in parse_yaml(Source(CONSTRAINTS, Path(), text.encode()), reading):
            entries = document.tree
            document.tree = {"constraints": [entries] if isinstance(entries, dict) else entries}
            each = Place(document).each("constraints", check_shape(document).constraints)
            constraints += [builder.build(place, entry, ()) for place, entry in each]
    if reading.errors:
        complaint = reading.errors.in_order(())[0]
        said = f"{complaint.cause} {complaint.remedy}".strip().removesuffix(".")
        raise ShapeError(f"the annotation {CONSTRAINTS} cannot be used: {said}")
    for constraint in constraints:
        for tag in sorted(constraint.subject.union(*(term.target for term in constraint.terms()))):
            selections.add(Selection(_selector(tag), None), tag)
    return constraints


def _selector(tag: str) -> Selector:
    key, valued, value = tag.partition("=")
    if valued:
        return Selector(match_expressions=(Requirement(key=key, values=(value,)),))
    return Selector(match_expressions=(Requirement(key=key, operator="Exists"),))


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


class TemplateRules:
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
