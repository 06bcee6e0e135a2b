"""The simulation of a log alone, which needs no scheduler around the queue."""

from time import perf_counter

from moorage.api.outcomes import outcome_of
from moorage.batch.logged import LoggedJobs
from moorage.batch.replay import replay
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.period import Interval
from moorage.model.results import Outcome
from moorage.model.workload import Workload


def replay_log(
    workload: Workload, log: History, cluster: Cluster, period: Interval | None
) -> Outcome:
    jobs = LoggedJobs.of(log, cluster, cores_only=workload.cluster is None)
    began = perf_counter()
    history = replay(jobs, cluster, workload.policy)
    return outcome_of(
        workload, cluster, history, perf_counter() - began, jobs.dropped, period=period
    )
