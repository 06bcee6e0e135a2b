"""The rows of a job log, as jobs to be scheduled again."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from moorage.batch.queue import JobQueue
from moorage.model.cluster import Cluster
from moorage.model.history import Floats, History, Ints
from moorage.model.queueing import QueuePolicy
from moorage.model.resources import Resources
from moorage.model.work import Job, Step

NEVER_RAN = "never ran"
TOO_LARGE = "larger than the cluster"


@dataclass(frozen=True)
class LoggedJobs:
    """The rows that can run on a cluster, in the order in which they became eligible."""

    rows: History
    shapes: list[Step]
    """Only their requests and counts are given."""
    shape: Ints
    """For each row, its index in `shapes`."""
    estimate: Floats
    """The time limit, which is infinite for a row without one."""
    runtime: Floats
    """Cut off at the limit."""
    dropped: Counter[str]

    @classmethod
    def of(cls, log: History, cluster: Cluster, *, cores_only: bool = False) -> "LoggedJobs":
        """With `cores_only`, what rows ask for beside cores is ignored."""
        examples, shape = _distinct([log.count, log.cpu, log.memory, *log.resources.values()])
        shapes = [_shape_of(log, row, cores_only) for row in examples.tolist()]
        queue: JobQueue[int] = JobQueue(cluster, QueuePolicy())
        fits = np.array([queue.can_hold(each) for each in shapes], dtype=np.bool_)
        ran = ~(np.isnan(log.runtime) | np.isnan(log.eligible))
        kept = np.flatnonzero(ran & fits[shape])
        kept = kept[np.argsort(log.eligible[kept], kind="stable")]
        dropped = Counter({NEVER_RAN: int((~ran).sum())})
        for index, rows_of_shape in enumerate(np.bincount(shape[ran & ~fits[shape]]).tolist()):
            dropped[_why_dropped(shapes[index].request, cluster)] += rows_of_shape
        rows = log.select(kept)
        estimate = np.where(np.isnan(rows.time_limit), np.inf, rows.time_limit)
        return cls(
            rows, shapes, shape[kept], estimate, np.minimum(rows.runtime, estimate), +dropped
        )

    def as_jobs(self, origin: float, taken: set[str]) -> Iterator[Job]:
        """For the scheduler: submitted from `origin` on, under names that are not yet taken."""
        rows = self.rows
        columns = (self.shape, rows.eligible - origin, rows.runtime, rows.time_limit)
        numbers = zip(*(column.tolist() for column in columns), strict=True)
        names = _made_unique(rows.name.tolist(), taken)
        for name, user, values in zip(names, rows.user.tolist(), numbers, strict=True):
            shape, submit, runtime, limit = values
            limit = None if math.isnan(limit) else limit
            step = replace(self.shapes[shape], runtime=runtime, time_limit=limit)
            yield Job(name=name, user=user, submit=submit, step=step)


def _distinct(columns: list[Ints]) -> tuple[Ints, Ints]:
    """One example of each distinct row, and for each row the index of its example."""
    key = np.zeros(len(columns[0]), dtype=np.int64)
    examples = key[:1]
    for column in columns:
        # Most columns follow from the earlier ones, which is quicker to see than to sort.
        if not np.array_equal(column, column[examples][key]):
            values, codes = np.unique(column, return_inverse=True)
            _, examples, key = np.unique(key * len(values) + codes, True, True)
    return examples, key


def _shape_of(log: History, row: int, cores_only: bool) -> Step:
    count = int(log.count[row])

    def each(column: Ints) -> int:
        return -(-int(column[row]) // count)

    if cores_only:
        return Step(count=count, request=Resources(each(log.cpu)))
    others = ((name, each(column)) for name, column in sorted(log.resources.items()))
    request = Resources(each(log.cpu), each(log.memory), tuple(o for o in others if o[1]))
    return Step(count=count, request=request)


def _why_dropped(request: Resources, cluster: Cluster) -> str:
    lacking = (name for name, _ in request.others if name not in cluster.resources)
    return next((f"needs {name}, which no node has" for name in lacking), TOO_LARGE)


def _made_unique(names: list[str], taken: set[str]) -> Iterator[str]:
    """A history repeats a name for each attempt. A space is in no name of a workload file."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        # What is taken is also the stem of its array's indices, its tasks and its replicas.
        stems = {name, name.partition("/")[0], name.rpartition("[")[0]}
        copy = seen[name] + (not taken.isdisjoint(stems))
        yield name if copy == 1 else f"{name} ({copy})"
