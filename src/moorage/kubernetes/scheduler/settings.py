"""The scheduler's name, its timings, and the collections that it watches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from moorage.kubernetes.client import Api, Query
from moorage.kubernetes.watch import path_of
from moorage.search.budget import Budget

NAME = "moorage"
"""The name that pods give in `schedulerName`."""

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


@dataclass(frozen=True)
class Timings:
    """The scheduler's timings, in seconds."""

    quiet: float
    """A batch ends when no pod has arrived for so long."""
    gathering: float
    """A batch also ends when its first pod has waited so long."""
    grace: float
    """How long a gang may stay partly bound."""
    retry: float = 1.0
    """The shortest time between two tries for the same pods. Each failed binding doubles it."""
    longest_retry: float = 60.0
    periodic_retry: float = 300.0
    """The longest time between two tries if nothing changes, since a search can miss a node."""
    unconfirmed: float = 10.0
    """How long room is kept for a binding that got no answer."""
    provisioning: float = 600.0
    """How long room is kept for a pod whose volumes are being made."""
    reason_interval: float = 30.0
    """The shortest time between two published reasons for the same pod."""
    lease: int = 15
    renewal: float = 2.0

    @classmethod
    def for_batch_window(cls, seconds: float) -> Self:
        """Derive the timings from `--gather`. The grace is longer, so a gang gets a try first."""
        return cls(quiet=seconds / 20, gathering=seconds, grace=seconds + 10)


@dataclass(frozen=True)
class Settings:
    budget: Budget
    say: Callable[[str], None]
    pace: Timings
    dry_run: bool = False


class Source(NamedTuple):
    kind: str
    path: str | Callable[[], str | None]
    query: Query | None = None


def sources(api: Api) -> Iterator[Source]:
    """Yield the collections to watch, which deploy/kubernetes/rbac.yaml must allow."""
    yield Source("Pod", "/api/v1/pods", _UNFINISHED)
    yield from (Source(kind, path) for kind, path in _ALWAYS_THERE.items())
    for group in _WITH_POD_GROUPS:
        yield Source("PodGroup", partial(path_of, api, group, "podgroups"))


def path_to(plural: str, key: str) -> str:
    """Return the API path of an object of the core group."""
    namespace, _, name = key.rpartition("/")
    return f"/api/v1/{f'namespaces/{namespace}/' if namespace else ''}{plural}/{name}"
