import math
import random
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.cluster import Access, Channel, Cluster, Link, Network, Node, Routing, Slowdown
from moorage.model.resources import Resources
from moorage.model.ring import Rebalance, RebalanceRule, Ring
from moorage.model.work import TaskSpec
from moorage.network.topology import routing_of
from moorage.ring.planners import plan_ring
from moorage.ring.simulation import LayoutModel, Timeline, simulate_ring
from moorage.ring.topology import RingProblem
from moorage.search.budget import Budget

NEVER, ALWAYS, IT_PAYS = RebalanceRule
STAR = Network(bandwidth=2)
"""Each of a member's two messages gets 1 B/s."""


def cluster(names, network=STAR):
    return Cluster(tuple(Node(name, Resources()) for name in names), network=network)


def slow(node, speed, at=0, until=math.inf):
    return Slowdown(nodes=(node,), speed=speed, at=at, until=until)


def courses(*slowdowns, nodes="ab", start=0, iterations=100, data=40, **keys):
    """Undisturbed, an iteration is one second of computing on each node."""
    ring = Ring(
        name="r", step=TaskSpec(), work=len(nodes), iterations=iterations, data=data, **keys
    )
    problem, timeline = RingProblem(ring, cluster(nodes), list(nodes)), Timeline(slowdowns)
    planner = partial(plan_ring, budget=Budget(steps=10**9))
    layouts = LayoutModel(problem, planner(problem), planner)
    return {when: simulate_ring(layouts, timeline, start, when) for when in RebalanceRule}


def test_undisturbed_all_three_keep_the_plan():
    assert {(each.makespan, each.moves) for each in courses().values()} == {(100, ())}


def test_a_slow_member_sets_the_pace_until_the_shares_follow():
    found = courses(slow("b", 1 / 3, at=10))
    assert found[NEVER].makespan == pytest.approx(10 + 90 * 3)
    (move,) = found[IT_PAYS].moves
    assert (move.kind, move.at, move.iteration) == ("shares", 10, 10)
    assert move.shares == pytest.approx((0.75, 0.25))
    # A quarter of 40 B, at 1 B/s.
    assert (move.seconds, move.step_before, move.step_after) == pytest.approx((10, 3, 1.5))
    assert found[IT_PAYS].makespan == pytest.approx(10 + 10 + 90 * 1.5)


@pytest.mark.parametrize(("remaining", "pays"), [(6, False), (7, True)])
def test_ten_seconds_of_moving_need_seven_iterations_that_gain_one_and_a_half(remaining, pays):
    found = courses(slow("b", 1 / 3, at=100 - remaining))
    assert (len(found[IT_PAYS].moves), len(found[ALWAYS].moves)) == (pays, 1)
    assert (found[ALWAYS].makespan < found[NEVER].makespan) == pays


def test_a_drift_below_the_threshold_moves_nothing():
    drift = slow("b", 0.92)
    assert not courses(drift)[IT_PAYS].moves
    assert courses(drift, rebalance=Rebalance(shares=0.04))[IT_PAYS].moves


def test_a_large_drift_gives_a_new_ring_unless_its_threshold_is_higher():
    choked = Slowdown(nodes=("b",), bandwidth=0.05, at=10, until=2000)
    keys = {"nodes": "abcd", "exchange": 0.1, "data": 4, "iterations": 5000}
    away, back = courses(choked, **keys, rebalance=Rebalance(ring=0.2))[IT_PAYS].moves
    assert (away.kind, set(away.nodes), away.step_after) == (
        "ring",
        set("acd"),
        pytest.approx(23 / 15),
    )
    assert (back.kind, set(back.nodes), back.step_after) == (
        "ring",
        set("abcd"),
        pytest.approx(1.2),
    )
    reluctant = courses(choked, **keys, rebalance=Rebalance(ring=9))[IT_PAYS]
    assert {move.kind for move in reluctant.moves} == {"shares"}


