"""Finds work that would wait in Slurm for ever: for a closed node, or behind the run's services."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from moorage.local.users import own_name
from moorage.model.attempt import State
from moorage.model.errors import InputError
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit, Owner
from moorage.scheduler.events import ExternalLoadChanged
from moorage.slurm.commands import SlurmError, open_nodes
from moorage.slurm.engine.job import SlurmAttempt
from moorage.slurm.engine.sbatch import Refusal
from moorage.slurm.export import SiteExport
from moorage.slurm.jobs import SlurmJob

_ORDINARY_REASONS = ("", "Resources", "Priority")
"""Reasons for waiting that need no look at the nodes."""
_LIMIT = re.compile(r"(QOS|Assoc)(Max|Min|Grp)\w+|Max\w+Per(Account|User)")
_SHARED = re.compile(r"Grp|PerAccount")
"""The limits that other users' jobs count towards too."""
_STALE = 90.0
"""Seconds that a job may keep its reason after the limit has room. Slurm looks every minute."""


class ClosedNodes:
    """The nodes that Slurm has closed under a waiting replica. It is true while there are any."""

    def __init__(self) -> None:
        self._closed: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self._closed)

    def update(
        self, replicas: list[SlurmAttempt], rows: Mapping[str, SlurmJob]
    ) -> Iterator[ExternalLoadChanged]:
        """Recall the replicas whose node has closed, so that they are placed anew."""
        stuck = [job for job in replicas if _is_stuck(rows.get(job.id)) and not job.pending_end]
        if not (stuck or self._closed):
            return
        closed = self._closed.union(map(_node_of, stuck)) - open_nodes().keys()
        for job in stuck:
            job.recalled |= _node_of(job) in closed
        if closed != self._closed:
            self._closed = closed
            yield ExternalLoadChanged({}, full=closed)


def _is_stuck(row: SlurmJob | None) -> bool:
    return row is not None and row.state is State.WAITING and row.reason not in _ORDINARY_REASONS


def _node_of(replica: SlurmAttempt) -> str:
    return replica.attempt.shares[0][0]


class DeadlockDetector:
    """Finds work that waits at a limit of Slurm's which the run's own replicas fill.

    Replicas last until all other work has ended, so that work would wait, and they would hold their
    nodes, for ever. They fill a limit if its numbers say so, or if nothing else can be filling it.
    """

    def find(
        self,
        jobs: Sequence[SlurmAttempt],
        rows: Mapping[str, SlurmJob],
        refusal: Refusal | None,
        now: float,
    ) -> Iterator[tuple[SlurmAttempt, str]]:
        """Yield each of these jobs that is deadlocked, with the limit's name.

        Replicas come first.
        """
        replicas = [(job, rows[job.id]) for job in jobs if job.is_replica and job.id in rows]
        if not (holders := [(job, row) for job, row in replicas if row.slurm_state == "RUNNING"]):
            return
        ours = {row.id for _, row in replicas if not row.state.final}
        others = [row for row in rows.values() if row.id not in ours]
        running = any(row.state is State.RUNNING for row in others)
        last_end = max((row.end or now for row in others if row.state.final), default=0.0)

        def is_ours_alone(limit: str, since: float) -> bool:
            stale = last_end >= since - 1 and now - last_end < _STALE
            return not (_SHARED.search(limit) or running or stale)

        for job in sorted(jobs, key=lambda job: (not job.is_replica, -job.attempt.id)):
            row = rows.get(job.id)
            if row and row.state is State.WAITING and _LIMIT.fullmatch(row.reason):
                alone = is_ours_alone(row.reason, row.submit)
                if alone or self._exceeds_a_limit(job, row, holders):
                    yield job, row.reason
            elif refusal and refusal.job is job and (limit := _LIMIT.search(refusal.said)):
                queued = any(not row.state.final for row in others)
                if not queued and is_ours_alone(limit[0], refusal.at):
                    yield job, limit[0]

    def _exceeds_a_limit(
        self, job: SlurmAttempt, row: SlurmJob, holders: Sequence[tuple[SlurmAttempt, SlurmJob]]
    ) -> bool:
        user, accounts = own_name(), self._policy.accounts

        def binds(limit: Limit, row: SlurmJob) -> bool:
            return limit.binds(Owner(user, row.account, row.qos), row.partition, accounts)

        for limit in self._policy.limits:
            # A QOS can override an association, so only the kind that Slurm has named counts.
            of_a_qos = bool(limit.qos or (limit.partition and not limit.user))
            if of_a_qos != row.reason.startswith("Assoc") and binds(limit, row):
                counted = [job.attempt, *(each.attempt for each, r in holders if binds(limit, r))]
                if limit.running is not None and len(counted) > limit.running:
                    return True
                for name, most in limit.resources.items():
                    if sum(each.request[name] * each.count for each in counted) > most:
                        return True
        return False

    @cached_property
    def _policy(self) -> Policy:
        """The limits of associations and QOS. There are none if Slurm does not show them."""
        try:
            return SiteExport.of_controller().policy()
        except (SlurmError, InputError):
            return Policy()
