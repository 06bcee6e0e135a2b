"""moorage finds a node for a pod exactly when the real kube-scheduler does."""

import os
from dataclasses import replace

from control_plane import collection_of, eventually
from moorage.cluster.ledger import Ledger
from moorage.kubernetes.objects.schema import Metadata
from moorage.kubernetes.objects.snapshot import Objects, key_of
from moorage.kubernetes.objects.storage import SELECTED_NODE
from moorage.kubernetes.translate.pods_as_services import translate
from moorage.placement.checker import check
from moorage.placement.local_search.placer import place
from moorage.placement.pinned import PinnedContainers
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import Budget
from random_pods import Case, DiskCase

CASES = int(os.environ.get("MOORAGE_TEST_CASES", "160"))
LISTS = ["nodes", "pods", "namespaces", "persistentvolumes", "persistentvolumeclaims"]
SOME_NODE = "a node that it has not named yet"


def build(plane):
    cases = ((Case if seed < CASES * 3 / 4 else DiskCase)(seed) for seed in range(CASES))
    for thing in (each for case in cases for each in case.objects):
        plane.create(thing)
        if thing["kind"] == "PersistentVolume":  # No controller runs that would say so.
            path = f"{collection_of(thing)}/{thing['metadata']['name']}/status"
            plane.request("PATCH", path, {"status": thing["status"]})


def snapshot(plane):
    objects = Objects()
    storage = [f"/apis/storage.k8s.io/v1/{each}" for each in ("storageclasses", "csinodes")]
    for path in [*(f"/api/v1/{each}" for each in LISTS), *storage]:
        for raw in plane.items(path):
            objects.put(raw["kind"], key_of(raw["kind"], Metadata(**raw["metadata"])), raw)
    return objects


def verdicts(plane):
    """By namespace, the node or None, once all are in. A pod's claim is seen to before the pod."""
    found = {}
    for volume in plane.items("/api/v1/persistentvolumes"):
        if (claim := volume["spec"].get("claimRef")) and claim["name"] == "data":
            found[claim["namespace"]] = SOME_NODE
    for claim in plane.items("/api/v1/persistentvolumeclaims"):
        if node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE):
            found[claim["metadata"]["namespace"]] = node
    for pod in plane.items("/api/v1/pods?fieldSelector=metadata.name=new"):
        reasons = [condition.get("reason") for condition in pod["status"].get("conditions", ())]
        if "nodeName" in pod["spec"] or "Unschedulable" in reasons:
            found[pod["metadata"]["namespace"]] = pod["spec"].get("nodeName")
    return found if len(found) == CASES else None


def test_both_find_a_node_or_neither_does(plane):
    build(plane)
    objects = snapshot(plane)
    with plane.kube_scheduler():
        theirs = eventually(lambda: verdicts(plane), "kube-scheduler's verdicts")

    translation = translate(objects, scheduler="default-scheduler")
    cluster = translation.cluster
    everyone = PinnedContainers(PlacementProblem(Ledger(cluster), translation.services)).problem
    placed = set()
    for service in everyone.services:
        alone, case = replace(everyone, services=(service,)), service.name.removesuffix("/new")
        if place(alone, Budget(steps=20_000)).placement:
            placed.add(case)
        if theirs[case] in cluster.index:
            their_way = {service.name: {"pod": (cluster.index[theirs[case]],)}}
            assert check(alone, their_way).faults == ()
    assert placed == {case for case, node in theirs.items() if node}
    assert CASES / 4 < len(placed) < CASES * 3 / 4
    with_disks = {f"case{seed}" for seed in range(CASES) if seed >= CASES * 3 / 4}
    assert len(with_disks) / 5 < len(with_disks & placed) < len(with_disks) * 4 / 5
