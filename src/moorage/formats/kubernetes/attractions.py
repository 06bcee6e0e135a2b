"""Required pod affinity, which Kubernetes defines for one pod at a time, for many at once.

Pods that are drawn to their own kind must not be each other's reason to settle somewhere new. So
they count only the *earlier* pods: those that run, or else a founder, which may go anywhere.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from moorage.formats.kubernetes.entries import Entry, Unit
from moorage.formats.kubernetes.rulebook import Rulebook
from moorage.formats.kubernetes.topology import Topology
from moorage.model.constraint import Constraint, Tags


class Attractions:
    def __init__(self, units: Sequence[Unit], book: Rulebook, topology: Topology) -> None:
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
