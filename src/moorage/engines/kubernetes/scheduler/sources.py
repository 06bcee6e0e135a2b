"""The collections that the scheduler watches, as deploy/kubernetes/rbac.yaml allows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from moorage.engines.kubernetes.api import Api, Query
from moorage.engines.kubernetes.watch import path_of

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_ALWAYS_THERE = {
    "Node": "/api/v1/nodes",
    "Namespace": "/api/v1/namespaces",
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "CSINode": "/apis/storage.k8s.io/v1/csinodes",
    "StatefulSet": "/apis/apps/v1/statefulsets",
}
_WITH_POD_GROUPS = ("scheduling.x-k8s.io", "scheduling.volcano.sh", "scheduling.k8s.io")


class Source(NamedTuple):
    kind: str
    path: str | Callable[[], str | None]
    query: Query | None = None


def sources(api: Api) -> Iterator[Source]:
    yield Source("Pod", "/api/v1/pods", _UNFINISHED)
    yield from (Source(kind, path) for kind, path in _ALWAYS_THERE.items())
    for group in _WITH_POD_GROUPS:
        yield Source("PodGroup", partial(path_of, api, group, "podgroups"))


def path_to(plural: str, key: str) -> str:
    """Of an object of the core group."""
    namespace, _, name = key.rpartition("/")
    return f"/api/v1/{f'namespaces/{namespace}/' if namespace else ''}{plural}/{name}"
