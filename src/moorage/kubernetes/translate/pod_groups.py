"""Pods that are alike become one container entry, and those that belong together one service.

Required pod affinity, which Kubernetes defines for one pod at a time, for many at once.

Pods that are drawn to their own kind must not be each other's reason to settle somewhere new. So
they count only the *earlier* pods: those that run, or else a founder, which may go anywhere.

The spreads that depend on all of a controller's pods, and not on one pod's spec alone.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from moorage.kubernetes.objects.pods import REVISION, Pod
from moorage.kubernetes.objects.snapshot import HOSTNAME
from moorage.kubernetes.translate.constraints import Attraction, NodeRules, TemplateRules
from moorage.kubernetes.translate.topology import ZONE, Names, Topology
from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.resources import Resources
from moorage.model.work import Container, Service


@dataclass(eq=False)
class Entry:
    request: Resources
    tags: Tags
    constraints: tuple[Constraint, ...]
    attraction: Attraction | None
    """It becomes constraints once all entries are known."""
    stays: str
    moves_if_drained: bool
    pods: list[Pod] = field(default_factory=list)

    @property
    def runs(self) -> bool:
        return bool(self.pods[0].node)

    def container(self, name: str) -> Container:
        return Container(
            name=name,
            count=len(self.pods),
            request=self.request,
            tags=self.tags,
            running_on=tuple(pod.node for pod in self.pods if pod.node),
            names=tuple(pod.name for pod in self.pods),
            stays=self.stays,
            moves_if_drained=self.moves_if_drained,
            daemon=self.runs and self.pods[0].ambient and not self.pods[0].leaving,
            ambient=self.runs and (self.pods[0].ambient or self.pods[0].leaving),
        )


@dataclass(eq=False)
class Unit:
    """Pods that all run, or that all wait and are placed whole or not at all."""

    kind: str
    name: str
    priority: int
    preempts: bool
    entries: dict[Hashable, Entry] = field(default_factory=dict)

    def service(self, name: str) -> Service:
        containers, constraints = [], []
        for number, entry in enumerate(self.entries.values(), 1):
            container = entry.container("pod" if number == 1 else f"pod-{number}")
            containers.append(container)
            subject = Tags([f"{name}/{container.name}"])
            alone = len(self.entries) == 1
            for constraint in entry.constraints:
                if constraint.subject <= entry.tags:
                    constraints.append(
                        constraint if alone else replace(constraint, subject=subject)
                    )
        return Service(
            name=name,
            priority=self.priority,
            preempts=self.preempts,
            containers=tuple(containers),
            constraints=tuple(constraints),
        )


def services_of(units: Iterable[Unit], taken: Iterable[str]) -> Iterator[Service]:
    """A name that two kinds share goes to the first. The other gets `NAMESPACE/KIND/NAME`."""
    names = set(taken)
    for unit in units:
        name = unit.name
        while name in names:
            name = name.replace("/", f"/{unit.kind.lower()}/", 1)
        names.add(name)
        yield unit.service(name)


class PodAffinityGroups:
    def __init__(self, units: Sequence[Unit], book: TemplateRules, topology: Topology) -> None:
        self._rules, self._nodes, self._topology = book.pods, book.nodes, topology
        self._unit = {entry: unit for unit in units for entry in unit.entries.values()}
        self.founders: dict[str, frozenset[str]] = {}
        """For a pod without which others of another sort cannot be placed: all of its own sort."""
        self._carriers: dict[str, list[Entry]] = defaultdict(list)
        for entry in self._unit:
            for tag in entry.tags:
                self._carriers[tag].append(entry)

    def settle(self) -> None:
        """Give every entry the constraint for its attraction."""
        kin: dict[Tags, list[Entry]] = defaultdict(list)
        for entry in self._unit:
            if entry.attraction is None:
                continue
            target = entry.attraction.target
            if not target <= entry.tags:
                self._bind(entry, target, 1)
            elif entry.runs:
                self._bind(entry, target, min(_pods(self._holders(target)) - 1, 1))
            else:
                kin[target].append(entry)
        for target, subjects in kin.items():
            self._settle_kin(target, subjects)

    def _settle_kin(self, target: Tags, subjects: list[Entry]) -> None:
        holders, followers = self._holders(target), dict.fromkeys(subjects)
        if not self._has_settled(holders, subjects[0]):
            founder = self._unit[first := min(subjects, key=self._ease)]
            self._note_founder(first, subjects)
            fellows = _pods([entry for entry in holders if self._unit[entry] is founder]) - 1
            for entry in founder.entries.values():
                if entry in followers:
                    del followers[entry]
                    self._bind(entry, target, fellows)
        earlier = Tags([f"earlier {'+'.join(sorted(target))}"])
        for entry in holders if followers else ():
            if entry in followers:
                self._bind(entry, earlier, 1)
            else:
                entry.tags |= earlier

    def _ease(self, entry: Entry) -> tuple[bool, int, int, int]:
        """If the founder is left out, all are."""
        barred = not self._nodes.admitting(entry.pods[0].template.wishes)
        return barred, -self._unit[entry].priority, entry.request.cpu, entry.request.memory

    def _note_founder(self, founder: Entry, subjects: Sequence[Entry]) -> None:
        def sort(entry: Entry) -> list[Hashable]:
            entries = self._unit[entry].entries.values()
            return [(e.request, e.tags, e.constraints, len(e.pods)) for e in entries]

        own = sort(founder)
        alike = [entry for entry in subjects if sort(entry) == own]
        if len(alike) < len(subjects):
            fellows = (each for entry in alike for each in self._unit[entry].entries.values())
            self.founders[founder.pods[0].name] = frozenset(p.name for e in fellows for p in e.pods)

    def _has_settled(self, holders: list[Entry], subject: Entry) -> bool:
        keys = subject.attraction.keys if subject.attraction else ()
        nodes = {pod.node for entry in holders for pod in entry.pods}
        return any(not nodes.isdisjoint(self._topology.labelled(key)) for key in keys)

    def _holders(self, target: Tags) -> list[Entry]:
        return [entry for entry in self._carriers[min(target)] if target <= entry.tags]

    def _bind(self, entry: Entry, target: Tags, least: int) -> None:
        assert entry.attraction
        terms = tuple(self._rules.near(target, key, least) for key in entry.attraction.keys)
        constraint = Constraint((terms,), lasting=False, wording=entry.attraction.wording)
        entry.constraints += (constraint,)


def _pods(entries: Sequence[Entry]) -> int:
    return sum(len(entry.pods) for entry in entries)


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
