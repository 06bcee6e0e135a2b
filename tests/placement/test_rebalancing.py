from collections import Counter
from dataclasses import replace

import pytest
from placement.reference_moves import carry_out
from placement.test_placer import nodes_of, problem, racks, standing

from builders import cluster, container, node, rule, service
from moorage.model.policy import Objectives
from moorage.placement.checker import check
from moorage.placement.local_search.placer import place
from moorage.placement.problem import Move
from moorage.placement.solution import solution_of
from moorage.search.budget import DEFAULT_STEPS, Budget


def running(name, nodes, *rules, **options):
    on = [f"n{number}" for number in nodes]
    return service(name, *rules, **{"count": len(on), "running_on": on, **options})


def rebalance(*arguments, max_moves=None, closed=(), shrink=False, **options):
    asked = problem(*arguments, **options)
    asked = replace(asked, max_moves=max_moves, closed=frozenset(closed), shrink=shrink)
    solution = place(asked, Budget(steps=DEFAULT_STEPS))
    carry_out(asked, solution)
    return solution


class TestMakingRoom:
    def gpus(self, max_moves):
        return rebalance(
            cluster(3, cpu=64, gpu=8),
            running("four", [1, 2, 3], gpu=4),
            running("two", [1, 2, 3], gpu=2),
            running("one", [1, 3], gpu=1),
            service("new", gpu=4),
            max_moves=max_moves,
        )

    @pytest.mark.parametrize("max_moves", [2, 3, None])
    def test_scattered_gpus_are_gathered_with_the_fewest_moves(self, max_moves):
        solution = self.gpus(max_moves)
        assert (solution.unplaced, len(solution.moves)) == ({}, 2)

    @pytest.mark.parametrize("max_moves", [0, 1])
    def test_nothing_moves_if_too_few_moves_are_allowed(self, max_moves):
        solution = self.gpus(max_moves)
        assert (list(solution.unplaced), solution.moves) == (["new"], ())

    def test_nothing_is_evicted_if_that_would_not_free_enough_on_one_node(self):
        fixed = [standing("fixed", dict.fromkeys(range(4), 1), gpu=6)]
        services = running("small", [1, 2, 3, 4], gpu=2), service("big", gpu=8, priority=1)
        solution = rebalance(cluster(4, gpu=8), *services, allocations=fixed)
        assert solution.moves == ()
        assert "leaves 2 gpu on each of 4 nodes" in solution.unplaced["big"]

    def test_a_running_service_is_never_left_out_for_a_higher_priority(self):
        solution = rebalance(
            cluster(1), running("old", [1], cpu=3), service("vip", cpu=3, priority=9)
        )
        assert list(solution.placement) == ["old"]

    @pytest.mark.parametrize("max_moves", [0, None])
    def test_a_service_grows_whole_or_stays_as_it_is(self, max_moves):
        def grown(count):
            web = running("web", [2], rule("web", max=0), count=count)
            return rebalance(cluster(3), web, max_moves=max_moves)

        assert (nodes_of(grown(3), "web"), grown(3).moves) == ((0, 1, 2), ())
        assert nodes_of(grown(4), "web") == (1,)
        assert grown(4).unplaced["web"].startswith("cannot grow: ")

    def test_an_entry_that_is_new_joins_those_that_run(self):
        entries = [container("old", running_on=["n2"]), container("new")]
        web = service("web", rule("web/old", subject="web/new", min=1), containers=entries)
        assert rebalance(cluster(3), web, max_moves=0).placement["web"] == {
            "old": (1,),
            "new": (1,),
        }


class TestMending:
    def test_what_is_wrong_today_is_reported_and_blocks_nothing(self):
        pair = running("a", [1, 1], rule("a", max=0))
        solution = rebalance(cluster(), pair, service("b"), max_moves=0)
        assert solution.faults == ("a/main on n1 breaks its constraint: none of a on its node",)
        assert not solution.unplaced

    def test_a_hard_constraint_is_repaired_whatever_a_move_costs(self):
        pair = running("a", [1, 1], rule("a", max=0))
        solution = rebalance(cluster(), pair, objectives=Objectives(moves=1e6))
        assert (solution.moves, solution.faults) == ((Move("a/main", 0, 1),), ())

    def test_as_much_is_repaired_as_the_moves_allow(self):
        pairs = [running(f"s{n}", [n, n], rule(f"s{n}", max=0)) for n in range(1, 6)]
        solution = rebalance(cluster(5), *pairs, max_moves=3)
        assert (len(solution.moves), len(solution.faults)) == (3, 2)

    def test_an_overfilled_node_is_relieved(self):
        services = running("a", [1, 1], cpu=2), running("b", [1])
        assert rebalance(cluster(), *services, max_moves=0).faults
        solution = rebalance(cluster(), *services)
        assert (len(solution.moves), solution.faults) == (1, ())

    @pytest.mark.parametrize(("weight", "violations"), [(0.5, 0), (5, 2)])
    def test_a_soft_constraint_is_met_if_it_is_worth_the_move(self, weight, violations):
        pair = running("a", [1, 1], rule("a", max=0, weight=1))
        objectives = Objectives(violations=1, moves=weight)
        assert rebalance(cluster(), pair, objectives=objectives).violations == violations

    def test_a_target_does_not_walk_away_from_what_leans_on_it(self):
        app = standing("app", {0: 1}, rule("db", min=1))
        solution = rebalance(cluster(), running("db", [1]), allocations=[app], closed=[0])
        assert (solution.moves, list(solution.undrained)) == ((), [0])


