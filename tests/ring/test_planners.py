"""The planners of rings, against linear programs and brute force."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.cluster import Contention, Link, Network
from moorage.network.topology import routing_of
from moorage.ring import planners, search
from moorage.ring.checker import faults_of
from moorage.ring.evaluation import balance, step_of
from moorage.ring.planners import PLANNERS, fixed_ring, plan_ring
from moorage.search.budget import Budget
from rings import SHAPES, BruteForce, Greedy, least_step, nodes_of, random_problem, ring_on

BRIEF = Budget(steps=300)
AMPLE = Budget(steps=10**9)
LYON = (34.333, 114.444, 22.151, 48.492)
STRASBOURG = (42.917, 137.333, 68.667, 85.833, 98.095, 114.444, 171.667, 76.296)
"""The megaflops a second of the hosts of Legrand et al."""
seeds, shapes = st.integers(0, 10**6), st.sampled_from(SHAPES)
problems = st.builds(random_problem, seeds, st.integers(1, 12).filter(lambda n: n != 8), shapes)


def neighbors(order):
    return {frozenset((name, order[at - 1])) for at, name in enumerate(order)}


def loads(plan):
    found = Counter()
    for message in plan.messages:
        found.update(dict.fromkeys(message.path, message.rate))
    return found


@given(
    st.floats(0.01, 100),
    st.lists(st.tuples(st.floats(0.01, 100), st.floats(0, 10)), min_size=1, max_size=9),
)
def test_shares_give_the_step_of_a_linear_program(work, members):
    speeds, sending = zip(*members, strict=True)
    step, shares = balance(work, speeds, sending)
    assert step == pytest.approx(least_step(work, speeds, sending), rel=1e-6, abs=1e-6)
    assert step_of(work, speeds, sending, shares) == pytest.approx(step)
    assert min(shares) >= 0
    assert sum(shares) == pytest.approx(1)


@given(problems, st.sampled_from(PLANNERS))
def test_no_link_carries_more_than_its_bandwidth_and_the_shares_are_the_best(problem, planner):
    plan, channels = plan_ring(problem, planner, BRIEF), routing_of(problem.cluster).channels
    for at, load in loads(plan).items():
        assert load <= channels[at].bandwidth * (1 + 1e-9) or not channels[at].shared
    speeds = [problem.cluster.nodes[problem.cluster.index[name]].speed for name in plan.nodes]
    assert plan.step == pytest.approx(least_step(problem.ring.work, speeds, plan.sending), 1e-6)


@settings(max_examples=60)
@given(problems)
def test_the_search_is_never_worse_than_h1_or_h2_nor_better_than_their_bounds(problem):
    best = plan_ring(problem, "search", Budget(steps=0))
    for classic in (plan_ring(problem, "h1"), plan_ring(problem, "h2")):
        assert classic.bound <= best.step * (1 + 1e-9)
        assert best.step <= classic.step * (1 + 2e-5)


@settings(max_examples=60)
@given(seeds, st.integers(2, 6), st.sampled_from(["star", "tree", "platform"]), st.booleans())
def test_h1_and_h2_choose_the_ring_of_a_plain_greedy(seed, size, shape, sharing):
    plan = plan_ring(problem := random_problem(seed, size, shape), "h2" if sharing else "h1")
    assert neighbors(plan.nodes) in map(neighbors, Greedy(problem, sharing).rings())


@given(problems)
def test_h1_gets_max_min_fair_rates(problem):
    plan, channels = plan_ring(problem, "h1"), routing_of(problem.cluster).channels
    load = loads(plan)

    def holds_back(at, rate):
        if not channels[at].shared:
            return math.isclose(rate, channels[at].bandwidth)
        fastest = max(other.rate for other in plan.messages if at in other.path)
        return (
            math.isclose(load[at], channels[at].bandwidth, rel_tol=1e-6) and rate >= fastest - 1e-6
        )

    assert all(any(holds_back(at, each.rate) for at in each.path) for each in plan.messages)


@settings(max_examples=40)
@given(seeds, st.integers(2, 9), shapes)
def test_the_quadratic_step_finds_the_best_rates(seed, size, shape):
    plan = fixed_ring(problem := random_problem(seed, size, shape))
    assert list(plan.nodes) == problem.nodes
    least = BruteForce(problem).step(plan.nodes, [message.path for message in plan.messages])
    assert plan.step == pytest.approx(least, rel=0.003)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "size"), [("star", 7), ("tree", 5), ("tree", 7), ("platform", 7), ("mesh", 5)]
)
def test_the_search_is_within_a_percent_of_brute_force(shape, size, seed):
    plan = plan_ring(problem := random_problem(seed, size, shape), budget=Budget(steps=50_000))
    assert BruteForce(problem).ring_below(plan.step / 1.01) is None


def test_the_search_finds_a_ring_that_is_poor_until_it_is_rerouted():
    problem = random_problem(6, 7, "mesh")
    hidden = fixed_ring(replace(problem, nodes=["n0", "n2", "n1", "n4", "n5", "n6"]))
    assert plan_ring(problem, budget=Budget(steps=50_000)).step <= hidden.step


@pytest.mark.parametrize("shape", ["tree", "mesh"])
def test_brute_force_finds_a_ring_as_good_as_the_plan(shape):
    plan = plan_ring(problem := random_problem(1, 5, shape), budget=Budget(steps=50_000))
    assert set(BruteForce(problem).ring_below(plan.step * 1.0001)) == set(plan.nodes)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", ["tree", "platform"])
def test_the_local_search_finds_what_listing_all_rings_does(shape, seed, monkeypatch):
    listed = plan_ring(problem := random_problem(seed, 8, shape), budget=AMPLE)
    assert listed.step == pytest.approx(listed.bound, rel=1e-3)
    monkeypatch.setattr(search, "_MOST_TO_ENUMERATE", 0)
    assert plan_ring(problem, budget=Budget(steps=10_000)).step <= listed.step * 1.01


@given(
    seeds,
    st.integers(1, 6),
    shapes,
    st.sampled_from(Contention),
    st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from([0, 1, 1e15]),
)
def test_extreme_numbers_give_a_legal_plan(seed, size, shape, model, work, exchange):
    problem = random_problem(seed, size, shape, model, spread=1e9)
    problem = replace(problem, ring=replace(problem.ring, work=work, exchange=exchange))
    plan = plan_ring(problem, budget=BRIEF)
    assert not list(faults_of(problem, plan))
    assert plan.step <= plan.alone * (1 + 1e-9)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(("speeds", "step"), [(LYON, 0.008738), (STRASBOURG, 0.005825)])
def test_the_fastest_node_works_alone_when_sending_is_dear(planner, speeds, step):
    plan = plan_ring(
        ring_on(nodes_of(*speeds), Network(bandwidth=100), exchange=0.64), planner, AMPLE
    )
    assert (len(plan.nodes), plan.messages, round(plan.step, 6)) == (1, (), step)


@pytest.mark.parametrize(("model", "sending"), [("shared", 4), ("ideal", 2), ("one-port", 2)])
def test_a_members_two_messages_divide_its_link_only_where_links_are_shared(model, sending):
    network = Network(model=Contention(model), bandwidth=1)
    plan = plan_ring(ring_on(nodes_of(1, 1, 2), network, work=400), budget=AMPLE)
    assert plan.step == pytest.approx(100 + sending)
    assert sorted(plan.shares) == pytest.approx([0.25, 0.25, 0.5])


def test_h1_crosses_a_shared_backbone_more_often_than_h2():
    links = [Link((f"n{at}", f"r{at % 2}"), 10) for at in range(8)] + [Link(("r0", "r1"), 10)]
    problem = ring_on(nodes_of(8, 7, 6, 5, 4, 3, 2, 1), Network(links=tuple(links)), work=100)
    h1, h2 = plan_ring(problem, "h1"), plan_ring(problem, "h2")
    crossings = [sum(len(each.via) == 2 for each in plan.messages) for plan in (h1, h2)]
    assert crossings[0] > crossings[1] == 4
    assert h1.step > h2.step


@pytest.mark.parametrize("island", [(), (Link(("r", "s"), 1),)])
def test_a_message_goes_round_a_narrow_link(island):
    links = Link(("n0", "n1"), 1), Link(("n0", "far"), 100), Link(("far", "n1"), 100), *island
    plan = plan_ring(ring_on(nodes_of(1, 1), Network(links=links), work=10), budget=AMPLE)
    assert {message.via for message in plan.messages} == {("far",)}


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(("size", "most"), [(6, 3), (20, 5), (20, 1)])
def test_a_ring_has_no_more_members_than_it_may(planner, size, most):
    plan = plan_ring(ring_on(nodes_of(*range(1, size + 1)), None, most=most), planner, BRIEF)
    assert set(plan.nodes) == {f"n{at}" for at in range(size - most, size)}
    assert plan.bound == pytest.approx(plan.step)


def test_the_search_gains_on_h2_and_the_same_seed_gives_the_same_ring():
    problem, budget = random_problem(3, 30, "tree"), Budget(steps=5_000, seed=7)
    plan = plan_ring(problem, budget=budget)
    assert plan == plan_ring(problem, budget=budget)
    assert plan.step < plan_ring(problem, "h2").step


def test_a_search_from_an_earlier_ring_grows_none_and_is_no_worse(monkeypatch):
    earlier = plan_ring(problem := random_problem(3, 30, "tree"), "h2")
    monkeypatch.delattr(planners, "grow")
    plan = plan_ring(problem, budget=Budget(steps=0), start=earlier.nodes)
    assert plan.step <= earlier.step * (1 + 2e-5)


def test_a_search_without_time_has_a_legal_ring():
    plan = plan_ring(problem := random_problem(1, 150, "tree"), budget=Budget(seconds=0))
    assert not list(faults_of(problem, plan))
    assert plan.step < plan.alone


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda p: replace(p, nodes=("n0", "n0", "n1")), "a member twice"),
        (lambda p: replace(p, shares=(0.5, 0.5, 0.5)), "not the whole"),
        (lambda p: replace(p, shares=(1, 0, 0)), "longer than the step"),
        (lambda p: replace(p, bound=2 * p.step), "bound is above"),
        (lambda p: replace(p, messages=p.messages[1:]), "not one from each"),
        (lambda p: _with_first(p, rate=0.6), "more than its bandwidth"),
        (lambda p: _with_first(p, path=p.messages[1].path), "does not lead"),
    ],
)
def test_the_checker_names_each_fault(spoil, fault):
    problem = ring_on(nodes_of(1, 1, 1), Network(bandwidth=1), work=100)
    assert fault in " ".join(faults_of(problem, spoil(plan_ring(problem, budget=AMPLE))))


def _with_first(plan, **changes):
    return replace(plan, messages=(replace(plan.messages[0], **changes), *plan.messages[1:]))
