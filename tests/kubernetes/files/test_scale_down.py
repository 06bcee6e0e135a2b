"""What `--shrink` and `--drain` must leave as it is."""

from collections import Counter

import pytest

from kube import HOST, PREFERRED, node, nodes_of, pod, spread, term

ZONES = [node(f"{zone}{n}", 8, zone=zone) for zone in "abc" for n in (1, 2)]
HARD = {"topologySpreadConstraints": [spread(app="web")]}
SOFT = {"topologySpreadConstraints": [spread(app="web") | {"whenUnsatisfiable": "ScheduleAnyway"}]}
APART = {"weight": 1, "podAffinityTerm": term(HOST, app="web")}
SHY = {"affinity": {"podAntiAffinity": {PREFERRED: [APART]}}}


def web(*nodes, **spec):
    options = {"labels": {"app": "web"}, "owner": "ReplicaSet/web", **spec}
    return [pod(f"web-{n}", on=on, **options) for n, on in enumerate(nodes)]


def by_zone(result):
    return Counter(name[0] for name in nodes_of(result, "default/web"))


@pytest.mark.parametrize("placer", ["search", "ilp"])
@pytest.mark.parametrize("spec", [{}, SOFT, HARD])
def test_a_spread_over_zones_is_kept(plan, spec, placer):
    pods = web("a1", "a2", "b1", "b2", "c1", "c2", **spec)
    result = plan(*ZONES, *pods, shrink=True, placer=placer)
    assert (by_zone(result), len(result.removable)) == ({"a": 2, "b": 2, "c": 2}, 3)


def test_no_zone_is_given_up_even_if_none_would_get_fuller(plan):
    result = plan(*ZONES, *web("a1", "a2", "b1", "c1", **SOFT), shrink=True)
    assert (by_zone(result).keys(), result.violations) == ({"a", "b", "c"}, 0)


@pytest.mark.parametrize(("spec", "used"), [({}, 2), (SHY, 6)])
def test_only_the_default_spread_over_hosts_is_narrowed(plan, spec, used):
    names = [f"n{n}" for n in range(6)]
    assert plan(*(node(n, 8) for n in names), *web(*names, **spec), shrink=True).nodes_used == used


def test_a_pair_that_ends_on_one_node_is_named(plan):
    result = plan(node("n1"), node("n2"), *web("n1", "n2"), shrink=True)
    assert result.notes == (
        "All replicas of default/web end on one node, and would fail together.",
    )


def test_a_drain_may_narrow_a_soft_spread_and_shrinking_then_keeps_the_rest(plan):
    pods = web("a1", "a2", "b1", "b2", "c1", "c2", **SOFT)
    result = plan(*ZONES, *pods, shrink=True, drain="c")
    assert (result.drained, by_zone(result)) == (("c1", "c2"), {"a": 3, "b": 3})


@pytest.mark.parametrize("placer", ["search", "ilp"])
def test_a_node_that_must_be_kept_is_filled_and_never_offered(plan, placer):
    kept = [node(n, 2) for n in ("k1", "k2")]
    for each in kept:
        each["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    result = plan(*kept, node("n1", 8), *web("n1"), shrink=True, placer=placer)
    assert result.removable == ("n1",)
    assert result.notes[0].startswith("k1 is kept, as it is annotated")


@pytest.mark.parametrize(
    "spec",
    [{"cpu": 9}, {"schedulingGates": [{"name": "quota"}]}, {"nodeSelector": {"disk": "ssd"}}],
)
def test_a_pod_that_no_node_would_help_does_not_stop_shrinking(plan, spec):
    cluster = *ZONES, *web("a1", "a2"), pod("late", **spec)
    result = plan(*cluster, shrink=True)
    assert (len(result.removable), list(result.unplaced)) == (5, ["default/late"])
    assert any("default/late" in note for note in result.notes)
    assert plan(*cluster).removable == ()


@pytest.mark.parametrize("placer", ["search", "ilp"])
@pytest.mark.parametrize("spec", [{"cpu": 14}, {"cpu": 7, "nodeSelector": {HOST: "big"}}])
def test_a_node_that_a_pending_pod_could_use_is_kept_and_gets_no_fuller(plan, spec, placer):
    nodes = node("big", 16), node("s1", 4), node("s2", 4), node("s3", 4)
    pods = pod("long", on="big", cpu=10), pod("x", on="s1"), pod("y", on="s2")
    result = plan(*nodes, *pods, pod("late", **spec), shrink=True, placer=placer)
    assert len(result.removable) == 2
    assert [move.target[0] for move in result.moves] == ["s"]
    assert result.notes[0].endswith("could use (big) are kept, and get no fuller.")
    assert result.reasons["default/late"].remedies


def test_an_empty_node_is_kept_for_a_gang_that_needs_more_like_it(plan):
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "train"}, "cpu": 14}
    nodes = node("big", 16), node("s1", 4), node("s2", 4)
    pods = pod("x", on="s1"), pod("y", on="s2"), pod("t0", **gang), pod("t1", **gang)
    assert plan(*nodes, *pods, shrink=True).removable in (("s1",), ("s2",))


