"""`moorage.score`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter

import numpy as np

from moorage.api.inputs import cluster_of
from moorage.api.outcomes import outcome_of
from moorage.api.periods import STILL_RUNNING, period_of, to_score
from moorage.api.settings import with_scoring
from moorage.batch.logged import TOO_LARGE
from moorage.efficiency.runs import only
from moorage.formats.periods import When
from moorage.model.attempt import Kind
from moorage.model.errors import InputError
from moorage.model.resources import CPU
from moorage.model.results import Outcome, Timings
from moorage.model.scoring import SiteTerm
from moorage.model.workload import Workload

_IN_UTILIZATION = (
    "Jobs that still run count in utilization only. With --since or --until, they count in all."
)


def score(
    workload: Workload,
    *,
    window: float | None = None,
    patience: float | None = None,
    terms: Mapping[str, SiteTerm] | None = None,
    weights: Mapping[str, float] | None = None,
    since: When | None = None,
    until: When | None = None,
) -> Outcome:
    """Score a job log or a history as it was recorded. Other files give nodes and settings.

    The keywords override those. Each of `terms` gets a `History`, and returns a number from 0 to 1
    or None. Unless `weights` are given, it weighs as much as the other terms do on average.
    `since` and `until` are the period: each a date, or a duration back from the history's end.
    """
    workload = with_scoring(workload, window, patience, terms, weights)
    if workload.log is None:
        raise InputError.of(
            "There is no job log or history to score.",
            "`moorage run` and `moorage simulate` score a workload, and write its --history.",
        )
    began = perf_counter()
    cluster = cluster_of(workload)
    if period := period_of(workload, since, until):
        workload = to_score(workload, period)
    log = workload.log
    assert log is not None
    ran = ~np.isnan(log.runtime) | log.running
    undated = ran & np.isnan(log.start)
    too_wide = ran & ~undated & (log.cpu > cluster.total(CPU))
    dropped = Counter({"no recorded start": int(undated.sum()), TOO_LARGE: int(too_wide.sum())})
    kept = only(log, ~(undated | too_wide))
    if running := int((kept.running & ~kept.kind.equal(Kind.SERVICE)).sum()):
        dropped[STILL_RUNNING] = running
        workload = replace(workload, assumptions=(*workload.assumptions, _IN_UTILIZATION))
    # A history does not say what a virtual core was worth, and under `strict` a guess starves work.
    real = not workload.policy.cpu.strict
    outcome = outcome_of(
        workload, cluster, kept, 0.0, +dropped, real_cores=real, as_recorded=True, period=period
    )
    return replace(outcome, timings=Timings(workload.read_seconds, perf_counter() - began))
