"""`moorage.simulate`."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

from moorage.api import inputs, searching
from moorage.api.outcomes import outcome_of, with_verdicts
from moorage.api.periods import period_of, to_replay
from moorage.api.recording import history_of
from moorage.api.replaying import replay_log
from moorage.api.ring_playing import RingPlayer, unplayable
from moorage.api.rings import as_gangs
from moorage.api.runnables import steps_of
from moorage.api.runtimes import with_earlier_runtimes
from moorage.batch.logged import LoggedJobs
from moorage.efficiency.availability import availability
from moorage.engines.local import accounts
from moorage.engines.loop import Loop
from moorage.engines.planning import Planning
from moorage.engines.simulated import SimulatedEngine
from moorage.engines.solvers import instant_solver
from moorage.formats.periods import When
from moorage.model.cluster import Cluster
from moorage.model.errors import Complaint
from moorage.model.results import Outcome
from moorage.model.schedule import Objective
from moorage.model.workload import Workload
from moorage.placement.placers import BASELINES
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.scheduler import Scheduler
from moorage.search.budget import DEFAULT_STEPS


def simulate(
    workload: Workload,
    *,
    placer: str = "search",
    planner: str = "search",
    goal: str = "makespan",
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    since: When | None = None,
    until: When | None = None,
) -> Outcome:
    """Play a workload or a job log in virtual time, and score it.

    Each placement may take `steps`, and so may the workflows' first plans together. No clock is
    read, so the same input gives the same result. `since` and `until` select a period of the log.
    """
    period = period_of(workload, since, until)
    workload = accounts.with_own_name(with_earlier_runtimes(workload, replaying=True))
    inputs.refuse_empty(workload, "simulate")
    inputs.refuse([*_missing_runtimes(workload), *inputs.late_though_running(workload)])
    inputs.refuse(unplayable(workload))
    searching.check_placer(placer)
    planner, ring_planner = searching.planners_of(planner)
    objective = searching.objective_of(goal)
    budget = searching.budget_of(1.0, steps, seed)
    cluster, workload = inputs.cluster_of(workload), to_replay(workload, period)
    if workload.log is not None and not (workload.work or workload.outages):
        return replay_log(workload, workload.log, cluster, period)
    planning = Planning(planner, budget, len(workload.workflows))
    gangs = as_gangs(workload, cluster, placer, ring_planner, budget)
    rings = RingPlayer(gangs, ring_planner, budget)
    outcome = _schedule(gangs.workload, cluster, placer, planning, objective, rings)
    assumptions = (*outcome.assumptions, *gangs.premises)
    return replace(outcome, rings=rings.outcomes, assumptions=assumptions)


def _missing_runtimes(workload: Workload) -> Iterator[Complaint]:
    remedy = "Say how long it takes, as in runtime: 5m, or add the history of an earlier run."
    tasks = (task for workflow in workload.workflows for task in workflow.tasks)
    timed = [job.step.runtime is not None for job in workload.jobs] + [t.is_timed for t in tasks]
    for (what, _, origin), is_timed in zip(steps_of(workload), timed, strict=True):
        if not is_timed:
            yield Complaint(origin, f"{what} has no runtime, which a simulation needs.", remedy)


def _schedule(
    workload: Workload,
    cluster: Cluster,
    placer: str,
    planning: Planning,
    objective: Objective,
    rings: RingPlayer,
) -> Outcome:
    origin, logged, dropped = 0.0, {}, {}
    if workload.log is not None:
        # The files' own times count from the log's first job.
        jobs = LoggedJobs.of(workload.log, cluster, cores_only=workload.cluster is None)
        origin, dropped = float(jobs.rows.eligible[:1].sum()), dict(jobs.dropped)
        logged = {job.name: job for job in jobs.as_jobs(origin, {w.name for w in workload.work})}
    lenient = placer in BASELINES
    allocator = Allocator(cluster, workload.policy, workload.constraints, lenient=lenient)
    scheduler = Scheduler(allocator, objective)
    engine = SimulatedEngine(
        cluster, origin, workload.outages, lambda a, now: rings.runtime_of(a, now - origin)
    )
    loop = Loop(scheduler, engine, instant_solver(engine, planning.budget, placer, planning))
    began = perf_counter()
    records = loop.play([*workload.work, *logged.values()], until=_last_recovery(workload, origin))
    seconds = perf_counter() - began
    history = history_of(records, cluster, workload.workflows, logged=logged)
    outcome = outcome_of(workload, cluster, history, seconds, dropped)
    if workload.outages:
        outcome = replace(outcome, availability=availability(history, engine.now()))
    return with_verdicts(
        replace(outcome, faults=tuple(allocator.faults), workflows=scheduler.workflows.promises),
        workload,
        [record for record in records if record.attempt.name not in logged],
        scheduler.services.placement,
        scheduler.services.unplaced,
    )


def _last_recovery(workload: Workload, origin: float) -> float:
    """When every outage is over, or what it took down for good has been placed again."""
    failover = workload.policy.failover
    return max((origin + o.at + (o.duration or failover) for o in workload.outages), default=0.0)
