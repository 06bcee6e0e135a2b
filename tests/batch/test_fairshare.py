"""Fair share, on the cases that Slurm's manual works through."""

import math

import pytest

from moorage.batch.fairshare import FairShareTree


def tree(accounts):
    """Takes {name: (parent, shares, use)}, parents first."""
    usage, assocs = FairShareTree(math.inf), {None: 0}
    usage.advance(0)
    for name, (parent, shares, use) in accounts.items():
        assocs[name] = usage.add(assocs.get(parent, 0), shares)
        usage.activate(assocs[name])
        usage.charge(assocs[name], use, 1)
    usage.advance(1)
    return usage, assocs


def test_the_classic_factors_are_those_of_slurms_example():
    usage, assocs = tree(
        {
            "A": (None, 40, 0),
            "B": ("A", 30, 0),
            "C": ("A", 10, 0),
            "D": (None, 60, 0),
            "E": ("D", 25, 0),
            "F": ("D", 35, 0),
            "idle": (None, 0, 0.3),
            1: ("B", 1, 0.2),
            2: ("C", 1, 0.25),
            3: ("C", 1, 0),
            4: ("E", 1, 0.25),
            5: ("F", 1, 0),
        }
    )
    usage.rate_classically(1)
    factors = [usage.factor[assocs[user]] for user in range(1, 6)]
    assert factors == pytest.approx([0.408479, 0.022097, 0.125, 0.5, 0.749154], abs=1e-6)


def test_fair_tree_ranks_accounts_before_their_users_and_keeps_ties():
    usage, assocs = tree(
        {
            "heavy": (None, 1, 0),
            "light": (None, 1, 0),
            "ana": ("heavy", 1, 9),
            "bo": ("heavy", 1, 0),
            "cy": ("light", 1, 2),
            "di": ("light", 2, 4),
        }
    )
    usage.rank_fair_tree()
    factors = [usage.factor[assocs[user]] for user in ("cy", "di", "bo", "ana")]
    assert factors == [1, 1, 0.5, 0.25]


def test_use_halves_in_each_half_life_however_long_the_queue_lives():
    usage = FairShareTree(10)
    old, new = usage.add(0, 1), usage.add(0, 1)
    for step in range(500):
        for holder, time in ((old, 0), (new, 10)):
            usage.advance(1e9 + 100 * step + time)
            usage.charge(holder, 1, 1)
            usage.advance(1e9 + 100 * step + time + 5)
            usage.charge(holder, 1, -1)
    assert usage.used(old) / usage.used(new) == pytest.approx(0.5)
