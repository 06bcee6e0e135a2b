"""moorage admits a pod exactly when the real API server does, and with the same requests."""

import random
from itertools import cycle

import kube
from control_plane import ApiError, collection_of, eventually
from moorage.kubernetes.objects.pods import pod_of
from moorage.kubernetes.objects.snapshot import Objects
from moorage.kubernetes.translate.admission import Admission, RefusedError

LIMITS = [
    {"type": "Container", "defaultRequest": {"cpu": "1"}},
    {"type": "Container", "default": {"cpu": "2", "memory": "1Gi"}},
    {"type": "Container", "max": {"cpu": "2"}, "min": {"memory": "1Gi"}},
    {"type": "Container", "min": {"cpu": "2"}, "default": {"cpu": "3"}},
    {"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}},
    {"type": "Pod", "max": {"cpu": "4"}},
    {"type": "Pod", "min": {"cpu": "3"}},
]
QUOTAS = [{"pods": "9"}, {"cpu": "4"}, {"limits.cpu": "5"}, {"requests.memory": "2Gi"}]


def some_pod(chance, name):
    def container(number):
        request, limit = sorted(chance.choices([1, 2, 3], k=2))
        amounts = {"requests": {"cpu": str(request)}, "limits": {"cpu": str(limit)}}
        resources = {side: each for side, each in amounts.items() if chance.random() < 0.6}
        return {"name": f"c{number}", "image": "none", "resources": resources}

    containers = [container(number) for number in range(chance.randint(1, 2))]
    starters = [container(9)] * (chance.random() < 0.3)
    return kube.pod(name, containers=containers, initContainers=starters)


def theirs(plane, pod):
    try:
        return pod_of(plane.request("POST", f"{collection_of(pod)}?dryRun=All", pod)).request
    except ApiError as error:
        if error.status not in (403, 422):
            raise
        return None


def ours(objects, pod):
    admission = Admission(objects)
    try:
        admission.charge(made := admission.mutated([pod_of(pod)]), (), None, "")
    except RefusedError:
        return None
    return made[0].request


def test_limit_ranges_and_quotas_are_applied_alike(plane):
    chance, admitted, spaces = random.Random(0), [], {}
    cases = [*zip(LIMITS * 2, cycle(QUOTAS)), (LIMITS[0], QUOTAS[0])]
    for number, (limit, hard) in enumerate(cases):
        space, objects, limits = f"admission{number}", Objects(), {"limits": [limit]}
        quota = kube.thing("ResourceQuota", f"{space}/it", spec={"hard": hard})
        plane.create(kube.thing("Namespace", space))
        for policy in (kube.thing("LimitRange", f"{space}/it", spec=limits), quota):
            objects.put(policy["kind"], f"{space}/it", policy)
            plane.create(policy)
        counted = {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
        plane.request("PATCH", f"{collection_of(quota)}/it/status", counted)
        spaces[space] = objects
    # Admission reads these from caches, which hear of them in order.
    bare = kube.pod(f"{space}/new", containers=[{"name": "c", "image": "none"}])
    eventually(lambda: (got := theirs(plane, bare)) and got.cpu, "the last limit range and quota")
    for space, objects in spaces.items():
        for pod in (some_pod(chance, f"{space}/new") for _ in range(12)):
            admitted.append(request := theirs(plane, pod))
            assert ours(objects, pod) == request, pod
    assert len(admitted) / 5 < admitted.count(None) < len(admitted) * 4 / 5
