"""Nodes that Slurm closes under a replica that waits for them, which might then wait for ever."""

from collections.abc import Iterator, Mapping

from moorage.engines.slurm.nodes import open_nodes
from moorage.engines.slurm.run.job import Job
from moorage.engines.slurm.run.polling import Row
from moorage.model.attempt import State
from moorage.scheduler.events import Crowded

_IN_LINE = ("None", "Resources", "Priority")
"""Reasons for waiting that need no look at the nodes."""


class Closures:
    """True while it watches for a node to open again."""

    def __init__(self) -> None:
        self._closed: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self._closed)

    def hear(self, replicas: list[Job], rows: Mapping[str, Row]) -> Iterator[Crowded]:
        """Recall the replicas whose node has closed, so that they are placed anew."""
        stuck = [job for job in replicas if _is_stuck(rows.get(job.id)) and not job.verdict]
        if not (stuck or self._closed):
            return
        closed = self._closed.union(map(_node_of, stuck)) - open_nodes().keys()
        for job in stuck:
            job.recalled |= _node_of(job) in closed
        if closed != self._closed:
            self._closed = closed
            yield Crowded({}, full=closed)


def _is_stuck(row: Row | None) -> bool:
    return row is not None and row.state is State.WAITING and row.reason not in _IN_LINE


def _node_of(replica: Job) -> str:
    return replica.attempt.shares[0][0]
