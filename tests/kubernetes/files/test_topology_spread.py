"""The default spread of a controller's replicas, and the spreads of pods that run."""

from collections import Counter

import pytest

from kube import PREFERRED, ZONE, at, controller, node, nodes_of, pod, replica, spread
from moorage.search.budget import Meter

HOSTS = [zone + number for zone in "abc" for number in "12"]
CLUSTER = [
    *(node(host, 8, zone=host[0]) for host in HOSTS),
    *(pod(f"old-{host}", 4, on=host) for host in HOSTS[1:]),
]


def zones_of(nodes):
    return sorted(Counter(host[0] for host in nodes).values())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
@pytest.mark.parametrize(
    ("replicas", "cpu", "hosts", "zones"),
    [(3, "250m", 3, [1, 1, 1]), (6, 0, 6, [2, 2, 2]), (4, 1, 4, [1, 1, 2]), (7, 0, 6, [2, 2, 3])],
)
def test_replicas_are_spread_over_hosts_and_zones(plan, kind, replicas, cpu, hosts, zones, seed):
    result = plan(*CLUSTER, controller(kind, "web", replicas, cpu), seed=seed)
    nodes = nodes_of(result, "default/web")
    assert (len(set(nodes)), zones_of(nodes)) == (hosts, zones)


@pytest.mark.parametrize("placer", ["search", "ilp"])
def test_a_waiting_replica_keeps_away_from_those_that_run(plan, placer):
    pods = replica("web-x", "a1"), replica("web-y", "b1"), replica("web-z", None)
    assert zones_of(nodes_of(plan(*CLUSTER, *pods, placer=placer), "default/web-z")) == [1]
    assert nodes_of(plan(*CLUSTER, *pods, placer=placer), "default/web-z")[0][0] == "c"


def test_the_default_spread_leaves_no_pod_out_and_is_no_violation(plan):
    cluster = node("a1", 4, zone="a"), node("b1", 4, zone="b")
    result = plan(*cluster, controller("Deployment", "web", 4), pod("big", 4))
    assert (result.ok, result.violations, result.faults) == (True, 0, ())
    assert len(set(nodes_of(result, "default/web"))) == 1


def test_a_default_spread_that_cannot_be_even_does_not_use_up_the_search(plan, monkeypatch):
    spent, spend = [], Meter.spend
    monkeypatch.setattr(Meter, "spend", lambda meter, n: (spent.append(n), spend(meter, n)))
    nodes = (node(f"n{n}", 4 + 12 * (n % 2), zone=f"z{n % 3}") for n in range(20))
    assert plan(*nodes, *(replica(f"web-{n}", None) for n in range(200)), steps=5_000).ok
    assert 200 <= sum(spent) < 2_000


@pytest.mark.parametrize("weight", [1, 100])
def test_a_written_preference_comes_before_the_default_spread(plan, weight):
    preference = {"weight": weight, "preference": at(ZONE, "a")["nodeSelectorTerms"][0]}
    affinity = {"nodeAffinity": {PREFERRED: [preference]}}
    result = plan(*CLUSTER, controller("Deployment", "web", 10, 0, affinity=affinity))
    assert Counter(nodes_of(result, "default/web")) == {"a1": 5, "a2": 5}


def test_only_replicas_without_a_spread_of_their_own_get_the_default(plan):
    own = controller("Deployment", "own", 3, topologySpreadConstraints=[spread(app="own")])
    others = controller("Job", "job", 3), controller("Deployment", "one", 1)
    result = plan(*CLUSTER, own, *others, controller("Deployment", "web", 3))
    spread_unasked = {s.name for s in result.services if any(c.implied for c in s.constraints)}
    assert spread_unasked == {"default/web"}


def test_a_hard_spread_that_is_skewed_is_reported_and_mended(plan):
    rule = {"topologySpreadConstraints": [spread(app="web")]}
    cluster = node("a1", zone="a"), node("b1", zone="b")
    cluster += tuple(replica(f"web-{n}", "a1", **rule) for n in range(4))
    assert "topologySpread of app=web" in plan(*cluster).faults[0]
    mended = plan(*cluster, max_moves=2)
    assert (mended.faults, nodes_of(mended, "default/web")) == ((), ["a1", "a1", "b1", "b1"])


def test_a_running_pods_spread_does_not_bind_a_newcomer_that_lacks_it(plan):
    running = replica("web-x", "a1", topologySpreadConstraints=[spread(app="web")])
    newcomer = pod("new", labels={"app": "web"}, nodeSelector={ZONE: "a"})
    assert plan(node("a1", zone="a"), node("b1", zone="b"), running, newcomer).ok


@pytest.mark.parametrize(
    "rules", [[], [spread(app="web") | {"whenUnsatisfiable": "ScheduleAnyway"}]]
)
def test_shrinking_keeps_replicas_in_their_zones(plan, rules):
    nodes = (node(host, zone=host[0]) for host in HOSTS)
    pods = (replica(f"web-{host}", host, topologySpreadConstraints=rules) for host in HOSTS)
    result = plan(*nodes, *pods, shrink=True)
    assert (zones_of(nodes_of(result, "default/web")), result.nodes_used) == ([2, 2, 2], 3)
