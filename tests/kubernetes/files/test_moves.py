"""How few nodes would do, and can these be drained?"""

import pytest

from kube import ZONE, apart, at, claim, mounting, node, pod, spread, thing, volume
from moorage.report.plan_summary import of_plan

ZONES = [node(f"{zone}{n}", zone=zone) for zone in "ab" for n in (1, 2)]
WEB = {"app": "web"}


def budget(**fields):
    spec = {"selector": {"matchLabels": WEB}, **fields.pop("spec", {})}
    return thing("PodDisruptionBudget", "keep", spec=spec, **fields)


def web(name, on, **spec):
    labels = WEB | {"pod-template-hash": "5d9"}
    return pod(name, on=on, labels=labels, owner="ReplicaSet/web-5d9", **spec)


def moves_of(plan):
    return sorted((move.container, move.source) for move in plan.moves)


@pytest.mark.parametrize("placer", ["search", "ilp"])
@pytest.mark.parametrize("zone", ["a", f"{ZONE}/a", f"{ZONE}=a"])
def test_a_zone_is_drained_pod_by_pod(plan, zone, placer):
    pods = web("web-x", "a1"), web("web-y", "a2"), web("web-z", "b1")
    result = plan(*ZONES, *pods, drain=zone, placer=placer)
    assert result.drained == ("a1", "a2")
    assert moves_of(result) == [("default/web-x", "a1"), ("default/web-y", "a2")]
    assert list(result.placement) == ["default/web"]


def test_a_node_with_only_daemons_and_static_pods_is_empty(plan):
    daemons = [pod(f"log-{n}", on=n, owner="DaemonSet/log") for n in ("a1", "a2", "b1", "b2")]
    static = pod("proxy", on="b2", annotations={"kubernetes.io/config.mirror": "x"})
    pods = (pod(n, on=n, owner=f"ReplicaSet/{n}") for n in ("a1", "a2", "b1"))
    result = plan(*ZONES, *daemons, static, *pods, shrink=True)
    assert (result.nodes_used, result.nodes_bound, len(result.removable)) == (1, 1, 3)
    assert all(name.startswith(("default/a", "default/b")) for name, _ in moves_of(result))
    assert plan(*ZONES, *daemons, static, drain="b").ok


@pytest.mark.parametrize(
    ("spec", "more", "message"),
    [
        ({"volumes": mounting("data")}, [], "its claim default/data is not in the files"),
        ({"volumes": mounting("data")}, [claim("data", volume="v")], "its volume v is not in"),
        ({"volumes": [{"name": "d", "hostPath": {"path": "/d"}}]}, [], "hostPath"),
        ({"resourceClaims": [{"name": "gpu"}]}, [], "spec.resourceClaims"),
        ({}, [budget(status={"disruptionsAllowed": 0})], "budget default/keep allows no eviction"),
        ({}, [budget(spec={"minAvailable": "100%"})], "budget default/keep allows no eviction"),
    ],
)
def test_a_pod_that_cannot_move_says_why_and_keeps_its_node(plan, spec, more, message):
    cluster = *ZONES, web("web-x", "a1", **spec), pod("big", 2, on="b1"), *more
    assert message in plan(*cluster, drain="a1").undrained["a1"]
    assert moves_of(plan(*cluster, shrink=True)) == [("default/big", "b1")]


def test_a_pod_moves_only_within_the_reach_of_its_volume(plan):
    stored = claim("data", volume="v"), volume("v", at(ZONE, "a"))
    cluster = *ZONES, *stored, web("web-x", "a1", volumes=mounting("data"))
    assert [move.target for move in plan(*cluster, drain="a1").moves] == ["a2"]
    assert list(plan(*cluster, drain="a").undrained) == ["a1"]


def test_moves_come_with_what_to_know_first(plan):
    pods = web("web-x", "a1"), web("web-y", "a1"), pod("bare", on="a1")
    result = plan(*ZONES, *pods, budget(status={"disruptionsAllowed": 1}), drain="a1")
    assert len(result.moves) == 3
    assert sorted(note[:13] for note in result.notes) == ["Let each of t", "No controller"]


@pytest.mark.parametrize("placer", ["search", "ilp"])
def test_a_pod_may_stay_where_it_could_not_arrive(plan, placer):
    nodes = node("cordoned", unschedulable=True), node("n1"), node("n2")
    pods = web("web-x", "cordoned"), web("web-y", "n1"), pod("pinned", on="n2")
    assert plan(*nodes, *pods, max_moves=3, placer=placer).moves == ()
    assert "cordoned" in plan(*nodes, *pods, shrink=True, placer=placer).removable


def test_the_answer_on_a_drain_is_not_lost_among_pending_pods(plan):
    pending = (pod(f"p{cpu}", cpu) for cpu in range(5, 15))
    gist = of_plan(plan(node("n1"), web("web-x", "n1"), *pending, drain="n1"))
    assert gist.problems[0].name == "n1"
    assert gist.verdict.endswith(" and 9 more would stay Pending.")


def test_a_hard_spread_keeps_a_zone_from_being_drained(plan):
    rule = {"topologySpreadConstraints": [spread(app="web")]}
    result = plan(*ZONES, web("web-x", "a1", **rule), web("web-y", "b1", **rule), drain="a")
    assert list(result.undrained) == ["a1"]


def test_pods_with_nowhere_to_go_do_not_use_up_the_search(plan):
    nodes = [node(f"n{n}", 32) for n in range(50)]
    stuck = [web(f"web-{n}", f"n{n}", affinity=apart(app="web")) for n in range(40)]
    others = [pod(f"p{n}", on=f"n{40 + n % 10}", owner=f"ReplicaSet/j{n % 7}") for n in range(200)]
    result = plan(*nodes, *stuck, *others, drain="n[0-9],n[40-49]", steps=4_000)
    assert list(result.undrained) == [f"n{n}" for n in range(10)]
    assert "A drain of just 10 other nodes (n40, " in result.notes[0]
