"""Who may stop whom, and who is being stopped. Whom to choose is in victims.py."""

from collections.abc import Collection, Iterable

from moorage.batch.queue import JobQueue
from moorage.batch.zones import only_for
from moorage.ledger import Holding, Ledger
from moorage.model.history import Ints
from moorage.scheduler import victims
from moorage.scheduler.seats import Queued, Seat


class Preemption:
    """Jobs that are being stopped count as gone, so nobody is stopped twice for the same room."""

    def __init__(self, everything: Ledger, queue: JobQueue[Queued], *, allowed: bool) -> None:
        self._everything = everything
        self._queue = queue
        self._allowed = allowed
        self._candidates: dict[Queued, Seat] = {}
        self._leaving: dict[Queued, Seat] = {}
        self._for_whom: dict[Queued, str] = {}
        self._untold: list[Queued] = []
        self._considered: Queued | None = None

    @property
    def has_candidates(self) -> bool:
        return bool(self._candidates)

    def note_start(self, job: Queued, seat: Seat) -> None:
        if self._allowed and job.step.preemptible:
            self._candidates[job] = seat

    def note_leaving(self, job: Queued, seat: Seat) -> None:
        self._candidates.pop(job, None)
        self._leaving[job] = seat
        self.reconsider()

    def note_end(self, job: Queued) -> None:
        self._candidates.pop(job, None)
        self._leaving.pop(job, None)
        self._for_whom.pop(job, None)
        self.reconsider()

    def reconsider(self) -> None:
        """Something has changed that could let the first job in."""
        self._considered = None

    def take_victims(self) -> list[tuple[Queued, str]]:
        """Those that have yet to be stopped, each with the name of the work that needs its room."""
        untold, self._untold = self._untold, []
        return [(job, self._for_whom[job]) for job in untold if job in self._for_whom]

    def victims_of(self, name: str) -> list[str]:
        return [job.name for job, for_whom in self._for_whom.items() if for_whom == name]

    def open_to(self, job: Queued) -> list[Queued]:
        """Those that this job may stop: the lowest priority first, and then the newest."""
        rank = self._rank(job)
        return self._cheapest_first(each for each in self._candidates if self._rank(each) < rank)

    def open_to_service(self, priority: int) -> frozenset[Holding]:
        return frozenset(self._holdings(self._up_to(priority)))

    def clear(self, service: str, nodes: Iterable[int], priority: int) -> bool:
        """Whether these nodes will hold all that is reserved, once the victims have ended."""
        if not self._allowed:
            return False
        jobs = self._holdings(self._up_to(priority))
        chosen = victims.fewest_to_free(self._everything, jobs, nodes, self._room())
        self._doom([jobs[holding] for holding in chosen or ()], service)
        return chosen is not None

    def serve_the_head(self, closed: Collection[int]) -> list[Queued]:
        """Choose victims for the first job in the queue, which does not fit."""
        head = self._queue.head
        if head is None or head is self._considered:
            return []
        chosen = self._victims_for(head, closed)
        self._doom(chosen, head.name)
        self._considered = head
        return chosen

    def would_fit(self, job: Queued, without: Iterable[Queued]) -> bool:
        return self._queue.fits(job.step, [*self._leaving, *without])

    def _victims_for(self, job: Queued, closed: Collection[int]) -> list[Queued]:
        jobs = self._holdings(self.open_to(job))

        def suffice(holdings: Iterable[Holding]) -> bool:
            return self.would_fit(job, (jobs[holding] for holding in holdings))

        if not jobs or suffice(()) or not suffice(jobs):
            return []
        cluster, room = self._everything.cluster, self._room()
        usable = only_for(job.step, cluster, self._everything.capacity)[:, 0] >= 0
        nodes = [node for node in usable.nonzero()[0].tolist() if node not in closed]
        chosen = victims.fewest_to_seat(job.step, cluster, room, nodes, list(jobs), suffice)
        return [jobs[holding] for holding in chosen]

    def _doom(self, jobs: Iterable[Queued], for_whom: str) -> None:
        for job in jobs:
            self.note_leaving(job, self._candidates[job])
            self._for_whom[job] = for_whom
            self._untold.append(job)

    def _room(self) -> Ints:
        leaving = [seat.holding for seat in self._leaving.values()]
        return self._everything.free + self._everything.load_of(leaving)

    def _up_to(self, priority: int) -> list[Queued]:
        return self._cheapest_first(j for j in self._candidates if j.work.priority <= priority)

    def _cheapest_first(self, jobs: Iterable[Queued]) -> list[Queued]:
        newest_first = reversed(list(jobs))
        return sorted(newest_first, key=lambda j: (self._rank(j), -self._candidates[j].start))

    def _holdings(self, jobs: Iterable[Queued]) -> dict[Holding, Queued]:
        return {self._candidates[job].holding: job for job in jobs}

    def _rank(self, job: Queued) -> int:
        return self._queue.rank_of(job.step, job.work)
