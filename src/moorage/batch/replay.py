"""Schedules a log again, without leaving compiled code between events."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from moorage.batch.buffers import as_floats, as_integers
from moorage.batch.dispatcher import Dispatcher
from moorage.batch.logged import LoggedJobs
from moorage.batch.player import Player
from moorage.batch.pool import Pool
from moorage.batch.queue import JobQueue
from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History, Ints, Labels, unmeasured
from moorage.model.policy import Policy
from moorage.model.queueing import QueuePolicy
from moorage.model.resources import CPU

# Compiled code does not see Ctrl-C, so it comes up for air.
_INSTANTS_AT_A_TIME = 5_000


def replay(jobs: LoggedJobs, cluster: Cluster, policy: Policy) -> History:
    """The history that the scheduler would make of these jobs."""
    only_cores = not any(each.request.memory or each.request.others for each in jobs.shapes)
    schedule = _on_pool if only_cores and len(cluster.nodes) == 1 else _on_nodes
    start, nodes = schedule(jobs, cluster, policy.queue)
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


def _on_pool(jobs: LoggedJobs, cluster: Cluster, policy: QueuePolicy) -> tuple[Floats, Labels]:
    pool = Pool(cluster.total(CPU))
    dispatcher = Dispatcher(pool, policy.backfills)
    for each in jobs.shapes:
        dispatcher.add_lane(pool.shapes.add([each.request.cpu], each.count))
    return _play(jobs, dispatcher, jobs.shape), Labels.repeat(cluster.nodes[0].name, len(jobs.rows))


def _on_nodes(jobs: LoggedJobs, cluster: Cluster, policy: QueuePolicy) -> tuple[Floats, Labels]:
    queue: JobQueue[int] = JobQueue(cluster, policy)
    shapes = np.array([queue.shape_of(shape) for shape in jobs.shapes], dtype=np.int64)
    names = [node.name for node in cluster.nodes]
    nodes = [""] * len(jobs.rows)

    def name_nodes(job: int, slot: int) -> None:
        nodes[job] = " ".join([names[node] for node in sorted(queue.shares_of(slot))])

    start = _play(jobs, queue.dispatcher, shapes[jobs.shape], name_nodes)
    return start, Labels.of(nodes)


def _play(
    jobs: LoggedJobs,
    dispatcher: Dispatcher,
    shape: Ints,
    on_start: Callable[[int, int], None] | None = None,
) -> Floats:
    arrival, runtime, estimate = map(as_floats, (jobs.rows.eligible, jobs.runtime, jobs.estimate))
    player = Player(dispatcher, arrival, runtime, estimate, as_integers(shape), on_start)
    while player.play(_INSTANTS_AT_A_TIME):
        pass
    return np.asarray(player.start)
