import pytest

from builders import any_of, cluster, node, resources, rule, service, tags, term
from moorage.cluster.ledger import Allocation, Ledger
from moorage.placement.checker import Verdict, check
from moorage.placement.problem import PlacementProblem


def standing(name, shares, *rules, cpu=1):
    return Allocation(name, resources(cpu), shares, tags(name), rules)


def verdict(nodes, *services, allocations=(), operator=(), **where):
    ledger = Ledger(nodes)
    for allocation in allocations:
        ledger.add(allocation)
    placement = {name: {"main": tuple(on)} for name, on in where.items()}
    return check(PlacementProblem(ledger, services, operator), placement)


def test_any_subset_of_the_services_may_be_placed():
    assert verdict(cluster(), service("a"), service("b"), a=[0]) == Verdict((), 0)


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ({"a": [0]}, "a/main has 1 of its 2 replicas placed"),
        ({"a": [0, -1]}, "a/main is on a node that does not exist"),
        ({"b": [0]}, "b is not a service that waits to be placed"),
        ({"a": [0, 0]}, "n1 is asked for 6 cores and has 4 cores free"),
    ],
)
def test_a_service_stands_whole_on_real_nodes_with_room(where, fault):
    assert verdict(cluster(), service("a", count=2, cpu=3), **where).faults == (fault,)


def test_a_resource_that_no_node_has_is_a_fault():
    assert "no node has" in verdict(cluster(), service("a", gpu=1), a=[0]).faults[0]


def test_an_overfilled_node_still_gives_what_it_has_free():
    full = [standing("job", {0: 1}, cpu=9)]
    assert not verdict(cluster(), service("a", cpu=0, memory=1), allocations=full, a=[0]).faults
    assert verdict(cluster(), service("a"), allocations=full, a=[0]).faults


def test_a_container_does_not_count_itself():
    pairs = service("a", rule("a", max=1), count=3)
    assert not verdict(cluster(), pairs, a=[0, 0, 1]).faults
    assert verdict(cluster(), pairs, a=[0, 0, 0]).faults == (
        "a/main on n1 breaks its constraint: at most 1 of a on its node",
    )


def test_one_option_is_enough_and_a_node_holds_its_own_tags():
    nodes = cluster([node("n1", tagged="ssd"), node("n2"), node("n3")])
    picky = service("a", any_of([term("ssd", min=1)], [term("job", max=0)]))
    jobs = [standing("job", {0: 1, 1: 1})]
    legal = [not verdict(nodes, picky, allocations=jobs, a=[n]).faults for n in range(3)]
    assert legal == [True, False, True]


def test_the_fullest_set_decides_and_a_node_in_no_set_fails():
    nodes = cluster(4, groups={"zone": {"x": ["n1", "n2"], "y": ["n2", "n3"]}})
    shy, jobs = service("a", rule("job", scope="zone", max=0)), [standing("job", {0: 1})]
    legal = [not verdict(nodes, shy, allocations=jobs, a=[n]).faults for n in range(4)]
    assert legal == [False, False, True, False]


def test_what_stands_binds_a_newcomer_only_where_it_would_make_things_worse():
    db = standing("db", {0: 1}, rule("t", max=0), rule("gone", min=1), rule("u", min=2))
    assert verdict(cluster(), service("t"), allocations=[db], t=[0]).faults
    assert not verdict(cluster(), service("t"), allocations=[db], t=[1]).faults
    assert not verdict(cluster(), service("u"), allocations=[db], u=[0]).faults
    intruded = [db, standing("t", {0: 1})]
    assert verdict(cluster(), service("t"), allocations=intruded, t=[0]).faults
    assert not verdict(cluster(), service("t"), allocations=intruded, t=[1]).faults


def test_soft_constraints_count_once_for_each_container_that_breaks_them():
    db = standing("db", {0: 3}, rule("a", max=0, weight=5))
    apart = (rule("a", subject="a", max=0, weight=1),)
    found = verdict(
        cluster(cpu=8), service("a", count=3), allocations=[db], operator=apart, a=[0, 0, 1]
    )
    assert found == Verdict((), 2 + 3)
