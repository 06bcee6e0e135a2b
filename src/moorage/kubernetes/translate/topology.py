"""The nodes as selectors see them. What a selector picks becomes a tag, or a group.

Each set of pods that a rule selects becomes a tag, which those pods carry.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from moorage.kubernetes.objects.pods import Pod, why_kept
from moorage.kubernetes.objects.scheduling_spec import (
    Labels,
    NodeSelector,
    NodeTerm,
    Requirement,
    Selector,
    Taint,
)
from moorage.kubernetes.objects.schema import resources_of
from moorage.kubernetes.objects.snapshot import CORDON, HOSTNAME, Machine, group_of
from moorage.model.cluster import NODE, RACK, Cluster, Node, own_tag
from moorage.model.constraint import Cardinality, Tags
from moorage.model.resources import MILLI, PODS

Names = frozenset[str]

PLENTY = 10**6 * MILLI
"""Of something that is counted on other nodes, and has no limit on this one."""

ZONE = "topology.kubernetes.io/zone"

_OS = "kubernetes.io/os"
_FAILURE_DOMAINS = (ZONE, "topology.kubernetes.io/region", "zone", RACK)


class Topology:
    def __init__(self, cluster: Cluster, machines: Mapping[str, Machine]) -> None:
        """Some of the nodes may be from a workload file, and have no machine."""
        self.everywhere = Names(cluster.index)
        self.tainted = _tainted(machines)
        self.labelled = cache(self._labelled)
        self.meeting = cache(self._meeting)
        self.matching = cache(self._matching)
        self.scope = cache(self._scope)
        self.covered_by = cache(self._covered_by)
        self.supplies: dict[str, Mapping[str, int]] = {}
        """Resources that we add, each with what every node has of it."""
        self.overheads: dict[str, Counter[str]] = defaultdict(Counter)
        """What DaemonSets and static pods ask for, by node."""
        self._cluster, self._machines = cluster, machines
        self._labels = _labels(cluster, machines)
        self._groups = dict(cluster.groups)
        self._tags: dict[tuple[Names, bool], str] = {}
        self._used: dict[str, None] = {}

    def among(self, nodes: Names, *, by_name: bool = False) -> Cardinality:
        """Holds on just these nodes. If they were chosen `by_name`, none other is like them."""
        return Cardinality(self._tag(nodes, by_name), min=1)

    def away_from(self, nodes: Names) -> Cardinality:
        return Cardinality(self._tag(nodes, by_name=False), max=0)

    def declaring(self, feature: str) -> Names:
        """The nodes that have a feature. One from a workload file is taken to have all."""
        machines = self._machines.items()
        return self.everywhere - {
            n for n, each in machines if feature not in each.declared_features
        }

    def domains(self, key: str, nodes: Names) -> int:
        """How many values of the label these nodes have."""
        scope = self.scope(key, nodes)
        return len(nodes) if scope == NODE else len(self._groups[scope])

    def cluster(self) -> Cluster:
        """With all the tags, groups and resources that were asked for."""
        tags: dict[str, set[str]] = defaultdict(set)
        for (nodes, _), tag in self._tags.items():
            for node in nodes:
                tags[node].add(tag)
        keys = dict.fromkeys([*_FAILURE_DOMAINS, *self._used])
        return replace(
            self._cluster,
            nodes=tuple(self._node(node, tags[node.name]) for node in self._cluster.nodes),
            groups=self._groups,
            failure_domains=tuple(key for key in keys if key in self._cluster.groups),
        )

    def _node(self, node: Node, tags: Iterable[str]) -> Node:
        capacity = {} if node.name in self._machines else {PODS: PLENTY}
        capacity |= node.capacity.items()
        capacity |= {name: each.get(node.name, 0) for name, each in self.supplies.items()}
        machine = self._machines.get(node.name)
        return replace(
            node,
            capacity=resources_of(capacity),
            tags=node.tags.union(tags),
            kept=why_kept(machine.labels, machine.marks) if machine else node.kept,
            overhead=resources_of(self.overheads.get(node.name, Counter()) & Counter(capacity)),
        )

    def _tag(self, nodes: Names, by_name: bool) -> Tags:
        lone = by_name and len(nodes) == 1
        if (nodes, lone) not in self._tags:
            self._tags[nodes, lone] = own_tag(*nodes) if lone else f"nodes #{len(self._tags)}"
        return Tags([self._tags[nodes, lone]])

    def _covered_by(self, scope: str) -> Names:
        """The nodes that lie in a set of the scope."""
        return self.everywhere if scope == NODE else Names().union(*self._groups[scope].values())

    def _labelled(self, key: str) -> Names:
        return Names().union(*self._labels.get(key, {}).values())

    def _meeting(self, requirement: Requirement) -> Names:
        sets = self._labels.get(requirement.key, {})
        if requirement.operator == "In":
            return Names().union(*(sets.get(value, ()) for value in requirement.values))
        met = Names().union(*(n for value, n in sets.items() if requirement.accepts(value)))
        if requirement.accepts(None):
            return met | self.everywhere - self.labelled(requirement.key)
        return met

    def _matching(self, selector: NodeSelector | NodeTerm) -> Names:
        if isinstance(selector, NodeSelector):
            return Names().union(*map(self.matching, selector.node_selector_terms))
        sets = [*map(self.meeting, selector.match_expressions)]
        for field in selector.match_fields:  # The only one that there is, is the name.
            named = self.everywhere.intersection(field.values)
            sets.append(named if field.operator == "In" else self.everywhere - named)
        return Names.intersection(*sorted(sets, key=len)) if sets else Names()

    def _scope(self, key: str, nodes: Names) -> str:
        """The group in which these nodes, which all have the label, are divided by its values."""
        sets = self._labels.get(key, {})
        if len(nodes) == len(sets) == len(self.everywhere):
            return NODE
        if key != HOSTNAME:
            self._used[group_of(key)] = None
        if nodes == self.labelled(key) and self._groups.get(group_of(key), {}).keys() == set(sets):
            return group_of(key)
        members = ((value, nodes.intersection(each)) for value, each in sets.items())
        group = {value: tuple(sorted(each)) for value, each in members if each}
        name = f"{key} #{len(self._groups)}"
        # Named apart from the label's own sets, so that a flag's `zone-a` stays unambiguous.
        self._groups[name] = {f"{value} #": each for value, each in group.items()}
        return name


def _labels(cluster: Cluster, machines: Mapping[str, Machine]) -> dict[str, dict[str, set[str]]]:
    """By key and value. A node of a workload file has its name, its tags like `disk=ssd`, and
    Linux, which most charts select."""
    labels: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for group, sets in cluster.groups.items():
        for value, nodes in sets.items():
            labels[NODE if group == group_of(NODE) else group][value].update(nodes)
    with_os = {node for nodes in cluster.groups.get(_OS, {}).values() for node in nodes}
    for node in cluster.nodes:
        if node.name not in machines:
            pairs = {HOSTNAME: node.name} | ({} if node.name in with_os else {_OS: "linux"})
            pairs |= dict(tag.partition("=")[::2] for tag in node.tags)
            for key, value in pairs.items():
                labels[key][value].add(node.name)
    return labels


def _tainted(machines: Mapping[str, Machine]) -> dict[Taint, Names]:
    nodes: dict[Taint, set[str]] = defaultdict(set)
    for name, machine in machines.items():
        for taint in (*machine.listed_taints, *[CORDON] * machine.unschedulable):
            nodes[taint].add(name)
    return {taint: Names(names) for taint, names in nodes.items()}


_NAME_LABEL = "kubernetes.io/metadata.name"


class Selection(NamedTuple):
    selector: Selector
    namespaces: frozenset[str] | None
    """None for all."""
    with_leaving: bool = True
    """Whether pods that are being deleted are among them."""


class Selections:
    """All are to be added before the first pod's tags are asked for."""

    def __init__(self, namespaces: Mapping[str, Labels], inhabited: set[str]) -> None:
        self._namespaces = {
            name: {**namespaces.get(name, {}), _NAME_LABEL: name}
            for name in inhabited.union(namespaces)
        }
        self._tags: dict[Selection, str] = {}
        # By one label that their pods must have, so that a pod meets only a few of them.
        self._index: dict[tuple[str | None, ...], list[tuple[Selection, str]]] = defaultdict(list)
        self._known: dict[tuple[int, str, bool], tuple[Labels, Tags]] = {}

    def namespaces(self, selector: Selector) -> frozenset[str]:
        return frozenset(n for n, labels in self._namespaces.items() if selector.matches(labels))

    def add(self, selection: Selection, tag: str | None = None) -> Tags:
        """The target that counts these pods."""
        if selection not in self._tags:
            tag = self._tags[selection] = tag or f"pods #{len(self._tags)}"
            spaces = [None] if selection.namespaces is None else selection.namespaces
            for space in spaces:
                for label in _clues(selection.selector):
                    self._index[space, *label].append((selection, tag))
        return Tags([self._tags[selection]])

    def tags_of(self, pod: Pod) -> Tags:
        # Replicas share one mapping of labels. It is kept here, so that its id stays its own.
        key = id(pod.labels), pod.template.namespace, pod.leaving
        if key not in self._known:
            self._known[key] = pod.labels, self._find(pod)
        return self._known[key][1]

    def _find(self, pod: Pod) -> Tags:
        return Tags(
            tag
            for space in (pod.template.namespace, None)
            for label in ((), *pod.labels.items())
            for selection, tag in self._index.get((space, *label), ())
            if selection.with_leaving or not pod.leaving
            if selection.selector.matches(pod.labels)
        )


def _clues(selector: Selector) -> list[tuple[str, ...]]:
    """Labels, of which every pod that it selects has one."""
    listing: list[Requirement] = [each for each in selector.requirements if each.operator == "In"]
    return [(listing[0].key, value) for value in listing[0].values] if listing else [()]
