"""The objectives, which all are a sum or the greatest of weighted ends of workflows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from moorage.model.history import Floats
from moorage.model.schedule import Objective
from moorage.workflow.columns import Tariff
from moorage.workflow.encoding import Encoding

_SHORTEST = 10.0
"""In stretch, a shorter workflow counts as this many seconds."""


@dataclass(frozen=True)
class Goal:
    weight: Floats
    since: Floats
    """For each workflow, the time from which its end counts."""
    summed: bool

    @classmethod
    def of(cls, encoding: Encoding) -> Goal:
        objective = encoding.problem.objective
        since = np.array([flow.submit for flow in encoding.problem.workflows], np.float64)
        weight = np.ones_like(since)
        if objective in (Objective.MAKESPAN, Objective.SUM_COMPLETION):
            since[:] = since.min()
        if objective in (Objective.MAX_STRETCH, Objective.SUM_STRETCH):
            weight /= np.maximum(critical_paths(encoding), _SHORTEST)
        summed = (Objective.SUM_COMPLETION, Objective.SUM_FLOW, Objective.SUM_STRETCH)
        return cls(weight, since, objective in summed)

    @property
    def is_last_end(self) -> bool:
        """Whether all that counts is when the last task ends."""
        alike = np.ptp(self.since) == np.ptp(self.weight) == 0
        return bool(alike and (len(self.weight) == 1 or not self.summed))

    def value(self, ends: Floats) -> float:
        terms = self.terms(ends)
        return float(terms.sum() if self.summed else terms.max())

    def terms(self, ends: Floats) -> Floats:
        return self.weight * (ends - self.since)


def critical_paths(encoding: Encoding) -> Floats:
    """Each workflow's longest chain, with every task on the best node for it or as it ran."""
    problem, seconds = encoding.problem, encoding.columns.costs.least
    if not encoding.columns.loose:
        return encoding.greatest(encoding.bottom_levels(seconds, Tariff()))
    paths = []
    for flow, numbers in zip(problem.workflows, encoding.numbers, strict=True):
        lengths = {name: float(seconds[task]) for name, task in numbers.items()}
        lengths |= {name: s.end - s.start for name, s in problem.begun.get(flow.name, {}).items()}
        paths.append(max(flow.remaining_paths(lengths).values()))
    return np.array(paths)
