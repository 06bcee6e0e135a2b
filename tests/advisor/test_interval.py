import numpy as np
import pytest

from histories import history, row
from moorage.advisor.objective import blocks_of, interval, score_by_block
from moorage.metrics.scorecard import Scorer
from moorage.model.policy import Scoring
from moorage.model.queue_policy import DAY, HOUR


def test_the_interval_covers_the_true_mean_of_waits_that_depend_on_each_other():
    """Each day's backlog lasts into the next."""
    chance, covered = np.random.default_rng(1), 0
    arrival = np.arange(48 * 24) * HOUR
    block, run = blocks_of(arrival, memory=3 * DAY)
    for _ in range(200):
        waits = np.convolve(chance.normal(size=len(arrival) + 47), np.ones(48), "valid")
        parts = np.bincount(block, waits) / np.bincount(block)
        low, high = interval(parts[None], run, lambda means: means[0])
        covered += low < 0 < high
    assert 0.84 < covered / 200 < 0.97


def test_both_policies_are_resampled_alike():
    parts = np.random.default_rng(1).exponential(size=24)
    paired = np.array([parts, parts / 2])
    assert interval(paired, 3, lambda means: means[1] / means[0]) == (
        0.5,
        0.5,
    )


def test_blocks_without_jobs_are_left_out():
    block, run = blocks_of(np.array([0, 1, 50 * DAY, 100 * DAY]), memory=30 * DAY)
    assert (block.tolist(), run) == ([0, 0, 1, 2], 1)


def share_that_starts_at_once(jobs):
    return float((jobs.start == jobs.eligible).mean())


@pytest.mark.parametrize("term", ["first_job", "own"])
def test_a_bad_day_lowers_its_own_blocks_part_of_the_score(term):
    waits = [HOUR if day == 2 else 0 for day in range(6)]
    jobs = history(*(row(n * DAY, n * DAY + w, n * DAY + 2 * HOUR) for n, w in enumerate(waits)))
    scoring = Scoring(weights={term: 1}, functions={"own": share_that_starts_at_once})
    scorer = Scorer.of(jobs, {"cpu": 1000}, scoring)
    parts = score_by_block(scorer, np.arange(6))
    assert parts.mean() == pytest.approx(scorer.card().efficiency.score)
    assert np.delete(parts, 2) == pytest.approx(parts[0])
    assert parts[0] - parts[2] == pytest.approx(0.5 if term == "first_job" else 1.2)
