import numpy as np

from moorage.cluster.fit import exhausted, fits, max_count, node_mask

FREE = np.array([[4, 8, 0], [1, 8, 2], [8, 8, -1], [-2, 8, 2]])


def test_a_resource_that_is_not_asked_for_keeps_nothing_out():
    assert fits(FREE, (2, 1, 0)).tolist() == [True, False, True, False]
    assert max_count(FREE, (0, 3, 0), 9).tolist() == [2, 2, 2, 2]


def test_a_closed_node_takes_nothing_even_of_an_empty_request():
    closed = node_mask([1], 4)
    assert fits(FREE, (0, 0, 0), closed).tolist() == [True, False, True, True]
    assert max_count(FREE, (0, 0, 0), 5, closed).tolist() == [5, 0, 5, 5]


def test_the_exhausted_resources_are_named():
    assert exhausted(FREE[1], (2, 8, 3)).tolist() == [True, False, True]


def test_one_row_gives_one_answer():
    assert fits(FREE[0], (4, 8, 0))
    assert not fits(FREE[0], (4, 8, 1))
    assert max_count(FREE[2], (3, 2, 0), 9) == 2


def test_counts_agree_with_fitting_one_copy_after_another():
    rng = np.random.default_rng(0)
    for _ in range(100):
        free, demand = rng.integers(-2, 12, (6, 3)), rng.integers(0, 4, 3)
        one_by_one = sum(fits(free, demand * copies).astype(int) for copies in range(1, 6))
        assert max_count(free, demand, 5).tolist() == one_by_one.tolist()
