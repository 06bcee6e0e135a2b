"""A log beside the cluster and the policy of other files, and where they do not agree."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from moorage.formats.complaints import quoted
from moorage.formats.log import Log
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.policy import Policy
from moorage.model.wording import duration, plural, some
from moorage.model.workload import Workload


def with_log(workload: Workload, log: Log) -> Workload:
    history, cluster = log.history, workload.cluster
    size = [log.size_estimate] if log.size_estimate and not cluster else []
    for_replay = (
        *log.replay_assumptions,
        *(_about_partitions(history, cluster) if cluster else ()),
        *_about_policy(history, workload.policy),
    )
    if longest := workload.policy.time_limit:
        history = replace(history, time_limit=np.fmin(history.time_limit, longest))
    return replace(
        workload,
        log=history,
        dropped=log.dropped,
        assumptions=(*log.assumptions, *workload.assumptions, *size, *for_replay),
        replay_only=workload.replay_only.union(for_replay),
    )


def _about_partitions(history: History, cluster: Cluster) -> Iterator[str]:
    if not cluster.partitions:
        return
    strays = history.partition[history.partition.where(lambda p: p not in cluster.partitions)]
    names = [strays.values[code] for code in np.unique(strays.codes)]
    default = next((name for name, each in cluster.partitions.items() if each.default), None)
    if any(names) or (names and len(cluster.partitions) > 1):
        which = some(quoted(name) if name else "none" for name in names)
        where = f"in {quoted(default)}" if default else "on any node"
        jobs = plural(len(strays.codes), "logged job")
        yield f"The partition of {jobs} ({which}) is not the cluster's. A replay runs them {where}."


def _about_policy(history: History, policy: Policy) -> Iterator[str]:
    if policy.time_limit and (cut := int((history.runtime > policy.time_limit).sum())):
        yield (
            f"A replay cuts off {plural(cut, 'logged job')} that ran for longer than "
            f"the policy's limit of {duration(policy.time_limit)}."
        )
    if policy.accounts.account_shares and not any(history.account.values):
        yield "The log has no Account column, so the associations' shares and limits bind nobody."
    if policy.accounts.qos_priorities and not any(history.qos.values):
        yield "The log has no QOS column, so no job has the priority or the limits of a QOS."
