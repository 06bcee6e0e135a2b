"""Translates the scheduling rules of a pod template into moorage's constraints.

`NodeRules` covers selectors, node affinity, taints and cordons. `PodRules` covers pod affinity,
anti-affinity, topology spread and host ports. `TemplateRules` combines them once for all replicas.

A pod's annotation may add moorage's own constraints, written as for a service in a workload file.
There a tag is a label, as `KEY=VALUE` or just `KEY`, and a scope is the key of a node's label.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.kubernetes.objects.pods import CONSTRAINTS, Template
from moorage.kubernetes.objects.resources import ANY_ADDRESS
from moorage.kubernetes.objects.scheduling_spec import (
    LabelSelector,
    NodeSelector,
    PodAffinityTerm,
    Requirement,
    SchedulingSpec,
    Taint,
    Toleration,
    TopologySpreadConstraint,
    equalities,
)
from moorage.kubernetes.objects.schema import SchemaError
from moorage.kubernetes.objects.snapshot import CORDON, HOSTNAME
from moorage.kubernetes.translate.topology import NodeSet, PodSelection, PodSelections, Topology
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.wording import some
from moorage.spec.constraints import ConstraintBuilder
from moorage.spec.document import Place, ReadContext
from moorage.spec.schema_check import check_shape
from moorage.spec.syntax import parse_yaml

FULL_WEIGHT = 100
"""The weight of a preference in Kubernetes that counts as 1 here."""

_NO_POD = Tags(["no pod"])


def on_arrival(wording: str, term: Cardinality, weight: float | None = None) -> Constraint:
    """Make a constraint that is ignored during execution, like nearly all of Kubernetes' rules."""
    return Constraint(((term,),), weight=weight, enforced_while_running=False, wording=wording)


@dataclass(frozen=True)
class RequiredAffinity:
    """A pod's required affinity: one and the same pod must match all its terms."""

    target: Tags
    keys: tuple[str, ...]
    wording: str


@dataclass(frozen=True)
class SpreadRule:
    """A spread whose limit depends on whether the pod is among those that it counts."""

    constraint: Constraint
    too_few_domains: bool
    """True if there are fewer domains than `minDomains`, so that the minimum counts as 0."""

    def for_pod(self, tags: Tags) -> Constraint:
        if not self.too_few_domains:
            return self.constraint
        (term,) = self.constraint.terms()
        most = (term.max_skew or 0) - (term.target <= tags)
        return replace(self.constraint, options=((replace(term, max=most, max_skew=None),),))


@dataclass(frozen=True, eq=False)
class ResolvedRules:
    """The tags and constraints of one pod template."""

    tags: Tags
    constraints: tuple[Constraint, ...]
    unsupported: str
    """A clause that says why some rules are missing, if they are."""
    spreads: tuple[SpreadRule, ...] = ()
    required_affinity: RequiredAffinity | None = None
    anti_affinity: tuple[Constraint, ...] = ()
    """The part of `constraints` that stands for preferred anti-affinity."""

    def for_pod(self, tags: Tags, *, runs: bool) -> tuple[Constraint, ...]:
        """Return one pod's constraints.

        A running pod keeps its preference to be spread. Its other preferences were weighed when it
        was bound.
        """
        kept = (
            c
            for c in self.constraints
            if not runs or c.hard or c.enforced_while_running or c in self.anti_affinity
        )
        return (*kept, *(spread.for_pod(tags) for spread in self.spreads))


