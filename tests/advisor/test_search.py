"""The search, on landscapes whose best point is known."""

from dataclasses import replace

import numpy as np
import pytest

from moorage.advisor.parameters import Space, space_of
from moorage.advisor.policy_search import Evolution, Fitness
from moorage.model.policy import STOCK_SLURM, Policy
from moorage.model.queue_policy import DAY, PriorityWeights, QueuePolicy
from moorage.search.budget import Budget, Meter

LADDERS = {f"order.{name}": range(10) for name in ("size", "fair_share", "first_job")}


def best_of(gain, excess=lambda _: 0, seed=0):
    space, tried = Space(QueuePolicy(), LADDERS), []

    def judge(policies, _):
        tried.extend(policies)
        orders = [space.policy(each).order for each in policies]
        return [Fitness(np.array([gain(order)]), excess(order)) for order in orders]

    evolution = Evolution(space, judge, seed)
    evolution.explore([(1, 1, 1)], Meter(Budget(steps=200)))
    evolution.simplify(Meter(Budget(steps=20)))
    assert len(tried) == len(set(tried)) <= 220
    return evolution.best and space.policy(evolution.best).order


@pytest.mark.parametrize("seed", range(3))
def test_it_goes_up_to_the_guards_and_no_further(seed):
    best = best_of(
        lambda order: (order.size + order.fair_share) / 20,
        lambda order: max(0, order.size - 6) / 100,
        seed,
    )
    assert best == PriorityWeights(size=6, fair_share=9)


def test_a_setting_that_gains_little_stays_as_it_is():
    assert best_of(lambda order: order.size / 10 + order.first_job / 1000) == PriorityWeights(
        size=9
    )


def test_nothing_is_chosen_if_all_lose_or_break_a_guard():
    assert best_of(lambda order: order.size - 4.5, lambda order: order.size > 4) is None


def test_a_value_of_the_sites_own_stays_on_the_ladder():
    current = QueuePolicy(order=PriorityWeights(size=2.5), starvation=777)
    space = Space(current, {**LADDERS, "starvation": [60, None]})
    assert space.policy(space.origin) == current


def test_slurms_backfill_window_may_only_grow():
    space, _ = space_of(Policy(queue=STOCK_SLURM), longest_wait=DAY, margin=0.25)
    (windows,) = (
        parameter.ladder for parameter in space.parameters if parameter.path == "scan.window"
    )
    assert min(windows) == STOCK_SLURM.scan.window < max(windows)


def test_under_a_steered_order_slurms_backfilling_stays():
    steered = replace(STOCK_SLURM, order=PriorityWeights(first_job=1))
    space, seeds = space_of(Policy(queue=steered), longest_wait=DAY, margin=0.25)
    tried = {space.policy(space.nearest(seed)).backfill for seed in seeds}
    assert tried == {STOCK_SLURM.backfill}
    assert not [
        parameter
        for parameter in space.parameters
        if parameter.path.startswith(("backfill", "scan"))
    ]
