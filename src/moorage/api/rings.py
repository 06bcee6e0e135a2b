"""Rings as gangs of the queue, for `run` and `simulate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.results import NamedLayout
from moorage.model.ring import Ring, RingPlan, RingProcess
from moorage.model.schedule import Objective
from moorage.model.work import OWN_MEMBERS, Job, Process, Service, Work
from moorage.model.workload import Workload
from moorage.ring.problem import Problem
from moorage.scheduler.precedence import before_all_jobs
from moorage.search.budget import Budget

_ONE_A_NODE = Constraint(((Cardinality(frozenset([OWN_MEMBERS]), max=0),),))


@dataclass(frozen=True)
class Gangs:
    workload: Workload
    """It has a job for each ring, and its first services stand where the rings expect them."""
    plans: Mapping[str, RingPlan] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    """Of the rings that have a plan. The queue will say why the others cannot run."""
    premises: tuple[str, ...] = ()


def as_gangs(
    workload: Workload, cluster: Cluster, placer: str, planner: str, budget: Budget
) -> Gangs:
    if not workload.rings:
        return Gangs(workload)
    # Work without rings does not pay for importing the planners.
    from moorage.api.planning import plan
    from moorage.api.rehearsal import rehearse
    from moorage.api.ring_planning import premises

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
