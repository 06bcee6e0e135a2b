"""The spreads that depend on all of a controller's pods, and not on one pod's spec alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from moorage.formats.kubernetes.entries import Entry
from moorage.formats.kubernetes.node_rules import NodeRules
from moorage.formats.kubernetes.objects import HOSTNAME
from moorage.formats.kubernetes.pods import REVISION, Pod
from moorage.formats.kubernetes.topology import ZONE, Names, Topology
from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint, Tags

_SPREAD_KINDS = frozenset(["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"])
_WEIGHT = 0.5
"""By host and by zone each, so that the two together weigh as much as a written spread."""


class DefaultSpread:
    """kube-scheduler's soft spread by host and by zone, for replicas that give none of their own.

    It counts the pods of one ReplicaSet, ReplicationController or StatefulSet.
    """

    def __init__(
        self, topology: Topology, nodes: NodeRules, pods: Iterable[Pod], *, only_waiting: bool
    ) -> None:
        """With `only_waiting`, controllers whose pods all run are left alone."""
        self._topology, self._nodes = topology, nodes
        self._replicas: Counter[str] = Counter()
        waiting = set()
        for pod in pods:
            if tag := _replica_tag(pod):
                self._replicas[tag] += 1
                if not pod.node:
                    waiting.add(tag)
        self._tags = {
            tag: Tags([tag])
            for tag, count in self._replicas.items()
            if count > 1 and (tag in waiting or not only_waiting)
        }
        self._domains = cache(self._find_domains)

    def tags_of(self, pod: Pod) -> Tags:
        return self._tags.get(_replica_tag(pod), Tags()) if self._tags else Tags()

    def constraints(self, pod: Pod, own: Sequence[Constraint]) -> Iterator[Constraint]:
        """`own` are the pod's other constraints."""
        wishes = pod.template.wishes
        if not (target := self.tags_of(pod)) or wishes.topology_spread_constraints:
            return
        replicas, nodes = self._replicas[min(target)], self._nodes.admitting(wishes)
        # As in kube-scheduler, a written preference wins however many replicas it gathers.
        weight = min([_WEIGHT, *(c.weight / (4 * replicas) for c in own if c.weight)])
        soft = Constraint((), weight=weight, lasting=False, implied=True)
        if len(nodes) > 1:
            # The plain maximum is cheaper, but the search could not tell when a crowd is even.
            scope = self._domains(HOSTNAME, nodes) if replicas > len(nodes) else None
            term = _even(target, scope) if scope else Cardinality(target, NODE, max=0)
            yield replace(soft, options=((term,),), packable=True, wording="default spread by host")
        if scope := self._domains(ZONE, nodes):
            term = _even(target, scope)
            yield replace(soft, options=((term,),), wording="default spread by zone")

    def _find_domains(self, key: str, nodes: Names) -> str | None:
        """The scope in which a label divides these nodes, unless they all have one value of it."""
        labelled = nodes & self._topology.labelled(key)
        several = labelled and self._topology.domains(key, labelled) > 1
        return self._topology.scope(key, labelled) if several else None


def _even(target: Tags, scope: str) -> Cardinality:
    return Cardinality(target, scope, max_skew=1, lenient=True)


def _replica_tag(pod: Pod) -> str:
    """Empty for a pod that is not spread."""
    if pod.controller is None or pod.controller.kind not in _SPREAD_KINDS or pod.leaving:
        return ""
    kind, name = pod.controller
    return f"replica of {kind} {pod.template.namespace}/{name} {pod.labels.get(REVISION, '')}"


def hold_to_hard_spreads(entries: Sequence[Entry], topology: Topology) -> None:
    """Make running pods' hard spreads lasting, so that a skew is reported, and mended by moves.

    Kubernetes asks only that each pod keeps its own spread as it arrives. So a spread is left as it
    is if it counts a pod that could arrive without being bound by it.
    """
    arriving: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        for tag in entry.tags if entry.moves_if_drained or not entry.stays else ():
            arriving[tag].append(entry)

    @cache
    def binds_all(spread: Constraint, tag: str) -> bool:
        return all(spread in entry.constraints for entry in arriving[tag])

    def held(entry: Entry, constraint: Constraint) -> Constraint:
        term = constraint.options[0][0]
        if term.max_skew is None or constraint.lasting or not constraint.hard:
            return constraint
        covered = topology.covered_by(term.scope).issuperset(pod.node for pod in entry.pods)
        lasts = covered and term.target <= entry.tags and binds_all(constraint, min(term.target))
        return replace(constraint, lasting=lasts)

    changed = {e: tuple(held(e, c) for c in e.constraints) for e in entries if e.runs}
    for entry, constraints in changed.items():
        entry.constraints = constraints
