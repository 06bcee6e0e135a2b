"""The program's decisions: how many replicas of each entry stand on each node, within its room."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moorage.model.constraint import Constraint, Tags
from moorage.model.work import Container, Service
from moorage.placement.ilp.program import Linear, Program, total
from moorage.placement.problem import Placement, Problem, is_whole
from moorage.search.highs.messages import Floats


@dataclass(frozen=True, slots=True)
class Entry:
    service: Service
    container: Container
    tags: Tags
    constraints: tuple[Constraint, ...]
    demand: tuple[int, ...]
    today: Counter[int]
    on: dict[int, Linear]
    """Its replicas on each node that may have any."""

    @property
    def name(self) -> str:
        return f"{self.service.name}/{self.container.name}"


class Seats:
    def __init__(self, program: Program, problem: Problem, checkpoint: Callable[[], None]) -> None:
        self._program, self._problem = program, problem
        self._free: list[list[int]] = problem.ledger.free.tolist()
        self._taken = problem.ledger.load_of(problem.standing(problem.today))
        self.whole = {
            s.name: program.variable(low=int(is_whole(s, problem.today))) for s in problem.services
        }
        """For each service, 1 if it is there whole."""
        self.entries: list[Entry] = []
        for service in problem.services:
            checkpoint()
            self.entries += [self._entry(service, c) for c in service.containers]
        self.residents: list[list[Entry]] = [[] for _ in self._free]
        """For each node, the entries that may stand on it."""
        for entry in self.entries:
            for node in entry.on:
                self.residents[node].append(entry)
        self.overfilled: list[Linear] = []
        """A flag for each resource of a node that is overfilled today, and may stay so."""
        self.loads = [list(self._loads(node)) for node in range(len(self._free))]
        """What the services take of each node and resource."""
        self.moves = total(
            program.excess(replicas - entry.on[node])
            for entry in self.entries
            for node, replicas in entry.today.items()
        )
        if problem.max_moves is not None:
            program.at_most(self.moves, problem.max_moves)

    def placement(self, values: Floats) -> Placement:
        rounded: list[int] = np.rint(values).astype(np.int64).tolist()

        def read(amount: Linear) -> int:
            return int(amount.constant) + sum(rounded[column] for column in amount.terms)

        placement: dict[str, dict[str, tuple[int, ...]]] = {}
        for entry in self.entries:
            if entry.service.runs_today or read(self.whole[entry.service.name]):
                nodes = tuple(n for n, replicas in entry.on.items() for _ in range(read(replicas)))
                placement.setdefault(entry.service.name, {})[entry.container.name] = nodes
        return placement

    def columns(self, placement: Placement) -> dict[int, int]:
        """The values that a legal placement gives to the decisions."""
        values: dict[int, int] = {}
        for entry in self.entries:
            whole = is_whole(entry.service, placement)
            values |= dict.fromkeys(self.whole[entry.service.name].terms, int(whole))
            shares = Counter(placement.get(entry.service.name, {}).get(entry.container.name, ()))
            values |= {c: shares[node] for node, amount in entry.on.items() for c in amount.terms}
        return values

    def forbid(self, placement: Placement) -> None:
        """Rules out that the running services stand exactly like this."""
        differences = []
        for entry in self.entries:
            if entry.service.runs_today:
                shares = Counter(placement[entry.service.name][entry.container.name])
                differences += [entry.on[node] - (count - 1) for node, count in shares.items()]
                if shares.total() < entry.container.count:
                    differences.append(1 - self.whole[entry.service.name])
        self._program.at_most(1 - total(map(self._program.option, differences)))

    def _entry(self, service: Service, container: Container) -> Entry:
        problem = self._problem
        today = Counter(problem.today.get(service.name, {}).get(container.name, ()))
        tags, demand = service.tags_of(container), problem.ledger.cluster.vector(container.request)
        constraints = problem.binding(service, container)
        on = {}
        if demand is not None:
            most = self._most(demand, min([container.count, *_caps(constraints, tags)]), today)
            for node in np.flatnonzero(most).tolist():
                least = today[node] if problem.max_moves == 0 else 0
                on[node] = self._program.variable(int(most[node]), least)
        growth = self.whole[service.name] * (container.count - today.total())
        self._program.equal(total(on.values()), growth + today.total())
        return Entry(service, container, tags, constraints, demand or (), today, on)

    def _most(self, demand: tuple[int, ...], cap: int, today: Counter[int]) -> NDArray[np.int64]:
        """How many replicas each node could hold at the very most."""
        problem = self._problem
        there = np.zeros(len(self._free), dtype=np.int64)
        there[list(today)] = list(today.values())
        free = problem.ledger.free
        if problem.max_moves == 0:
            free = free - self._taken + np.outer(there, demand)
        most = np.full_like(there, cap)
        for column in np.flatnonzero(demand):
            most = np.minimum(most, free[:, column] // demand[column])
        most[list(problem.closed)] = 0
        return np.maximum(most, there)

    def _loads(self, node: int) -> Iterator[Linear]:
        program = self._program
        for column, free in enumerate(self._free[node]):
            room = max(free, 0)
            asking = [entry for entry in self.residents[node] if entry.demand[column]]
            load = total(entry.on[node] * entry.demand[column] for entry in asking)
            if self._taken[node, column] <= room:
                program.at_most(load, room)
                yield load.within(high=room)
            else:
                stays = program.option(*(e.on[node] - e.today[node] for e in asking))
                program.at_most(load, room, given=1 - stays)
                self.overfilled.append(program.excess(1 - program.option(load - room)))
                yield load


def _caps(constraints: tuple[Constraint, ...], tags: Tags) -> Iterator[int]:
    """A hard maximum on an entry's own tags, in any scope, limits its replicas on a node."""
    for constraint in constraints:
        if constraint.hard and len(constraint.options) == 1:
            terms = (term for term in constraint.terms() if not term.lenient)
            yield from (t.max + 1 for t in terms if t.max is not None and t.target <= tags)
