from itertools import combinations, pairwise

from hypothesis import given
from hypothesis import strategies as st

from moorage.slurm.site_factors import longest_decreasing, relevel

FLOOR, CEILING = 2**29, 2**31


def applied(levels, floor=FLOOR, ceiling=CEILING):
    new = relevel(levels, floor, ceiling)
    return [new.get(place, level) for place, level in enumerate(levels)]


def falls(levels):
    return all(high > low for high, low in pairwise(levels))


@given(st.lists(st.none() | st.integers(0, 9), max_size=8))
def test_the_falling_subsequence_is_a_longest_one(levels):
    known = [level for level in levels if level is not None]
    found = [levels[place] for place in longest_decreasing(levels)]
    assert falls(found)
    assert not any(map(falls, combinations(known, len(found) + 1)))


@given(st.lists(st.none() | st.integers(0, 60), max_size=30))
def test_all_fall_between_the_floor_and_the_ceiling_however_tight(levels):
    assert falls([50, *applied(levels, 10, 50), 10])


def test_only_the_job_that_moves_is_changed():
    levels = applied([None] * 1000)
    assert relevel(levels, FLOOR, CEILING) == {}
    levels.insert(3, levels.pop(900))
    assert relevel(levels, FLOOR, CEILING).keys() == {3}


def test_arrivals_at_one_place_seldom_move_their_neighbors():
    levels, sent = applied([None] * 200), 0
    for _ in range(500):
        levels.insert(100, None)
        sent += len(relevel(levels, FLOOR, CEILING))
        levels = applied(levels)
        assert falls(levels)
    assert sent < 10 * 500
