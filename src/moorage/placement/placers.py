"""Every placer, by the name that users give. Each is imported when it is first called."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from moorage.placement.ilp.size import size_of
from moorage.placement.problem import PlacementProblem, Solution
from moorage.search.budget import Budget

Placer = Callable[[PlacementProblem, Budget, threading.Event | None], Solution]

HEURISTICS = ("tag-popularity", "node-candidates", "serial")
BASELINES = ("j-kube", "j-kube++", "yarn")
"""Placers for comparison only. They may break hard constraints, so no real engine takes them."""

_SMALL = 1000
"""The size of model up to which HiGHS often has a proof within a second."""
_PROOF_PART, _PROOF_SECONDS = 10, 1.0
"""A proof may take a tenth of the budget, or a second if that is more."""


def _search(
    problem: PlacementProblem, budget: Budget, stop: threading.Event | None = None
) -> Solution:
    """Run the local search, try the heuristics if it leaves violations, and prove small cases."""
    from moorage.placement.local_search.placer import place

    began = time.monotonic()
    solution = place(problem, budget, stop)
    if solution.violations and not solution.proved:
        from moorage.placement.baselines.greedy import best_of_heuristics

        left = budget.seconds - (time.monotonic() - began)
        solution = best_of_heuristics(
            HEURISTICS, problem, solution, replace(budget, seconds=left), stop
        )
    if not budget.prove or solution.proved or size_of(problem) > _SMALL:
        return solution
    left = budget.seconds - (time.monotonic() - began)
    seconds = min(left, max(_PROOF_SECONDS, budget.seconds / _PROOF_PART))
    steps = budget.steps and budget.steps // _PROOF_PART
    return _prove(problem, solution, replace(budget, seconds=seconds, steps=steps), stop)


def _prove(
    problem: PlacementProblem, known: Solution, budget: Budget, stop: threading.Event | None
) -> Solution:
    from moorage.placement.ilp.placer import prove
    from moorage.search.highs import Solver, SolverError

    try:
        with Solver() as solver:
            return prove(problem, known, budget, stop, solver)
    except SolverError:
        # The search's answer is as good as it was, only not proved.
        return known


def _ilp(
    problem: PlacementProblem, budget: Budget, stop: threading.Event | None = None
) -> Solution:
    from moorage.placement.ilp.placer import place
    from moorage.search.highs import Solver

    with Solver() as solver:
        return place(problem, budget, stop, solver)


def _greedy(
    name: str, problem: PlacementProblem, budget: Budget, stop: threading.Event | None = None
) -> Solution:
    from moorage.placement.baselines.greedy import place

    return place(name, problem, budget, stop, lenient=name in BASELINES)


PLACERS: Mapping[str, Placer] = {
    "search": _search,
    "ilp": _ilp,
    **{name: partial(_greedy, name) for name in (*HEURISTICS, *BASELINES)},
}