class NodeRules:
    """The constraints that depend on a node's own labels and taints."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.taints = cache(self._taints)
        self._admitting: dict[Hashable, NodeSet] = {}

    def constraints(self, scheduling: SchedulingSpec) -> Iterator[Constraint]:
        for wording, nodes in self._requirements(scheduling):
            yield from self.only_on(nodes, wording)
        for term in scheduling.affinity.node_affinity.preferred:
            nodes, weight = self._topology.matching(term.preference), term.weight / FULL_WEIGHT
            if nodes:
                yield from self.only_on(nodes, f"nodeAffinity {term.preference}", weight)
        yield from self.taints(scheduling.tolerations)

    def only_on(
        self, nodes: NodeSet, wording: str, weight: float | None = None
    ) -> Iterator[Constraint]:
        if nodes != self._topology.all_nodes:
            by_name = HOSTNAME in wording or "metadata.name" in wording
            yield on_arrival(wording, self._topology.among(nodes, by_name=by_name), weight=weight)

    def selected(self, scheduling: SchedulingSpec) -> NodeSet:
        """Return the nodes that meet the selector and the required affinity."""
        return self._topology.all_nodes.intersection(
            *(n for _, n in self._requirements(scheduling))
        )

    def tainted_against(self, scheduling: SchedulingSpec) -> NodeSet:
        """Return the nodes with a taint that keeps the pod off."""
        taints = (
            t for t in self._untolerated(scheduling.tolerations) if t.effect != "PreferNoSchedule"
        )
        return NodeSet().union(*(self._topology.tainted[taint] for taint in taints))

    def admitting(self, scheduling: SchedulingSpec) -> NodeSet:
        """Return the nodes that the pod selects and tolerates. Like pods share one set."""
        selector = frozenset(scheduling.node_selector.items())
        key = selector, scheduling.affinity.node_affinity.required, scheduling.tolerations
        if (nodes := self._admitting.get(key)) is None:
            nodes = self._admitting[key] = self.selected(scheduling) - self.tainted_against(
                scheduling
            )
        return nodes

    def features(self, names: Iterable[str]) -> Iterator[Constraint]:
        for name in names:
            yield from self.only_on(self._topology.declaring(name), f"a node that declares {name}")

    def _requirements(self, scheduling: SchedulingSpec) -> Iterator[tuple[str, NodeSet]]:
        for requirement in equalities(scheduling.node_selector):
            yield f"nodeSelector {requirement}", self._topology.meeting(requirement)
        required: NodeSelector | None = scheduling.affinity.node_affinity.required
        if required:
            yield f"nodeAffinity {required}", self._topology.matching(required)

    def _untolerated(self, tolerations: tuple[Toleration, ...]) -> Iterator[Taint]:
        return (t for t in self._topology.tainted if not any(o.tolerates(t) for o in tolerations))

    def _taints(self, tolerations: tuple[Toleration, ...]) -> tuple[Constraint, ...]:
        """Make one constraint for each key, since some taints have another value on every node."""
        alike: dict[tuple[str, str], list[Taint]] = {}
        for taint in self._untolerated(tolerations):
            alike.setdefault((taint.key, taint.effect), []).append(taint)
        return tuple(map(self._away_from, alike.values()))

    def _away_from(self, taints: list[Taint]) -> Constraint:
        nodes = NodeSet().union(*(self._topology.tainted[taint] for taint in taints))
        named = some(map(str, taints), 2)
        wording = "no cordoned node" if taints == [CORDON] else f"no node with the taint {named}"
        weight = 1.0 if taints[0].effect == "PreferNoSchedule" else None
        return on_arrival(wording, self._topology.away_from(nodes), weight=weight)


class PodRules:
    """The constraints that depend on where other pods are."""

    def __init__(self, topology: Topology, nodes: NodeRules, selections: PodSelections) -> None:
        self._topology, self._nodes, self._selections = topology, nodes, selections

    def required_anti_affinity(self, template: Template) -> Iterator[Constraint]:
        """Yield the only rules that also bind later pods, for as long as this one runs."""
        for term in template.scheduling.affinity.pod_anti_affinity.required or ():
            yield from (
                replace(c, enforced_while_running=True)
                for c in self._anti_affinity(term, template, None)
            )

    def ports(self, template: Template) -> Iterator[Constraint]:
        for port in template.ports:
            wildcard = port._replace(address=ANY_ADDRESS)
            clashing = [port[:2]] if port == wildcard else [port, wildcard]
            for each in clashing:
                term = Cardinality(Tags([_port_tag(each)]), max=0)
                yield on_arrival(f"hostPort {port.number}/{port.protocol}", term)

    def preferred_anti_affinity(self, template: Template) -> Iterator[Constraint]:
        for each in template.scheduling.affinity.pod_anti_affinity.preferred:
            yield from self._anti_affinity(
                each.pod_affinity_term, template, each.weight / FULL_WEIGHT
            )

    def preferred_affinity(self, template: Template) -> Iterator[Constraint]:
        for each in template.scheduling.affinity.pod_affinity.preferred:
            term = each.pod_affinity_term
            near = self.near(self._target(term, template), term.topology_key, 1)
            yield on_arrival(_describe("podAffinity", term), near, weight=each.weight / FULL_WEIGHT)

    def required_affinity(self, template: Template) -> RequiredAffinity | None:
        if not (terms := template.scheduling.affinity.pod_affinity.required):
            return None
        return RequiredAffinity(
            Tags().union(*(self._target(term, template) for term in terms)),
            tuple(dict.fromkeys(term.topology_key for term in terms)),
            " and ".join(_describe("podAffinity", term) for term in terms),
        )

    def near(self, target: Tags, key: str, least: int) -> Cardinality:
        """Require so many targets in the node's domain. For 0, the node only needs the label."""
        labelled = self._topology.labelled(key)
        if not (least and labelled):
            return self._topology.among(labelled)
        return Cardinality(target, self._topology.scope(key, labelled), min=least)

    def spreads(self, template: Template) -> Iterator[SpreadRule]:
        for spread in template.scheduling.topology_spread_constraints:
            hard = spread.when_unsatisfiable == "DoNotSchedule"
            key, nodes = spread.topology_key, self._spread_over(spread, template)
            selector = spread.selector_for(template.selecting_labels)
            wording = f"topologySpread of {selector} by {key}, maxSkew {spread.max_skew}"
            if nodes and selector and selector.requirements:
                own = PodSelection(
                    selector, frozenset([template.namespace]), with_terminating=False
                )
                scope = self._topology.scope(key, nodes)
                term = Cardinality(self._selections.add(own), scope, max_skew=spread.max_skew)
                few = hard and self._topology.domains(key, nodes) < spread.min_domains
                yield SpreadRule(on_arrival(wording, term, weight=None if hard else 1.0), few)
            elif hard:  # It counts no pod, and still turns a node without the label away.
                yield SpreadRule(on_arrival(wording, self.near(_NO_POD, key, 0)), False)

    def _spread_over(self, spread: TopologySpreadConstraint, template: Template) -> NodeSet:
        scheduling, strictness = template.scheduling, spread.when_unsatisfiable
        alike = (
            s for s in scheduling.topology_spread_constraints if s.when_unsatisfiable == strictness
        )
        nodes = NodeSet.intersection(*(self._topology.labelled(s.topology_key) for s in alike))
        if spread.node_affinity_policy == "Honor":
            nodes &= self._nodes.selected(scheduling)
        if spread.node_taints_policy == "Honor":
            nodes -= self._nodes.tainted_against(scheduling)
        return nodes

    def _anti_affinity(
        self, term: PodAffinityTerm, template: Template, weight: float | None
    ) -> Iterator[Constraint]:
        """Yield the term's constraint. A node without the topology key is near to no pod."""
        topology, key = self._topology, term.topology_key
        if labelled := topology.labelled(key):
            target, scope = self._target(term, template), topology.scope(key, labelled)
            anti_affinity = Cardinality(
                target, scope, max=0, lenient=labelled != topology.all_nodes
            )
            yield on_arrival(_describe("podAntiAffinity", term), anti_affinity, weight=weight)

    def _target(self, term: PodAffinityTerm, template: Template) -> Tags:
        if (selector := term.selector_for(template.selecting_labels)) is None:
            return _NO_POD
        namespaces: frozenset[str] | None = frozenset(term.namespaces or [template.namespace])
        if term.namespace_selector and term.namespace_selector.requirements:
            namespaces = self._selections.namespaces(term.namespace_selector).union(term.namespaces)
        elif term.namespace_selector:
            namespaces = None
        return self._selections.add(PodSelection(selector, namespaces))


