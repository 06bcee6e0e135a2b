"""Names that must be unique, totals that are limited, and `after`, which must lead somewhere.

Work that waits for itself, by way of other work.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from moorage.files.diagnostics import quoted, shown
from moorage.model.wording import some
from moorage.spec.document import Place, child

_LONGEST_SHOWN = 20


def find_cycle(parents: Mapping[str, Collection[str]]) -> list[str]:
    """Each waits for the next, and the last for the first, which is the first in the file."""
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle: list[str] = error.args[1][:0:-1]
        members = set(cycle)
        start = cycle.index(next(name for name in parents if name in members))
        return cycle[start:] + cycle[:start]
    return []


def spelled_cycle(cycle: Sequence[str]) -> str:
    """As in `a waits for b waits for a`. A long one loses its middle."""
    steps = [*map(shown, cycle), shown(cycle[0])]
    if len(steps) > _LONGEST_SHOWN:
        steps[_LONGEST_SHOWN - 2 : -1] = ["..."]
    return " waits for ".join(steps)


_MOST_CYCLES = 10


@dataclass
class Names:
    """The places where the things of one kind were named."""

    places: dict[str, Place] = field(default_factory=dict)

    def claim(self, name: str, place: Place) -> bool:
        """Whether the name was still free."""
        first = self.places.setdefault(name, place)
        if first is not place:
            self.complain_of_repeat([name], place)
        return first is place

    def complain_of_repeat(self, names: list[str], place: Place) -> None:
        first = self.places[names[0]].exact_origin
        repeated = some(map(quoted, names))
        place.complain(f"repeats the name {repeated}, first given at {first}", "Rename one.")


@dataclass
class Allowance:
    """A limit on a total. It is checked before anything is spelled out, and complains once."""

    most: int
    what: str
    used: int = 0

    def take(self, amount: int, place: Place) -> bool:
        if self.used <= self.most < self.used + amount:
            predicate = f"brings the number of {self.what} above {self.most:,}"
            place.complain(predicate, "That is the most in one workload: ask for fewer.")
        self.used += amount
        return self.used <= self.most


def check_after(
    after: Mapping[str, Collection[str]], names: Names, what: str, *, complete: bool
) -> None:
    """`what` may be waited for, and `complete` says whether all of that is in `after`."""
    for name, parents in after.items():
        for parent in parents:
            if complete and parent not in after:
                place = _waits_of(names.places[name])
                others = (other for other in after if other != name)
                remedy = place.document.reading.errors.suggest(parent, others, "Add or remove it.")
                place.complain(f"names {quoted(parent)}, which is no {what}", remedy)
    waiting = {name: parents for name, parents in after.items() if parents}
    for _ in range(_MOST_CYCLES):
        if not (cycle := find_cycle(waiting)):
            break
        place = _waits_of(names.places[cycle[0]])
        place.complain(f"makes a cycle: {spelled_cycle(cycle)}", "Remove one of these waits.")
        for name in cycle:
            del waiting[name]


def _waits_of(place: Place) -> Place:
    """A Yarnfile has its own word for them."""
    return place / ("dependencies" if child(place.document.tree, "components") else "after")
