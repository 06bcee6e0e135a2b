from collections import Counter
from dataclasses import astuple, replace

import pytest
from placement.test_placer import nodes_of, problem, racks, shares, solve, standing

from builders import any_of, cluster, node, rule, service, term
from moorage.model.policy import Objectives
from moorage.placement.objectives import measure


def test_each_objective_by_hand():
    apart = service("a", rule("a", max=0, weight=2), count=4, cpu=1.75, running_on=["n1", "n4"])
    asked = replace(problem(cluster(4), apart), max_moves=None)
    values = measure(asked, {"a": {"main": (0, 0, 1, 2)}})
    # The loads are 3.5, 1.75, 1.75 and 0 cores, and no node has a limit on memory.
    assert astuple(values) == pytest.approx((2 / 4, 1 / 4, 2 * 3.5 / 16, 3 / 4, 1 / 2))


def test_by_default_no_sliver_of_a_node_is_left():
    services = (
        service("a", count=20, cpu=2.5),
        service("b", count=20, cpu=1.5),
        service("c", count=20),
    )
    assert solve(cluster(30), *services).objectives.fragmentation == 0


def test_a_sliver_that_is_there_is_filled():
    old = [standing("old", {17: 1}, cpu=3.5)]
    assert nodes_of(solve(cluster(30), service("a", cpu=0.5), allocations=old), "a") == (17,)


def test_balance_evens_out_what_placing_the_largest_first_does_not():
    services = service("a", count=2, cpu=3), service("b", count=3, cpu=2)
    solution = solve(cluster(2, cpu=8), *services, objectives=Objectives(balance=1))
    assert (solution.objectives.balance, solution.proved) == (0, True)


@pytest.mark.parametrize(("balance", "nodes_used"), [(10, 4), (0.1, 1)])
def test_the_weights_decide_between_balance_and_nodes(balance, nodes_used):
    objectives = Objectives(balance=balance, nodes=1)
    assert solve(cluster(4), service("a", count=4), objectives=objectives).nodes_used == nodes_used


class TestSkew:
    def test_replicas_spread_over_racks_of_unequal_size(self):
        sets = {"big": [f"n{n}" for n in range(1, 19)], "s1": ["n19"], "s2": ["n20"]}
        even = service("a", rule("a", scope="rack", max_skew=1), count=11)
        solution = solve(cluster(20, groups={"rack": sets}), even)
        assert sorted(Counter(max(n, 17) for n in nodes_of(solution, "a")).values()) == [3, 4, 4]

    def test_many_replicas_spread_exactly(self):
        even = service("a", rule("a", scope="rack", max_skew=0), count=900)
        assert set(
            Counter(n // 20 for n in nodes_of(solve(racks(9, 20, cpu=8), even), "a")).values()
        ) == {100}

    def test_a_set_with_no_room_is_still_the_emptiest(self):
        nodes = cluster([node("n1", 8), node("n2", 8), node("n3", 0.5)])
        assert solve(nodes, service("a", rule("a", max_skew=1), count=3)).unplaced
        soft = solve(nodes, service("a", rule("a", max_skew=1, weight=1), count=3))
        assert (shares(soft, "a"), soft.violations) == ([2, 1], 2)

    def test_it_may_be_one_option_of_several(self):
        nodes = cluster([node("n1", 1), node("n2", 1), node("n3", 8, tagged="ssd")])
        either = any_of([term("a", max_skew=1)], [term("ssd", min=1)])
        assert nodes_of(solve(nodes, service("a", either, count=9)), "a").count(2) >= 7

    def test_newcomers_keep_the_skew_of_what_stands_by_filling_the_emptiest_set(self):
        old = standing("t", {0: 2, 1: 1}, rule("t", max_skew=1), cpu=0)
        nodes = cluster([node("n1", 8), node("n2", 1)])
        assert nodes_of(
            solve(nodes, service("a", count=2, tagged="t"), allocations=[old]), "a"
        ) == (
            0,
            1,
        )
        assert solve(nodes, service("a", count=3, tagged="t"), allocations=[old]).unplaced
