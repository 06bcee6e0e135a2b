"""Checks that names are unique, that totals stay within limits, and that `after` is sound."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from moorage.files.diagnostics import quoted, shown
from moorage.model.wording import some
from moorage.spec.document import Place, child

_LONGEST_SHOWN = 20

_MOST_CYCLES = 10


def find_cycle(parents: Mapping[str, Collection[str]]) -> list[str]:
    """Return a cycle in which each waits for the next, starting with the first in the file."""
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle: list[str] = error.args[1][:0:-1]
        members = set(cycle)
        start = cycle.index(next(name for name in parents if name in members))
        return cycle[start:] + cycle[:start]
    return []


def spelled_cycle(cycle: Sequence[str]) -> str:
    """Describe a cycle, as in `a waits for b waits for a`. A long one loses its middle."""
    steps = [*map(shown, cycle), shown(cycle[0])]
    if len(steps) > _LONGEST_SHOWN:
        steps[_LONGEST_SHOWN - 2 : -1] = ["..."]
    return " waits for ".join(steps)


@dataclass
class Names:
    """The place where each name of one kind was first given."""

    places: dict[str, Place] = field(default_factory=dict)

    def claim(self, name: str, place: Place) -> bool:
        """Record a name. If it is taken, report that and return False."""
        first = self.places.setdefault(name, place)
        if first is not place:
            self.report_repeat([name], place)
        return first is place

    def report_repeat(self, names: list[str], place: Place) -> None:
        first = self.places[names[0]].exact_origin
        repeated = some(map(quoted, names))
        place.complain(f"repeats the name {repeated}, first given at {first}", "Rename one.")


@dataclass
class CountLimit:
    """A limit on a total, which is checked before ranges are expanded and reported only once."""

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
    """Report unknown dependencies and cycles.

    `what` names the things that may be waited for, and `complete` says that `after` lists them all.
    """
    for name, parents in after.items():
        for parent in parents:
            if complete and parent not in after:
                place = _dependencies_at(names.places[name])
                others = (other for other in after if other != name)
                remedy = place.document.reading.errors.suggest(parent, others, "Add or remove it.")
                place.complain(f"names {quoted(parent)}, which is not a {what}", remedy)
    waiting = {name: parents for name, parents in after.items() if parents}
    for _ in range(_MOST_CYCLES):
        if not (cycle := find_cycle(waiting)):
            break
        place = _dependencies_at(names.places[cycle[0]])
        place.complain(
            f"makes a cycle: {spelled_cycle(cycle)}", "Remove one of these dependencies."
        )
        for name in cycle:
            del waiting[name]


def _dependencies_at(place: Place) -> Place:
    """Return the place of the dependencies, for which a Yarnfile has its own key."""
    return place / ("dependencies" if child(place.document.tree, "components") else "after")
