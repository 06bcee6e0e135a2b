"""Puts Slurm's waiting jobs in the policy's order, with the queue that orders all other work."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from moorage.batch.queue import JobQueue
from moorage.engines.slurm.site.jobs import SlurmJob
from moorage.model.attempt import Attempt, Kind, State
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queueing import DAY
from moorage.model.resources import MILLI, Resources
from moorage.model.work import Step, Work
from moorage.server.slurm.levels import falling
from moorage.server.slurm.past import Run, run_of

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


class Line:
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
        waiting = [job for job in jobs if job.is_in_line(now)]
        waiting.sort(key=lambda job: (job.eligible, job.number, job.serial))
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
        self, waiting: Sequence[SlurmJob], described: Sequence[tuple[Step, Work]], now: float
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

    def _described(self, job: SlurmJob) -> tuple[Step, Work]:
        """Core by core, since Slurm alone knows how a job may lie on the nodes."""
        partition = job.partition if job.partition in self._cluster.partitions else ""
        request = job.share(job.cores)
        step = Step(
            count=job.cores, request=request, time_limit=job.time_limit, partition=partition
        )
        priority = (job.nice < 0) - (job.nice > 0)
        return step, Work(
            name="", user=job.user, account=job.account, qos=job.qos, priority=priority
        )

    def _holdable(self, step: Step, work: Work) -> tuple[Step, Work]:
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
