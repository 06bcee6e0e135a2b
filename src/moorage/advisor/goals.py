"""The figure that each goal goes by, and what counts as a gain in it."""

import numpy as np

from moorage.advisor.influence import score_by_block
from moorage.advisor.stretch import Site, waits
from moorage.efficiency.metrics import SHORTEST
from moorage.efficiency.scorecard import Scorer
from moorage.model.advice import Goal
from moorage.model.history import Floats, History, Ints

_LEAST = 1e-9


def figure(goal: Goal, site: Site, history: History) -> float:
    if goal is Goal.EFFICIENCY:
        return site.card(history).efficiency.score or 0.0
    return float(_of_each_job(goal, history).mean())


def gain(goal: Goal, current: Floats, other: Floats) -> Floats:
    """As a share of the current figure. No loss counts as more than all of it."""
    better_by = other - current if goal is Goal.EFFICIENCY else current - other
    return np.maximum(better_by / np.maximum(current, _LEAST), -1.0)


def contributions(goal: Goal, site: Site, history: History, block: Ints) -> Floats:
    """A number for each block of jobs, such that their mean is the figure of all the jobs."""
    if goal is Goal.EFFICIENCY:
        return score_by_block(Scorer.of(history, site.capacity, site.policy.scoring), block)
    totals = np.bincount(block, _of_each_job(goal, history))
    return totals * len(totals) / len(history)


def _of_each_job(goal: Goal, history: History) -> Floats:
    if goal is Goal.WAIT:
        return waits(history)
    flow = history.end - history.eligible
    return np.maximum(1.0, flow / np.maximum(history.runtime, SHORTEST))
