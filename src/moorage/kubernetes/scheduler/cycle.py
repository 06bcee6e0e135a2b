"""One scheduling cycle: a pure function from the cluster's objects to bindings."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from moorage.cluster.ledger import Ledger
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.objects.snapshot import KubeNode, Objects
from moorage.kubernetes.objects.storage import Claim, Volume
from moorage.kubernetes.scheduler.settings import NAME
from moorage.kubernetes.translate.pods_as_services import translate
from moorage.kubernetes.translate.volume_constraints import Volumes
from moorage.model.work import Service
from moorage.placement.checker import check
from moorage.placement.pinned import PinnedContainers
from moorage.placement.placers import PLACERS
from moorage.placement.problem import Layout, PlacementProblem
from moorage.search.budget import Budget

_URGENT_PRIORITY = 2**31
_PROBE_BUDGET = Budget(steps=1000)


class Binding(NamedTuple):
    pod: Pod
    node: str
    kube_node: KubeNode
    """The node as it was when it was chosen."""


@dataclass(frozen=True, eq=False)
class Unit:
    """The bindings that are made together: one pod, or all pending pods of a gang."""

    bindings: tuple[Binding, ...]
    claims: tuple[tuple[Claim, Volume | None, str], ...] = ()
    """The unbound claims, each with its volume (None to provision one) and its node."""

    @property
    def pods(self) -> list[Pod]:
        return [binding.pod for binding in self.bindings]

    @property
    def has_pod_affinity(self) -> bool:
        return any(pod.template.scheduling.affinity.pod_affinity.required for pod in self.pods)


@dataclass
class Decision:
    """The result of one cycle: the bindings to make, and why other pods stay pending."""

    units: list[Unit] = field(default_factory=list)
    """The units, in the order in which to bind them."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each pod is left out, unless it only waits for its turn at a claim."""
    has_leftovers: bool = False
    """True if the search left any pod out. It may fit once the others are bound."""


def decide(
    objects: Objects,
    budget: Budget,
    *,
    urgent: Collection[str] = (),
    closed: Collection[str] = (),
    stop: threading.Event | None = None,
) -> Decision:
    """Place the pending pods. `urgent` pods outrank any priority, and `closed` nodes take none.

    If placing fails with an error, the pods that cause it are found by bisection and left out.
    """

    def attempt(pods: Sequence[Pod], budget: Budget) -> Decision:
        rest = [replace(p, priority=_URGENT_PRIORITY) if p.name in urgent else p for p in pods]
        reasons: dict[str, str] = {}
        while True:
            decision, set_aside = _decide(objects, rest, budget, closed, stop)
            if not set_aside:
                return replace(decision, reasons=decision.reasons | reasons)
            reasons |= {name: why for name, why in decision.reasons.items() if name in set_aside}
            rest = [pod for pod in rest if pod.name not in set_aside]

    waiting = [pod for pod in objects.pods.values() if not pod.node]
    try:
        return attempt(waiting, budget)
    except Exception:
        attempt([], _PROBE_BUDGET)  # If this fails too, no waiting pod is to blame.
    failing = dict(_bisect_failures(_by_gang(waiting), lambda pods: attempt(pods, _PROBE_BUDGET)))
    decision = attempt([pod for pod in waiting if pod.name not in failing], budget)
    decision.reasons |= failing
    return decision


def is_legal(objects: Objects, units: Sequence[Unit]) -> bool:
    """True if the units may still be bound. They must hold all pending pods of `objects`."""
    nodes = {binding.pod.name: binding.node for unit in units for binding in unit.bindings}
    translation = translate(objects, scheduler=NAME)
    index = translation.cluster.index
    if translation.remarks.refused or not index.keys() >= set(nodes.values()):
        return False
    problem = PinnedContainers(
        PlacementProblem(Ledger(translation.cluster), translation.services)
    ).problem
    placement = {
        s.name: {c.name: tuple(index[nodes[name]] for name in c.names) for c in s.containers}
        for s in problem.services
    }
    return not check(problem, placement).faults


