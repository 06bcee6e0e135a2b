"""Lower bounds on the objective of a workflow problem, which no schedule can beat."""

import heapq
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from moorage.model.cluster import Contention
from moorage.model.history import Floats, Ints
from moorage.search.arrays import reals_of
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.graph import Graph

_GRID = 32
"""How many thresholds for heads, and for tails, the bound by work tries."""
_WEIGHTS = 1 / (1 + 2.0 ** np.arange(-5, 6))


class Bounds:
    """The bounds of one problem.

    A task's *head* is the time that must pass before it starts, and its *tail* after it ends.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        arrays, costs = encoding.arrays, encoding.arrays.costs
        self._seconds = costs.least
        self._head = self._heads(encoding.graph, arrays.parent, arrays.child)
        self._tail = self._heads(encoding.mirror, arrays.child, arrays.parent)
        # By resource, the seconds for which a task would occupy the whole cluster. What has begun
        # is left out, since it may hold more than its node has to give.
        pace = costs.speed @ costs.capacity
        work = costs.least_weighted(costs.speed)[:, None] * costs.demand[:, pace > 0]
        self._work = work / pace[pace > 0]
        self._work[: arrays.first_pending] = 0

    @cached_property
    def ends(self) -> Floats:
        """The earliest end of each workflow, even if it had the cluster to itself."""
        encoding, arrays = self._encoding, self._encoding.arrays
        # A tail that leads through a barrier is not the workflow's own.
        awaited = set(encoding.owner[arrays.begun : arrays.first_pending].tolist())
        order = np.argsort(encoding.owner, kind="stable")
        groups = np.split(order, np.bincount(encoding.owner + 1).cumsum()[:-1])[1:]
        return np.array([self._last_end(g, tails=at not in awaited) for at, g in enumerate(groups)])

    def value(self, goal: Goal) -> float:
        alone = goal.value(self.ends)
        if len(self.ends) == 1:
            return alone
        if goal.is_last_end:
            together = self._last_end(np.flatnonzero(self._encoding.owner >= 0), tails=True)
            return max(alone, goal.value(np.full_like(self.ends, together)))
        release = -self._encoding.greatest(-self._head)
        works = (
            np.bincount(self._encoding.owner + 1, work)[1:].astype(float) for work in self._work.T
        )
        relax = _least_sum if goal.summed else _least_maximum
        return max([alone, *(relax(release, work, goal) for work in works)])

    def _heads(self, graph: Graph, far: Ints, near: Ints) -> Floats:
        """Return the heads, or on the mirrored graph the tails.

        A neighbor at the far end of an edge either shares the task's node, or uses its port. Both
        must fit in the time to gather the data, and so must any mean of the two, in which each
        neighbor counts with the cheaper.
        """
        arrays, costs = self._encoding.arrays, self._encoding.arrays.costs
        gather = np.zeros(graph.tasks)
        local = costs.least * costs.demand[:, 0] / max(1, costs.capacity[:, 0].max())
        local[: arrays.first_pending] = 0
        if arrays.network.per_byte_at_port:
            kept, sent = local[far], arrays.size * arrays.network.per_byte_at_port
            for weight in _WEIGHTS:
                cheaper = np.minimum(weight * kept, (1 - weight) * sent)
                gather = np.maximum(gather, np.bincount(near, cheaper, graph.tasks))
        seconds = reals_of(costs.least), reals_of(local), reals_of(gather)
        return np.asarray(graph.heads(*seconds, *arrays.network.least))

    def _last_end(self, tasks: Ints, *, tails: bool) -> float:
        head, tail = self._head[tasks], self._tail[tasks] * tails
        chain = (head + self._seconds[tasks] + tail).max()
        end = max([chain, *_by_work(head, tail, self._work[tasks])])
        return float(math.ceil(end * (1 - 1e-12)) if self._integral else end)

    @cached_property
    def _integral(self) -> bool:
        """True if the best end is a whole second: all costs are, and no bandwidth is shared."""
        arrays, costs = self._encoding.arrays, self._encoding.arrays.costs
        shared = arrays.network.model is Contention.SHARED
        if shared or not arrays.network.uniform or np.ptp(costs.speed):
            return False
        delays = arrays.network.mean.seconds(arrays.size)
        times = (costs.runtime / costs.speed[0], costs.given[costs.usable], arrays.release, delays)
        return not any((each % 1).any() for each in times)


def _by_work(head: Floats, tail: Floats, works: Floats) -> Iterator[float]:
    """Bound by the tasks with at least some head and tail, which work between the two."""
    heads, tails = (np.sort(each)[:: 1 + len(each) // _GRID] for each in (head, tail))
    rows, columns = np.searchsorted(heads, head, "right"), np.searchsorted(tails, tail, "right")
    cell = (len(heads) - rows) * len(tails) + len(tails) - columns
    for work in works.T:
        grid = np.bincount(cell, work, len(heads) * len(tails)).reshape(len(heads), len(tails))
        between = grid.cumsum(axis=0).cumsum(axis=1)
        yield float((heads[::-1, None] + between + tails[::-1]).max(where=between > 0, initial=0))


def _least_sum(release: Floats, work: Floats, goal: Goal) -> float:
    """Bound a sum on one machine as fast as the cluster, with preemption.

    With equal weights it is best to run the one with the least work left. With any weights, an end
    is at least half the work after the mean busy time, whose sum is least by weight for work.
    """
    if np.ptp(goal.weight) == 0:
        return goal.value(_preemptive(release, work, None)[0])
    return goal.value(_preemptive(release, work, work / goal.weight)[1] + work / 2)


def _least_maximum(release: Floats, work: Floats, goal: Goal) -> float:
    """Bound a maximum on that machine, where earliest deadline first is optimal."""
    low, high = 0.0, goal.value(_preemptive(release, work, release)[0])
    while high - low > 1e-9 * high > 0:
        middle = (low + high) / 2
        reached = goal.value(_preemptive(release, work, goal.since + middle / goal.weight)[0])
        low, high = (low, reached) if reached <= middle else (middle, min(high, reached))
    return low


def _preemptive(release: Floats, work: Floats, key: Floats | None) -> tuple[Floats, Floats]:
    """Return ends and mean busy times if the lowest key, or least work left, always runs."""
    arrivals = sorted(zip(release.tolist(), range(len(work)), strict=True), reverse=True)
    left, end, busy = work.copy(), release.copy(), np.where(work > 0, 0.0, release)
    keys = left if key is None else key
    waiting: list[tuple[float, int]] = []
    now = 0.0
    while arrivals or waiting:
        now = now if waiting else max(now, arrivals[-1][0])
        while arrivals and arrivals[-1][0] <= now:
            if work[job := arrivals.pop()[1]] > 0:
                heapq.heappush(waiting, (keys[job], job))
        if waiting:
            _, job = heapq.heappop(waiting)
            piece = min(left[job], arrivals[-1][0] - now if arrivals else math.inf)
            busy[job] += (now + piece / 2) * piece / work[job]
            left[job] -= piece
            now = end[job] = now + piece
            if left[job] > 0:
                heapq.heappush(waiting, (keys[job], job))
    return end, busy
