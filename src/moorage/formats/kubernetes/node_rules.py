"""Selectors, node affinity, taints and cordons, as constraints."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cache

from moorage.formats.kubernetes.objects import CORDON, HOSTNAME
from moorage.formats.kubernetes.selectors import NodeSelector, equalities
from moorage.formats.kubernetes.topology import Names, Topology
from moorage.formats.kubernetes.wishes import Taint, Toleration, Wishes
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.wording import some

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

    def constraints(self, wishes: Wishes) -> Iterator[Constraint]:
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

    def selected(self, wishes: Wishes) -> Names:
        """The nodes that meet the selector and the required affinity."""
        return self._topology.everywhere.intersection(*(n for _, n in self._demands(wishes)))

    def repelling(self, wishes: Wishes) -> Names:
        """The nodes with a taint that keeps the pod off."""
        taints = (
            t for t in self._untolerated(wishes.tolerations) if t.effect != "PreferNoSchedule"
        )
        return Names().union(*(self._topology.tainted[taint] for taint in taints))

    def admitting(self, wishes: Wishes) -> Names:
        """The nodes that the pod selects and tolerates. Pods that agree in that share one set."""
        selector = frozenset(wishes.node_selector.items())
        key = selector, wishes.affinity.node_affinity.required, wishes.tolerations
        if (nodes := self._admitting.get(key)) is None:
            nodes = self._admitting[key] = self.selected(wishes) - self.repelling(wishes)
        return nodes

    def features(self, names: Iterable[str]) -> Iterator[Constraint]:
        for name in names:
            yield from self.only_on(self._topology.declaring(name), f"a node that declares {name}")

    def _demands(self, wishes: Wishes) -> Iterator[tuple[str, Names]]:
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
