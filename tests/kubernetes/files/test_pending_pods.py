"""Will this fit, and why is that Pending? Where one pod may stand is held to the real scheduler."""

import re

import pytest

from kube import (
    HOST,
    PREFERRED,
    ZONE,
    apart,
    at,
    claim,
    container,
    controller,
    mounting,
    near,
    node,
    nodes_of,
    pod,
    spread,
    storage_class,
    term,
    thing,
    volume,
)

ZONES = [node(f"{zone}{n}", zone=zone) for zone in "ab" for n in (1, 2)]
WEB = {"app": "web"}


def test_pods_that_would_strand_each_other_one_at_a_time_all_fit(plan):
    sizes = enumerate([1, 1, 3, 3])
    result = plan(node("n1"), node("n2"), *(pod(f"shop/p{n}", cpu) for n, cpu in sizes))
    assert result.ok
    assert nodes_of(result, "shop/p0") != nodes_of(result, "shop/p1")


def test_the_higher_priority_gets_the_room(plan):
    result = plan(node("n1"), pod("a", 2), pod("b", 2), pod("vip", 4, priority=10))
    assert list(result.placement) == ["default/vip"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"cpu": 9}, "needs 9 cores on one node"),
        ({"asks": {"ephemeral-storage": "2Gi"}}, "needs 2Gi of ephemeral-storage"),
        ({"asks": {"nvidia.com/gpu": "1"}}, "needs 1 gpu, and no node has any"),
        ({"nodeSelector": {"disk": "ssd"}}, '"nodeSelector disk=ssd" leaves none'),
        ({"nodeSelector": {HOST: "tainted"}}, "no node with the taint team=ml:NoSchedule"),
        ({"nodeSelector": {HOST: "cordoned"}}, "no cordoned node"),
        ({"labels": WEB}, '"podAntiAffinity to app=web by kubernetes.io/hostname" of default/db '),
        ({"affinity": near(app="cache")}, "podAffinity to app=cache"),
        ({"schedulingGates": [{"name": "quota"}]}, "scheduling gate quota"),
        ({"resourceClaims": [{"name": "gpu"}]}, "spec.resourceClaims is a field that moorage does"),
        ({"nodeSelektor": {"a": "b"}}, "spec.nodeSelektor is a field"),
        ({"tolerations": [{"key": "k", "operator": "Gt"}]}, "spec.tolerations[0].operator is Gt"),
        ({"affinity": {"podAffinity": {"new": 1}}}, "spec.affinity.podAffinity.new is a field"),
        ({"annotations": {"moorage/constraints": "[{target: a}]"}}, "has neither min nor max"),
        ({"volumes": mounting("data")}, "its claim default/data is not bound to a volume yet"),
    ],
)
def test_the_reason_is_in_the_words_of_the_manifest(plan, spec, message):
    result = plan(
        node("n1"),
        node("tainted", taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}]),
        node("cordoned", unschedulable=True),
        pod("db", on="n1", affinity=apart(app="web")),
        claim("data", kind="missing"),
        pod("new", **spec),
    )
    assert message in result.unplaced["default/new"]


@pytest.mark.parametrize("options", [{}, {"max_moves": 2}, {"drain": "a"}, {"placer": "ilp"}])
def test_nothing_is_said_of_services_containers_or_entries(plan, options):
    db = [pod(f"db{n}", 3, on=n, labels=WEB, affinity=apart(app="web")) for n in ("a1", "b1", "b2")]
    clash = pod("clash", on="b1", labels=WEB)
    gang = {"scheduling.x-k8s.io/pod-group": "mpi"}
    ranks = pod("rank0", labels=gang), pod("rank1", 5, labels=gang)
    web = [pod(f"web{n}", labels=WEB, topologySpreadConstraints=[spread(app="web")]) for n in "ab"]
    big = controller("Deployment", "big", 3, 2)
    result = plan(*ZONES, *db, clash, *ranks, *web, big, pod("x", 3), pod("y", 3), **options)
    message = " ".join([*result.unplaced.values(), *result.undrained.values(), *result.faults])
    assert "default/rank1 needs 5 cores" in message
    assert not re.findall(r"service|container|/pod\b|for pod|pod-2|`count", message)


def test_replicas_that_wait_for_one_cause_have_one_reason(plan):
    result = plan(node("n1"), *(pod(name, nodeSelector={"disk": "ssd"}) for name in "abc"))
    (reason,) = set(result.unplaced.values())
    assert reason.endswith('All 3 such pods fit without its "nodeSelector disk=ssd".')


def test_a_pending_pod_is_told_of_the_move_that_would_let_it_in(plan):
    cluster = node("n1"), node("n2"), pod("a", 2, on="n1"), pod("b", 2, on="n2"), pod("big", 4)
    assert "fits with 1 move" in plan(*cluster).unplaced["default/big"]
    assert plan(*cluster, max_moves=1).ok


