import random

import pytest

from moorage.ring.rebalance_policy import RateEstimator, Reading, RebalanceDecider


def moves(
    paces_at, *, iterations=400, expected=None, noise=0.0, moving=0.01, seed=0, threshold=0.05
):
    """By iteration, the rows after each move. `paces_at` gives each rank's seconds for a row."""
    rng, size = random.Random(seed), len(paces_at(1))
    decider, gauges = (
        RebalanceDecider(expected or iterations, threshold, 1),
        [RateEstimator() for _ in range(size)],
    )
    held, found = [100] * size, {}
    for done in range(1, iterations + 1):
        timed = [pace * rng.lognormvariate(0, noise) for pace in paces_at(done)]
        each = zip(held, gauges, timed, strict=True)
        if wanted := decider.decide([Reading(n, g.read(t), moving) for n, g, t in each], done):
            held = found[done] = wanted
    return found


def test_shares_follow_a_change_within_five_timings():
    assert moves(lambda done: (1, 3) if done <= 200 else (3, 1)) == {5: [150, 50], 205: [50, 150]}


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_does_not_make_it_flap(noise):
    assert sum(len(moves(lambda _: [1] * 4, noise=noise, seed=seed)) for seed in range(5)) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_rank_is_found_through_noise(seed):
    found = list(moves(lambda _: (1, 3), noise=0.2, seed=seed).values())
    assert 1 <= len(found) <= 2
    assert found[-1][0] == pytest.approx(150, abs=8)


def test_stalls_move_nothing():
    assert not moves(lambda done: (1, 50 if done % 20 in (10, 11, 12) else 1))


def test_a_drift_below_the_threshold_moves_nothing():
    assert not moves(lambda _: (1, 1.08))
    assert moves(lambda _: (1, 1.08), threshold=0.01)


def test_a_move_must_be_repaid_by_the_iterations_that_remain():
    # It costs 200 rows at 10 s, and gains 150 s in each iteration after the fifth.
    assert not moves(lambda _: (1, 3), moving=10, iterations=18)
    assert moves(lambda _: (1, 3), moving=10, iterations=19)


def test_a_program_that_outruns_its_estimate_is_still_balanced():
    assert moves(lambda done: (1, 1 if done < 100 else 3), expected=50)


def test_it_learns_not_to_chase_a_load_that_swings_faster_than_a_move_pays():
    swinging = moves(lambda done: (1, 3) if done // 10 % 2 else (3, 1), moving=30)
    assert len(swinging) <= 2
