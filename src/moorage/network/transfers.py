"""Transfers between named nodes, for an engine that learns of them one by one."""

from typing import Generic, TypeVar

from moorage.model.cluster import Cluster, Contention
from moorage.network.routes import Routes
from moorage.network.traffic import Traffic

Key = TypeVar("Key")

_FIRST_FLOWS = 16


class Transfers(Generic[Key]):
    def __init__(self, cluster: Cluster, now: float = 0.0) -> None:
        model = cluster.network.model if cluster.network else Contention.IDEAL
        self._index = cluster.index
        self._traffic = Traffic(Routes(cluster), model, _FIRST_FLOWS)
        self._traffic.restart(now)
        self._keys: dict[int, Key] = {}
        self._unused = list(range(_FIRST_FLOWS))

    def __len__(self) -> int:
        """Return how many transfers are under way."""
        return len(self._keys)

    def send(self, key: Key, source: str, target: str, size: float, turn: int = 0) -> None:
        """Start a transfer at the present time."""
        if not self._unused:
            self._traffic.grow(2 * len(self))
            self._unused += range(len(self), 2 * len(self))
        flow = self._unused.pop()
        self._keys[flow] = key
        self._traffic.send(flow, self._index[source], self._index[target], size, turn)

    def advance(self, limit: float) -> float:
        """Move on to the next arrival or to `limit`, whichever is first, and return that time."""
        return self._traffic.advance(limit)

    def arrived(self) -> list[Key]:
        flows = list(iter(self._traffic.arrival, -1))
        self._unused += flows
        return [self._keys.pop(flow) for flow in flows]
