import math
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.ring.redistribution import one_way, shifted, two_way, whole_shares


@st.composite
def rings(draw, least=1):
    """What each member holds and wants, and the costs of each link in both directions."""
    size = draw(st.integers(2, 7))
    held = draw(st.lists(st.integers(least, 14), min_size=size, max_size=size))
    spare = sum(held) - least * size
    cuts = sorted(draw(st.lists(st.integers(0, spare), min_size=size - 1, max_size=size - 1)))
    wanted = [least + b - a for a, b in zip([0, *cuts], [*cuts, spare], strict=True)]
    costs = st.lists(st.integers(1, 9), min_size=size, max_size=size)
    return held, wanted, draw(costs), draw(costs)


def simulate_ring(schedule, held):
    """Item by item, holding each to the rules. Gives what the members end with."""
    held, events = list(held), []
    for stream in schedule.streams:
        assert (stream.target - stream.source) % len(held) in (1, len(held) - 1)
        for end in stream.ends:
            assert 0 <= end - stream.seconds_each < end <= schedule.seconds
            events += [(end - stream.seconds_each, True, stream), (end, False, stream)]
    sending, receiving = set(), set()
    for _, starts, stream in sorted(events, key=lambda event: event[:2]):
        if starts:
            assert held[stream.source] > 0, "sends what it does not hold"
            assert stream.source not in sending
            assert stream.target not in receiving
            held[stream.source] -= 1
        else:
            held[stream.target] += 1
        sending ^= {stream.source}
        receiving ^= {stream.target}
    return held


def surpluses(held, wanted):
    return [has - wants for has, wants in zip(held, wanted, strict=True)]


def largest_surplus_of_a_run(surplus):
    size = len(surplus)
    return max(sum((surplus * 2)[i : i + n]) for i in range(size) for n in range(size))


@given(rings(least=0))
def test_every_schedule_keeps_the_rules_and_ends_with_what_is_wanted(ring):
    held, wanted, forward, _ = ring
    for schedule in (one_way(held, wanted, forward), two_way(*ring), shifted(*ring)):
        assert simulate_ring(schedule, held) == wanted
    for stream in one_way(held, wanted, forward).streams:
        assert stream.target == (stream.source + 1) % len(held)
        assert stream.seconds_each == forward[stream.source]


@given(rings())
def test_equal_links_meet_the_optimal_times(ring):
    held, wanted, (cost, *_), _ = ring
    surplus, costs = surpluses(held, wanted), [cost] * len(held)
    run = largest_surplus_of_a_run(surplus)
    assert one_way(held, wanted, costs).seconds == cost * run
    both = max(*map(abs, surplus), math.ceil(run / 2))
    assert two_way(held, wanted, costs, costs).seconds == cost * both


@given(rings())
def test_one_way_on_unequal_links_takes_as_long_as_the_busiest_must(ring):
    held, wanted, forward, _ = ring
    sums = list(accumulate(surpluses(held, wanted)))
    least = max((each - min(sums)) * cost for each, cost in zip(sums, forward, strict=True))
    assert one_way(held, wanted, forward).seconds == least


@given(rings())
def test_two_way_on_unequal_links_is_as_good_as_any_flow_that_forwards_nothing(ring):
    held, wanted, forward, backward = ring
    seconds, bounds = two_way(*ring).seconds, []
    for shift in range(-sum(held), sum(held) + 1):
        sent, busy_out, busy_in = ([0] * len(held) for _ in range(3))
        for link, prefix in enumerate(accumulate(surpluses(held, wanted))):
            flow, ends = prefix - shift, (link, (link + 1) % len(held))
            (source, target), cost = (ends, forward) if flow > 0 else (ends[::-1], backward)
            sent[source] += abs(flow)
            busy_out[source] += abs(flow) * cost[link]
            busy_in[target] += abs(flow) * cost[link]
        bounds.append(max(busy_out + busy_in))
        if all(out <= has for out, has in zip(sent, held, strict=True)):
            assert seconds <= bounds[-1]
    assert seconds >= min(bounds)


def test_a_ring_of_one_moves_nothing():
    assert two_way([5], [5], [1], [1]).seconds == one_way([5], [5], [1]).seconds == 0


@given(
    st.lists(st.floats(1e-6, 1), min_size=1, max_size=9), st.integers(18, 999), st.integers(0, 2)
)
def test_whole_shares_add_up_and_keep_the_least(shares, items, least):
    counts = whole_shares(shares, items, least)
    assert sum(counts) == items
    assert min(counts) >= least
    if not least:
        assert counts == pytest.approx([items * s / sum(shares) for s in shares], abs=1)
