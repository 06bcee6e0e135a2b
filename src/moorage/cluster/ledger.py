"""The one account of who holds what. Nodes are given by their index in the cluster.

A table of counts that is cheap to copy.

What each node has free, and which tags stand where.
"""

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster import NODE, Cluster
from moorage.model.constraint import Constraint, Tags
from moorage.model.resources import Resources

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item", bound=Hashable)


class Index(Generic[_Key, _Item]):
    """For each key, a count of each item, in the order of arrival. Counts of zero vanish.

    Copies share their rows, and each copies a row when it first changes it.
    """

    def __init__(self) -> None:
        self._rows: dict[_Key, dict[_Item, int]] = {}
        self._own: set[_Key] = set()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __getitem__(self, key: _Key) -> Mapping[_Item, int]:
        return self._rows.get(key) or {}

    def add(self, key: _Key, counts: Mapping[_Item, int], sign: int) -> None:
        if key not in self._own:
            self._rows[key] = dict(self[key])
            self._own.add(key)
        row = self._rows[key]
        for item, count in counts.items():
            row[item] = row.get(item, 0) + sign * count
            if not row[item]:
                del row[item]
        if not row:
            del self._rows[key]
            self._own.remove(key)

    def copy(self) -> "Index[_Key, _Item]":
        twin: Index[_Key, _Item] = Index()
        twin._rows, self._own = self._rows.copy(), set()
        return twin


@dataclass(frozen=True, slots=True, eq=False)
class Allocation:
    """Equal containers that stand on the cluster: a service's entry, or a job's members."""

    name: str
    request: Resources
    """For each container. Every resource in it is one that the cluster has."""
    shares: Mapping[int, int]
    """How many stand on each node."""
    tags: Tags = frozenset()
    constraints: tuple[Constraint, ...] = ()
    """Those that bind these containers, and so every newcomer that they count."""
    ambient: bool = False
    """Whether they are left out of `residents`, as they keep no node in use."""
    alias: str = ""
    """What users call it, if they have never seen its name."""
    daemon: bool = False
    """True if a new node like one of its nodes would run one too."""

    @property
    def label(self) -> str:
        return self.alias or self.name


_Duty = tuple[Constraint, Tags]
"""What a constraint asks, and those of its targets' tags by which its subject counts itself."""


def _demand_of(constraint: Constraint) -> Constraint:
    """Without the subject, which has chosen its holdings already. Services that ask the same of
    their own containers name different subjects, and would each be a duty of their own."""
    options, weight, wording = constraint.options, constraint.weight, constraint.wording
    return Constraint(options, weight=weight, wording=wording, implied=constraint.implied)