def test_one_way_the_surplus_of_two_neighbors_has_one_way_out():
    def seconds(**keys):
        found = courses(slow("a", 0.5), slow("b", 0.5), nodes="abcd", data=120, **keys)
        return found[IT_PAYS].moves[0].seconds

    assert seconds() == pytest.approx(10, rel=0.01)
    assert seconds(rebalance=Rebalance(one_way=True)) == pytest.approx(20, rel=0.01)


def test_a_change_within_an_iteration_counts_for_as_long_as_it_lasts():
    assert courses(slow("b", 0.5, 3.25, 3.75))[NEVER].makespan == pytest.approx(100.25)


def test_slowdowns_multiply_and_keep_to_the_clock_of_the_simulation():
    found = courses(slow("b", 0.5, until=140), slow("b", 0.5, 120, 140), start=100)
    assert found[NEVER].makespan == pytest.approx(40 + 100 - 20 / 2 - 20 / 4)


def test_a_billion_iterations_take_no_longer_to_simulate():
    assert len(courses(slow("b", 0.5, 1e6, 1e8), iterations=10**9)[IT_PAYS].marks) < 12


def test_noise_does_not_make_it_flap():
    rng = random.Random(1)
    noise = [slow(n, rng.uniform(0.7, 1), t, t + 5) for n in "abc" for t in range(0, 900, 5)]
    found = courses(*noise, nodes="abc", data=300, iterations=700)
    assert len(found[ALWAYS].moves) > 30
    assert len(found[IT_PAYS].moves) <= 3
    assert found[IT_PAYS].makespan < 1.08 * found[NEVER].makespan


def test_a_false_alarm_does_not_hold_back_a_move_that_is_urgent():
    found = courses(slow("b", 0.8, 0, 40), slow("a", 0.01, at=300), data=400, iterations=900)
    *_, last = found[IT_PAYS].moves
    assert last.shares[0] < 0.02
    assert last.at <= 300 + 4 * last.seconds + 2 * last.step_before


@settings(max_examples=40)
@given(
    st.lists(st.floats(0.05, 2), min_size=3, max_size=3),
    st.floats(0.05, 2),
    st.integers(0, 120),
    st.integers(0, 500),
)
def test_after_a_change_that_lasts_a_move_that_pays_is_never_a_loss(speeds, bandwidth, at, data):
    changes = [slow(node, speed, at) for node, speed in zip("abc", speeds, strict=True)]
    changes[0] = replace(changes[0], bandwidth=bandwidth)
    found = courses(*changes, nodes="abc", data=data, exchange=0.05)
    assert found[IT_PAYS].makespan <= found[NEVER].makespan * (1 + 1e-9)
    for course in found.values():
        assert course.marks[-1].iterations == 100
        assert list(course.marks) == sorted(course.marks)


def bandwidths(network, **keys):
    conditions, _ = Timeline([Slowdown(at=0, bandwidth=0.5, **keys)]).at(0)
    return [each.bandwidth for each in routing_of(conditions.of(cluster("abc", network))).channels]


def test_a_bandwidth_is_that_of_a_nodes_own_links_in_every_kind_of_network():
    assert bandwidths(STAR, nodes=("b",)) == [2, 2, 1, 1, 2, 2]
    line = Network(links=(Link(("a", "b"), 2), Link(("b", "r"), 2), Link(("r", "c"), 2)))
    assert bandwidths(line, nodes=("a", "b")) == [1, 1, 1, 1, 2, 2]
    assert bandwidths(line, link=("c", "r")) == [2, 2, 2, 2, 1, 1]
    access = {"a": Access(0, (0,), (0,)), "b": Access(0, (1,), (1,)), "c": Access(1)}
    platform = Network(routing=Routing((Channel(2),) * 4, access, (((), (2, 3)), ((3, 2), ()))))
    assert bandwidths(platform, nodes=("a", "c")) == [1, 2, 2, 1]
