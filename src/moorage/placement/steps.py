"""The checker's rules for one move at a time, at a cost that does not grow with the cluster.

A move is legal if `check` would pass the placement after it, with the one before it as today's,
and if its target has room while the source still runs. So the container that moves keeps every
hard constraint where it arrives, and no other comes to miss one by more than it did.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.ledger import Holding
from moorage.model.cluster import Scope
from moorage.model.constraint import Constraint, Tags
from moorage.placement.breaches import Scene
from moorage.placement.problem import Placement, Problem


class Objection(NamedTuple):
    """A hard constraint that a move would break."""

    constraint: Constraint
    own: bool
    """True if the container that moves would break it, and False if another one would."""


class _Subjects:
    """The containers that a lasting hard constraint binds alike, by the sets that they stand in."""

    def __init__(self, constraint: Constraint, tags: Tags, scopes: list[Scope]) -> None:
        self.constraint, self.tags, self._scopes = constraint, tags, scopes
        skewed = any(term.max_skew is not None for term in constraint.terms())
        self._is_local = len(scopes) == 1 and scopes[0].overlap <= 1 and not skewed
        self._counts: Counter[object] = Counter()
        self._samples: dict[object, int] = {}

    def add(self, node: int, containers: int) -> None:
        cell = self._cell(node)
        self._counts[cell] += containers
        self._samples[cell] = node

    def affected(self, source: int, target: int) -> dict[int, int]:
        """One node for all the subjects that would feel a holder's move in the same way."""
        cells = {self._cell(source), self._cell(target)} if self._is_local else self._counts
        return {self._samples[cell]: 1 for cell in cells if self._counts[cell]}

    def _cell(self, node: int) -> object:
        return tuple([scope.sets_of[node] for scope in self._scopes])


@dataclass(eq=False)
class Replicas:
    """The running containers of one entry."""

    holding: Holding
    demand: NDArray[np.int64]
    constraints: list[Constraint]
    """The hard ones, whether they last or not."""
    on: Counter[int]
    among: list[_Subjects] = field(default_factory=list)


class Stepper:
    """The services as they stand in a placement, and then as moves change it."""

    def __init__(self, problem: Problem, placement: Placement) -> None:
        ledger, holdings = problem.ledger, problem.standing(placement)
        self._scopes, self._scene = ledger.cluster.scopes, Scene(ledger, holdings)
        self._is_open = np.ones(len(ledger.free), np.bool_)
        self._is_open[list(problem.closed)] = False
        self._free = ledger.free - ledger.load_of(holdings)
        self._subjects: dict[tuple[Constraint, Tags], _Subjects] = {}
        # By one of the tags of a target, which each of its holders has.
        self._watchers_by_tag: dict[str, list[_Subjects]] = defaultdict(list)
        self._counts_by_tag: dict[str, set[tuple[Tags, str]]] = defaultdict(set)
        self._watchers, self._counts = cache(self._find_watchers), cache(self._find_counts)
        binding = {
            f"{s.name}/{c.name}": s.constraints_of(c, problem.constraints)
            for s in problem.services
            for c in s.containers
        }
        self.entries = {h.name: self._replicas(h, binding[h.name]) for h in holdings}
        for watcher in ledger.watching(holding.tags for holding in holdings):
            self._enlist(watcher)

    def has_room(self, entry: Replicas, node: int, freed: Replicas | None = None) -> bool:
        """With `freed`, once one of those replicas has left the node."""
        free = self._free[node] if freed is None else self._free[node] + freed.demand
        return bool(((entry.demand <= free) | (entry.demand == 0)).all())

    def nodes_with_room(self, entry: Replicas, source: int) -> list[int]:
        """The other open nodes that have room for one of the replicas."""
        room = ((self._free >= entry.demand) | (entry.demand == 0)).all(axis=1) & self._is_open
        room[source] = False
        return np.flatnonzero(room).tolist()

    def objection(self, entry: Replicas, source: int, target: int) -> Objection | None:
        """The first constraint that stands in the way of the move. Room is not looked at."""
        scene, tags, counts = self._scene, entry.holding.tags, self._counts(entry)
        scene.move(counts, source, target)
        own = next((c for c in entry.constraints if scene.extents_on({target: 1}, tags, c)), None)
        missed = [] if own else list(self._missed_by_others(entry, source, target))
        scene.move(counts, target, source)
        if own:
            return Objection(own, own=True)
        for subjects, after in missed:
            before = scene.extents_on(after, subjects.tags, subjects.constraint)
            if any(extent > before.get(node, 0) for node, extent in after.items()):
                return Objection(subjects.constraint, own=False)
        return None

    def move(self, entry: Replicas, source: int, target: int) -> None:
        """Moves one of the replicas, whether that is legal or not."""
        self._scene.move(self._counts(entry), source, target)
        for node, change in ((source, -1), (target, 1)):
            self._free[node] -= change * entry.demand
            entry.on[node] += change
            for subjects in entry.among:
                subjects.add(node, change)

    def _missed_by_others(
        self, entry: Replicas, source: int, target: int
    ) -> Iterator[tuple[_Subjects, dict[int, int]]]:
        for subjects in self._watchers(entry):
            itself = entry.among.count(subjects)
            subjects.add(source, -itself)
            nodes = subjects.affected(source, target)
            subjects.add(source, itself)
            if extents := self._scene.extents_on(nodes, subjects.tags, subjects.constraint):
                yield subjects, extents

    def _replicas(self, holding: Holding, constraints: Iterable[Constraint]) -> Replicas:
        hard = [constraint for constraint in constraints if constraint.hard]
        for constraint in hard:
            self._note_counts(constraint)
        demand = np.array(self._scene.cluster.vector(holding.request), np.int64)
        return Replicas(holding, demand, hard, Counter(holding.shares), self._enlist(holding))

    def _enlist(self, holding: Holding) -> list[_Subjects]:
        """Adds the containers to the subjects of each of their lasting hard constraints."""
        among = []
        for constraint in (each for each in holding.constraints if each.hard):
            targets = [term.target for term in constraint.terms()]
            key = constraint, Tags().union(*filter(holding.tags.issuperset, targets))
            if (subjects := self._subjects.get(key)) is None:
                scopes = [self._scopes[name] for name in {t.scope for t in constraint.terms()}]
                subjects = self._subjects[key] = _Subjects(*key, scopes)
                self._note_counts(constraint)
                for tag in set(map(min, targets)):
                    self._watchers_by_tag[tag].append(subjects)
            for node, containers in holding.shares.items():
                subjects.add(node, containers)
            among.append(subjects)
        return among

    def _note_counts(self, constraint: Constraint) -> None:
        for term in constraint.terms():
            self._counts_by_tag[min(term.target)].add((term.target, term.scope))

    def _find_watchers(self, entry: Replicas) -> list[_Subjects]:
        tags = entry.holding.tags
        found = {each: None for tag in sorted(tags) for each in self._watchers_by_tag[tag]}
        return [each for each in found if each.constraint.counts(tags)]

    def _find_counts(self, entry: Replicas) -> list[tuple[Tags, str]]:
        """Each target and scope in which a hard constraint counts the replicas."""
        tags = entry.holding.tags
        return [key for tag in tags for key in self._counts_by_tag[tag] if key[0] <= tags]
