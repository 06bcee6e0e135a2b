import json
import threading
from dataclasses import replace

import pytest

from builders import cluster, node, resources, rule, service
from moorage import plan
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.explanation import AddNodes, AllowMoves, LeaveOut, Proved, Rule, SearchAgain
from moorage.model.workload import Workload
from moorage.placement.explain.explain import explain
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget

STEPS = Budget(steps=DEFAULT_STEPS)


def problem(nodes, *services, allocations=(), **options):
    ledger = Ledger(nodes)
    for allocation in allocations:
        ledger.add(allocation)
    return PlacementProblem(ledger, services, **options)


def why(*arguments, **options):
    asked = problem(*arguments, **options)
    (explanation,) = explain(asked, place(asked, STEPS), STEPS).values()
    return explanation


def changes(explanation):
    return [remedy.change for remedy in explanation.remedies]


def test_a_bound_that_is_too_tight_is_named_with_the_least_that_works():
    web = service("web", rule("web", max=0), rule("ssd", max=0), count=7)
    assert str(why(cluster(3), web)) == (
        'needs room for 7 containers, and its constraint "none of web on its node" leaves room for '
        "3, on 3 nodes (n1, n2, n3). Proved impossible, whatever else is placed or moved. "
        'It fits with `max: 2` in web\'s "none of web on its node"; '
        "or with 4 more nodes like n1; or with `count: 3` for main."
    )


def test_a_conflict_holds_other_services_constraints_and_the_operators():
    shy, hot = rule("hot", max=0), rule("hot", subject="hot", max=0)
    db = service("db", shy, rule("db", max=3), running_on=["n1"])
    explanation = why(cluster(2), db, service("web", count=2, tagged="hot"), constraints=(hot,))
    assert set(explanation.conflict) == {Rule("db", shy), Rule(None, hot)}
    assert LeaveOut("db", ("n1",)) in changes(explanation)


def test_a_new_node_joins_the_sets_of_the_one_that_it_is_like():
    racks = {"rack": {"r1": ["n1"], "r2": ["n2"]}}
    nodes = cluster([node("n1", 8), node("n2", 2, tagged="ssd")], groups=racks)
    explanation = why(nodes, service("db", rule("ssd", scope="rack", min=1), count=2, cpu=2))
    assert AddNodes("n2", 1) in changes(explanation)
    assert "with `cpu: 1` for main" in str(explanation)


def test_what_fits_alone_is_impossible_only_beside_the_others():
    explanation = why(cluster(2), service("a", count=2, cpu=3, priority=1), service("b", cpu=3))
    assert explanation.proved is Proved.BESIDE_PLACED
    assert "needs 3 cores, and they leave 2 cores" in str(explanation)


def test_freeing_all_that_may_be_freed_is_not_enough():
    fixed = Allocation("other", resources(0, gpu=6), dict.fromkeys(range(4), 1))
    small = service("small", count=2, gpu=1, running_on=["n1", "n2"])
    nodes, big = cluster(4, gpu=8), service("big", gpu=8)
    explanation = why(nodes, small, big, allocations=[fixed], max_moves=None)
    assert explanation.proved is Proved.BESIDE_RUNNING
    assert explanation.reason == (
        "needs 8 gpu on one node; freeing all that may be freed leaves 2 gpu on each of 4 nodes "
        "(n1, n2, n3, n4)"
    )


def test_the_fewest_moves_that_make_room():
    small = service("small", count=5, running_on=["n1", "n1", "n2", "n2", "n2"])
    explanation = why(cluster([node("n1", 4), node("n2", 5)]), small, service("big", cpu=4))
    assert explanation.proved is Proved.BESIDE_RUNNING
    assert changes(explanation)[0] == AllowMoves(2)


def test_closed_nodes_are_part_of_the_conflict():
    web = service("web", rule("web", max=0), count=2)
    assert "1 closed node (n2)" in str(why(cluster(2), web, closed=frozenset([1])))


def test_a_spread_is_held_back_by_its_smallest_set():
    nodes = cluster([node("n1", 1), node("n2", 8)])
    explanation = why(nodes, service("web", rule("web", max_skew=1), count=5))
    assert explanation.proved is Proved.ALWAYS
    assert "`max_skew: 3`" in str(explanation)


def test_what_the_search_only_missed_is_said_to_fit():
    asked = problem(cluster(), service("web", count=3))
    explanation = explain(asked, place(asked, Budget(steps=0)), STEPS)["web"]
    assert (explanation.proved, changes(explanation)) == (None, [SearchAgain()])


def test_without_a_budget_the_placers_reason_stands():
    asked, stop = problem(cluster(), service("web", cpu=9)), threading.Event()
    solution = place(asked, STEPS)
    stop.set()
    for arguments in ([Budget(steps=0)], [Budget(seconds=0)], [STEPS, stop]):
        assert str(explain(asked, solution, *arguments)["web"]) == solution.unplaced["web"]


def test_among_hundreds_left_out_all_get_a_proof_and_the_most_important_a_remedy():
    many = [service(f"s{index}", cpu=5, priority=index) for index in range(300)]
    asked = problem(cluster(), *many)
    solution = place(asked, STEPS)
    explanations = explain(asked, solution, Budget(steps=300_000))
    assert all(explanation.proved for explanation in explanations.values())
    assert explanations["s299"].remedies
    assert not explanations["s0"].remedies
    assert explanations == explain(asked, solution, Budget(steps=300_000))
    assert json.loads(json.dumps(explanations["s299"].to_dict()))["remedies"][0]["amount"] == 4


def test_the_integer_program_proves_what_counting_cannot():
    pairs = rule("web", min=1, max=1)
    asked = problem(cluster(3), service("web", pairs, rule("ssd", max=0), count=3))
    solution = place(asked, STEPS)
    assert explain(asked, solution, STEPS)["web"].proved is None
    explanation = explain(asked, solution, Budget(steps=DEFAULT_STEPS, prove=True))["web"]
    assert (explanation.proved, explanation.conflict) == (Proved.ALWAYS, (Rule("web", pairs),))


def test_in_a_large_problem_a_new_node_goes_where_the_service_is_drawn():
    racks = {"rack": {f"r{n}": [f"n{n}"] for n in range(1, 21)}}
    full = service("full", count=76, priority=1)
    db = Allocation("db", resources(4), {17: 1}, frozenset(["db"]))
    web = service("web", rule("db", scope="rack", min=1))
    assert AddNodes("n18", 1) in changes(
        why(cluster(20, groups=racks), full, web, allocations=[db])
    )


@pytest.mark.parametrize("placer", ["search", "serial"])
def test_each_service_that_is_left_out_has_a_reason_code(placer):
    services = (
        service("large", cpu=1000),
        service("apart", rule("apart", max=0), count=3),
        replace(service("late"), after=("large",)),
    )
    workload = Workload(cluster=cluster(2), services=services)
    reasons = plan(workload, placer=placer, steps=100_000).to_dict()["reasons"]
    codes = {name: reason["reason_code"] for name, reason in reasons.items()}
    assert codes == {"large": "resources", "apart": "constraint", "late": "dependency"}