def test_a_request_covers_sidecars_init_containers_and_overhead(plan):
    sidecar = container(1, name="proxy", restartPolicy="Always")
    spec = {"initContainers": [sidecar, container(3, name="setup")], "overhead": {"cpu": "250m"}}
    (service,) = plan(node("n1", 8), pod("p", 2, **spec)).services
    assert service.containers[0].request.cpu == 4250


@pytest.mark.parametrize(("reason", "held"), [("Deferred", 3000), ("Infeasible", 2000)])
def test_a_pod_that_is_being_resized_holds_the_most_that_it_may_get(plan, reason, held):
    status = {"name": "main", "allocatedResources": {"cpu": "1"}}
    status["resources"] = {"requests": {"cpu": "2"}}
    conditions = [{"type": "PodResizePending", "reason": reason}]
    resized = pod("p", 3, on="n1") | {
        "status": {"containerStatuses": [status], "conditions": conditions}
    }
    assert plan(node("n1"), resized).services[0].containers[0].request.cpu == held


def test_a_pod_that_has_ended_holds_nothing_and_one_being_deleted_still_does(plan):
    ended = pod("ended", 4, on="n1") | {"status": {"phase": "Succeeded"}}
    leaving = pod("leaving", 4, on="n2")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    result = plan(node("n1"), node("n2"), ended, leaving, pod("a", 4), pod("b", 4))
    assert len(result.unplaced) == 1


def test_pods_that_are_drawn_to_each_other_all_go_to_one_zone(plan):
    flock = [pod(f"p{n}", 2, labels=WEB, affinity=near(ZONE, app="web")) for n in range(6)]
    result = plan(*ZONES, *flock)
    assert len(result.placement) == 4
    assert len({nodes_of(result, name)[0][0] for name in result.placement}) == 1


def test_one_that_selects_no_node_keeps_no_other_from_founding_their_flock(plan):
    flock = {"labels": WEB, "affinity": near(ZONE, app="web")}
    result = plan(*ZONES, pod("typo", nodeSelector={"a": "b"}, **flock), pod("mended", **flock))
    assert list(result.unplaced) == ["default/typo"]


def test_replicas_that_are_drawn_to_each_other_join_the_one_that_runs(plan):
    web = controller("Deployment", "web", 2, affinity=near(ZONE, app="web"))
    result = plan(*ZONES, pod("old", 4, on="b1", labels=WEB), web)
    assert nodes_of(result, "default/web") == ["b2", "b2"]


def test_the_spread_of_a_running_pod_binds_no_newcomer(plan):
    old = pod("old", on="a1", labels=WEB, topologySpreadConstraints=[spread(app="web")])
    result = plan(*ZONES, old, pod("new", labels=WEB, nodeSelector={ZONE: "a"}), max_moves=5)
    assert (result.ok, result.faults, result.moves) == (True, (), ())


def test_anti_affinity_that_is_broken_already_still_keeps_newcomers_away(plan):
    old = [pod(f"old{n}", on="a1", labels=WEB, affinity=apart(ZONE, app="web")) for n in range(3)]
    new = [pod(f"new{n}", 2, labels=WEB) for n in range(3)]
    result = plan(*ZONES[:2], node("zoneless"), *old, *new)
    assert len(result.unplaced) == 1


def test_replicas_are_spread_and_kept_apart(plan):
    rules = {"topologySpreadConstraints": [spread(app="web")], "affinity": apart(app="web")}
    assert plan(*ZONES, controller("Deployment", "web", 4, **rules)).nodes_used == 4
    reason = plan(*ZONES, controller("Deployment", "web", 5, **rules)).unplaced["default/web"]
    assert "with 4 pods in place of 5" in reason


def test_a_preference_is_granted_if_it_can_be(plan):
    wish = {"podAffinity": {PREFERRED: [{"weight": 50, "podAffinityTerm": term(app="db")}]}}
    db = pod("db", 3, on="b2", labels={"app": "db"})
    assert nodes_of(plan(*ZONES, db, pod("p", affinity=wish)), "default/p") == ["b2"]
    assert plan(*ZONES, db, pod("p", 2, affinity=wish)).violations == 1


def test_our_own_constraints_come_from_an_annotation(plan):
    own = {"moorage/constraints": f"- {{target: app=web, max: 1, scope: {ZONE}}}"}
    result = plan(*ZONES, *(pod(f"p{n}", labels=WEB, annotations=own) for n in range(5)))
    assert len(result.placement) == 4


