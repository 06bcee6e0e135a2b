"""What the scheduler is called, and how it paces itself.

The collections that the scheduler watches, as deploy/kubernetes/rbac.yaml allows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from moorage.kubernetes.client import Api, Query
from moorage.kubernetes.watch import path_of
from moorage.search.budget import Budget

NAME = "moorage"
"""As pods give it in `schedulerName`."""


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    quiet: float
    """Waiting pods are gathered until none has come for so long, ..."""
    gathering: float
    """... or the first has waited so long."""
    grace: float
    """How long a gang may stay bound in part."""
    retry: float = 1.0
    """The least between two tries for the same pods. It doubles with each binding that fails."""
    longest_retry: float = 60.0
    second_look: float = 300.0
    """The most between two tries, though nothing has changed: a search can miss a place."""
    doubt: float = 10.0
    """How long room is kept for a binding that got no answer."""
    provisioning: float = 600.0
    """How long room is kept for a pod whose volumes are being made."""
    retelling: float = 30.0
    """The least between two reasons for the same pod."""
    lease: int = 15
    renewal: float = 2.0

    @classmethod
    def gathering_for(cls, seconds: float) -> Self:
        """The grace outlasts a gathering, so that no gang is undone before it has had a try."""
        return cls(quiet=seconds / 20, gathering=seconds, grace=seconds + 10)


@dataclass(frozen=True)
class Settings:
    budget: Budget
    say: Callable[[str], None]
    pace: Pace
    dry_run: bool = False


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
