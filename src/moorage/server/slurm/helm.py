"""Sets site factors so that Slurm has the policy's order, and takes them back."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice

from moorage.engines.slurm.site import factors
from moorage.engines.slurm.site.factors import Priority
from moorage.engines.slurm.site.jobs import SlurmJob, in_queue
from moorage.engines.slurm.site.steering import RateLimit
from moorage.server.slurm import levels
from moorage.server.slurm.line import Lineup
from moorage.server.store import Store

_FORMAT = 1
_FLOOR = 2**29
"""Steered jobs stand above it, and so above a job that has just come."""
_HIGHEST_FLOOR = factors.LARGEST - 2**26
_PER_CALL = 1_000
"""The factors in one call of scontrol, which has to end in time on a busy controller too."""


class Helm:
    """A factor is in the store before it is sent, so that any later server can take it back."""

    def __init__(self, store: Store, cluster: str, limit: RateLimit | None = None) -> None:
        self._limit = limit
        self._per_call = limit.per_cycle if limit else _PER_CALL
        self._sent = 0
        self._store, self._key = store, f"site factors on {cluster}"
        stored = store.recall(self._key) or {"jobs": {}}
        self._ours: dict[int, list[int]] = {int(job): set_ for job, set_ in stored["jobs"].items()}
        """By the job's number: the factor that we sent last, and the one that it may still have."""
        self.others: frozenset[int] = frozenset()
        """The jobs to which someone else has given a factor or a priority. They are left alone."""

    @property
    def steered(self) -> frozenset[int]:
        return frozenset(job for job, (latest, *_) in self._ours.items() if latest) - self.others

    @property
    def pause(self) -> float:
        """Seconds that Slurm's rate limit wants between the last cycle and the next."""
        return self._limit.pause(self._sent) if self._limit else 0.0

    async def steer(self, jobs: Sequence[SlurmJob], lineup: Lineup) -> int:
        """Gives the number of jobs that it has changed. Under a rate limit the first go first."""
        seen = await self._look(jobs)
        front = self._steerable([place.job for place in lineup.front if place.job.number in seen])
        highest = max((priority.rest for priority in seen.values()), default=0)
        floor = min(max(highest, _FLOOR), _HIGHEST_FLOOR)
        present = [seen[job].total if seen[job].factor else None for job in front]
        wanted = {}
        for place, level in sorted(levels.changes(present, floor, factors.LARGEST).items()):
            # A user's Nice can be more than any factor makes up for.
            job, priority = front[place], seen[front[place]]
            factor = min(max(level - priority.rest, -factors.LARGEST), factors.LARGEST)
            if factor != priority.factor:
                wanted[job] = factor
        behind = {job: 0 for job in seen.keys() - set(front) if seen[job].factor}
        if self._limit:
            # Those that have left the front get half, or ever more jobs could keep a factor.
            behind = dict(islice(behind.items(), (self._per_call + 1) // 2))
            wanted = dict(islice(wanted.items(), self._per_call - len(behind)))
        wanted |= behind
        # What sprio does not show, such as a job that is held or runs, keeps its factor.
        known = {job.number for job in jobs}
        ours = {job: sent for job, sent in self._ours.items() if job in known and job not in seen}
        ours |= {job: [priority.factor] for job, priority in seen.items() if priority.factor}
        ours |= {job: [factor, seen[job].factor] for job, factor in wanted.items()}
        self._keep(ours)
        self._sent = len(wanted)
        for portion in self._portions(list(wanted)):
            await self._send({job: wanted[job] for job in portion}, jobs)
        return len(wanted)

    async def let_go(self, *, in_one_cycle: bool = False) -> int:
        """Take back all our factors, or as many as one cycle may. Gives their number.

        Waiting jobs go first, from the back of the line, so those that are left keep their order.
        """
        self._sent = 0
        if not self._ours:
            return 0
        jobs = await asyncio.to_thread(in_queue)
        await self._look(jobs)
        ours = (job for job in jobs if job.number in self._ours and not job.state.final)
        in_turn = sorted(ours, key=lambda job: (job.has_run, job.priority))
        left = {job.number: self._ours[job.number] for job in in_turn}
        for portion in self._portions(list(left))[: 1 if in_one_cycle and self._limit else None]:
            await self._send(dict.fromkeys(portion, 0), jobs)
            self._sent += len(portion)
            left = dict(islice(left.items(), len(portion), None))
            self._keep(left)
        self._keep(left)
        return self._sent

    def _steerable(self, front: Sequence[SlurmJob]) -> list[int]:
        """The numbers of these jobs; under a rate limit, of the first few in each partition."""
        if self._limit:
            ahead = defaultdict[str, Iterator[int]](count)
            turns = sorted((next(ahead[job.partition]), place) for place, job in enumerate(front))
            front = [
                front[place] for place in sorted(p for _, p in turns[: self._limit.most_steered])
            ]
        return [job.number for job in front]

    def _portions(self, jobs: list[int]) -> list[list[int]]:
        return [jobs[at : at + self._per_call] for at in range(0, len(jobs), self._per_call)]

    async def _send(self, wanted: Mapping[int, int], jobs: Iterable[SlurmJob]) -> None:
        await asyncio.to_thread(factors.set_factors, _addressed(wanted, jobs))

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