def test_a_gang_is_placed_whole_or_not_at_all(plan):
    def gang(members, size):
        marks = {"labels": {"kueue.x-k8s.io/pod-group-name": "mpi"}}
        marks["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
        return plan(node("n1"), *(pod(f"rank{n}", 2, **marks) for n in range(members)))

    assert nodes_of(gang(2, 2), "default/mpi") == ["n1", "n1"]
    assert list(gang(3, 3).unplaced) == ["default/mpi"]
    assert gang(1, 2).unplaced == {"default/rank0": "its gang default/mpi needs 2 pods, and has 1"}


def test_replicas_do_not_count_on_the_same_local_disk(plan):
    disks = [volume(f"disk-{name}", at(HOST, name)) for name in ("a1", "b2")]

    def database(replicas):
        manifest = controller("StatefulSet", "db", replicas, claims=[claim("data")])
        return plan(*ZONES, storage_class(), *disks, manifest)

    assert nodes_of(database(2), "default/db") == ["a1", "b2"]
    assert "free volumes of disk" in database(3).unplaced["default/db"]


def test_replicas_that_share_a_claim_need_one_volume(plan):
    stored = storage_class(), claim("data"), volume("v", at(HOST, "b1"))
    web = controller("Deployment", "web", 2, volumes=mounting("data"))
    assert nodes_of(plan(*ZONES, *stored, web), "default/web") == ["b1", "b1"]


def test_two_claims_of_a_pod_do_not_count_on_the_same_volume(plan):
    disks = volume("large", at(HOST, "a1"), size="9Gi"), volume("small", at(HOST, "a1"))
    claims = claim("x", size="5Gi"), claim("y", size="5Gi")
    result = plan(*ZONES, storage_class(), *disks, *claims, pod("db", volumes=mounting("x", "y")))
    assert "a free volume for each of its claims" in result.unplaced["default/db"]


def test_the_last_free_volume_may_be_bound_a_moment_before_its_claim(plan):
    taken = volume("last") | {"status": {"phase": "Bound"}}
    taken["spec"]["claimRef"] = {"namespace": "default", "name": "data"}
    pods = pod("db", on="n1", volumes=mounting("data")), pod("web")
    result = plan(node("n1"), storage_class(), taken, claim("data"), *pods)
    assert nodes_of(result, "default/web") == ["n1"]


def test_a_stateful_set_finds_the_volumes_that_it_had(plan):
    kept = claim("data-db-0", volume="v"), volume("v", at(ZONE, "b"))
    manifest = controller("StatefulSet", "db", 1, claims=[claim("data")])
    assert nodes_of(plan(*ZONES, *kept, manifest), "default/db")[0] in ("b1", "b2")


def test_a_node_attaches_only_so_many_volumes(plan):
    driver = {"name": "disks.example", "nodeID": "n1", "allocatable": {"count": 1}}
    stored = [each for n in "ab" for each in (claim(n, volume=n), volume(n))]
    users = pod("old", on="n1", volumes=mounting("a")), pod("new", volumes=mounting("b"))
    result = plan(node("n1"), thing("CSINode", "n1", spec={"drivers": [driver]}), *stored, *users)
    assert "attached volumes of disks.example" in result.unplaced["default/new"]


def disks_on(limit, *names, in_tree):
    drivers = [{"name": "ebs.csi.aws.com", "allocatable": {"count": limit}}]
    yield from (node("n1"), thing("CSINode", "n1", spec={"drivers": drivers}))
    for name in names:
        yield claim(name, volume=name)
        made = volume(name, driver="ebs.csi.aws.com")
        yield made | {"spec": {"awsElasticBlockStore": {"volumeID": name}}} if in_tree else made


@pytest.mark.parametrize("in_tree", [False, True])
def test_each_attached_volume_counts_once_however_many_pods_use_it(plan, in_tree):
    cluster = (
        *disks_on(2, "a", "b", "c", in_tree=in_tree),
        pod("old", on="n1", volumes=mounting("a")),
    )
    again, b1, b2, c = (pod(n, 0, volumes=mounting(n[0])) for n in ("again", "b1", "b2", "c"))
    assert plan(*cluster, again, b1, b2).ok
    assert plan(*cluster, again, c).ok
    placed = plan(*cluster, again, b1, b2, c).placement.keys()
    assert len({name.removeprefix("default/")[0] for name in placed} - {"o"}) == 2


def test_a_resize_of_the_whole_pod_holds_the_larger_size(plan):
    old = pod("old", 1, on="n1", resources={"requests": {"cpu": "1"}})
    assert plan(node("n1"), old, pod("new", 3)).ok
    old["status"] = {"resources": {"requests": {"cpu": "3"}}, "allocatedResources": {"cpu": "1"}}
    assert not plan(node("n1"), old, pod("new", 3)).ok


def test_a_pod_goes_only_where_the_features_that_it_needs_are_declared(plan):
    able = node("able", 1)
    able["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    restarting = [container(restartPolicyRules=[{"action": "RestartAllContainers"}])]
    new = pod("new", containers=restarting, evictionResponders=[{"name": "example.test/drain"}])
    assert nodes_of(plan(node("plain"), able, new), "default/new") == ["able"]
    assert "RestartAllContainers" in plan(node("plain"), new).unplaced["default/new"]


def test_terabytes_of_storage_are_told_apart(plan):
    stored = storage_class(), volume("small", size="2Ti"), claim("data", size="5Ti")
    assert not plan(node("n1"), *stored, pod("db", volumes=mounting("data"))).ok
