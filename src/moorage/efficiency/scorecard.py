"""All metrics of a history, and its efficiency score."""

from collections.abc import Mapping

import numpy as np

from moorage.efficiency.metrics import counted, metrics
from moorage.efficiency.runs import Runs
from moorage.efficiency.windows import Windows
from moorage.model.history import History, Mask
from moorage.model.resources import CPU
from moorage.model.results import Efficiency, Scorecard
from moorage.model.scoring import Scoring


def scorecard(history: History, capacity: Mapping[str, int], scoring: Scoring) -> Scorecard:
    """Score a history on a cluster with these totals. A total that is absent or 0 is unknown."""
    runs = Runs.of(history)
    wide = _wide(runs, capacity.get(CPU, 0))
    figures = metrics(history, capacity, runs, wide)
    windows = Windows(runs)
    terms = {
        # A recorded log can show more cores busy than its header admits to.
        "utilization": figures.utilization and min(1.0, figures.utilization),
        "first_job": windows.first_job(),
        "class_wait": windows.class_wait(wide),
        "started_jobs": windows.started_jobs(),
        "started_users": windows.started_users(),
    }
    efficiency = Efficiency(_weighted_mean(terms, scoring.weights), terms)
    return Scorecard(int(counted(history).sum()), figures, efficiency)


def _wide(runs: Runs, cores: int) -> Mask:
    """The class of `class_wait`: jobs that take more than a quarter of the cluster."""
    return runs.cpu > cores // 4 if cores else np.zeros(len(runs), dtype=np.bool_)


def _weighted_mean(terms: Mapping[str, float | None], weights: Mapping[str, float]) -> float | None:
    defined = {name: value for name, value in terms.items() if value is not None}
    weight = sum(weights.get(name, 0.0) for name in defined)
    return (
        sum(weights.get(name, 0.0) * value for name, value in defined.items()) / weight
        if weight
        else None
    )
