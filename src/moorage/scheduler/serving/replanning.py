"""The solver's side of a change to a running service: who goes, and where the others will stand."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from moorage.placement.problem import Solution
from moorage.scheduler.serving.itinerary import Itinerary, Seats, Step, route
from moorage.scheduler.serving.molds import Mold, Seat, stand_in
from moorage.scheduler.serving.surroundings import Place, Surroundings

_CHOICES = 16
"""Among how many harmless drops the soft constraints choose."""
_SPARE_NODES = 8
"""How many other nodes are tried for a successor that has no room beside its predecessor."""


@dataclass(frozen=True)
class Case:
    name: str
    seats: Seats
    """Those that would be missed least come first."""
    wanted: Mapping[Mold, int]
    outlooks: tuple[Surroundings, Surroundings]
    """With the running jobs, and once they have ended."""
    serving: Collection[str]
    """The replicas that should keep running until their successors are ready."""


def plan_shrinking(case: Case, _: Place) -> Itinerary:
    """Some may be harmless only together, such as the last two of a rack that need each other."""
    around, seats = case.outlooks[0], case.seats
    dropped = _surplus(case, around)
    obstacle = ""
    for size in range(len(dropped), 0, -1):
        step = Step(tuple(dropped[:size]), None)
        if not (objection := around.objection(seats.values(), step.applied_to(seats).values())):
            return Itinerary((step,), obstacle)
        obstacle = objection
    return Itinerary((), obstacle)


def plan_rollover(case: Case, place: Place) -> Itinerary:
    """It has no steps unless they replace every old replica, and the new revision fits whole."""
    extra = set(_surplus(case, case.outlooks[0]))
    old = {n: s for n, s in case.seats.items() if s.mold not in case.wanted or n in extra}
    staying = [seat for name, seat in case.seats.items() if name not in old]
    needed = Counter(case.wanted) - Counter(seat.mold for seat in staying)
    obstacle = ""
    for around in case.outlooks:
        for goal in _goals(case.name, needed, old, staying, around, place):
            if isinstance(goal, str):
                obstacle = goal
                continue
            found = route(case.seats, old, goal, around)
            if not found.obstacle:
                return Itinerary(tuple(_with_overlaps(case, found.steps, [*staying, *goal])))
            obstacle = found.obstacle
    return Itinerary((), obstacle)


def plan_evacuation(case: Case, leaving: Sequence[str], place: Place) -> Itinerary:
    """As many of these as can be moved, each as it is."""
    old = {name: case.seats[name] for name in leaving}
    staying = [seat for name, seat in case.seats.items() if name not in old]
    best = Itinerary()
    for around in case.outlooks:
        goal = _refuges(old, staying, around, place)
        best = route(case.seats, old, goal, around, moves_only=True)
        if best.steps:
            break
    return best


def _with_overlaps(case: Case, steps: Sequence[Step], goal: list[Seat]) -> Iterator[Step]:
    """The steps, with a successor put on another node if only there can it start first."""
    around, seats = case.outlooks[0], case.seats
    for serial, planned in enumerate(steps):
        step, before = planned, list(seats.values())
        name, seat = next(iter(step.leaving), ""), step.seat
        if seat and name in case.serving and not seat.continues(seats[name]):
            nodes = around.nodes_with_room(seat.mold, before)
            if nodes and around.objection(before, [*before, seat]):
                rest = list((Counter(goal) - Counter([seat])).elements())
                for other in (Seat(seat.mold, node) for node in nodes[:_SPARE_NODES]):
                    moved = Step(step.leaving, other)
                    states = [*before, other], moved.applied_to(seats).values(), [*rest, other]
                    legal = not any(around.objection(before, state) for state in states)
                    if legal and around.regret([*rest, other]) <= around.regret(goal):
                        step, goal = moved, [*rest, other]
                        break
        seats = step.applied_to(seats, f"newcomer {serial}")
        yield step


def _surplus(case: Case, around: Surroundings) -> list[str]:
    """The replicas to drop: the first ones, unless others cost the constraints less."""
    extra = Counter(s.mold for s in case.seats.values() if s.mold in case.wanted)
    extra -= Counter(case.wanted)
    first = [
        name
        for mold, count in extra.items()
        for name in islice((n for n, seat in case.seats.items() if seat.mold is mold), count)
    ]
    rest = Step(tuple(first), None).applied_to(case.seats).values()
    if not (around.harm(case.seats.values(), rest) or around.regret(rest)):
        return first
    seats, dropped = dict(case.seats), []
    while extra := +extra:
        dropped.append(_least_missed(case, seats, extra, around))
        extra[seats.pop(dropped[-1]).mold] -= 1
    return dropped


def _least_missed(case: Case, seats: Seats, extra: Counter[Mold], around: Surroundings) -> str:
    costs: dict[str, tuple[int, float]] = {}
    tried: set[Seat] = set()
    for name, seat in seats.items():
        if extra[seat.mold] and seat not in tried:
            tried.add(seat)
            rest = Step((name,), None).applied_to(seats).values()
            costs[name] = around.harm(case.seats.values(), rest), around.regret(rest)
            if sum(not harm for harm, _ in costs.values()) == _CHOICES:
                break
    return min(costs, key=costs.__getitem__)


def _goals(
    name: str,
    needed: Counter[Mold],
    old: Seats,
    staying: list[Seat],
    around: Surroundings,
    place: Place,
) -> Iterator[list[Seat] | str]:
    """Seats for the new replicas, or why there are none: where the old stand, near it, anywhere."""
    homes = {
        mold: [s.node for s in old.values() if s.mold.name == mold.name and around.is_open(s.node)]
        for mold in needed
    }
    homes = {mold: nodes[-needed[mold] :] for mold, nodes in homes.items()}
    if all(len(homes[mold]) == count for mold, count in needed.items()):
        yield [Seat(mold, node) for mold, nodes in homes.items() for node in nodes]
    possible = all(around.cluster.vector(mold.container.request) for mold in needed)
    for running_on in (homes, {}) if needed else ():
        if possible or not running_on:
            service = stand_in(f"{name} ", needed, running_on)
            solution = place(around.problem([service], staying))
            reason = solution.unplaced.get(service.name, "").replace(service.name, name)
            yield reason or _seats_in(solution, service.name, needed, around)


def _refuges(old: Seats, staying: list[Seat], around: Surroundings, place: Place) -> list[Seat]:
    """Where the solver would put them. Those on nodes that it does not know are newcomers."""
    cluster, molds = around.cluster, {}
    services = []
    for replica, (mold, node) in old.items():
        if cluster.vector(mold.container.request):
            homes = {mold: [node]} if node in cluster.index else {}
            services.append(stand_in(f"{replica} ", {mold: 1}, homes))
            molds[services[-1].name] = mold
    solution = place(around.problem(services, staying))
    seats = (s for n in solution.placement for s in _seats_in(solution, n, [molds[n]], around))
    return [seat for seat in seats if around.is_open(seat.node)]


def _seats_in(
    solution: Solution, service: str, molds: Iterable[Mold], around: Surroundings
) -> list[Seat]:
    layout = around.cluster.named(solution.placement[service])
    return [Seat(mold, node) for mold in molds for node in layout[mold.name]]