class TestEmptyingNodes:
    def test_a_rack_is_drained_and_nothing_else_moves(self):
        web = running("web", [1, 2, 3], rule("web", max=0), cpu=3.5)
        solution = rebalance(racks(3, 2), web, running("db", [2, 4], cpu=0.5), closed=[0, 1])
        assert Counter(move.source for move in solution.moves) == {0: 1, 1: 2}
        assert {0, 1} <= set(solution.removable)
        assert solution.undrained == {}

    def test_a_node_that_cannot_be_emptied_says_why(self):
        web = running("web", [1, 2], rule("web", max=0))
        assert "room for web/main" in rebalance(cluster(), web, closed=[0]).undrained[0]
        short = rebalance(cluster(), running("web", [1, 1]), closed=[0], max_moves=1)
        assert "more than 1 move" in short.undrained[0]

    @pytest.mark.parametrize(
        ("closed", "placed"), [([0, 2], {"a": {"main": (1, 1)}}), ([0, 1, 2], {})]
    )
    def test_a_closed_node_takes_no_newcomer(self, closed, placed):
        assert (
            rebalance(cluster(3), service("a", count=2, cpu=0), closed=closed).placement == placed
        )

    def test_shrinking_empties_the_nodes_that_take_the_fewest_moves(self):
        web = running("web", [1, 1, 1, 2, 3, 3, 3, 4])
        solution = rebalance(cluster(4), web, shrink=True)
        assert (solution.removable, len(solution.moves), solution.nodes_bound) == ((1, 3), 2, 2)

    def test_shrinking_goes_as_far_as_the_moves_allow(self):
        web = running("web", range(1, 9))
        assert len(rebalance(cluster(8), web, shrink=True, max_moves=3).removable) == 3

    def test_an_empty_node_whose_tag_is_leaned_on_cannot_be_given_back(self):
        nodes = cluster([node("n1"), node("n2", tagged="nas"), node("n3")])
        web = running("web", [1], rule("nas", scope="rack", min=1))
        assert rebalance(nodes, web, max_moves=0).removable == (2,)


class TestOrder:
    def swap(self, spare, max_moves=None):
        """Each is on the node that the other needs, and both nodes are full."""
        nodes = [node("n1", tagged="x"), node("n2", tagged="y"), node("n3", cpu=spare)]
        a, b = (
            running("a", [1], rule("y", min=1), cpu=4),
            running("b", [2], rule("x", min=1), cpu=4),
        )
        return rebalance(cluster(nodes), a, b, max_moves=max_moves)

    def test_a_swap_between_full_nodes_goes_through_a_spare_one(self):
        services = running("a", [1], cpu=4), running("b", [2], cpu=4)
        asked = replace(problem(cluster(3), *services), max_moves=None)
        solution = solution_of(asked, {"a": {"main": (1,)}, "b": {"main": (0,)}}, {}, 2)
        assert [move.target for move in solution.moves] == [2, 0, 1]

    @pytest.mark.parametrize(("spare", "max_moves"), [(3, None), (4, 2), (4, None)])
    def test_a_swap_that_cannot_be_carried_out_is_not_proposed(self, spare, max_moves):
        solution = self.swap(spare, max_moves)
        assert (solution.moves, len(solution.faults)) == ((), 2)

    def test_a_chain_begins_at_its_free_end(self):
        services = [running(f"s{n}", [n], cpu=4) for n in (1, 2, 3)]
        asked = replace(problem(cluster(4), *services), max_moves=None)
        shifted = {f"s{n}": {"main": (n,)} for n in (1, 2, 3)}
        assert [move.source for move in solution_of(asked, shifted, {}, 3).moves] == [2, 1, 0]


@pytest.mark.parametrize(
    ("placement", "fault"),
    [
        ({}, "a runs today and is left out"),
        ({"a": {"main": (1, 1)}}, "it takes 2 moves, of 1 allowed"),
        ({"a": {"main": (0, 2)}}, "a/main goes to n3, which is closed"),
    ],
)
def test_the_checker_guards_what_runs(placement, fault):
    asked = replace(problem(cluster(3), running("a", [1, 1])), max_moves=1, closed=frozenset([2]))
    assert check(asked, placement).faults == (fault,)
