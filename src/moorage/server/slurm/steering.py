"""Sets site factors so that Slurm has the policy's order, and takes them back.

Puts Slurm's waiting jobs in the policy's order, with the queue that orders all other work.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice

from moorage.batch.queue import JobQueue
from moorage.model.attempt import Attempt, Kind, State
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queue_policy import DAY
from moorage.model.resources import MILLI, Resources
from moorage.model.work import TaskSpec, Work
from moorage.server.slurm.finished_jobs import Run, run_of
from moorage.server.store.store import Store
from moorage.slurm import site_factors
from moorage.slurm.jobs import SlurmJob, in_queue
from moorage.slurm.site_factors import Priority, RateLimit, falling

FRONT = 1_000
"""So many jobs of each partition are steered: twice what Slurm's backfill tests by default."""


@dataclass(frozen=True, slots=True)
class Place:
    """Of the first of an array's tasks, since all of them are steered as one."""

    job: SlurmJob
    by_policy: int
    in_slurm: int
    """Both count from 1, over all partitions."""
    in_front: bool
    starving: bool
    points: Mapping[str, float]


@dataclass(frozen=True)
class Lineup:
    places: Mapping[int, Place]
    """By the job's number, in the policy's order."""

    @cached_property
    def front(self) -> list[Place]:
        return [place for place in self.places.values() if place.in_front]

    @cached_property
    def out_of_order(self) -> int:
        """The fewest jobs of the front that must move for Slurm to have the policy's order."""
        return len(self.front) - len(falling([-place.in_slurm for place in self.front]))


class QueueOrdering:
    """Between two calls of `arrange`, it keeps only what each user has used."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.policy, self._cluster = policy, cluster
        self._queue: JobQueue[int] = JobQueue(cluster, replace(policy, limits=()))
        self._charged_until: dict[Run, float] = {}
        cores = {node.name: node.capacity.cpu // MILLI for node in cluster.nodes}
        self._cores = {"": sum(cores.values())} | {
            name: sum(cores[node] for node in partition.nodes)
            for name, partition in cluster.partitions.items()
        }

    def charge(self, ended: Iterable[SlurmJob]) -> None:
        """Each run must be given once."""
        for job in ended:
            if job.start is not None and job.end is not None:
                self._credit(job, self._charged_until.pop(run_of(job), job.start), job.end)

    def arrange(self, jobs: Sequence[SlurmJob], now: float) -> Lineup:
        queue = self._queue
        running = [job for job in jobs if job.state is State.RUNNING and job.start is not None]
        waiting = [job for job in jobs if job.is_eligible(now)]
        waiting.sort(key=lambda job: (job.eligible, job.number, job.raw_id))
        self._charge_running(running, now)
        described = [self._holdable(*self._described(job)) for job in waiting]
        for entry, job in enumerate(running, len(waiting)):
            queue.adopt(entry, *self._described(job), {}, now, now)
        for entry, job in enumerate(waiting):
            queue.add(entry, job.name, *described[entry], entry, job.eligible or now)
        lineup = self._lineup(waiting, described, now)
        queue.tidy()
        for entry in range(len(waiting)):
            queue.withdraw(entry)
        for entry in range(len(running)):
            queue.finish(len(waiting) + entry, now)
        return lineup

    def _lineup(
        self, waiting: Sequence[SlurmJob], described: Sequence[tuple[TaskSpec, Work]], now: float
    ) -> Lineup:
        queue = self._queue
        queue.dispatch(now, most=0)  # It brings the order up to date.
        in_slurm: dict[int, int] = {}
        for job in sorted(waiting, key=self._as_slurm_sorts):
            in_slurm.setdefault(job.number, len(in_slurm) + 1)
        places: dict[int, Place] = {}
        ahead: Counter[str] = Counter()
        for entry in queue.front(len(waiting)):
            if (job := waiting[entry]).number not in places:
                ahead[job.partition] += 1
                places[job.number] = Place(
                    job,
                    by_policy=len(places) + 1,
                    in_slurm=in_slurm[job.number],
                    in_front=ahead[job.partition] <= FRONT,
                    starving=queue.is_starving(entry),
                    points=queue.points(
                        entry, job.name, *described[entry], now - (job.eligible or now)
                    ),
                )
        return Lineup(places)

    def _as_slurm_sorts(self, job: SlurmJob) -> tuple[int, int, float, int]:
        partition = self._cluster.partitions.get(job.partition)
        return -partition.tier if partition else 0, -job.priority, job.submit, job.number

    def _described(self, job: SlurmJob) -> tuple[TaskSpec, Work]:
        """Core by core, since Slurm alone knows how a job may lie on the nodes."""
        partition = job.partition if job.partition in self._cluster.partitions else ""
        request = job.share(job.cores)
        step = TaskSpec(
            count=job.cores, request=request, time_limit=job.time_limit, partition=partition
        )
        priority = (job.nice < 0) - (job.nice > 0)
        return step, Work(
            name="", user=job.user, account=job.account, qos=job.qos, priority=priority
        )

    def _holdable(self, step: TaskSpec, work: Work) -> tuple[TaskSpec, Work]:
        """The queue gives no place to a job that it cannot hold, so that one would starve.

        Slurm may well start it: in a second partition, or on nodes that have come since.
        """
        if not self._queue.can_hold(step):
            cores = min(step.count, self._cores[step.partition])
            step = replace(step, count=cores, request=Resources(MILLI))
        return step, work

    def _charge_running(self, running: Iterable[SlurmJob], now: float) -> None:
        charged = self._charged_until
        for job in running:
            self._credit(job, charged.get(run_of(job), job.start or now), now)
            charged[run_of(job)] = now
        self._charged_until = {run: until for run, until in charged.items() if until > now - DAY}

    def _credit(self, job: SlurmJob, start: float, end: float) -> None:
        whole = Attempt(
            id=0,
            work_id=0,
            kind=Kind.JOB,
            name="",
            user=job.user,
            account=job.account,
            request=job.request,
        )
        self._queue.intake.credit(whole, start, end)


_FORMAT = 1
_FLOOR = 2**29
"""Steered jobs stand above it, and so above a job that has just come."""
_HIGHEST_FLOOR = site_factors.LARGEST - 2**26
_PER_CALL = 1_000
"""The factors in one call of scontrol, which has to end in time on a busy controller too."""


class Steering:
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
        for place, level in sorted(
            site_factors.changes(present, floor, site_factors.LARGEST).items()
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
        await asyncio.to_thread(site_factors.set_factors, _addressed(wanted, jobs))

    async def _look(self, jobs: Iterable[SlurmJob]) -> dict[int, Priority]:
        """By number, the priorities of the jobs in line that have no factor, or ours."""
        by_id = await asyncio.to_thread(site_factors.priorities)
        seen: dict[int, Priority] = {}
        others = set()
        for job in jobs:
            if priority := by_id.get(job.raw_id):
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
        job.id if "+" in job.id else str(job.number): wanted[job.number]
        for job in jobs
        if job.number in wanted and not job.state.final
    }
