from collections import Counter

from moorage.search.rng import Rng


def draws(seed, count=6_000):
    rng = Rng(seed)
    return [rng.below(6) for _ in range(count)]


def test_a_seed_gives_its_own_stream_every_time():
    assert draws(0) == draws(0) != draws(1)


def test_every_number_comes_up_about_equally_often():
    counts = Counter(draws(0))
    assert sorted(counts) == [0, 1, 2, 3, 4, 5]
    assert all(900 < count < 1_100 for count in counts.values())
