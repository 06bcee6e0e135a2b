"""What the terminal and the page both say of planned workflows."""

from collections.abc import Callable

from moorage.model.schedule import Objective, WorkflowPlan
from moorage.model.wording import duration, number, plural
from moorage.report.text import percent, rounded

_PERIODS = (("a second", 1), ("a minute", 60), ("an hour", 3_600), ("a day", 86_400))
OBJECTIVES = {
    Objective.MAKESPAN: "Makespan",
    Objective.SUM_COMPLETION: "Sum of completions",
    Objective.MAX_FLOW: "Longest flow",
    Objective.SUM_FLOW: "Sum of flows",
    Objective.MAX_STRETCH: "Largest stretch",
    Objective.SUM_STRETCH: "Sum of stretches",
}


def wording_of(objective: Objective) -> Callable[[float], str]:
    is_ratio = objective in (Objective.MAX_STRETCH, Objective.SUM_STRETCH)
    return (lambda value: number(value, 2)) if is_ratio else duration


def gap(value: float, bound: float) -> float | None:
    """How far above the bound, as a share of it."""
    if value <= bound * (1 + 1e-9):
        return 0.0
    return value / bound - 1 if bound else None


def above_bound(value: float, bound: float, worded: Callable[[float], str]) -> str:
    if not (share := gap(value, bound)):
        return "" if share is None else "the best possible"
    return f"{'under 0.1%' if share < 0.001 else percent(share)} above the bound of {worded(bound)}"


def against_bound(workflow: WorkflowPlan) -> str:
    if gap(workflow.makespan, workflow.bound) == 0:
        return "the shortest possible"
    return f"no schedule is shorter than {duration(workflow.bound)}"


def critical_path(workflow: WorkflowPlan) -> str:
    slots = [workflow.tasks[name] for name in workflow.critical_path]
    if not (slots and workflow.makespan):
        return ""
    computing = sum(slot.end - slot.start for slot in slots) / workflow.makespan
    return f"{plural(len(slots), 'task')}, running for {percent(computing)} of the time"


def rate(per_second: float, by: float | None = None) -> str:
    """In the shortest period in which it, or the rate `by`, comes to one."""
    pace = by or per_second
    words, seconds = next((each for each in _PERIODS if pace * each[1] >= 1), _PERIODS[-1])
    return f"{rounded(per_second * seconds)} {words}"
