"""Work that waits for itself, by way of other work."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from moorage.formats.complaints import shown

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
