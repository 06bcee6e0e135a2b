"""Rings as gangs of the queue, for `run` and `simulate`.

Rings in a simulation, whose runtimes depend on the slowdowns that they meet.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from moorage.model.attempt import Attempt
from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.errors import Diagnostic
from moorage.model.outcome import NamedLayout
from moorage.model.ring import Ring, RingOutcome, RingPlan, RingProcess, When
from moorage.model.schedule import Objective
from moorage.model.work import OWN_MEMBERS, Job, Process, Service, Work
from moorage.model.workload import Workload
from moorage.ring.topology import RingProblem
from moorage.scheduler.dependencies import before_all_jobs
from moorage.search.budget import Budget

_ONE_A_NODE = Constraint(((Cardinality(frozenset([OWN_MEMBERS]), max=0),),))


@dataclass(frozen=True)
class Gangs:
    workload: Workload
    """It has a job for each ring, and its first services stand where the rings expect them."""
    plans: Mapping[str, RingPlan] = field(default_factory=dict)
    problems: Sequence[RingProblem] = ()
    """Of the rings that have a plan. The queue will say why the others cannot run."""
    premises: tuple[str, ...] = ()


def as_gangs(
    workload: Workload, cluster: Cluster, placer: str, planner: str, budget: Budget
) -> Gangs:
    if not workload.rings:
        return Gangs(workload)
    # Work without rings does not pay for importing the planners.
    from moorage.api.plan import plan
    from moorage.planning.feasibility import premises, rehearse

    first = tuple(before_all_jobs(workload.services))
    part = replace(workload, cluster=cluster, services=first, jobs=(), workflows=(), log=None)
    spending: dict[str, Any] = {"steps": budget.steps, "seed": budget.seed}
    planned = plan(part, placer=placer, planner=planner, search_time=budget.seconds, **spending)
    placement = {
        service: {key: tuple(cluster.index[n] for n in nodes) for key, nodes in layout.items()}
        for service, layout in planned.placement.items()
    }
    problems = rehearse(part, cluster, placement, frozenset(), Objective.MAKESPAN).rings
    services = tuple(_seated(each, planned.placement.get(each.name)) for each in workload.services)
    gangs = (_gang(ring, planned.rings.get(ring.name)) for ring in workload.rings)
    queued = replace(workload, services=services, jobs=(*workload.jobs, *gangs), rings=())
    return Gangs(queued, planned.rings, problems, tuple(premises(planned, problems)))


def _seated(service: Service, layout: NamedLayout | None) -> Service:
    """A second search might put it on the nodes of a ring."""
    if layout is None:
        return service
    containers = (replace(each, running_on=layout[each.name]) for each in service.containers)
    return replace(service, containers=tuple(containers))


def _gang(ring: Ring, plan: RingPlan | None) -> Job:
    step = replace(ring.step, runtime=plan.makespan if plan else ring.work * ring.iterations)
    if plan:
        shares = dict(zip(plan.nodes, plan.shares, strict=True))
        step = replace(
            step,
            count=len(shares),
            nodes=frozenset(shares),
            constraints=(_ONE_A_NODE,) if len(shares) > 1 else (),
            process=step.process and RingProcess(**_keys(step.process, Process), shares=shares),
        )
    return Job(**_keys(ring, Work), step=step)


def _keys(value: object, base: type[Work | Process]) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(base)}


_REPLANNING = 10
"""All new plans of a ring together get the steps of its first, divided by this."""


def unplayable(workload: Workload) -> Iterator[Diagnostic]:
    if workload.slowdowns and not workload.rings:
        remedy = "Add a ring, or leave them out."
        yield Diagnostic(None, "Slowdowns act on rings alone, and there is none.", remedy)
    for ring in workload.rings if workload.slowdowns else ():
        if ring.data is None:
            cause = f'ring "{ring.name}" has no data, which the time of a move depends on.'
            yield Diagnostic(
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
        from moorage.ring.planners import plan_ring
        from moorage.ring.simulation import Layouts, Timeline, play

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