def port_tags(template: Template) -> Tags:
    return Tags(_port_tag(each) for port in template.ports for each in (port, port[:2]))


def _port_tag(port: tuple[object, ...]) -> str:
    return " ".join(map(str, ("port", *port)))


def _describe(field: str, term: PodAffinityTerm) -> str:
    return f"{field} to {term.label_selector or 'no pod'} by {term.topology_key}"


class TemplateRules:
    """Resolves each pod template's rules once, and remembers the result."""

    def __init__(self, topology: Topology, selections: PodSelections, scopes: list[str]) -> None:
        self.nodes = NodeRules(topology)
        self.pods = PodRules(topology, self.nodes, selections)
        self.pinned = cache(self._pinned)
        """The rules for a pod that stays where it is."""
        self.placeable = cache(self._placeable)
        """The rules for a pod that is pending, or that may move."""
        self._annotated = cache(lambda text: read_annotation(text, scopes, selections))

    def _pinned(self, template: Template) -> ResolvedRules:
        constraints = list(self.pods.required_anti_affinity(template))
        unsupported = template.unsupported
        try:
            constraints += self._annotated(template.annotation) if template.annotation else ()
        except SchemaError as error:
            unsupported = unsupported or str(error)
        return ResolvedRules(port_tags(template), tuple(constraints), unsupported)

    def _placeable(self, template: Template) -> ResolvedRules:
        pinned = self.pinned(template)
        anti_affinity = tuple(self.pods.preferred_anti_affinity(template))
        constraints = (
            *self.nodes.constraints(template.scheduling),
            *self.nodes.features(template.features),
            *self.pods.ports(template),
            *pinned.constraints,
            *anti_affinity,
            *self.pods.preferred_affinity(template),
        )
        return replace(
            pinned,
            constraints=tuple(dict.fromkeys(constraints)),
            anti_affinity=anti_affinity,
            spreads=tuple(self.pods.spreads(template)),
            required_affinity=self.pods.required_affinity(template),
        )


