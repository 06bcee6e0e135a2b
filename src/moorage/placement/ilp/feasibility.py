"""Can all these services be placed at all?"""

import math
import threading
from dataclasses import dataclass, replace

from moorage.model.policy import Objectives
from moorage.placement.ilp.descent import solve_legally
from moorage.placement.ilp.goals import Model
from moorage.placement.ilp.program import ZERO
from moorage.placement.ilp.size import LARGEST, size_of
from moorage.placement.problem import Placement, Problem
from moorage.search.budget import Budget
from moorage.search.highs.solver import Allowance, OutOfBudgetError, Solver


@dataclass(frozen=True, slots=True)
class Feasibility:
    """With neither a placement nor a proof, the answer is unknown."""

    placement: Placement | None = None
    """One that is legal and has every service whole."""
    impossible: bool = False
    """Whether it is proved that there is none."""


def can_place(
    problem: Problem, budget: Budget, stop: threading.Event | None, solver: Solver
) -> Feasibility:
    """Objectives play no part. A problem that is too large for the ILP is unknown.

    Many questions may share one `with Solver() as solver`, and so the start of its process.
    """
    if size_of(problem) > LARGEST:
        return Feasibility()
    allowance = Allowance(budget, stop)
    try:
        model = Model(replace(problem, objectives=Objectives()), allowance.checkpoint)
    except OutOfBudgetError:
        return Feasibility()
    for whole in model.seats.whole.values():
        model.program.at_most(1 - whole)
    placement, progress = solve_legally(model, ZERO, None, solver, allowance)
    return Feasibility(placement, progress.bound == math.inf)
