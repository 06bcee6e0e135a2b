import threading
from collections import Counter

import pytest

from builders import cluster, container, node, resources, rule, service, tags
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.errors import InputError
from moorage.placement.baselines.greedy import best_of_heuristics
from moorage.placement.placers import BASELINES, HEURISTICS, PLACERS
from moorage.placement.problem import PlacementProblem
from moorage.placement.solution import solution_of
from moorage.search.budget import DEFAULT_STEPS, Budget

ALL = (*HEURISTICS, *BASELINES)
AWARE = (*HEURISTICS, "j-kube++")
RACKS = {"rack": {"r1": ["n1", "n2"], "r2": ["n3", "n4"]}}


def solve(placer, nodes, *services, steps=DEFAULT_STEPS, stop=None, **options):
    ledger = nodes if isinstance(nodes, Ledger) else Ledger(nodes)
    return PLACERS[placer](PlacementProblem(ledger, services, **options), Budget(steps=steps), stop)


def spread(solution, name):
    return sorted(Counter(solution.placement[name]["main"]).values(), reverse=True)


@pytest.mark.parametrize("placer", ALL)
def test_a_service_that_gets_stuck_leaves_its_room_to_the_next(placer):
    solution = solve(placer, cluster(2), service("a", count=3, cpu=3), service("b", count=2, cpu=4))
    assert solution.placement == {"b": {"main": (0, 1)}}
    assert solution.unplaced == {"a": "no node had room for replica 3 of main when its turn came"}


@pytest.mark.parametrize("placer", ALL)
def test_a_higher_priority_goes_first(placer):
    low, high = service("low", cpu=4), service("high", cpu=4, priority=1)
    assert solve(placer, cluster(1), low, high).placement.keys() == {"high"}


@pytest.mark.parametrize("placer", ALL)
def test_what_runs_stays_and_a_closed_node_takes_nothing(placer):
    web = service("web", count=3, cpu=2, running_on=["n1"])
    solution = solve(placer, cluster(2), web, closed=frozenset([0]))
    assert solution.placement["web"]["main"] == (0, 1, 1)


@pytest.mark.parametrize("options", [{"max_moves": 2}, {"max_moves": None}, {"shrink": True}])
def test_moves_are_refused(options):
    with pytest.raises(InputError, match="serial never moves a container"):
        solve("serial", cluster(2), service("web", running_on=["n1"]), **options)


@pytest.mark.parametrize("placer", ALL)
def test_only_whole_services_remain_when_it_must_stop(placer):
    services = service("a", count=2), service("b", count=2)
    assert solve(placer, cluster(2), *services, steps=3).placement.keys() == {"a"}
    (stop := threading.Event()).set()
    assert "had to stop" in solve(placer, cluster(2), *services, stop=stop).unplaced["a"]


def test_a_resource_that_no_node_has_leaves_the_service_out():
    assert solve("yarn", cluster(2), service("train", gpu=1)).unplaced.keys() == {"train"}


@pytest.mark.parametrize("placer", AWARE)
@pytest.mark.parametrize("bounds", [{"max": 1}, {"max_skew": 1}, {"max": 0, "weight": 1}])
def test_replicas_spread_though_one_node_is_far_larger(placer, bounds):
    nodes = cluster([node("n1", 64), node("n2"), node("n3")])
    solution = solve(placer, nodes, service("web", rule("web", **bounds), count=6))
    assert spread(solution, "web") == [2, 2, 2]


def test_j_kube_knows_anti_affinity_but_no_cardinality():
    nodes = cluster([node("n1", 64), node("n2"), node("n3")])
    apart = solve("j-kube", nodes, service("web", rule("web", max=0), count=3))
    assert spread(apart, "web") == [1, 1, 1]
    pairs = solve("j-kube", nodes, service("web", rule("web", max=1), count=6))
    assert pairs.faults == ("web/main on n1 breaks its constraint: at most 1 of web on its node",)


def test_yarn_says_what_it_broke():
    solution = solve("yarn", cluster(1), service("web", rule("web", max=0), count=2))
    assert solution.faults == ("web/main on n1 breaks its constraint: none of web on its node",)
    assert not solution.proved


@pytest.mark.parametrize("placer", [*AWARE, "j-kube"])
def test_a_container_waits_for_the_one_that_it_must_be_beside(placer):
    parts = [container("region", 4), container("master")]
    near = rule("db/master", subject="db/region", min=1, scope="rack")
    layout = solve(placer, cluster(4, groups=RACKS), service("db", near, containers=parts))
    assert len({n // 2 for nodes in layout.placement["db"].values() for n in nodes}) == 1


@pytest.mark.parametrize("placer", [*AWARE, "j-kube"])
def test_two_that_need_each_other_are_both_placed(placer):
    x, y = service("x", rule("y", min=1)), service("y", rule("x", min=1))
    placement = solve(placer, cluster(3), x, y).placement
    assert placement["x"] == placement["y"]


@pytest.mark.parametrize("placer", [*AWARE, "j-kube"])
def test_what_runs_keeps_a_newcomer_off_its_node(placer):
    ledger = Ledger(cluster([node("n1", 64), node("n2")]))
    ledger.add(Allocation("old", resources(1), {0: 1}, tags("old"), (rule("t", max=0),)))
    assert solve(placer, ledger, service("new", tagged="t")).placement["new"]["main"] == (1,)


@pytest.mark.parametrize(
    ("placer", "placed"), [("serial", 1), ("tag-popularity", 2), ("node-candidates", 2)]
)
def test_the_orders_let_a_choosy_container_go_first(placer, placed):
    nodes = cluster([node("n1", 5, tagged="ssd"), node("n2", 4)])
    easy, choosy = service("easy", cpu=4), service("choosy", rule("ssd", min=1), cpu=4)
    assert len(solve(placer, nodes, easy, choosy).placement) == placed


def test_node_candidates_counts_again_as_nodes_fill():
    nodes = [node("n1", 5, tagged=["a", "b"]), node("n2", 5, tagged=["b", "c"])]
    nodes = cluster([*nodes, node("n3", 4, tagged="c")])
    services = [service(f"on-{tag}", rule(tag, min=1), cpu=4) for tag in "cba"]
    assert not solve("node-candidates", nodes, *services).unplaced
    assert solve("tag-popularity", nodes, *services).unplaced


def test_a_second_opinion_replaces_only_a_worse_answer():
    problem = PlacementProblem(
        Ledger(cluster(2)), (service("web", rule("web", max=0, weight=1), count=2),)
    )
    together, apart = (solution_of(problem, {"web": {"main": n}}, {}, 1) for n in [(0, 0), (0, 1)])
    budget = Budget(steps=DEFAULT_STEPS)
    assert best_of_heuristics(HEURISTICS, problem, together, budget, None) == apart
    assert best_of_heuristics(HEURISTICS, problem, apart, budget, None) is apart