def read_annotation(text: str, scopes: list[str], selections: PodSelections) -> list[Constraint]:
    """Parse the annotation with moorage's own constraints. Raises `SchemaError`."""
    reading = ReadContext(Diagnostics(), Diagnostics())
    constraints = []
    with reading.errors.catching():
        builder = ConstraintBuilder(reading, scopes, ())
        for document in parse_yaml(Source(CONSTRAINTS, Path(), text.encode()), reading):
            entries = document.tree
            document.tree = {"constraints": [entries] if isinstance(entries, dict) else entries}
            each = Place(document).each("constraints", check_shape(document).constraints)
            constraints += [builder.build(place, entry, ()) for place, entry in each]
    if reading.errors:
        diagnostic = reading.errors.in_order(())[0]
        message = f"{diagnostic.cause} {diagnostic.remedy}".strip().removesuffix(".")
        raise SchemaError(f"the annotation {CONSTRAINTS} cannot be used: {message}")
    for constraint in constraints:
        for tag in sorted(constraint.subject.union(*(term.target for term in constraint.terms()))):
            selections.add(PodSelection(_selector(tag), None), tag)
    return constraints


def _selector(tag: str) -> LabelSelector:
    key, valued, value = tag.partition("=")
    if valued:
        return LabelSelector(match_expressions=(Requirement(key=key, values=(value,)),))
    return LabelSelector(match_expressions=(Requirement(key=key, operator="Exists"),))