def _decide(
    objects: Objects,
    waiting: Sequence[Pod],
    budget: Budget,
    closed: Collection[str],
    stop: threading.Event | None,
) -> tuple[Decision, set[str]]:
    """Return a decision, and the pods that it counted on but does not bind.

    The decision is valid only if there are no such pods.
    """
    bound = {name: pod for name, pod in objects.pods.items() if pod.node}
    seen = replace(objects, pods=bound | {pod.name: pod for pod in waiting})
    translation = translate(seen, scheduler=NAME)
    index = translation.cluster.index
    closed_indices = frozenset(index[node] for node in closed if node in index)
    whole = PlacementProblem(
        Ledger(translation.cluster), translation.services, closed=closed_indices
    )
    problem = PinnedContainers(whole).problem
    solution = PLACERS["search"](problem, budget, stop)
    decision = Decision(reasons=dict(translation.remarks.refused))
    storage, names = _VolumeAssigner(objects, translation.volumes), list(index)
    for service in sorted(problem.services, key=lambda service: -service.priority):
        if (layout := solution.placement.get(service.name)) is None:
            pods = [objects.pods[name] for c in service.containers for name in c.names]
            decision.reasons |= _left_out(pods, solution.unplaced[service.name])
        else:
            storage.add(tuple(_bindings(objects, service, layout, names)), decision)
    decision.units.sort(key=lambda unit: unit.has_pod_affinity)
    decision.has_leftovers = bool(solution.unplaced)
    blocking = (alike for name, alike in translation.first_pods.items() if name in decision.reasons)
    relied_on = any(pod.counts_others for unit in decision.units for pod in unit.pods)
    return decision, set[str]().union(*blocking, storage.held_back if relied_on else ())


def _bindings(
    objects: Objects, service: Service, layout: Layout, nodes: list[str]
) -> Iterator[Binding]:
    for container in service.containers:
        for name, node in zip(container.names, layout[container.name], strict=True):
            yield Binding(objects.pods[name], nodes[node], objects.nodes[nodes[node]])


def _left_out(pods: Sequence[Pod], why: str) -> Mapping[str, str]:
    gang = pods[0].gang
    reason = f"its gang {gang.name} does not fit whole: {why}" if gang else why
    return dict.fromkeys((pod.name for pod in pods), reason)


class _VolumeAssigner:
    """Assigns volumes to claims. One unit at a time may bind a claim, and the others wait."""

    def __init__(self, objects: Objects, volumes: Volumes) -> None:
        self._volumes, self._taken = volumes, dict[str, str]()
        ours = (pod for pod in objects.pods.values() if pod.node and pod.scheduler == NAME)
        self._claimed = {claim for pod in ours for claim in pod.claims}
        self.held_back: set[str] = set()

    def add(self, bindings: tuple[Binding, ...], decision: Decision) -> None:
        claims: dict[str, tuple[Claim, Volume | None, str]] = {}
        names = {binding.pod.name for binding in bindings}
        self.held_back |= names
        for pod, node, _ in (binding for binding in bindings if binding.pod.claims):
            if (chosen := self._volumes.choose(pod, node, self._taken)) is None:
                why = f"{node} has no volume left for the claims of {pod.name}"
                decision.reasons |= _left_out([binding.pod for binding in bindings], why)
                return
            for claim, volume in chosen:
                claims.setdefault(claim.metadata.key, (claim, volume, node))
        if self._claimed.isdisjoint(claims):
            self._claimed.update(claims)
            self.held_back -= names
            decision.units.append(Unit(bindings, tuple(claims.values())))


def _by_gang(pods: Sequence[Pod]) -> list[list[Pod]]:
    groups: dict[tuple[bool, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        groups[pod.gang is None, pod.gang.name if pod.gang else pod.name].append(pod)
    return list(groups.values())


def _bisect_failures(
    groups: Sequence[Sequence[Pod]], attempt: Callable[[Sequence[Pod]], object]
) -> Iterator[tuple[str, str]]:
    try:
        attempt([pod for group in groups for pod in group])
    except Exception as error:
        if len(groups) > 1:
            yield from _bisect_failures(groups[: len(groups) // 2], attempt)
            yield from _bisect_failures(groups[len(groups) // 2 :], attempt)
        else:
            why = f"moorage fails on it, with an internal error: {error!r}"
            yield from ((pod.name, why) for group in groups for pod in group)
