"""The `ilp` placer, and the proof that `search` asks of it."""

import threading
from dataclasses import replace

from moorage.placement.baselines.greedy import Greedy, volume_bound
from moorage.placement.baselines.methods import METHODS
from moorage.placement.ilp.descent import Outcome, descend
from moorage.placement.ilp.size import refuse_if_too_large
from moorage.placement.problem import Problem, Solution
from moorage.placement.solutions import solution_of
from moorage.search.budget import Budget
from moorage.search.highs.solver import Allowance, Solver


def place(
    problem: Problem, budget: Budget, stop: threading.Event | None, solver: Solver
) -> Solution:
    """The optimum, or the best found and its gap. A heuristic gives HiGHS its first solution."""
    refuse_if_too_large(problem)
    allowance = Allowance(budget, stop)
    start, _ = Greedy(problem, METHODS["tag-popularity"], budget, stop).run()
    outcome = descend(problem, start, solver, allowance)
    solution = _solution(problem, outcome, volume_bound(problem, outcome.placement))
    return replace(solution, gap=0.0 if solution.proved else outcome.gap)


def prove(
    problem: Problem, known: Solution, budget: Budget, stop: threading.Event | None, solver: Solver
) -> Solution:
    """A better solution than the known one, or the same with what could be proved of it."""
    outcome = descend(problem, known.placement, solver, Allowance(budget, stop))
    if outcome.placement is known.placement:
        bound = max(known.nodes_bound, outcome.nodes_bound)
        return replace(known, nodes_bound=bound, proved=outcome.proved)
    bound = volume_bound(problem, outcome.placement)
    if not known.unplaced and not known.faults:
        bound = max(bound, known.nodes_bound)
    return _solution(problem, outcome, bound)


def _solution(problem: Problem, outcome: Outcome, nodes_bound: int) -> Solution:
    if outcome.admission_proved:
        reason = "it does not fit beside the services placed, and no other choice places more"
    else:
        reason = "the ILP reached its limit before it found room for it"
    reasons = {service.name: reason for service in problem.services}
    bound = max(nodes_bound, outcome.nodes_bound)
    solution = solution_of(problem, outcome.placement, reasons, bound)
    return replace(solution, proved=solution.proved or outcome.proved)
