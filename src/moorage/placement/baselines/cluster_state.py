"""The cluster as it fills, one container at a time.

Constraints as arrays over all nodes, so that one container's choices are priced at once.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster import Scope
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.resources import UNLIMITED
from moorage.model.work import Container, Service
from moorage.placement.problem import PlacementProblem

Integers = NDArray[np.int64]
Nodes = Integers | slice

ALL = slice(None)
_COUNTLESS = 2**30


def memberships(scope: Scope) -> Integers:
    """A column of sets for each node, padded with one more set, which stays empty."""
    depth = max(1, max(map(len, scope.sets_of), default=0))
    padding = (len(scope.names),) * depth
    rows = np.array([(*sets, *padding)[:depth] for sets in scope.sets_of], dtype=np.int64)
    return np.ascontiguousarray(rows.reshape(-1, depth).T)


class Tally:
    """The holders of one target in each set of one scope."""

    def __init__(self, sets: Integers, size: int, down: Collection[int]) -> None:
        self.sets = sets
        self.size = size
        self.counts = np.zeros(size + 1, dtype=np.int32)
        self._is_up = np.ones(size + 1, dtype=np.bool_)
        self._is_up[[size, *down]] = False

    def add(self, node: int, holders: int) -> None:
        self.counts[self.sets[:, node]] += holders
        self.counts[self.size] = 0

    def largest(self, nodes: Nodes) -> Integers:
        found: Integers = self.counts[self.sets[:, nodes]].max(axis=0).astype(np.int64)
        return found

    def floor(self) -> int:
        return int(self.counts[self._is_up].min()) if self.size else 0

    def lifts_floor(self) -> NDArray[np.bool_]:
        """The nodes that are in every one of the emptiest sets."""
        emptiest = (self.counts == self.floor()) & self._is_up
        found: NDArray[np.bool_] = emptiest[self.sets].sum(axis=0) == emptiest.sum()
        return found


@dataclass(frozen=True, slots=True, eq=False)
class Gauge:
    """One term of a constraint, as one kind of subject sees it."""

    term: Cardinality
    tally: Tally
    itself: bool

    def miss(self, nodes: Nodes, more: int = 0, minima: bool = True) -> Integers:
        """By how many holders a subject on each node misses the term, with `more` beside it."""
        term, tally = self.term, self.tally
        held, least = tally.largest(nodes) + more, min(term.min, _COUNTLESS)
        if term.max_skew is not None:
            missed = held - tally.floor() - min(term.max_skew, _COUNTLESS)
            if more and nodes is ALL:
                missed -= tally.lifts_floor()
        else:
            others = held - self.itself
            missed = least * minima - others
            if term.max is not None:
                missed = np.maximum(missed, others - min(term.max, _COUNTLESS))
        outside = tally.sets[0, nodes] == tally.size
        return np.where(outside, min(term.missed_outside, _COUNTLESS), np.maximum(missed, 0))


class Rule:
    """A constraint, and the containers that it binds alike."""

    def __init__(
        self, options: Sequence[Sequence[Gauge]], weight: float | None, nodes: int
    ) -> None:
        self.options = options
        self.gauges = [gauge for option in options for gauge in option]
        self.weight = weight
        self.subjects = np.zeros(nodes, dtype=np.int32)
        """How many stand on each node."""
        self.uses = 0
        """How many entries it binds."""

    def extents(self, nodes: Integers, raised: Gauge | None = None) -> Integers:
        """For the subjects that stand there, also if one term were to count one more."""
        sums = (sum(g.miss(nodes, g is raised) for g in option) for option in self.options)
        return _nearest(list(sums))

    def on_arrival(self, minima: bool = True) -> Integers:
        """The extent that one more subject would have on each node."""
        return _nearest([sum(g.miss(ALL, g.itself, minima) for g in o) for o in self.options])

    def upset(self, fed: Collection[Tally]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """For one more holder on each node: the change in the subjects' extents, and if any grows.

        Terms are taken one by one, so two lists of an `any_of` that it breaks at once go unseen.
        """
        change, harm = np.zeros(len(self.subjects)), np.zeros(len(self.subjects), dtype=np.bool_)
        nodes = np.flatnonzero(self.subjects)
        if not len(nodes):
            return change, harm
        today = self.extents(nodes)
        for gauge in self.gauges:
            tally = gauge.tally
            if tally in fed:
                growth = (self.extents(nodes, gauge) - today) * self.subjects[nodes]
                sets = tally.sets[:, nodes]
                felt = growth * (tally.counts[sets] == tally.largest(nodes))
                change += np.bincount(sets.ravel(), felt.ravel(), tally.size + 1)[tally.sets].sum(0)
                harm |= np.bincount(sets[felt > 0], None, tally.size + 1)[tally.sets].any(axis=0)
        return change, harm


def _nearest(options: Sequence[Integers | int]) -> Integers:
    return reduce(np.minimum, map(np.asarray, options))


Reading = Callable[[Constraint], Constraint | None]
"""What a placer makes of a constraint. None if it can make nothing of it."""


@dataclass(eq=False)
class Kind:
    """One entry of a service."""

    service: Service
    container: Container
    tags: Tags
    demand: Integers
    rules: list[Rule]
    feeds: list[Tally] = field(default_factory=list)
    watchers: dict[Rule, None] = field(default_factory=dict)
    """The rules that count it."""
    nodes: list[int] = field(default_factory=list)
    """Where its replicas stand, those that run today first."""

    @property
    def waiting(self) -> int:
        return self.container.count - len(self.nodes)

    @property
    def seated(self) -> list[int]:
        """Where this placer has put replicas."""
        return self.nodes[len(self.container.running_on) :]


@dataclass(frozen=True, slots=True)
class Prices:
    """What one more container of a kind would mean on each node, room aside."""

    allowed: NDArray[np.bool_]
    """The node is open, and it breaks no hard maximum, of its own or of another container."""
    shortfall: NDArray[np.float64]
    """The holders that it lacks for its hard minima."""
    relief: NDArray[np.float64]
    """How much nearer it brings others to their hard minima."""
    penalty: NDArray[np.float64]
    """Weight times extent that it adds to soft constraints, its own and those of others."""


class ClusterState:
    def __init__(self, problem: PlacementProblem, read: Reading) -> None:
        self._problem, self._read = problem, read
        ledger = problem.ledger
        self._sets = cache(lambda scope: memberships(ledger.cluster.scopes[scope]))
        self._tallies: dict[tuple[Tags, str], Tally] = {}
        self._rules: dict[Hashable, Rule] = {}
        self.capacity, self.free = ledger.capacity.T, ledger.free.T.copy()
        self._open = np.ones(len(ledger.free), dtype=np.bool_)
        self._open[list(problem.closed)] = False
        self.kinds = [self._kind(s, c) for s in problem.services for c in s.containers]
        for holding in ledger.watching(kind.tags for kind in self.kinds):
            for rule in self._rules_for(holding.constraints, holding.tags):
                rule.subjects[list(holding.shares)] += list(holding.shares.values())
        self.carriers = self._connect()
        """The kinds that each tally counts."""
        for kind in self.kinds:
            for name in kind.container.running_on:
                self.seat(kind, ledger.cluster.index[name])
        hard = (rule for rule in self._rules.values() if rule.weight is None)
        settled = ((rule, np.flatnonzero(rule.subjects)) for rule in hard)
        self._today = {rule: (at, rule.extents(at)) for rule, at in settled if len(at)}

    def seat(self, kind: Kind, node: int) -> None:
        kind.nodes.append(node)
        self._charge(kind, node, 1)

    def withdraw(self, kind: Kind) -> None:
        """Takes back all but the replicas that run today."""
        for _ in kind.seated:
            self._charge(kind, kind.nodes.pop(), -1)

    def room(self, kind: Kind) -> NDArray[np.bool_]:
        asked = np.flatnonzero(kind.demand)
        return np.asarray((self.free[asked] >= kind.demand[asked, None]).all(axis=0) & self._open)

    def emptiness(self, kind: Kind) -> NDArray[np.float64]:
        """The mean share of cores and memory that each node would have left."""
        left = (self.free[:2] - kind.demand[:2, None]) / np.maximum(self.capacity[:2], 1)
        found: NDArray[np.float64] = left.mean(axis=0)
        return found

    def prices(self, kind: Kind) -> Prices:
        size = self.free.shape[1]
        allowed = self._open.copy()
        shortfall, relief, penalty = np.zeros((3, size))
        for rule in kind.rules:
            if rule.weight is not None:
                penalty += rule.weight * rule.on_arrival()
                continue
            allowed &= rule.on_arrival(minima=False) == 0
            if any(gauge.term.min for gauge in rule.gauges):
                shortfall += rule.on_arrival()
        for rule in kind.watchers:
            change, harm = rule.upset(kind.feeds)
            if rule.weight is None:
                allowed &= ~harm
                relief -= change
            else:
                penalty += rule.weight * change
        return Prices(allowed, shortfall, relief, penalty)

    def culprits(self) -> Iterator[Kind]:
        """Kinds whose seats break a hard constraint, or make a breach of today worse."""
        seated = [kind for kind in reversed(self.kinds) if kind.seated]
        for kind in seated:
            nodes = np.array(kind.seated)
            if any(rule.weight is None and rule.extents(nodes).any() for rule in kind.rules):
                yield kind
        for rule, (nodes, extents) in self._today.items():
            if (rule.extents(nodes) > extents).any():
                yield next(kind for kind in seated if rule in kind.watchers)

    def _charge(self, kind: Kind, node: int, sign: int) -> None:
        self.free[:, node] -= sign * kind.demand
        for tally in kind.feeds:
            tally.add(node, sign)
        for rule in kind.rules:
            rule.subjects[node] += sign

    def _kind(self, service: Service, container: Container) -> Kind:
        tags = service.tags_of(container)
        # A container that asks for a resource that no node has finds no room.
        vector = self._problem.ledger.cluster.vector(container.request)
        demand = np.array(vector or [2 * UNLIMITED] * len(self.free), dtype=np.int64)
        binding = self._problem.binding(service, container)
        return Kind(service, container, tags, demand, list(self._rules_for(binding, tags)))

    def _rules_for(self, constraints: Iterable[Constraint], tags: Tags) -> Iterator[Rule]:
        for constraint in filter(None, map(self._read, constraints)):
            itself = tuple(term.target <= tags for term in constraint.terms())
            key = constraint.options, constraint.weight, itself
            if key not in self._rules:
                options = [
                    [Gauge(term, self._tally(term), term.target <= tags) for term in option]
                    for option in constraint.options
                ]
                self._rules[key] = Rule(options, constraint.weight, self.free.shape[1])
            self._rules[key].uses += 1
            yield self._rules[key]

    def _tally(self, term: Cardinality) -> Tally:
        if (key := (term.target, term.scope)) not in self._tallies:
            ledger = self._problem.ledger
            size = len(ledger.cluster.scopes[term.scope].names)
            tally = Tally(self._sets(term.scope), size, ledger.down_sets(term.scope))
            counts = ledger.counts(*key)
            tally.counts[list(counts)] = list(counts.values())
            self._tallies[key] = tally
        return self._tallies[key]

    def _connect(self) -> dict[Tally, list[Kind]]:
        """Tells each kind the tallies and the rules that count it."""
        by_tag: dict[str, list[Kind]] = defaultdict(list)
        for kind in self.kinds:
            for tag in kind.tags:
                by_tag[tag].append(kind)
        carriers = {
            tally: [k for k in min((by_tag[tag] for tag in target), key=len) if target <= k.tags]
            for (target, _), tally in self._tallies.items()
        }
        for tally, kinds in carriers.items():
            for kind in kinds:
                kind.feeds.append(tally)
        for rule in self._rules.values():
            for gauge in rule.gauges:
                for kind in carriers[gauge.tally]:
                    kind.watchers[rule] = None
        return carriers
