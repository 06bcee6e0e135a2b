"""The order of goals, as `objectives.rank` and `objectives.measure` define it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property

from moorage.placement import objectives
from moorage.placement.ilp.constraints import Constraints
from moorage.placement.ilp.program import ZERO, Linear, Program, total
from moorage.placement.ilp.seats import Seats
from moorage.placement.moves import Router
from moorage.placement.problem import Problem
from moorage.placement.survey import Survey


class Model:
    """The program of a problem. While it is built, `checkpoint` is called, and may raise."""

    def __init__(self, problem: Problem, checkpoint: Callable[[], None]) -> None:
        self.problem, self.program = problem, Program()
        self.router = Router(problem)
        self.is_exact = True
        """False once a placement was ruled out whose moves may have an order after all."""
        self._today = Survey(problem, problem.today)
        self._free: list[list[int]] = problem.ledger.free.tolist()
        self.seats = Seats(self.program, problem, checkpoint)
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
            total([*seats.overfilled, *self._constraints.unmended]) if problem.mends else ZERO,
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
