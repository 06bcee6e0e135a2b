from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from moorage.report.html.gantt import Bar, pack

bars = st.builds(
    lambda name, tone, times: Bar(name, tone, *sorted(times), ()),
    st.sampled_from(["a", "align/map", "x" * 40]),
    st.sampled_from(["job", "service", "failed"]),
    st.tuples(*[st.floats(0, 1)] * 3),
)


@given(st.lists(bars, max_size=12))
def test_every_bar_is_drawn_and_none_covers_another_or_its_wait(some):
    rows = pack({"n1": some}).lanes["n1"]
    assert sorted(id(bar) for row in rows for bar in row) == sorted(map(id, some))
    assert all(a.end <= b.eligible for row in rows for a, b in pairwise(row))


def test_names_go_first_and_then_the_bars_as_rows_grow_many():
    def at_once(count):
        return pack({"n1": [Bar("job", "job", 0, 0, 1, ())] * count})

    assert at_once(10).named
    assert not at_once(100).named
    assert at_once(1000) is None
