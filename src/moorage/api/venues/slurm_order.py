"""The order in which a run wants its work started, in the one lever that Slurm gives its users."""

from dataclasses import replace

from moorage.api.rehearsal import rehearse
from moorage.api.venues.venue import Occasion
from moorage.scheduler.actions import Plan

_LEVEL = 1_000
"""Nice points between two priorities."""
_PLAN = 100
"""Between a plan's first task and its last. Few, as they count against others' jobs too."""


def nice_values(occasion: Occasion) -> dict[str, int]:
    """For each job and task. The lowest is submitted first, and Slurm ranks it highest."""
    workload = occasion.workload
    levels = sorted({work.priority for work in (*workload.jobs, *workload.workflows)}, reverse=True)
    base = {priority: place * _LEVEL for place, priority in enumerate(levels)}
    nice = {job.name: base[job.priority] for job in workload.jobs}
    starts = _planned_starts(occasion)
    places = {start: place for place, start in enumerate(sorted(set(starts.values())))}
    for workflow in workload.workflows:
        for name in (f"{workflow.name}/{task.name}" for task in workflow.tasks):
            place = places[starts[name]] if name in starts else 0
            nice[name] = base[workflow.priority] + place * _PLAN // max(len(places), _PLAN)
    return nice


def _planned_starts(occasion: Occasion) -> dict[str, float]:
    """On the empty cluster, for the workflows whose runtimes are known."""
    timed = [w for w in occasion.workload.workflows if all(task.is_timed for task in w.tasks)]
    workload = replace(occasion.workload, services=(), jobs=(), workflows=tuple(timed))
    problem = rehearse(workload, occasion.cluster, {}, frozenset(), occasion.objective).problem
    if problem is None:
        return {}
    horizon = max(task.step.runtime or 0.0 for workflow in timed for task in workflow.tasks)
    action = Plan(0, problem, horizon, len(timed), "Slurm is to be told the order")
    plans = occasion.planning.answer(action).plans
    return {f"{w}/{t}": slot.start for w, plan in plans.items() for t, slot in plan.tasks.items()}
