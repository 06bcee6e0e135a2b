"""Orders a change to a running service into steps, of which none breaks anything."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from moorage.scheduler.serving.molds import Seat
from moorage.scheduler.serving.surroundings import Surroundings

Seats = Mapping[str, Seat]
"""By the name of the replica."""


@dataclass(frozen=True, slots=True)
class Step:
    """These replicas stop, and then one starts on the seat: the one that stopped, or a new one."""

    leaving: tuple[str, ...]
    seat: Seat | None

    def applied_to(self, seats: Seats, newcomer: str = "") -> dict[str, Seat]:
        after = {name: seat for name, seat in seats.items() if name not in self.leaving}
        if self.seat:
            after[self.leaving[0] if self.leaving else newcomer] = self.seat
        return after


@dataclass(frozen=True, slots=True)
class Itinerary:
    steps: tuple[Step, ...] = ()
    obstacle: str = ""
    """Why the steps do not go all the way."""


def route(
    seats: Seats, old: Seats, goal: list[Seat], around: Surroundings, *, moves_only: bool = False
) -> Itinerary:
    """Takes the first legal step, over and over. Seats that are left over are grown into later."""
    old, free = dict(old), Counter(goal)
    steps: list[Step] = []
    while old:
        obstacle = ""
        for step in _moves(old, free) if moves_only else _changes(old, free):
            after = step.applied_to(seats, f"newcomer {len(steps)}")
            if not (objection := around.objection(seats.values(), after.values())):
                break
            obstacle = obstacle or objection
        else:
            nowhere = "no other node has room for it within the hard constraints"
            return Itinerary(tuple(steps), obstacle or nowhere)
        steps.append(step)
        seats, free = after, free - Counter([step.seat] if step.seat else [])
        for name in step.leaving:
            del old[name]
    if free and (
        objection := around.objection(seats.values(), [*seats.values(), *free.elements()])
    ):
        return Itinerary(tuple(steps), objection)
    return Itinerary(tuple(steps))


def _moves(old: Seats, free: Counter[Seat]) -> Iterator[Step]:
    return (Step((n,), to) for n, seat in old.items() for to in free if to.mold is seat.mold)


def _changes(old: Seats, free: Counter[Seat]) -> Iterator[Step]:
    """Replacements, then additions, and last what leaves fewer replicas."""
    here = {(seat.mold.name, seat.node): seat for seat in free}
    spare, successors = free.copy(), {}
    for name, seat in reversed(list(old.items())):
        if (home := here.get((seat.mold.name, seat.node))) and spare[home]:
            successors[name] = home
            spare[home] -= 1
    spare = +spare
    for name, seat in old.items():
        own = [successors[name]] if name in successors else spare
        yield from (Step((name,), to) for to in own if to.mold.name == seat.mold.name)
    balance = Counter(seat.mold.name for seat in free.elements())
    balance.subtract(seat.mold.name for seat in old.values())
    yield from (Step((), seat) for seat in spare if balance[seat.mold.name] > 0)
    unwanted = (n for n, seat in old.items() if balance[seat.mold.name] < 0 and n not in successors)
    yield from (Step((name,), None) for name in unwanted)
