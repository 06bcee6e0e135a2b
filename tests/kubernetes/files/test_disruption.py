"""The pods that must not be moved unasked, and the nodes that must not be given back."""

import pytest

from kube import node, pod, replica

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCRATCH = [{"name": "cache", "emptyDir": {}}]
HOST_PATH = [{"name": "logs", "hostPath": {"path": "/var/log"}}]
ROOMY = node("big", 16), pod("anchor", on="big", annotations={SAFE: "false"})


def annotated(made, key):
    return made | {"metadata": made["metadata"] | {"annotations": {key: "true"}}}


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ({"owner": "Job/etl"}, "would lose their work"),
        ({"owner": "PyTorchJob/train", "restartPolicy": "OnFailure"}, "would lose their work"),
        ({"owner": "ReplicaSet/cache", "volumes": SCRATCH}, "data in their emptyDir"),
    ],
)
def test_jobs_and_local_data_move_only_when_asked(plan, options, lost):
    nodes = *ROOMY, node("n1"), node("n2")
    pods = pod("p1", on="n1", **options), pod("p2", on="n2", **options)
    assert plan(*nodes, *pods, shrink=True).moves == ()
    assert not plan(*nodes[:1], *pods, *nodes[2:], pod("new", 4), pod("x", 16), max_moves=5).moves
    drained = plan(*nodes, *pods, drain="n1", shrink=True)
    assert [move.container for move in drained.moves] == ["default/p1"]
    assert any(lost in note and "default/p1" in note for note in drained.notes)
    safe = plan(*nodes, *(annotated(each, SAFE) for each in pods), shrink=True)
    assert safe.removable == ("n1", "n2")
    assert any(lost in note for note in safe.notes)


@pytest.mark.parametrize(
    ("volumes", "annotations", "moves"),
    [
        ([{"name": "shm", "emptyDir": {"medium": "Memory"}}], {}, 1),
        (SCRATCH + HOST_PATH, {f"{SAFE}-local-volumes": "cache, logs"}, 1),
        (SCRATCH + HOST_PATH, {f"{SAFE}-local-volumes": "logs"}, 0),
        ([], {"karpenter.sh/do-not-disrupt": "true"}, 0),
        ([], {"karpenter.sh/do-not-disrupt": "false"}, 1),
    ],
)
def test_annotations_say_what_may_be_evicted(plan, volumes, annotations, moves):
    web = replica("web-x", "n1", volumes=volumes, annotations=annotations)
    assert len(plan(*ROOMY, node("n1"), web, shrink=True).moves) == moves


def test_a_pod_that_must_not_be_disrupted_blocks_a_drain(plan):
    web = annotated(replica("web-x", "n1"), "karpenter.sh/do-not-disrupt")
    assert "do-not-disrupt" in plan(*ROOMY, node("n1"), web, drain="n1").undrained["n1"]


@pytest.mark.parametrize(
    "kept",
    [
        annotated(node("n1"), "karpenter.sh/do-not-disrupt"),
        annotated(node("n1"), "cluster-autoscaler.kubernetes.io/scale-down-disabled"),
        node("n1", labels={"node-role.kubernetes.io/control-plane": ""}),
    ],
)
def test_a_node_that_must_be_kept_goes_only_if_it_is_named(plan, kept):
    assert plan(*ROOMY, kept, node("n2"), shrink=True).removable == ("n2",)
    shrunk = plan(*ROOMY, kept, replica("web-x", "n1"), shrink=True)
    assert (shrunk.moves, shrunk.removable) == ((), ())
    assert plan(*ROOMY, kept, replica("web-x", "n1"), drain="n1").drained == ("n1",)
