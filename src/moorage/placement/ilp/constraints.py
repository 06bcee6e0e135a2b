"""Constraints as rows.

A constraint looks the same from all nodes that are in the same sets of its scopes. The subjects on
those nodes form a *cell*, which has one set of rows: for a rule over ten racks, ten in all.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

from moorage.model.constraint import Constraint, Tags
from moorage.placement.ilp.counts import Counts, Misses
from moorage.placement.ilp.program import Linear, Program, fixed, total
from moorage.placement.ilp.seats import Entry, Seats
from moorage.placement.survey import Survey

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
        self, program: Program, seats: Seats, today: Survey, checkpoint: Callable[[], None]
    ) -> None:
        self._program, self._today = program, today
        self._scopes = today.problem.ledger.cluster.scopes
        self._counts = Counts(program, seats, today.problem.ledger)
        self._cells: dict[Hashable, dict[Hashable, _Cell]] = {}
        self.unmended: list[Linear] = []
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
        program, old = self._program, self._today.today.get(entry.name)
        pardons = constraint.hard and constraint.lasting
        missed = self._today.before.extents(old, constraint) if old and pardons else {}
        cell_of = self._cells_of(constraint, entry.tags)
        shares: dict[_Cell, list[Linear]] = defaultdict(list)
        for node, replicas in entry.on.items():
            cell = cell_of(node)
            if node in missed:
                program.at_most(cell.extent, given=program.positive(replicas - entry.today[node]))
                program.at_most(cell.extent, missed[node], given=program.positive(replicas))
                self.unmended.append(program.product(replicas, cell.extent))
            elif constraint.lasting or not entry.today[node]:
                shares[cell].append(replicas)
            else:
                shares[cell].append(program.excess(replicas - entry.today[node]))
        for cell, parts in shares.items():
            cell.subjects.append(total(parts).within(high=entry.container.count))

    def _bind_watchers(self) -> None:
        for holding in self._today.watchers:
            for constraint in filter(self._matters, holding.constraints):
                missed = self._today.before.extents(holding, constraint) if constraint.hard else {}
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
