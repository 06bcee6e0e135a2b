"""Scores what happened, and wraps it as an `Outcome`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from moorage.efficiency.scorecard import scorecard
from moorage.efficiency.sizing import sizings
from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.resources import UNLIMITED
from moorage.model.results import Failure, NamedPlacement, Outcome, Timings
from moorage.model.workload import Workload


def outcome_of(
    workload: Workload,
    cluster: Cluster,
    history: History,
    seconds: float,
    dropped: Mapping[str, int],
    *,
    real_cores: bool = True,
) -> Outcome:
    totals = {resource: cluster.total(resource) for resource in cluster.resources}
    capacity = {resource: total for resource, total in totals.items() if total < UNLIMITED}
    card = scorecard(history, capacity, workload.policy.scoring)
    counts = np.bincount(history.state.codes, minlength=len(history.state.values)).tolist()
    return Outcome(
        jobs=card.jobs,
        metrics=card.metrics,
        efficiency=card.efficiency,
        states={state: n for state, n in zip(history.state.values, counts, strict=True) if n},
        dropped=dict(Counter(workload.dropped) + Counter(dropped)),
        usage=sizings(history, real_cores=real_cores),
        timings=Timings(workload.read_seconds, seconds),
        history=history,
        cluster=cluster,
    )


def with_verdicts(
    outcome: Outcome,
    workload: Workload,
    records: Sequence[Record],
    placement: NamedPlacement,
    unplaced: Mapping[str, str],
) -> Outcome:
    """Add what only the scheduler knows: where services stood, and why work failed."""
    last = {record.attempt.name: record for record in records}
    failures = tuple(
        Failure(name, record.state, record.reason, record.exit_code, record.log)
        for name, record in last.items()
        if record.state is not State.SUCCEEDED and name not in unplaced
    )
    return replace(
        outcome,
        failures=failures,
        services=workload.services,
        placement=placement,
        unplaced=unplaced,
    )