@pytest.mark.parametrize("spec", [{"cpu": 8}, {"resourceClaims": [{"name": "gpu"}]}])
def test_nothing_is_given_back_or_moved_for_it_if_a_pod_may_need_any_node(plan, spec):
    fixed = {"volumes": [{"name": "logs", "hostPath": {"path": "/logs"}}]}
    nodes = node("n1", 8), node("n2", 8)
    pods = pod("x", on="n1", **fixed), pod("y", on="n2", **fixed), *web("n1", "n2")
    result = plan(*nodes, *pods, pod("late", **spec), shrink=True)
    assert (result.removable, result.moves, result.proved) == ((), (), False)
    assert result.notes == ("No node is given back, as waiting work (default/late) may need any.",)


def test_a_hard_spread_that_is_broken_is_reported_and_mended(plan):
    cluster = ZONES[0], ZONES[2], *web("a1", "a1", "a1", "a1", **HARD)
    assert "topologySpread" in (today := plan(*cluster)).faults[0]
    assert today.removable == ()
    mended = plan(*cluster, max_moves=2)
    assert (by_zone(mended), mended.faults, mended.removable) == ({"a": 2, "b": 2}, (), ())


@pytest.mark.parametrize("placer", ["search", "ilp"])
@pytest.mark.parametrize("max_moves", [None, 1])
def test_a_drain_reports_a_broken_spread_and_spends_no_move_on_it(plan, placer, max_moves):
    cluster = *ZONES[:4], *web("a1", "a1", "a1", "a1", **HARD), pod("x", on="b2")
    result = plan(*cluster, drain="b2", max_moves=max_moves, placer=placer)
    assert (result.drained, [move.container for move in result.moves]) == (("b2",), ["default/x"])
    assert "topologySpread" in result.faults[0]


def test_a_drain_that_a_spread_blocks_names_it_and_moves_nothing(plan):
    others = pod("x", on="a1"), pod("y", on="a2")
    result = plan(*ZONES, *web("a1", "b1", "c1", **HARD), *others, drain="a")
    assert (list(result.undrained), result.drained, result.moves) == (["a1"], (), ())
    assert result.removable == ()
    assert 'would break its constraint "topologySpread of app=web' in result.undrained["a1"]
    assert result.notes[0].endswith("A drain of just 1 other node (a2) would work.")


@pytest.mark.parametrize(("identity", "removable"), [({"uid": "1"}, 5), ({}, 0)])
def test_only_an_operators_object_that_is_yet_to_be_made_stops_shrinking(plan, identity, removable):
    kafka = {"apiVersion": "kafka.strimzi.io/v1", "kind": "Kafka", "spec": {"replicas": 3}}
    kafka["metadata"] = {"name": "bus", **identity}
    result = plan(*ZONES, *web("a1", "a2"), kafka, shrink=True)
    assert (len(result.removable), bool(result.uncounted)) == (removable, not removable)
