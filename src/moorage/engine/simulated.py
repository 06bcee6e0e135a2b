"""An engine in virtual time, where every attempt takes the runtime that it declares."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count

from moorage.engine.base import Engine
from moorage.model import wording
from moorage.model.attempt import Attempt, Kind, State
from moorage.model.cluster import Cluster, Outage
from moorage.network.transfers import Transfers
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Ended, Event, NodesDown, Ready, Started


class SimulatedEngine(Engine):
    """Plays attempts, transfers and outages. A replica is ready at once, and runs until stopped."""

    def __init__(
        self,
        cluster: Cluster,
        now: float = 0.0,
        outages: Iterable[Outage] = (),
        runtime_of: Callable[[Attempt, float], float | None] = lambda attempt, _: attempt.runtime,
    ) -> None:
        """`runtime_of` is given an attempt and the time at which it starts."""
        super().__init__()
        self._runtime_of = runtime_of
        self._transfers = Transfers[Event](cluster, now) if cluster.network else None
        self._now = now
        self._running: dict[int, Attempt] = {}
        self._ends: list[tuple[float, int, Ended]] = []
        self._changes = deque(sorted(_changes(outages, now)))
        self._outages_on: Counter[str] = Counter()
        self._reports = count(1)

    def now(self) -> float:
        return self._now

    def _launch(self, attempt: Attempt) -> None:
        self._running[attempt.id] = attempt
        if attempt.kind is Kind.SERVICE:
            self._events += [Started(attempt.id), Ready(attempt.id)]
            return
        runtime, limit = self._runtime_of(attempt, self._now), attempt.time_limit
        assert runtime is not None
        end = Ended(attempt.id, State.SUCCEEDED, exit_code=0)
        if limit is not None and round(runtime, 9) > limit:
            reason = f"needs {wording.duration(runtime)}; its limit is {wording.duration(limit)}"
            runtime, end = limit, Ended(attempt.id, State.TIMED_OUT, reason=reason)
        heapq.heappush(self._ends, (self._now + runtime, attempt.id, end))

    def stop(self, attempt: int) -> None:
        if self._running.pop(attempt, None):
            self._events.append(Ended(attempt, State.CANCELLED))

    def send(self, transfer: Send) -> None:
        assert self._transfers is not None
        ends = (transfer.source, transfer.target)
        self._transfers.send(Delivered(transfer.serial), *ends, transfer.size, transfer.turn)

    def _wake(self) -> None:
        """Do nothing, since virtual time never sleeps."""

    def _poll(self, until: float) -> None:
        if not self._events:
            self._advance(until)
        while self._ends and self._ends[0][0] <= self._now:
            _, attempt, end = heapq.heappop(self._ends)
            if self._running.pop(attempt, None):
                self._events.append(end)
        if self._changes and self._changes[0][0] <= self._now:
            self._events += self._change_nodes()

    def _advance(self, until: float) -> None:
        until = min([until, *(queue[0][0] for queue in (self._ends, self._changes) if queue)])
        assert until < math.inf or self._transfers, "waiting for ever"
        if until <= self._now:
            return
        if self._transfers is None:
            self._now = until
        else:
            self._now = self._transfers.advance(until)
            self._events += self._transfers.arrived()

    def _change_nodes(self) -> Iterator[Event]:
        while self._changes and self._changes[0][0] <= self._now:
            _, step, nodes = self._changes.popleft()
            self._outages_on.update(dict.fromkeys(nodes, step))
        down = frozenset(+self._outages_on)
        yield NodesDown(down, next(self._reports))
        for attempt in list(self._running.values()):
            if hit := [node for node, _ in attempt.shares if node in down]:
                del self._running[attempt.id]
                yield Ended(attempt.id, State.LOST, reason=f"{wording.some(hit)} went down")


def _changes(
    outages: Iterable[Outage], origin: float
) -> Iterator[tuple[float, int, tuple[str, ...]]]:
    """Yield each time at which nodes enter an outage (+1) or leave one (-1)."""
    for outage in outages:
        yield origin + outage.at, 1, outage.nodes
        if outage.duration is not None:
            yield origin + outage.at + outage.duration, -1, outage.nodes
