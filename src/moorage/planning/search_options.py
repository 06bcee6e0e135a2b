"""Checks the options that choose a search and set its budget."""

import math

from moorage.files.diagnostics import check_name
from moorage.model.errors import InputError
from moorage.model.schedule import Objective
from moorage.placement.placers import BASELINES, PLACERS
from moorage.search.budget import Budget


def budget_of(search_time: float, steps: int | None, seed: int) -> Budget:
    if not 0 < search_time < math.inf:
        raise InputError.of(f"The search time is {search_time}.", "Give a time above 0.")
    if steps is not None and steps < 0:
        raise InputError.of(f"The number of steps is {steps}.", "Give 0 or more.")
    return Budget(search_time, steps, seed)


def check_placer(name: str, *, real: bool = False) -> None:
    check_name("placer", name, PLACERS)
    if real and name in BASELINES:
        raise InputError.of(
            f"{name} is a baseline, which may break hard constraints, so nothing is run by it.",
            "Compare it with others in `moorage plan` or `moorage simulate`.",
        )


def check_planner(name: str) -> None:
    # Work without workflows does not pay for importing the planners.
    if name != "search":
        from moorage.workflow.planners import PLANNERS

        check_name("planner", name, PLANNERS)


def planners_of(name: str) -> tuple[str, str]:
    """Return the planners for workflows and for rings. The one that is not named is `search`."""
    if name == "search":
        return name, name
    from moorage.ring.planners import PLANNERS as OF_RINGS
    from moorage.workflow.planners import PLANNERS as OF_WORKFLOWS

    check_name("planner", name, dict.fromkeys([*OF_WORKFLOWS, *OF_RINGS]))
    return ("search", name) if name in OF_RINGS else (name, "search")


def objective_of(name: str) -> Objective:
    check_name("goal", name, list(Objective))
    return Objective(name)
