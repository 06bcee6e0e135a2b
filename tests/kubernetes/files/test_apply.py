"""A plan counts whatever makes pods, as the API server and the controllers would make them."""

import pytest

from kube import (
    HOST,
    apart,
    claim,
    container,
    controller,
    exported,
    node,
    nodes_of,
    pod,
    replica,
    thing,
)

TEMPLATE = {"spec": {"containers": [container()]}}
JOB = {"parallelism": 3, "completions": 2, "template": TEMPLATE}


def custom(version, kind, **spec):
    return thing(kind, "it", spec=spec) | {"apiVersion": version}


def quota(hard, used=None, **spec):
    status = {"status": {"used": used}} if used else {}
    return thing("ResourceQuota", "q", spec={"hard": hard, **spec}, **status)


def limit_range(kind="Container", **limit):
    return thing("LimitRange", "l", spec={"limits": [{"type": kind, **limit}]})


def deployment(replicas, cpu=1, *, strategy=None, **options):
    made = controller("Deployment", "web", replicas, cpu, **options)
    made["spec"] |= {"strategy": strategy} if strategy else {}
    return made


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


@pytest.mark.parametrize(
    ("made", "pods"),
    [
        (custom("v1", "ReplicationController", replicas=3, template=TEMPLATE), 3),
        (custom("apps/v1", "ReplicaSet", template=TEMPLATE), 1),
        (custom("batch/v1", "CronJob", jobTemplate={"spec": JOB}), 2),
        (
            custom(
                "jobset.x-k8s.io/v1alpha2",
                "JobSet",
                replicatedJobs=[
                    {"replicas": 2, "template": {"spec": JOB}},
                    {"template": {"spec": JOB}},
                ],
            ),
            6,
        ),
        (
            custom(
                "kubeflow.org/v1",
                "PyTorchJob",
                pytorchReplicaSpecs={
                    "Master": {"template": TEMPLATE},
                    "Worker": {"replicas": 4, "template": TEMPLATE},
                },
            ),
            5,
        ),
        (
            custom(
                "batch.volcano.sh/v1alpha1", "Job", tasks=[{"replicas": 2, "template": TEMPLATE}]
            ),
            2,
        ),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_the_pod_templates_of_common_kinds_are_read(plan, made, pods):
    assert nodes_of(plan(node("n1", pods), made), "default/it") == ["n1"] * pods
    assert list(plan(node("n1", pods - 0.5), made).unplaced) == ["default/it"]


@pytest.mark.parametrize(
    ("made", "makes_pods"),
    [
        (custom("monitoring.coreos.com/v1", "Prometheus", replicas=2), True),
        (custom("kafka.strimzi.io/v1", "Kafka", kafka={"version": "4"}), True),
        (custom("example.test/v1", "CacheConfig", servers={"image": "cache"}), True),
        (custom("kubeflow.org/v1", "TFJob", roles={}), True),
        (custom("apps/v1", "deployment", template=TEMPLATE), True),
        (custom("monitoring.coreos.com/v1", "ServiceMonitor", endpoints=[{}]), False),
        (custom("networking.istio.io/v1", "VirtualService", hosts=["a"]), False),
        (custom("cert-manager.io/v1", "Certificate", secretName="a"), False),
        (custom("networking.k8s.io/v1", "Ingress", rules=[{}]), False),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_any_other_object_that_may_make_pods_is_named(plan, made, makes_pods):
    result = plan(node("n1"), made)
    assert list(result.uncounted) == [f"default/{made['kind']}/it"] * makes_pods
    assert result.ok != makes_pods
    assert plan(node("n1"), pod("its", on="n1"), exported(made)).ok


def test_a_daemon_set_takes_room_on_each_node_that_it_selects_and_tolerates(plan):
    tainted = node("gpu", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    nodes = node("n1"), node("cordoned", unschedulable=True), tainted
    agent = controller("DaemonSet", "agent", None)
    result = plan(*nodes, agent, pod("big", 4))
    assert nodes_of(result, "default/agent") == ["cordoned", "n1"]
    assert list(result.unplaced) == ["default/big"]
    assert [each.overhead.cpu for each in result.cluster.nodes] == [1000, 1000, 0]
    assert plan(*nodes, agent, drain="n1").ok


def test_a_daemon_without_room_waits_for_its_own_node(plan):
    cluster = (
        node("n1"),
        node("n2", 8),
        replica("web-x", "n1", 4),
        controller("DaemonSet", "d", None),
    )
    assert list(plan(*cluster).unplaced) == ["default/d"]
    assert [move.container for move in plan(*cluster, max_moves=1).moves] == ["default/web-x"]


def test_a_daemon_does_not_share_a_host_port(plan):
    containers = [container(ports=[{"containerPort": 9100, "hostPort": 9100}])]
    old, new = pod("old", on="n1", containers=containers), {"containers": containers}
    assert (
        "hostPort"
        in plan(node("n1"), old, controller("DaemonSet", "d", None, **new)).unplaced["default/d"]
    )


def test_exported_controllers_get_the_pods_that_they_lack(plan):
    running = pod("agent-a", on="n1", owner="DaemonSet/agent"), replica("web-x", "n1")
    controllers = controller("DaemonSet", "agent", None), deployment(3), controller("Job", "j", 1)
    done = exported(
        controller("Job", "done", 1), conditions=[{"type": "Complete", "status": "True"}]
    )
    result = plan(node("n1"), node("n2"), *running, *map(exported, controllers), done)
    assert nodes_of(result, "default/agent") == ["n1", "n2"]
    waiting = {s.name: s.size for s in result.services if not s.runs_today}
    assert waiting == {"default/web": 2, "default/j": 1}


def test_a_manifest_without_replicas_keeps_its_count(plan):
    running = [replica(f"web-{n}", "n1") for n in range(6)]
    assert not plan(node("n1", 8), *running, deployment(None, 2)).ok
    assert len(nodes_of(plan(node("n1", 8), *running, deployment(None)), "default/web")) == 6
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 3}
    scaler = thing("HorizontalPodAutoscaler", "web", spec=target)
    assert len(nodes_of(plan(node("n1"), scaler, deployment(None)), "default/web")) == 3


@pytest.mark.parametrize(
    ("cores", "made", "sticks"),
    [
        (4, deployment(2, 2), True),
        (6, deployment(2, 2), False),
        (4, deployment(2, 2, strategy=rolling(1, 1)), False),
        (4, deployment(2, 2, strategy=rolling(0, "10%")), False),
        (4, deployment(2, 2, strategy={"type": "Recreate"}), False),
        (7, deployment(2, 3), True),  # The first step has room, and the last has none.
        (4, deployment(1, 4, strategy=rolling(1, 1)), False),
        (6, deployment(4, 1), False),
    ],
)
def test_a_rolling_update_needs_room_to_surge(plan, cores, made, sticks):
    result = plan(node("n1", cores), replica("web-x", "n1", 2), replica("web-y", "n1", 2), made)
    assert ("rolling update sticks" in result.unplaced.get("default/web", "")) == sticks
    assert result.ok != sticks


def test_a_rolling_update_keeps_the_rules_at_each_step(plan):
    rule = {"affinity": apart(HOST, app="web")}
    cluster = node("n1"), node("n2"), replica("x", "n1", **rule), replica("y", "n2", **rule)
    assert "sticks after 0 of 2" in plan(*cluster, deployment(2, **rule)).unplaced["default/web"]
    assert plan(*cluster, node("n3"), deployment(2, **rule)).ok


def test_to_scale_a_deployment_needs_no_surge(plan):
    result = plan(node("n1", 3), replica("web-x", "n1"), deployment(3))
    assert result.ok
    assert any("sticks after 2 of 3" in note for note in result.notes)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (quota({"requests.cpu": "2"}), "admits 1 of its 3 pods: it allows requests of 2 cores"),
        (quota({"cpu": "5"}, {"cpu": "3"}), "admits 2 of its 3 pods"),
        (quota({"count/pods": "3"}), "admits 2 of its 3 pods: it allows 3 pods"),
        (quota({"limits.memory": "9Gi"}), "needs each container's limits.memory"),
        (quota({"requests.nvidia.com/gpu": "2"}), "admits 2 of its 3 pods"),
        (quota({"requests.storage": "2Gi"}), "admits 2 of its 3 pods"),
        (quota({"disk.storageclass.storage.k8s.io/persistentvolumeclaims": "1"}), "class disk"),
        (quota({"count/statefulsets.apps": "0"}), "has no room for it"),
        (quota({"pods": "1"}, scopes=["NotTerminating"]), "admits 0"),
        (quota({"pods": "1"}, scopes=["BestEffort"]), None),
        (quota({"cpu": "4", "services": "0"}), None),
        (limit_range(max={"cpu": "500m"}), "LimitRange default/l refuses its container main"),
        (limit_range("Pod", min={"cpu": "2"}), "at least 2 cores"),
        (limit_range("PersistentVolumeClaim", max={"storage": "1Mi"}), "refuses its claim"),
        (limit_range(defaultRequest={"memory": "6Gi"}), "6Gi of memory"),
        (limit_range(default={"memory": "5Gi"}), None),
    ],
)
def test_quotas_and_limit_ranges_are_applied(plan, policy, message):
    made = controller("StatefulSet", "db", 3, asks={"nvidia.com/gpu": 1}, claims=[claim("data")])
    cluster = node("n1", has={"nvidia.com/gpu": "4"}), pod("old", on="n1"), pod("x/y", 0, on="n1")
    result = plan(*cluster, policy, made)
    assert result.ok if message is None else message in result.unplaced["default/db"]


def test_a_quota_is_shared_and_gets_back_what_is_replaced(plan):
    cluster = node("n1", 16), replica("web-x", "n1", 2), quota({"cpu": "3"}, {"cpu": "2"})
    recreated = deployment(3, strategy={"type": "Recreate"})
    assert list(plan(*cluster, recreated, pod("late")).unplaced) == ["default/late"]
    assert "surge" in plan(*cluster, deployment(3)).unplaced["default/web"]
    assert plan(*cluster, exported(pod("admitted", 2), phase="Pending")).ok


def test_a_runtime_class_adds_its_overhead_and_its_selector(plan):
    fields = {"overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"nodeSelector": {"vm": "yes"}}}
    cluster = (
        node("n1", 16),
        node("vm", labels={"vm": "yes"}),
        thing("RuntimeClass", "kata", **fields),
    )
    assert (
        nodes_of(plan(*cluster, deployment(2, runtimeClassName="kata")), "default/web")
        == ["vm"] * 2
    )
    assert not plan(*cluster, deployment(3, runtimeClassName="kata")).ok


def test_a_sidecar_that_will_be_injected_is_named(plan):
    meshed = node("n1"), thing("Namespace", "default", labels={"istio-injection": "enabled"})
    assert "sidecar" in plan(*meshed, deployment(1)).notes[0]
    assert not plan(*meshed, deployment(1, annotations={"sidecar.istio.io/inject": "false"})).notes
