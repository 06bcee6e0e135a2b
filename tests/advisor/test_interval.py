import numpy as np

from moorage.advisor.interval import blocks_of, interval
from moorage.model.queueing import DAY, HOUR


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
