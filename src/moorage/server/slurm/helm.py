"""Sets site factors so that Slurm has the policy's order, and takes them back."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from moorage.engines.slurm.site import factors
from moorage.engines.slurm.site.factors import Priority
from moorage.engines.slurm.site.jobs import SlurmJob, in_queue
from moorage.server.slurm import levels
from moorage.server.slurm.line import Lineup
from moorage.server.store import Store

_FORMAT = 1
_FLOOR = 2**29
"""Steered jobs stand above it, and so above a job that has just come."""
_HIGHEST_FLOOR = factors.LARGEST - 2**26


class Helm:
    """A factor is in the store before it is sent, so that any later server can take it back."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._store, self._key = store, f"site factors on {cluster}"
        stored = store.recall(self._key) or {"jobs": {}}
        self._ours: dict[int, list[int]] = {int(job): set_ for job, set_ in stored["jobs"].items()}
        """By the job's number: the factor that we sent last, and the one that it may still have."""
        self.others: frozenset[int] = frozenset()
        """The jobs to which someone else has given a factor or a priority. They are left alone."""

    @property
    def steered(self) -> frozenset[int]:
        return frozenset(job for job, (latest, *_) in self._ours.items() if latest) - self.others

    async def steer(self, jobs: Sequence[SlurmJob], lineup: Lineup) -> int:
        """Gives the number of jobs that it has changed."""
        seen = await self._look(jobs)
        front = [place.job.number for place in lineup.front if place.job.number in seen]
        highest = max((priority.rest for priority in seen.values()), default=0)
        floor = min(max(highest, _FLOOR), _HIGHEST_FLOOR)
        present = [seen[job].total if seen[job].factor else None for job in front]
        wanted = {job: 0 for job in seen.keys() - set(front) if seen[job].factor}
        for place, level in levels.changes(present, floor, factors.LARGEST).items():
            # A user's Nice can be more than any factor makes up for.
            job, priority = front[place], seen[front[place]]
            factor = min(max(level - priority.rest, -factors.LARGEST), factors.LARGEST)
            if factor != priority.factor:
                wanted[job] = factor
        # What sprio does not show, such as a job that is held or runs, keeps its factor.
        known = {job.number for job in jobs}
        ours = {job: sent for job, sent in self._ours.items() if job in known and job not in seen}
        ours |= {job: [priority.factor] for job, priority in seen.items() if priority.factor}
        ours |= {job: [factor, seen[job].factor] for job, factor in wanted.items()}
        self._keep(ours)
        await asyncio.to_thread(factors.set_factors, _addressed(wanted, jobs))
        return len(wanted)

    async def let_go(self) -> int:
        """Gives the number of jobs that had a factor of ours."""
        if not self._ours:
            return 0
        jobs = await asyncio.to_thread(in_queue)
        await self._look(jobs)
        ours = {job.number for job in jobs if not job.state.final} & self._ours.keys()
        await asyncio.to_thread(factors.set_factors, _addressed(dict.fromkeys(ours, 0), jobs))
        self._keep({})
        return len(ours)

    async def _look(self, jobs: Iterable[SlurmJob]) -> dict[int, Priority]:
        """By number, the priorities of the jobs in line that have no factor, or ours."""
        by_id = await asyncio.to_thread(factors.priorities)
        seen: dict[int, Priority] = {}
        others = set()
        for job in jobs:
            if priority := by_id.get(job.serial):
                if priority.factor and priority.factor not in self._ours.get(job.number, ()):
                    others.add(job.number)
                seen[job.number] = max(priority, seen.get(job.number, priority))
        self._keep({job: sent for job, sent in self._ours.items() if job not in others})
        self.others = frozenset(others | {job for job, each in seen.items() if each.pinned})
        return {job: priority for job, priority in seen.items() if job not in self.others}

    def _keep(self, ours: dict[int, list[int]]) -> None:
        if ours != self._ours:
            self._store.remember(self._key, {"format": _FORMAT, "jobs": ours})
            self._ours = ours


def _addressed(wanted: Mapping[int, int], jobs: Iterable[SlurmJob]) -> dict[str, int]:
    """An array's number reaches all its tasks. Each part of a heterogeneous job has its own."""
    return {
        job.label if "+" in job.label else str(job.number): wanted[job.number]
        for job in jobs
        if job.number in wanted and not job.state.final
    }