class Ledger:
    """Keeps accounts and refuses nothing: `free` is negative on a node that is overfilled."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        vectors = [cluster.vector(node.capacity) for node in cluster.nodes]
        self.capacity = np.array(vectors, dtype=np.int64).reshape(-1, len(cluster.resources))
        self.free = self.capacity.copy()
        self.residents = np.zeros(len(cluster.nodes), dtype=np.int64)
        """How many containers stand on each node."""
        self.down: frozenset[int] = frozenset()
        """The nodes that have failed."""
        self._kept = np.array([bool(node.kept) for node in cluster.nodes], dtype=np.bool_)
        # A dictionary stands for a set, so that the order never depends on an address.
        self._holdings: dict[Allocation, None] = {}
        self._carriers: Index[str, Allocation] = Index()
        self._watchers: Index[str, Allocation] = Index()
        # The same by node, so that thousands of holdings that are alike are read as one.
        self._tag_shares: Index[str, int] = Index()
        self._duties: Index[str, _Duty] = Index()
        self._duty_shares: Index[_Duty, int] = Index()
        self._tagged_nodes: dict[str, list[int]] = {}
        for index, node in enumerate(cluster.nodes):
            for tag in node.tags:
                self._tagged_nodes.setdefault(tag, []).append(index)

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._holdings)

    @property
    def in_use(self) -> NDArray[np.bool_]:
        """The nodes that cannot be given back: they have residents, or must be kept."""
        return (self.residents > 0) | self._kept

    def down_sets(self, scope: str) -> frozenset[int]:
        """The sets that `max_skew` leaves out as it looks for the emptiest: all their nodes are
        down, so nothing can fill them. There are none if that would leave no set at all."""
        if not self.down:
            return frozenset()
        sets = self.cluster.scopes[scope]
        touched = {index for node in self.down for index in sets.sets_of[node]}
        down = frozenset(index for index in touched if self.down.issuperset(sets.members[index]))
        return down if len(down) < len(sets.names) else frozenset()

    def fewest(self, counts: Mapping[int, int], scope: str) -> int:
        """The count of the emptiest set that is not down. Sets without holders may be missing."""
        down = self.down_sets(scope)
        if len(counts) + len(down) < (sets := len(self.cluster.scopes[scope].names)):
            return 0
        return min((counts.get(index, 0) for index in range(sets) if index not in down), default=0)

    def add(self, holding: Allocation) -> None:
        self._holdings[holding] = None
        self._charge(holding, 1)

    def remove(self, holding: Allocation) -> None:
        del self._holdings[holding]
        self._charge(holding, -1)

    def copy(self) -> Self:
        """A snapshot, which later changes to either side do not reach."""
        twin = copy.copy(self)
        twin.free, twin.residents = self.free.copy(), self.residents.copy()
        twin._holdings = self._holdings.copy()
        twin._carriers, twin._watchers = self._carriers.copy(), self._watchers.copy()
        twin._tag_shares, twin._duties = self._tag_shares.copy(), self._duties.copy()
        twin._duty_shares = self._duty_shares.copy()
        return twin

    def holders(self, target: Tags) -> Counter[int]:
        """How many holders of all these tags each node has. A node holds its own tags."""
        tag = min(sorted(target), key=lambda tag: len(self._carriers[tag]))
        found = Counter(self._tag_shares[tag] if len(target) == 1 else None)
        for holding in self._carriers[tag] if len(target) > 1 else ():
            if target <= holding.tags:
                for node, containers in holding.shares.items():
                    found[node] += containers
        for node in self._tagged_nodes.get(tag, ()):
            if target <= self.cluster.nodes[node].tags:
                found[node] += 1
        return found

    def knows(self, target: Tags) -> bool:
        """False if the target surely has no holder. This is far quicker than counting them."""
        tag = min(target)
        return tag in self._tagged_nodes or bool(self._carriers[tag])

    def counts(self, target: Tags, scope: str) -> Counter[int]:
        """How many holders of all these tags each set of the scope has."""
        if scope == NODE:
            return self.holders(target)
        sets_of = self.cluster.scopes[scope].sets_of
        found: Counter[int] = Counter()
        for node, holders in self.holders(target).items():
            for index in sets_of[node]:
                found[index] += holders
        return found

    def watchers(self, tags: Tags) -> list[Allocation]:
        """The holdings with a constraint that would count a newcomer with these tags."""
        candidates = {h: None for tag in sorted(tags) for h in self._watchers[tag]}
        return [
            holding
            for holding in candidates
            if any(term.target <= tags for c in holding.constraints for term in c.terms())
        ]

    def watching(self, newcomers: Iterable[Tags]) -> list[Allocation]:
        """Each constraint that would count one of the newcomers, as one holding of its subjects.

        Constraints that differ only in their `subject` are one, which has none.
        These holdings have no name and ask for nothing, and are good until the ledger changes.
        """
        duties = {
            duty: None
            for tags in (newcomers if self._duties else ())
            for tag in sorted(tags)
            for duty in self._duties[tag]
            if any(term.target <= tags for term in duty[0].terms())
        }
        return [Allocation("", Resources(0), self._duty_shares[d], d[1], (d[0],)) for d in duties]

    def subject_of(self, constraint: Constraint, node: int) -> Allocation:
        """A holding on the node that the constraint binds. There must be one."""
        watchers = self._watchers[min(next(constraint.terms()).target)]
        demand, here = _demand_of(constraint), (h for h in watchers if node in h.shares)
        return next(h for h in here if demand in map(_demand_of, h.constraints))

    def load_of(self, holdings: Sequence[Allocation]) -> NDArray[np.int64]:
        """What these holdings would take of each node."""
        load = np.zeros_like(self.free)
        if nodes := [node for holding in holdings for node in holding.shares]:
            vectors = np.array([self.cluster.vector(h.request) for h in holdings], np.int64)
            each = vectors.repeat([len(holding.shares) for holding in holdings], axis=0)
            counts = np.array([count for h in holdings for count in h.shares.values()])
            np.add.at(load, nodes, each * counts[:, None])
        return load

    def _charge(self, holding: Allocation, sign: int) -> None:
        vector = np.array(self.cluster.vector(holding.request), dtype=np.int64)
        for node, containers in holding.shares.items():
            self.free[node] -= sign * containers * vector
            self.residents[node] += 0 if holding.ambient else sign * containers
        for tag in holding.tags:
            self._carriers.add(tag, {holding: 1}, sign)
            self._tag_shares.add(tag, holding.shares, sign)
        for constraint in holding.constraints:
            targets = [term.target for term in constraint.terms()]
            duty = _demand_of(constraint), Tags().union(*filter(holding.tags.issuperset, targets))
            self._duty_shares.add(duty, holding.shares, sign)
            # A newcomer that a term counts has all of the target's tags, so any one finds it.
            for tag in set(map(min, targets)):
                self._watchers.add(tag, {holding: 1}, sign)
                self._duties.add(tag, {duty: 1}, sign)
