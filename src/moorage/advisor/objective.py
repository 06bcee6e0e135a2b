"""Measures a policy's gain towards a goal, with its confidence interval and its guards.

The interval comes from a circular block bootstrap. Jobs that wait in one queue are correlated, so
resampling them one by one would give far too narrow an interval. Instead, time is cut into blocks,
and runs of neighboring blocks are drawn.
"""

import math
from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np

from moorage.advisor.replay import Period, Site, waits
from moorage.metrics.breakdown import changes
from moorage.metrics.scorecard import SHORTEST, Scorer, site_terms
from moorage.metrics.windows import Windows
from moorage.model.advice import Evidence, Gain, Goal, Guard, Realism, Replay, Waits
from moorage.model.history import Floats, History, Ints
from moorage.model.queue_policy import DAY

_BLOCKS = 24
_FEWEST_RUNS = 6
_SAMPLES = 2_000

_LEAST = 1e-9

FEWEST_WIDE = 30
"""The mean wait of fewer wide jobs is mostly chance."""


def figure(goal: Goal, site: Site, history: History) -> float:
    """Return the figure that the goal is measured by."""
    if goal is Goal.EFFICIENCY:
        return site.card(history).efficiency.score or 0.0
    return float(_of_each_job(goal, history).mean())


def gain(goal: Goal, current: Floats, other: Floats) -> Floats:
    """Return the gain as a fraction of the current figure. A loss counts as at most -1."""
    better_by = other - current if goal is Goal.EFFICIENCY else current - other
    return np.maximum(better_by / np.maximum(current, _LEAST), -1.0)


def evidence(
    site: Site, period: Period, goal: Goal, margin: float, current: Replay, tested: Replay
) -> Evidence:
    """Compare two replays of the held-out jobs: the gain, the guards, and who wins or loses."""
    before, after = waits(current.history), waits(tested.history)
    guarded = {"max_wait": (before.max(), after.max())}
    if period.wide.sum() >= FEWEST_WIDE:
        guarded["mean_wide_wait"] = (before[period.wide].mean(), after[period.wide].mean())
    return Evidence(
        replay=tested,
        gain=_gain(site, goal, current.history, tested.history),
        guards={
            name: Guard(float(old), float(new), bool(new <= (1 + margin) * old))
            for name, (old, new) in guarded.items()
        },
        groups=changes(current.history, tested.history),
    )


def realism(recorded: History, replayed: History) -> Realism | None:
    known = np.isfinite(recorded.start)
    if not known.any():
        return None
    return Realism(
        _wait_statistics(np.maximum(waits(recorded)[known], 0)),
        _wait_statistics(waits(replayed)[known]),
    )


def _wait_statistics(wait: Floats) -> Waits:
    return Waits(float(wait.mean()), float(np.median(wait)), float(wait.max()))


def _gain(site: Site, goal: Goal, current: History, tested: History) -> Gain:
    block, run = blocks_of(current.eligible, memory=float(waits(current).max()))
    parts = np.array([contributions(goal, site, each, block) for each in (current, tested)])
    share = float(gain(goal, *parts.mean(axis=1)))
    low, high = interval(parts, run, lambda means: gain(goal, *means))
    return Gain(share, min(low, share), max(high, share))


def contributions(goal: Goal, site: Site, history: History, block: Ints) -> Floats:
    """Return a value for each block of jobs, such that their mean is the figure of all jobs."""
    if goal is Goal.EFFICIENCY:
        return score_by_block(Scorer.of(history, site.capacity, site.policy.scoring), block)
    totals = np.bincount(block, _of_each_job(goal, history))
    return totals * len(totals) / len(history)


def _of_each_job(goal: Goal, history: History) -> Floats:
    if goal is Goal.WAIT:
        return waits(history)
    flow = history.end - history.eligible
    return np.maximum(1.0, flow / np.maximum(history.runtime, SHORTEST))


def score_by_block(scorer: Scorer, block: Ints) -> Floats:
    """Split the efficiency score, which is not a mean over jobs, into a value for each block.

    Their mean is the score, and to first order their variance is that of the score.
    """
    efficiency, weights = scorer.card().efficiency, scorer.scoring.weights
    terms = {term: value for term, value in efficiency.terms.items() if value is not None}
    blocks = int(block.max()) + 1
    weighted = np.zeros(blocks)
    for term, influence in _influences(scorer, terms, block, blocks):
        weighted += weights.get(term, 0.0) * influence
    weighted /= sum(weights.get(term, 0.0) for term in terms) or 1.0
    parts: Floats = (efficiency.score or 0.0) + blocks * (weighted - weighted.mean())
    return parts


def _influences(
    scorer: Scorer, terms: dict[str, float], block: Ints, blocks: int
) -> Iterator[tuple[str, Floats]]:
    """Yield, for each term, how much lower it would be without each block."""
    history, scoring = scorer.history, scorer.scoring
    begins = history.eligible[np.searchsorted(block, np.arange(1, blocks))]
    for term, tally in scorer.tallies(Windows(scorer.runs, scoring, scorer.origin)).items():
        if term in terms:
            own_block = np.searchsorted(
                begins, scorer.origin + (tally.first + 0.5) * scoring.window
            )
            surplus = tally.total - terms[term] * tally.windows
            yield term, np.bincount(own_block, surplus, blocks) / tally.windows.sum()
    if scorer.span:
        # The same jobs use the same cores, so policies differ only in when the last one ends.
        tail = 1 - np.ptp(history.eligible) / scorer.span
        yield "utilization", np.r_[np.zeros(blocks - 1), -tail * terms.get("utilization", 0.0)]
    if functions := {term: each for term, each in scoring.functions.items() if term in terms}:
        rest = [site_terms(history, np.flatnonzero(block != b), functions) for b in range(blocks)]
        for term in functions:
            without = np.array([each[term] for each in rest], dtype=np.float64)
            yield term, np.nan_to_num(terms[term] - without)


def blocks_of(arrival: Floats, memory: float) -> tuple[Ints, int]:
    """Return each job's block, and how many blocks in a row outlast a day and `memory`."""
    length = float(np.ptp(arrival)) / _BLOCKS or 1.0
    slot = np.minimum((arrival - arrival.min()) // length, _BLOCKS - 1)
    used, block = np.unique(slot, return_inverse=True)
    run = min(math.ceil(max(2 * memory, DAY) / length), len(used) // _FEWEST_RUNS)
    return block, max(run, 1)


def interval(parts: Floats, run: int, statistic: Callable[[Floats], Floats]) -> tuple[float, float]:
    """Return the 90% interval of a statistic of the rows' means. Rows are resampled in pairs."""
    blocks = parts.shape[1]
    firsts = np.random.default_rng(0).integers(blocks, size=(_SAMPLES, math.ceil(blocks / run), 1))
    drawn = (firsts + np.arange(run)).reshape(_SAMPLES, -1)[:, :blocks] % blocks
    tail = _tail(max(blocks / run, 2.0))
    low, high = np.quantile(statistic(parts[:, drawn].mean(axis=2)), (tail, 1 - tail)).tolist()
    return low, high


def _tail(runs: float) -> float:
    """Return the tail probability. With few runs it is narrowed, as Student's t would do."""
    z = NormalDist().inv_cdf(0.95)
    t = z + (z**3 + z) / (4 * (runs - 1))
    return NormalDist().cdf(-t * math.sqrt(runs / (runs - 1)))
