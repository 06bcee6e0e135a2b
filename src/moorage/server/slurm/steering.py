"""Sets site factors so that Slurm starts jobs in the policy's order, and resets them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice

from moorage.server.store.store import Store
from moorage.slurm import site_factors
from moorage.slurm.jobs import SlurmJob, in_queue
from moorage.slurm.ordering import Ranking
from moorage.slurm.site_factors import Priority, RateLimit

_FORMAT = 1
_FLOOR = 2**29
"""Steered jobs get a priority above this, and so above a job that was just submitted."""
_HIGHEST_FLOOR = site_factors.LARGEST - 2**26
_PER_CALL = 1_000
"""The most factors in one call of scontrol, which must end in time on a busy controller too."""


class Steering:
    """Steers the front of the queue.

    A factor is in the store before it is sent, so that any later server can reset it.
    """

    def __init__(self, store: Store, cluster: str, limit: RateLimit | None = None) -> None:
        self._limit = limit
        self._per_call = limit.per_cycle if limit else _PER_CALL
        self._sent = 0
        self._store, self._key = store, f"site factors on {cluster}"
        stored = store.recall(self._key) or {"jobs": {}}
        self._ours: dict[int, list[int]] = {int(job): sent for job, sent in stored["jobs"].items()}
        """The factor that we sent last and the one that the job may still have, by job number."""
        self.others: frozenset[int] = frozenset()
        """The jobs to which someone else has given a factor or a priority. They are left alone."""

    @property
    def steered(self) -> frozenset[int]:
        return frozenset(job for job, (latest, *_) in self._ours.items() if latest) - self.others

    @property
    def pause(self) -> float:
        """Seconds that Slurm's rate limit wants between the last cycle and the next."""
        return self._limit.pause(self._sent) if self._limit else 0.0

    async def steer(self, jobs: Sequence[SlurmJob], ranking: Ranking) -> int:
        """Set factors, and return how many changed. Under a rate limit, the first jobs go first."""
        seen = await self._read_priorities(jobs)
        front = self._steerable([place.job for place in ranking.front if place.job.number in seen])
        highest = max((priority.rest for priority in seen.values()), default=0)
        floor = min(max(highest, _FLOOR), _HIGHEST_FLOOR)
        present = [seen[job].total if seen[job].factor else None for job in front]
        wanted = {}
        for place, level in sorted(
            site_factors.relevel(present, floor, site_factors.LARGEST).items()
        ):
            # A user's Nice can be more than any factor makes up for.
            job, priority = front[place], seen[front[place]]
            factor = min(max(level - priority.rest, -site_factors.LARGEST), site_factors.LARGEST)
            if factor != priority.factor:
                wanted[job] = factor
        behind = {job: 0 for job in seen.keys() - set(front) if seen[job].factor}
        if self._limit:
            # Those that have left the front get half, or ever more jobs could keep a factor.
            behind = dict(islice(behind.items(), (self._per_call + 1) // 2))
            wanted = dict(islice(wanted.items(), self._per_call - len(behind)))
        wanted |= behind
        # A job that sprio does not show, because it is held or running, keeps its factor.
        known = {job.number for job in jobs}
        ours = {job: sent for job, sent in self._ours.items() if job in known and job not in seen}
        ours |= {job: [priority.factor] for job, priority in seen.items() if priority.factor}
        ours |= {job: [factor, seen[job].factor] for job, factor in wanted.items()}
        self._save(ours)
        self._sent = len(wanted)
        for batch in self._batches(list(wanted)):
            await self._send({job: wanted[job] for job in batch}, jobs)
        return len(wanted)

    async def release(self, *, in_one_cycle: bool = False) -> int:
        """Reset all our factors, or as many as one cycle may, and return their number.

        Waiting jobs go first, from the back of the queue, so that the rest keep their order.
        """
        self._sent = 0
        if not self._ours:
            return 0
        jobs = await asyncio.to_thread(in_queue)
        await self._read_priorities(jobs)
        ours = (job for job in jobs if job.number in self._ours and not job.state.final)
        ordered = sorted(ours, key=lambda job: (job.has_run, job.priority))
        left = {job.number: self._ours[job.number] for job in ordered}
        for batch in self._batches(list(left))[: 1 if in_one_cycle and self._limit else None]:
            await self._send(dict.fromkeys(batch, 0), jobs)
            self._sent += len(batch)
            left = dict(islice(left.items(), len(batch), None))
            self._save(left)
        self._save(left)
        return self._sent

    def _steerable(self, front: Sequence[SlurmJob]) -> list[int]:
        """Return the jobs' numbers. Under a rate limit, only each partition's first few count."""
        if self._limit:
            ahead = defaultdict[str, Iterator[int]](count)
            turns = sorted((next(ahead[job.partition]), place) for place, job in enumerate(front))
            front = [
                front[place] for place in sorted(p for _, p in turns[: self._limit.most_steered])
            ]
        return [job.number for job in front]

    def _batches(self, jobs: list[int]) -> list[list[int]]:
        return [jobs[at : at + self._per_call] for at in range(0, len(jobs), self._per_call)]

    async def _send(self, wanted: Mapping[int, int], jobs: Iterable[SlurmJob]) -> None:
        await asyncio.to_thread(site_factors.set_factors, _by_job_id(wanted, jobs))

    async def _read_priorities(self, jobs: Iterable[SlurmJob]) -> dict[int, Priority]:
        """Return the priorities of pending jobs that have no factor, or ours, by job number."""
        by_id = await asyncio.to_thread(site_factors.priorities)
        seen: dict[int, Priority] = {}
        others = set()
        for job in jobs:
            if priority := by_id.get(job.raw_id):
                if priority.factor and priority.factor not in self._ours.get(job.number, ()):
                    others.add(job.number)
                seen[job.number] = max(priority, seen.get(job.number, priority))
        self._save({job: sent for job, sent in self._ours.items() if job not in others})
        self.others = frozenset(others | {job for job, each in seen.items() if each.pinned})
        return {job: priority for job, priority in seen.items() if job not in self.others}

    def _save(self, ours: dict[int, list[int]]) -> None:
        if ours != self._ours:
            self._store.remember(self._key, {"format": _FORMAT, "jobs": ours})
            self._ours = ours


def _by_job_id(wanted: Mapping[int, int], jobs: Iterable[SlurmJob]) -> dict[str, int]:
    """Key factors by job id. An array's number covers all tasks, but a heterogeneous job's not."""
    return {
        job.id if "+" in job.id else str(job.number): wanted[job.number]
        for job in jobs
        if job.number in wanted and not job.state.final
    }
