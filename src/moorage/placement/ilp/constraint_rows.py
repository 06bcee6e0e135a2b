"""Placement constraints as rows of the integer program.

A constraint looks the same from all nodes that are in the same sets of its scopes. The subjects on
those nodes form a *cell*, which has one set of rows: for a rule over ten racks, ten in all.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from moorage.cluster.ledger import Ledger
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.placement.checker import PlacementDiff
from moorage.placement.ilp.program import Linear, Program, fixed, total
from moorage.placement.ilp.variables import AssignmentVariables, ContainerVariables

_MOST_LINES = 256


class Excesses(NamedTuple):
    """A term holds if none of `over` is above 0, and one of `under`, if there are any, is not."""

    over: list[Linear]
    under: list[Linear]


class _HolderCounts:
    """The holders of each target, and by how much they make a container miss a term."""

    def __init__(self, program: Program, variables: AssignmentVariables, ledger: Ledger) -> None:
        self._program, self._ledger = program, ledger
        self._by_tag: dict[str, list[ContainerVariables]] = defaultdict(list)
        for each in variables.containers:
            for tag in each.tags:
                self._by_tag[tag].append(each)
        self._in_ledger = cache(ledger.counts)
        self._holders = cache(self._count_holders)
        self._min_count = cache(self._bound_min_count)

    def excesses(self, term: Cardinality, itself: bool, node: int) -> Excesses:
        """Return them for a subject on the node, which is a holder if it counts `itself`."""
        sets = self._ledger.cluster.scopes[term.scope].sets_of[node]
        if not sets:
            return Excesses([fixed(term.missed_outside)], [])
        held = [self._holders(term.target, term.scope, index) for index in sets]
        if term.max_skew is not None:
            allowed = self._min_count(term.target, term.scope) + term.max_skew
            return Excesses([count - allowed for count in held], [])
        over = [] if term.max is None else [count - (term.max + itself) for count in held]
        return Excesses(over, [(term.min + itself) - count for count in held] if term.min else [])

    def _count_holders(self, target: Tags, scope: str, index: int) -> Linear:
        nodes = self._ledger.cluster.scopes[scope].members[index]
        fewest = min((self._by_tag[tag] for tag in target), key=len)
        shares = (
            total(c.on[node] for node in nodes if node in c.on).within(high=c.container.count)
            for c in fewest
            if target <= c.tags
        )
        return self._program.named(total(shares)) + self._in_ledger(target, scope)[index]

    def _bound_min_count(self, target: Tags, scope: str) -> Linear:
        """Return at most the holders in the emptiest set that is not down."""
        sets = range(len(self._ledger.cluster.scopes[scope].names))
        down = self._ledger.down_sets(scope)
        counts = [self._holders(target, scope, index) for index in sets if index not in down]
        min_count = self._program.variable(min(c.high for c in counts), min(c.low for c in counts))
        for count in counts:
            self._program.at_most(min_count - count)
        return min_count


@dataclass(eq=False)
class _Cell:
    """The subjects of one constraint on nodes from which it looks the same."""

    program: Program
    weight: float | None
    options: list[list[Excesses]]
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
        """Make the constraint hold if there is any subject."""
        program = self.program
        if self._is_own_limit(subjects) and self.options[0][0].over[0].low <= 0:
            program.at_most(self.options[0][0].over[0])
            return
        chosen = program.one_of(len(self.options), program.positive(subjects))
        for option, flag in zip(self.options, chosen, strict=True):
            self._require_all(option, flag)

    def soft_cost(self, subjects: Linear) -> Linear:
        """Return the subjects times their extent."""
        if not self._is_own_limit(subjects) or subjects.high > _MOST_LINES:
            return self.program.product(subjects, self.extent)
        # n * max(0, n + c) is convex, so lines describe it, and far more tightly than flags.
        c = self.options[0][0].over[0].constant - subjects.constant
        worth = [n * max(0, n + c) for n in range(int(subjects.high) + 1)]
        lines = (
            (subjects - n) * (worth[n + 1] - worth[n]) + worth[n] for n in range(len(worth) - 1)
        )
        return self.program.excess(*lines)

    def _require_all(self, option: list[Excesses], given: Linear) -> None:
        program = self.program
        for over, under in option:
            for amount in over:
                program.at_most(amount, given=given)
            if under:
                for amount, flag in zip(under, program.one_of(len(under), given), strict=True):
                    program.at_most(amount, given=flag)

    def _is_own_limit(self, subjects: Linear) -> bool:
        """Return whether it is one maximum, whose count only these very subjects can change."""
        (over, under), *others = (term for option in self.options for term in option)
        plain = not others and not under and len(over) == 1
        return plain and bool(subjects.terms) and over[0].terms == subjects.terms


class ConstraintRows:
    """Adds the rows of every constraint. `today` has the services as they stand."""

    def __init__(
        self,
        program: Program,
        variables: AssignmentVariables,
        today: PlacementDiff,
        checkpoint: Callable[[], None],
    ) -> None:
        self._program, self._today = program, today
        self._running = {allocation.name: allocation for allocation in today.before}
        self._scopes = today.problem.ledger.cluster.scopes
        self._counts = _HolderCounts(program, variables, today.problem.ledger)
        self._cells: dict[Hashable, dict[Hashable, _Cell]] = {}
        self.unrepaired: list[Linear] = []
        """The extent of hard constraints that running containers miss today, and go on missing."""
        self.soft_cost: list[Linear] = []
        """Weight times extent, for each soft constraint."""
        for each in variables.containers:
            for constraint in filter(self._matters, each.constraints):
                checkpoint()
                self._bind(each, constraint)
        self._bind_watchers()
        for cells in self._cells.values():
            checkpoint()
            for cell in cells.values():
                self._close(cell)

    def _matters(self, constraint: Constraint) -> bool:
        wanted = self._today.problem.objectives.violations
        return constraint.hard or bool(constraint.weight and wanted)

    def _bind(self, each: ContainerVariables, constraint: Constraint) -> None:
        program, old = self._program, self._running.get(each.name)
        is_tolerable = constraint.hard and constraint.enforced_while_running
        missed = self._today.old.extents(old, constraint) if old and is_tolerable else {}
        cell_of = self._cells_of(constraint, each.tags)
        shares: dict[_Cell, list[Linear]] = defaultdict(list)
        for node, replicas in each.on.items():
            cell = cell_of(node)
            if node in missed:
                program.at_most(cell.extent, given=program.positive(replicas - each.today[node]))
                program.at_most(cell.extent, missed[node], given=program.positive(replicas))
                self.unrepaired.append(program.product(replicas, cell.extent))
            elif constraint.enforced_while_running or not each.today[node]:
                shares[cell].append(replicas)
            else:
                shares[cell].append(program.excess(replicas - each.today[node]))
        for cell, parts in shares.items():
            cell.subjects.append(total(parts).within(high=each.container.count))

    def _bind_watchers(self) -> None:
        for allocation in self._today.watchers:
            for constraint in filter(self._matters, allocation.constraints):
                missed = self._today.old.extents(allocation, constraint) if constraint.hard else {}
                cell_of = self._cells_of(constraint, allocation.tags)
                for node, containers in allocation.shares.items():
                    if node in missed:
                        self._program.at_most(cell_of(node).extent, missed[node])
                    else:
                        cell_of(node).subjects.append(fixed(containers))

    def _close(self, cell: _Cell) -> None:
        subjects = self._program.named(total(cell.subjects))
        if subjects.high and cell.weight is None:
            cell.require(subjects)
        elif subjects.high and cell.weight:
            self.soft_cost.append(cell.soft_cost(subjects) * cell.weight)

    def _cells_of(self, constraint: Constraint, tags: Tags) -> Callable[[int], _Cell]:
        itself = tuple(term.target <= tags for term in constraint.terms())
        cells = self._cells.setdefault((constraint.options, constraint.weight, itself), {})
        scopes = [self._scopes[term.scope].sets_of for term in constraint.terms()]

        def cell_of(node: int) -> _Cell:
            if (sets := tuple(sets_of[node] for sets_of in scopes)) not in cells:
                options = [
                    [self._counts.excesses(term, term.target <= tags, node) for term in option]
                    for option in constraint.options
                ]
                cells[sets] = _Cell(self._program, constraint.weight, options)
            return cells[sets]

        return cell_of
