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

_OVERRUN = 300
"""Seconds. Slurm takes a minute or two to end a job at its limit."""


def with_log(workload: Workload, log: Log) -> Workload:
    history, cluster = log.history, workload.cluster
    size = [log.size_estimate] if log.size_estimate and not cluster else []
    first = tuple(_about_time_limits(history, cluster)) if cluster else ()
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
        assumptions=(*first, *log.assumptions, *workload.assumptions, *size, *for_replay),
        replay_only=workload.replay_only.union(first, for_replay),
    )


def _about_partitions(history: History, cluster: Cluster) -> Iterator[str]:
    if not cluster.partitions:
        if len(logged := list(filter(None, history.partition.values))) > 1:
            which = some(map(quoted, logged))
            yield f"The cluster has no partitions, so a replay runs jobs of {which} on any node."
        return
    strays = history.partition[history.partition.where(lambda p: p not in cluster.partitions)]
    names = [strays.values[code] for code in np.unique(strays.codes)]
    default = next((name for name, each in cluster.partitions.items() if each.default), None)
    if any(names) or (names and len(cluster.partitions) > 1):
        which = some(quoted(name) if name else "none" for name in names)
        where = f"in {quoted(default)}" if default else "on any node"
        jobs = plural(len(strays.codes), "logged job")
        yield f"The partition of {jobs} ({which}) is not the cluster's. A replay runs them {where}."


def _about_time_limits(history: History, cluster: Cluster) -> Iterator[str]:
    partitions = cluster.partitions
    default = next((each for each in partitions.values() if each.default), None)
    own = (partitions.get(name, default) for name in history.partition.values)
    limits = np.array([(each and each.time_limit) or np.inf for each in own])[
        history.partition.codes
    ]
    if over := int((history.runtime > limits + _OVERRUN).sum()):
        yield (
            f"The partition's time limit (MaxTime) does not apply to logged jobs: a replay lets "
            f"{plural(over, 'job')} run past it, so it does not show what that limit would change."
        )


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
