"""The program's decisions: how many replicas of each entry stand on each node, within its room.

The holders of each target, and by how much they make a container miss a term.

Constraints as rows.

A constraint looks the same from all nodes that are in the same sets of its scopes. The subjects on
those nodes form a *cell*, which has one set of rows: for a rule over ten racks, ten in all.

The order of goals, as `objectives.rank` and `objectives.measure` define it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.ledger import Ledger
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.work import Container, Service
from moorage.placement import objectives
from moorage.placement.checker import PlacementDiff
from moorage.placement.ilp.program import ZERO, Linear, Program, fixed, total
from moorage.placement.moves import Router
from moorage.placement.problem import Placement, PlacementProblem, is_whole
from moorage.search.highs import Floats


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


class AssignmentVariables:
    def __init__(
        self, program: Program, problem: PlacementProblem, checkpoint: Callable[[], None]
    ) -> None:
        self._program, self._problem = program, problem
        self._free: list[list[int]] = problem.ledger.free.tolist()
        self._taken = problem.ledger.load_of(problem.allocations(problem.today))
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


class Misses(NamedTuple):
    """A term holds if none of `over` is above 0, and one of `under`, if there are any, is not."""

    over: list[Linear]
    under: list[Linear]


class Counts:
    def __init__(self, program: Program, seats: AssignmentVariables, ledger: Ledger) -> None:
        self._program, self._ledger = program, ledger
        self._by_tag: dict[str, list[Entry]] = defaultdict(list)
        for entry in seats.entries:
            for tag in entry.tags:
                self._by_tag[tag].append(entry)
        self._standing = cache(ledger.counts)
        self._holders = cache(self._count_holders)
        self._floor = cache(self._bound_floor)

    def misses(self, term: Cardinality, itself: bool, node: int) -> Misses:
        """For a subject that stands on the node, and is among the holders if it counts `itself`."""
        sets = self._ledger.cluster.scopes[term.scope].sets_of[node]
        if not sets:
            return Misses([fixed(term.missed_outside)], [])
        held = [self._holders(term.target, term.scope, index) for index in sets]
        if term.max_skew is not None:
            allowed = self._floor(term.target, term.scope) + term.max_skew
            return Misses([count - allowed for count in held], [])
        over = [] if term.max is None else [count - (term.max + itself) for count in held]
        return Misses(over, [(term.min + itself) - count for count in held] if term.min else [])

    def _count_holders(self, target: Tags, scope: str, index: int) -> Linear:
        nodes = self._ledger.cluster.scopes[scope].members[index]
        fewest = min((self._by_tag[tag] for tag in target), key=len)
        shares = (
            total(e.on[node] for node in nodes if node in e.on).within(high=e.container.count)
            for e in fewest
            if target <= e.tags
        )
        return self._program.named(total(shares)) + self._standing(target, scope)[index]

    def _bound_floor(self, target: Tags, scope: str) -> Linear:
        """At most the holders in the emptiest set that is not down."""
        sets = range(len(self._ledger.cluster.scopes[scope].names))
        down = self._ledger.down_sets(scope)
        counts = [self._holders(target, scope, index) for index in sets if index not in down]
        floor = self._program.variable(min(c.high for c in counts), min(c.low for c in counts))
        for count in counts:
            self._program.at_most(floor - count)
        return floor


_MOST_LINES = 256


@dataclass(eq=False)
class _Cell:
    program: Program
    weight: float | None
    options: list[list[Misses]]
    subjects: list[Linear] = field(default_factory=list)
    """The containers that must keep a hard constraint, or pay for a soft one."""

    @cached_property
    def extent(self) -> Linear:
        program = self.program
        sums = [
            total(
                program.excess(*over) + (program.least(under) if under else 0)
                for over, under in option
            )
            for option in self.options
        ]
        return program.least(sums)

    def require(self, subjects: Linear) -> None:
        """The constraint holds if there is any subject."""
        program = self.program
        if self._is_own_limit(subjects) and self.options[0][0].over[0].low <= 0:
            program.at_most(self.options[0][0].over[0])
            return
        chosen = program.one_of(len(self.options), program.positive(subjects))
        for option, flag in zip(self.options, chosen, strict=True):
            self._require_all(option, flag)

    def regret(self, subjects: Linear) -> Linear:
        """The subjects times their extent."""
        if not self._is_own_limit(subjects) or subjects.high > _MOST_LINES:
            return self.program.product(subjects, self.extent)
        # n * max(0, n + c) is convex, so lines describe it, and far more tightly than flags.
        c = self.options[0][0].over[0].constant - subjects.constant
        worth = [n * max(0, n + c) for n in range(int(subjects.high) + 1)]
        lines = (
            (subjects - n) * (worth[n + 1] - worth[n]) + worth[n] for n in range(len(worth) - 1)
        )
        return self.program.excess(*lines)

    def _require_all(self, option: list[Misses], given: Linear) -> None:
        program = self.program
        for over, under in option:
            for amount in over:
                program.at_most(amount, given=given)
            if under:
                for amount, flag in zip(under, program.one_of(len(under), given), strict=True):
                    program.at_most(amount, given=flag)

    def _is_own_limit(self, subjects: Linear) -> bool:
        """Whether it is one maximum, whose count only these very subjects can change."""
        (over, under), *others = (term for option in self.options for term in option)
        plain = not others and not under and len(over) == 1
        return plain and bool(subjects.terms) and over[0].terms == subjects.terms


class Constraints:
    """Adds the rows of every constraint. `today` surveys the services as they stand."""

    def __init__(
        self,
        program: Program,
        seats: AssignmentVariables,
        today: PlacementDiff,
        checkpoint: Callable[[], None],
    ) -> None:
        self._program, self._today = program, today
        self._running = {allocation.name: allocation for allocation in today.before}
        self._scopes = today.problem.ledger.cluster.scopes
        self._counts = Counts(program, seats, today.problem.ledger)
        self._cells: dict[Hashable, dict[Hashable, _Cell]] = {}
        self.unrepaired: list[Linear] = []
        """The extent of hard constraints that running containers miss today, and go on missing."""
        self.regret: list[Linear] = []
        """Weight times extent."""
        for entry in seats.entries:
            for constraint in filter(self._matters, entry.constraints):
                checkpoint()
                self._bind(entry, constraint)
        self._bind_watchers()
        for cells in self._cells.values():
            checkpoint()
            for cell in cells.values():
                self._close(cell)

    def _matters(self, constraint: Constraint) -> bool:
        wanted = self._today.problem.objectives.violations
        return constraint.hard or bool(constraint.weight and wanted)

    def _bind(self, entry: Entry, constraint: Constraint) -> None:
        program, old = self._program, self._running.get(entry.name)
        pardons = constraint.hard and constraint.lasting
        missed = self._today.old.extents(old, constraint) if old and pardons else {}
        cell_of = self._cells_of(constraint, entry.tags)
        shares: dict[_Cell, list[Linear]] = defaultdict(list)
        for node, replicas in entry.on.items():
            cell = cell_of(node)
            if node in missed:
                program.at_most(cell.extent, given=program.positive(replicas - entry.today[node]))
                program.at_most(cell.extent, missed[node], given=program.positive(replicas))
                self.unrepaired.append(program.product(replicas, cell.extent))
            elif constraint.lasting or not entry.today[node]:
                shares[cell].append(replicas)
            else:
                shares[cell].append(program.excess(replicas - entry.today[node]))
        for cell, parts in shares.items():
            cell.subjects.append(total(parts).within(high=entry.container.count))

    def _bind_watchers(self) -> None:
        for holding in self._today.watchers:
            for constraint in filter(self._matters, holding.constraints):
                missed = self._today.old.extents(holding, constraint) if constraint.hard else {}
                cell_of = self._cells_of(constraint, holding.tags)
                for node, containers in holding.shares.items():
                    if node in missed:
                        self._program.at_most(cell_of(node).extent, missed[node])
                    else:
                        cell_of(node).subjects.append(fixed(containers))

    def _close(self, cell: _Cell) -> None:
        subjects = self._program.named(total(cell.subjects))
        if subjects.high and cell.weight is None:
            cell.require(subjects)
        elif subjects.high and cell.weight:
            self.regret.append(cell.regret(subjects) * cell.weight)

    def _cells_of(self, constraint: Constraint, tags: Tags) -> Callable[[int], _Cell]:
        itself = tuple(term.target <= tags for term in constraint.terms())
        cells = self._cells.setdefault((constraint.options, constraint.weight, itself), {})
        scopes = [self._scopes[term.scope].sets_of for term in constraint.terms()]

        def cell_of(node: int) -> _Cell:
            if (sets := tuple(sets_of[node] for sets_of in scopes)) not in cells:
                options = [
                    [self._counts.misses(term, term.target <= tags, node) for term in option]
                    for option in constraint.options
                ]
                cells[sets] = _Cell(self._program, constraint.weight, options)
            return cells[sets]

        return cell_of


class Model:
    """The program of a problem. While it is built, `checkpoint` is called, and may raise."""

    def __init__(self, problem: PlacementProblem, checkpoint: Callable[[], None]) -> None:
        self.problem, self.program = problem, Program()
        self.router = Router(problem)
        self.is_exact = True
        """False once a placement was ruled out whose moves may have an order after all."""
        self._today = PlacementDiff(problem, problem.today)
        self._free: list[list[int]] = problem.ledger.free.tolist()
        self.seats = AssignmentVariables(self.program, problem, checkpoint)
        self._constraints = Constraints(self.program, self.seats, self._today, checkpoint)

    def counted_goals(self) -> list[Linear]:
        """All but the cost, in their order. Each is an integer."""
        problem, seats = self.problem, self.seats
        priorities = sorted({service.priority for service in problem.services}, reverse=True)
        missing = (
            total(1 - seats.whole[s.name] for s in problem.services if s.priority == priority)
            for priority in priorities
        )
        return [
            total([*seats.overfilled, *self._constraints.unrepaired]) if problem.mends else ZERO,
            total(e.on[node] for node in sorted(problem.closed) for e in seats.residents[node]),
            *missing,
            self.woken if problem.shrink else ZERO,
            seats.moves if problem.empties_nodes else ZERO,
        ]

    def costs(self) -> dict[str, Linear]:
        """Each objective that has a weight, times that weight."""
        nodes = max(len(self._free), 1)
        running = max(sum(entry.today.total() for entry in self.seats.entries), 1)
        measures: dict[str, Callable[[], Linear]] = {
            "violations": self._violations,
            "fragmentation": lambda: total(map(self._fragmented, range(len(self._free)))) / nodes,
            "balance": self._imbalance,
            "nodes": lambda: self.woken / nodes,
            "moves": lambda: self.seats.moves / running,
        }
        weights = asdict(self.problem.objectives)
        return {name: measures[name]() * weight for name, weight in weights.items() if weight}

    @cached_property
    def woken(self) -> Linear:
        """The nodes that hold a container of the services, and nothing of the ledger."""
        program, in_use, flags = self.program, self.problem.ledger.in_use, []
        for node, entries in enumerate(self.seats.residents):
            if entries and not in_use[node]:
                flag = program.variable(low=int(any(entry.on[node].low for entry in entries)))
                # The loads add nothing for integers, and give the relaxation the bound by volume.
                amounts = [*(entry.on[node] for entry in entries), *self.seats.loads[node]]
                asleep = 1 - flag
                for amount in amounts:
                    program.at_most(amount, given=asleep)
                flags.append(flag)
        return total(flags)

    def _violations(self) -> Linear:
        return total(self._constraints.regret) / (objectives.at_stake(self._today) or 1)

    def _fragmented(self, node: int) -> Linear:
        program = self.program
        cpu, memory = (self._free[node][r] - self.seats.loads[node][r] for r in range(2))
        useful = program.option(objectives.USEFUL[0] - cpu, objectives.USEFUL[1] - memory)
        if useful.low:
            return ZERO
        return program.excess(1 - total([useful, program.option(cpu), program.option(memory)]))

    def _imbalance(self) -> Linear:
        sharing = objectives.shares_load(self.problem)
        spreads = [
            self._spread(resource, column.nonzero()[0].tolist())
            for resource, column in enumerate(sharing.T)
            if column.any()
        ]
        return total(spreads) / max(len(spreads), 1)

    def _spread(self, resource: int, nodes: list[int]) -> Linear:
        """Deviations from the mean add up to nothing, so those above it are half of them all."""
        program, capacity = self.program, self.problem.ledger.capacity[:, resource].tolist()
        used = {
            n: self.seats.loads[n][resource] + (capacity[n] - self._free[n][resource])
            for n in nodes
        }
        everything = sum(capacity[node] for node in nodes)
        # In units of the mean node, so that no coefficient is tiny on a large cluster.
        load = total(used.values()) * (len(nodes) / everything)
        level = program.variable(load.high, load.low, integral=False)
        if level.terms:
            program.at_most(level - load)
        return total(
            program.excess(used[n] / capacity[n] - level / len(nodes))
            * (4 * capacity[n] / everything)
            for n in nodes
        )
