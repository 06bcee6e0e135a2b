"""Where the waiting pods should go: a pure function of the cluster's objects."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from moorage.cluster.ledger import Ledger
from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.objects.snapshot import Machine, Objects
from moorage.kubernetes.objects.storage import Claim, Volume
from moorage.kubernetes.scheduler.settings import NAME
from moorage.kubernetes.translate.translation import translate
from moorage.kubernetes.translate.volumes import Volumes
from moorage.model.work import Service
from moorage.placement.checker import check
from moorage.placement.pinned import PinnedContainers
from moorage.placement.placers import PLACERS
from moorage.placement.problem import Layout, PlacementProblem
from moorage.search.budget import Budget

_ABOVE_ALL = 2**31
_PROBE = Budget(steps=1000)


class Binding(NamedTuple):
    pod: Pod
    node: str
    machine: Machine
    """The node as it was when it was chosen."""


@dataclass(frozen=True, eq=False)
class Unit:
    """A pod, or all that wait of a gang."""

    seats: tuple[Binding, ...]
    claims: tuple[tuple[Claim, Volume | None, str], ...] = ()
    """Those that wait for these pods: each with its volume, or None to have one made, and node."""

    @property
    def pods(self) -> list[Pod]:
        return [seat.pod for seat in self.seats]

    @property
    def is_drawn_to_others(self) -> bool:
        return any(pod.template.wishes.affinity.pod_affinity.required for pod in self.pods)


@dataclass
class Decision:
    units: list[Unit] = field(default_factory=list)
    """In the order in which to bind them."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For the pods left out, but for those that only wait their turn at a claim."""
    has_leftovers: bool = False
    """Whether the search left any out. They may fit once the others are bound."""


def decide(
    objects: Objects,
    budget: Budget,
    *,
    urgent: Collection[str] = (),
    closed: Collection[str] = (),
    stop: threading.Event | None = None,
) -> Decision:
    """`urgent` pods come before any priority, and `closed` nodes take none.

    If this fails, the pods that make it fail are found by halving, and are left out.
    """

    def attempt(pods: Sequence[Pod], budget: Budget) -> Decision:
        rest = [replace(p, priority=_ABOVE_ALL) if p.name in urgent else p for p in pods]
        reasons: dict[str, str] = {}
        while True:
            decision, aside = _decide(objects, rest, budget, closed, stop)
            if not aside:
                return replace(decision, reasons=decision.reasons | reasons)
            reasons |= {name: why for name, why in decision.reasons.items() if name in aside}
            rest = [pod for pod in rest if pod.name not in aside]

    waiting = [pod for pod in objects.pods.values() if not pod.node]
    try:
        return attempt(waiting, budget)
    except Exception:
        attempt([], _PROBE)  # If this fails too, no waiting pod is to blame.
    odd = dict(_culprits(_together(waiting), lambda pods: attempt(pods, _PROBE)))
    decision = attempt([pod for pod in waiting if pod.name not in odd], budget)
    decision.reasons |= odd
    return decision


def is_legal(objects: Objects, units: Sequence[Unit]) -> bool:
    """Whether the units, which have all the pods that wait in `objects`, may still be bound."""
    nodes = {seat.pod.name: seat.node for unit in units for seat in unit.seats}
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
    """Also the pods that were counted on and are not to be bound. With any, it does not stand."""
    bound = {name: pod for name, pod in objects.pods.items() if pod.node}
    seen = replace(objects, pods=bound | {pod.name: pod for pod in waiting})
    translation = translate(seen, scheduler=NAME)
    index = translation.cluster.index
    shut = frozenset(index[node] for node in closed if node in index)
    whole = PlacementProblem(Ledger(translation.cluster), translation.services, closed=shut)
    problem = PinnedContainers(whole).problem
    solution = PLACERS["search"](problem, budget, stop)
    decision = Decision(reasons=dict(translation.remarks.refused))
    storage, names = _Storage(objects, translation.volumes), list(index)
    for service in sorted(problem.services, key=lambda service: -service.priority):
        if (layout := solution.placement.get(service.name)) is None:
            pods = [objects.pods[name] for c in service.containers for name in c.names]
            decision.reasons |= _left_out(pods, solution.unplaced[service.name])
        else:
            storage.add(tuple(_seats(objects, service, layout, names)), decision)
    decision.units.sort(key=lambda unit: unit.is_drawn_to_others)
    decision.has_leftovers = bool(solution.unplaced)
    barring = (sort for name, sort in translation.founders.items() if name in decision.reasons)
    relied_on = any(pod.counts_others for unit in decision.units for pod in unit.pods)
    return decision, set[str]().union(*barring, storage.held_back if relied_on else ())


def _seats(
    objects: Objects, service: Service, layout: Layout, nodes: list[str]
) -> Iterator[Binding]:
    for container in service.containers:
        for name, node in zip(container.names, layout[container.name], strict=True):
            yield Binding(objects.pods[name], nodes[node], objects.nodes[nodes[node]])


def _left_out(pods: Sequence[Pod], why: str) -> Mapping[str, str]:
    gang = pods[0].gang
    said = f"its gang {gang.name} does not fit whole: {why}" if gang else why
    return dict.fromkeys((pod.name for pod in pods), said)


class _Storage:
    """Gives out volumes. Only one unit at a time may settle a claim; the others follow it later."""

    def __init__(self, objects: Objects, volumes: Volumes) -> None:
        self._volumes, self._taken = volumes, dict[str, str]()
        ours = (pod for pod in objects.pods.values() if pod.node and pod.scheduler == NAME)
        self._spoken_for = {claim for pod in ours for claim in pod.claims}
        self.held_back: set[str] = set()

    def add(self, seats: tuple[Binding, ...], decision: Decision) -> None:
        claims: dict[str, tuple[Claim, Volume | None, str]] = {}
        names = {seat.pod.name for seat in seats}
        self.held_back |= names
        for pod, node, _ in (seat for seat in seats if seat.pod.claims):
            if (chosen := self._volumes.choose(pod, node, self._taken)) is None:
                why = f"{node} has no volume left for the claims of {pod.name}"
                decision.reasons |= _left_out([seat.pod for seat in seats], why)
                return
            for claim, volume in chosen:
                claims.setdefault(claim.metadata.path, (claim, volume, node))
        if self._spoken_for.isdisjoint(claims):
            self._spoken_for.update(claims)
            self.held_back -= names
            decision.units.append(Unit(seats, tuple(claims.values())))


def _together(pods: Sequence[Pod]) -> list[list[Pod]]:
    groups: dict[tuple[bool, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        groups[pod.gang is None, pod.gang.name if pod.gang else pod.name].append(pod)
    return list(groups.values())


def _culprits(
    groups: Sequence[Sequence[Pod]], attempt: Callable[[Sequence[Pod]], object]
) -> Iterator[tuple[str, str]]:
    try:
        attempt([pod for group in groups for pod in group])
    except Exception as error:
        if len(groups) > 1:
            yield from _culprits(groups[: len(groups) // 2], attempt)
            yield from _culprits(groups[len(groups) // 2 :], attempt)
        else:
            why = f"moorage fails on it, which is a fault in moorage: {error!r}"
            yield from ((pod.name, why) for group in groups for pod in group)
