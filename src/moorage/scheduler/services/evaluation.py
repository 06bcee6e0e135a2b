"""The scheduler of services: asks the solver, and commits, reserves or asks again.

Nodes that are promised to services, while jobs still run on them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from moorage.model import wording
from moorage.model.constraint import Constraint, Tags
from moorage.model.work import Service
from moorage.placement.problem import Layout, Placement
from moorage.scheduler.actions import Outbox, Solve
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.services.proposal import Proposal, Question, Snapshot
from moorage.scheduler.services.rollout_plan import RolloutPlan
from moorage.scheduler.services.templates import owner_of


@dataclass(frozen=True, eq=False)
class Reservation:
    """Services that start together, because one's affinity may need another."""

    services: tuple[Service, ...]
    placement: Placement
    nodes: frozenset[int]


def reservations_for(
    services: Iterable[Service], placement: Placement, operator: tuple[Constraint, ...]
) -> list[Reservation]:
    """Split a placement into the smallest parts that are legal without each other."""
    by_name = {service.name: service for service in services}
    found = []
    for names in _components(_affinities(by_name, operator)):
        part = {name: placement[name] for name in names}
        nodes = {node for layout in part.values() for each in layout.values() for node in each}
        found.append(Reservation(tuple(by_name[name] for name in names), part, frozenset(nodes)))
    return found


def attractions(service: Service, operator: tuple[Constraint, ...]) -> set[Tags]:
    """The targets that its containers want to be near."""
    return {
        term.target
        for container in service.containers
        for constraint in service.constraints_of(container, operator)
        for term in constraint.terms()
        if term.min
    }


def _affinities(
    services: Mapping[str, Service], operator: tuple[Constraint, ...]
) -> dict[str, set[str]]:
    carriers: dict[str, list[tuple[str, Tags]]] = {}
    for service in services.values():
        for tags in map(service.tags_of, service.containers):
            for tag in tags:
                carriers.setdefault(tag, []).append((service.name, tags))
    links: dict[str, set[str]] = {name: set() for name in services}
    for name, service in services.items():
        for target in attractions(service, operator):
            for other, tags in carriers.get(min(target), ()):
                if target <= tags:
                    links[name].add(other)
                    links[other].add(name)
    return links


def _components(links: dict[str, set[str]]) -> Iterable[list[str]]:
    seen: set[str] = set()
    for start in links:
        if start not in seen:
            seen.add(start)
            component = [start]
            for name in component:
                component += sorted(links[name] - seen)
                seen |= links[name]
            yield component


class _Consultation(NamedTuple):
    service: str
    question: Question
    on_answer: Callable[[RolloutPlan], None]


