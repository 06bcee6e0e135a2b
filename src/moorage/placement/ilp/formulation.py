"""The whole integer program, with the goals that `objectives.rank` and `measure` define."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property

from moorage.placement import objectives
from moorage.placement.checker import PlacementDiff
from moorage.placement.ilp.constraint_rows import ConstraintRows
from moorage.placement.ilp.program import ZERO, Linear, Program, total
from moorage.placement.ilp.variables import AssignmentVariables
from moorage.placement.move_order import Router
from moorage.placement.problem import PlacementProblem


class Model:
    """The program of a problem. While it is built, `checkpoint` is called, and may raise."""

    def __init__(self, problem: PlacementProblem, checkpoint: Callable[[], None]) -> None:
        self.problem, self.program = problem, Program()
        self.router = Router(problem)
        self.is_exact = True
        """False once a placement was ruled out whose moves may have an order after all."""
        self._today = PlacementDiff(problem, problem.today)
        self._free: list[list[int]] = problem.ledger.free.tolist()
        self.variables = AssignmentVariables(self.program, problem, checkpoint)
        self._constraints = ConstraintRows(self.program, self.variables, self._today, checkpoint)

    def counted_goals(self) -> list[Linear]:
        """Return all goals but the cost, in their order. Each is an integer."""
        problem, variables = self.problem, self.variables
        priorities = sorted({service.priority for service in problem.services}, reverse=True)
        missing = (
            total(1 - variables.whole[s.name] for s in problem.services if s.priority == priority)
            for priority in priorities
        )
        return [
            total([*variables.overfilled, *self._constraints.unrepaired])
            if problem.repairs
            else ZERO,
            total(c.on[node] for node in sorted(problem.closed) for c in variables.residents[node]),
            *missing,
            self.nodes_opened if problem.shrink else ZERO,
            variables.moves if problem.empties_nodes else ZERO,
        ]

    def costs(self) -> dict[str, Linear]:
        """Return each objective that has a weight, times that weight."""
        nodes = max(len(self._free), 1)
        running = max(sum(each.today.total() for each in self.variables.containers), 1)
        measures: dict[str, Callable[[], Linear]] = {
            "violations": self._violations,
            "fragmentation": lambda: total(map(self._fragmented, range(len(self._free)))) / nodes,
            "balance": self._imbalance,
            "nodes": lambda: self.nodes_opened / nodes,
            "moves": lambda: self.variables.moves / running,
        }
        weights = asdict(self.problem.objectives)
        return {name: measures[name]() * weight for name, weight in weights.items() if weight}

    @cached_property
    def nodes_opened(self) -> Linear:
        """The nodes that hold a container of the services, and nothing of the ledger."""
        program, in_use, flags = self.program, self.problem.ledger.in_use, []
        for node, containers in enumerate(self.variables.residents):
            if containers and not in_use[node]:
                flag = program.variable(low=int(any(each.on[node].low for each in containers)))
                # The loads add nothing for integers, and give the relaxation the bound by volume.
                amounts = [*(each.on[node] for each in containers), *self.variables.loads[node]]
                unused = 1 - flag
                for amount in amounts:
                    program.at_most(amount, given=unused)
                flags.append(flag)
        return total(flags)

    def _violations(self) -> Linear:
        return total(self._constraints.soft_cost) / (objectives.total_soft_weight(self._today) or 1)

    def _fragmented(self, node: int) -> Linear:
        program = self.program
        cpu, memory = (self._free[node][r] - self.variables.loads[node][r] for r in range(2))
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
        """Return a resource's imbalance, which is twice the deviations above the mean."""
        program, capacity = self.program, self.problem.ledger.capacity[:, resource].tolist()
        used = {
            n: self.variables.loads[n][resource] + (capacity[n] - self._free[n][resource])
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
