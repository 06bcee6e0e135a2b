"""Schedules a log again, without leaving compiled code between events."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np

from moorage.batch.catalog import tier_of
from moorage.batch.intake import Intake, goes_by_tickets, needs_foresight
from moorage.batch.logged_jobs import LoggedJobs, ReplayInput
from moorage.batch.pool import Pool
from moorage.batch.queue import JobQueue
from moorage.batch.replay_loop import ReplayLoop
from moorage.batch.static_priority import StaticPriority
from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History, Ints, Labels, unmeasured
from moorage.model.policy import Policy
from moorage.model.queue_policy import Owner
from moorage.model.resources import CPU

_BREATH = 0.05
"""Compiled code does not see Ctrl-C, so it comes up for air after about so many seconds."""


def replay(jobs: LoggedJobs, cluster: Cluster, policy: Policy) -> History:
    """The history that the scheduler would make of these jobs."""
    if len(cluster.nodes) == 1:
        start = starts(jobs, cluster, policy)
        nodes = Labels.repeat(cluster.nodes[0].name, len(start))
    else:
        start, nodes = _starts_and_nodes(jobs, cluster, policy)
    overran = (jobs.rows.runtime > jobs.runtime) | jobs.rows.state.equal(State.TIMED_OUT)
    return replace(
        jobs.rows,
        start=start,
        end=start + jobs.runtime,
        runtime=jobs.runtime,
        nodes=nodes,
        state=Labels(overran.astype(np.int64), [State.SUCCEEDED.value, State.TIMED_OUT.value]),
        exit_code=np.where(overran, np.nan, 0.0),
        **unmeasured(len(jobs.rows)),
        cluster_cpu=cluster.total(CPU),
    )


def starts(
    jobs: LoggedJobs, cluster: Cluster, policy: Policy, check: Callable[[], None] | None = None
) -> Floats:
    """When each job would start. `check` is called now and then, and may raise to give up."""
    only_cores = not any(each.request.memory or each.request.others for each in jobs.shapes)
    if only_cores and len(cluster.nodes) == 1 and not needs_foresight(policy.queue, cluster):
        pool = Pool(cluster.total(CPU))
        intake = Intake(pool, cluster, policy)
        shapes = [pool.shapes.add([each.request.cpu], each.count) for each in jobs.shapes]
    else:
        queue: JobQueue[int] = JobQueue(cluster, policy)
        intake, shapes = queue.intake, [queue.shape_of(each) for each in jobs.shapes]
    script = _script(jobs, cluster, policy, _lanes(jobs, intake, shapes))
    return _play(ReplayLoop(intake.dispatcher, script, None), check)


def _starts_and_nodes(jobs: LoggedJobs, cluster: Cluster, policy: Policy) -> tuple[Floats, Labels]:
    queue: JobQueue[int] = JobQueue(cluster, policy)
    names = [node.name for node in cluster.nodes]
    nodes = [""] * len(jobs.rows)

    def name_nodes(job: int, slot: int) -> None:
        nodes[job] = " ".join([names[node] for node in sorted(queue.shares_of(slot))])

    lanes = _lanes(jobs, queue.intake, [queue.shape_of(each) for each in jobs.shapes])
    player = ReplayLoop(queue.intake.dispatcher, _script(jobs, cluster, policy, lanes), name_nodes)
    return _play(player, None), Labels.of(nodes)


def _lanes(jobs: LoggedJobs, intake: Intake, shapes: list[int]) -> Ints:
    kinds, kind = [(index, Owner()) for index in range(len(shapes))], jobs.shape
    if intake.minds_owners:
        kinds, kind = jobs.kinds
    lanes = [intake.lane_of(shapes[index], jobs.shapes[index], owner) for index, owner in kinds]
    return np.array(lanes, dtype=np.int64)[kind]


def _script(jobs: LoggedJobs, cluster: Cluster, policy: Policy, lanes: Ints) -> ReplayInput:
    tiers = np.array([tier_of(each, cluster) for each in jobs.shapes], dtype=np.int64)
    bonus = np.zeros(len(lanes))
    if not goes_by_tickets(policy.queue.order):
        bonus = StaticPriority(cluster, policy).of(jobs.traits)
    return ReplayInput(
        jobs.rows.eligible, jobs.runtime, jobs.estimate, lanes, tiers[jobs.shape], bonus
    )


def _play(player: ReplayLoop, check: Callable[[], None] | None) -> Floats:
    most = 256 if player.dispatcher.foresight else 20_000
    instants, began = 64, perf_counter()
    while player.play(instants):
        if check:
            check()
        took, began = perf_counter() - began, perf_counter()
        instants = min(4 * instants, most) if took < _BREATH else max(instants // 2, 1)
    return np.asarray(player.start)
