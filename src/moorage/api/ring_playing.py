"""Rings in a simulation, whose runtimes depend on the slowdowns that they meet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from moorage.api.rings import Gangs
from moorage.model.attempt import Attempt
from moorage.model.errors import Complaint
from moorage.model.ring_courses import RingOutcome, When
from moorage.model.workload import Workload
from moorage.scheduler.precedence import before_all_jobs
from moorage.search.budget import Budget

_REPLANNING = 10
"""All new plans of a ring together get the steps of its first, divided by this."""


def unplayable(workload: Workload) -> Iterator[Complaint]:
    if workload.slowdowns and not workload.rings:
        remedy = "Add a ring, or leave them out."
        yield Complaint(None, "Slowdowns act on rings alone, and there is none.", remedy)
    for ring in workload.rings if workload.slowdowns else ():
        if ring.data is None:
            cause = f'ring "{ring.name}" has no data, which the time of a move depends on.'
            yield Complaint(
                ring.origin, cause, "Say what its members hold in all, as in data: 20GB."
            )


class RingPlayer:
    def __init__(self, gangs: Gangs, planner: str, budget: Budget) -> None:
        """`budget` is that of each ring's first plan."""
        self.outcomes = {name: RingOutcome(plan) for name, plan in gangs.plans.items()}
        self._gangs, self._planner, self._budget = gangs, planner, budget

    def runtime_of(self, attempt: Attempt, now: float) -> float | None:
        if attempt.name not in self.outcomes or not self._gangs.workload.slowdowns:
            return attempt.runtime
        outcome = self.outcomes[attempt.name] = self._play(attempt.name, now)
        return outcome.courses[When.IT_PAYS].makespan

    def _play(self, name: str, start: float) -> RingOutcome:
        from moorage.ring.conditions import Timeline
        from moorage.ring.layouts import Layouts
        from moorage.ring.planners import plan_ring
        from moorage.ring.playing import play

        workload, plan = self._gangs.workload, self._gangs.plans[name]
        problem = next(each for each in self._gangs.problems if each.ring.name == name)
        if not _has_the_cluster(workload):
            problem = replace(problem, nodes=[n for n in problem.nodes if n in plan.nodes])
        timeline = Timeline(workload.slowdowns)
        steps = (self._budget.steps or 0) // (_REPLANNING * len(timeline) + 1)
        part = replace(self._budget, steps=steps)
        replan = partial(plan_ring, planner=self._planner, budget=part, start=plan.nodes)
        layouts = Layouts(problem, plan, replan)
        return RingOutcome(plan, {when: play(layouts, timeline, start, when) for when in When})


def _has_the_cluster(workload: Workload) -> bool:
    """Whether nothing can take the nodes that the one ring leaves free."""
    later = len(workload.work) - len(before_all_jobs(workload.services))
    return later == 1 and workload.log is None and not workload.outages