class ServiceEvaluator:
    """One cycle at a time places all waiting services jointly, those with a reservation too.

    Such cycles take turns with those that plan the changes to running services.
    """

    def __init__(
        self, allocator: Allocator, outbox: Outbox, on_placed: Callable[[str, Layout, str], None]
    ) -> None:
        self.epoch = 0
        """Higher whenever a service has come, changed or gone, or nodes have."""
        self.jobs_ended = 0
        self._allocator = allocator
        self._outbox = outbox
        self._on_placed = on_placed
        self._waiting: dict[str, Service] = {}
        self._unplaced: dict[str, str] = {}
        # Those that found no place and gave back their room under a limit, each with the reason.
        self._shelved: dict[str, tuple[Service, str]] = {}
        self._attractions: set[Tags] = set()
        self._reservations: list[Reservation] = []
        self._reserved_on: dict[int, list[Reservation]] = {}
        self._worth_a_try: dict[Reservation, None] = {}
        self._cycle = 0
        self._in_flight = False
        self._cause: str | None = None  # of the next cycle, if one is needed
        self._consultations: list[_Consultation] = []
        self._put: list[_Consultation] = []  # to the latest cycle

    @property
    def idle(self) -> bool:
        return not (self._in_flight or self._cause or self._consultations)

    def add(self, service: Service) -> None:
        if self._allocator.limits.binds(service):
            self._allocator.limits.enqueue(service)
        else:
            self._waiting[service.name] = service
        self.stir(f"{service.name} is waiting")

    def drop(self, name: str) -> None:
        """Forget a service, and give what it held to those that wait."""
        if any(name in reservation.placement for reservation in self._reservations):
            self._lift_reservations()
        self._allocator.release(name)
        self._waiting.pop(name, None)
        self._unplaced.pop(name, None)
        self._shelved.pop(name, None)
        self.stir(f"{name} has gone")

    def stir(self, cause: str) -> None:
        """What did not fit may fit now."""
        self.epoch += 1
        self._try_again(cause)

    def consult(
        self, service: str, question: Question, on_answer: Callable[[RolloutPlan], None]
    ) -> None:
        self._consultations.append(_Consultation(service, question, on_answer))

    def retract(self, service: str) -> None:
        self._consultations = [each for each in self._consultations if each.service != service]

    def nodes_changed(self) -> None:
        if not self._allocator.closed.isdisjoint(n for r in self._reservations for n in r.nodes):
            self._lift_reservations()
        self.stir("nodes have gone down or come back")

    def close(self) -> None:
        self._lift_reservations()
        self._waiting.clear()
        self._shelved.clear()
        self._allocator.limits.withdraw_all()
        self._consultations.clear()
        self._in_flight, self._cause = False, None

    def job_started(self, name: str, tags: Tags) -> None:
        if tags and any(target <= tags for target in self._attractions):
            self._try_again(f"{name} has started, and a waiting service wants to be near it")

    def job_ended(self, nodes: Iterable[int], tags: Tags) -> None:
        self.jobs_ended += 1
        if tags:  # it may have stood in the way from anywhere in a set
            self._worth_a_try |= dict.fromkeys(self._reservations)
        elif self._reservations:
            for node in nodes:
                self._worth_a_try |= dict.fromkeys(self._reserved_on.get(node, ()))

    def receive(self, cycle: int, proposal: Proposal) -> None:
        if cycle != self._cycle or not self._in_flight:
            return
        self._in_flight = False
        for each, answer in zip(self._put, proposal.answers, strict=True):
            each.on_answer(answer)
        if not self._put:
            self._take(cycle, proposal)

    def redeem_reservations(self) -> None:
        self._apply_limits()
        due, self._worth_a_try = self._worth_a_try, {}
        for reservation in due:
            if self._allocator.redeem(reservation.services, reservation.placement):
                self._reservations.remove(reservation)
                for node in reservation.nodes:
                    self._reserved_on[node].remove(reservation)
                self._place(reservation.placement, "jobs have left the nodes reserved for it")
            else:
                weakest = min(reservation.services, key=lambda service: service.priority)
                name = owner_of(weakest.name)
                self._allocator.make_room(name, sorted(reservation.nodes), weakest.priority)

    def begin_if_needed(self) -> None:
        if self._in_flight:
            return
        self._apply_limits()
        if not self._waiting:
            self._cause = None
        if self._consultations and not (self._cause and self._put):
            self._put, self._consultations = self._consultations, []
            questions = tuple(each.question for each in self._put)
            snapshot = replace(self._allocator.snapshot(()), questions=questions)
            self._begin(snapshot, f"{self._put[0].service} is to change")
        elif self._cause:
            snapshot = self._allocator.snapshot(self._waiting.values())
            levels = {service.priority for service in self._waiting.values()}
            preemptible = {level: self._allocator.preemptible(level) for level in levels}
            self._begin(replace(snapshot, preemptible=preemptible), self._cause)
            self._put, self._cause = [], None

    def why(self, name: str) -> str:
        for reservation in self._reservations:
            if name in reservation.placement:
                nodes = self._allocator.cluster.nodes
                names = wording.some(nodes[node].name for node in sorted(reservation.nodes))
                return f"waits for jobs to leave the nodes reserved for it ({names})"
        if name in self._shelved:
            return self._shelved[name][1]
        return self._allocator.limits.why(name) or self._unplaced.get(name, "is being placed")

    def jobs_in_the_way(self, name: str) -> list[str]:
        """Those that run on the nodes reserved for a service."""
        nodes = {
            node for each in self._reservations if name in each.placement for node in each.nodes
        }
        seats = self._allocator.seats.items()
        return [job.name for job, seat in seats if not nodes.isdisjoint(seat.holding.shares)]

    def _take(self, cycle: int, proposal: Proposal) -> None:
        proposed = {**proposal.now, **proposal.later}
        if not proposed.keys() <= self._waiting.keys():
            self._ask("a service of the last proposal no longer waits")
            return
        self._note_unplaced(proposal)
        promised = self._lift_reservations()
        placed = self._named(proposal.now)
        if self._allocator.commit(placed, proposal.now):
            self._place(proposal.now, f"placed in cycle {cycle}")
            if not self._reserve(proposal.later):
                self._ask("the last proposal was stale")
            elif self._unplaced and any(not c.lasting for s in placed for c in s.constraints):
                self._try_again("a constraint that binds only on arrival has lapsed")
        elif not (proposed.keys() <= promised.keys() and self._reserve(promised)):
            # Asking again is for the first loss only: on a busy cluster every answer is stale.
            self._reserve(proposed)
            self._ask("the last proposal was stale")

    def _begin(self, snapshot: Snapshot, cause: str) -> None:
        self._cycle += 1
        self._in_flight = True
        self._outbox.put(Solve(self._cycle, snapshot, cause))

    def _ask(self, cause: str) -> None:
        self._cause = self._cause or cause

    def _try_again(self, cause: str) -> None:
        shelved, self._shelved = self._shelved, {}
        for service, _ in shelved.values():
            self._allocator.limits.enqueue(service)
        self._ask(cause)

    def _apply_limits(self) -> None:
        """A service that has no place must not keep its owner's jobs out, so it is shelved."""
        allocator = self._allocator
        if not allocator.policy.limits:
            return
        for name, why in () if self._in_flight or self._cause else self._unplaced.items():
            service = self._waiting.get(name)
            if service and allocator.limits.binds(service) and not allocator.holds_room(name):
                self._shelved[name] = self._waiting.pop(name), why
                allocator.release(name)
        for service in allocator.limits.admit():
            self._waiting[service.name] = service
            self._ask(f"the limits have room for {service.name}")

    def _named(self, names: Iterable[str]) -> list[Service]:
        return [self._waiting[name] for name in names]

    def _note_unplaced(self, proposal: Proposal) -> None:
        self._unplaced = {n: why for n, why in proposal.unplaced.items() if n in self._waiting}
        operator = self._allocator.constraints
        services = [*self._named(self._unplaced), *(each for each, _ in self._shelved.values())]
        self._attractions = {target for each in services for target in attractions(each, operator)}

    def _place(self, placement: Placement, cause: str) -> None:
        for name, layout in placement.items():
            del self._waiting[name]
            self.epoch += 1
            self._on_placed(name, layout, cause)

    def _reserve(self, placement: Placement) -> bool:
        services = self._named(placement)
        if not self._allocator.reserve(services, placement):
            return False
        self._reservations = reservations_for(services, placement, self._allocator.constraints)
        self._worth_a_try = dict.fromkeys(self._reservations)
        for reservation in self._reservations:
            for node in reservation.nodes:
                self._reserved_on.setdefault(node, []).append(reservation)
        return True

    def _lift_reservations(self) -> Placement:
        lifted = {n: layout for r in self._reservations for n, layout in r.placement.items()}
        for name in lifted:
            self._allocator.vacate(name)
        self._reservations, self._reserved_on, self._worth_a_try = [], {}, {}
        return lifted
