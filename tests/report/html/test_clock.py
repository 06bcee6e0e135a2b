from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.metrics.windows import Spans
from moorage.report.html.charts import Clock

times = st.integers(-5, 45)


@given(
    st.sets(st.integers(0, 40), min_size=2).map(sorted),
    st.lists(st.tuples(times, times, st.integers(0, 9), st.integers(0, 1))),
)
def test_a_level_is_the_mean_of_what_was_held_in_the_period(edges, intervals):
    since, until, amounts, groups = np.array(intervals, dtype=float).reshape(-1, 4).T
    levels = Spans(np.array(edges, dtype=float), since, until).levels(
        amounts, groups.astype(int), 2
    )
    for group in (0, 1):
        own = [interval[:3] for interval in intervals if interval[3] == group]
        assert levels[group].tolist() == pytest.approx(
            [
                sum(held * max(0, min(b, end) - max(a, start)) for start, end, held in own)
                / (b - a)
                for a, b in pairwise(edges)
            ]
        )


@given(st.floats(0.005, 1e15))
def test_any_span_gets_a_few_ticks_that_differ(span):
    labels = [label for _, label in Clock(0, span).ticks]
    assert 3 <= len(set(labels)) == len(labels) <= 8


def test_unix_times_over_many_days_are_dates():
    two_years = 2 * 365 * 86_400
    assert [label for _, label in Clock(0, two_years).ticks][:2] == ["0", "180d"]
    dated = Clock(1_700_000_000, two_years)
    assert [label for _, label in dated.ticks][:2] == ["2023-11-14", "2024-05-12"]
    assert dated.began == "from 2023-11-14 22:13 UTC"
