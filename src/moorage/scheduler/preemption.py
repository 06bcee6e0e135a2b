"""Who may stop whom, and who is being stopped. Whom to choose is in victims.py."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import partial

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
        # Reservations count on the room of the candidates that rank below the head.
        self._head_rank: float | None = None
        self._discounted: dict[Queued, None] = {}
        self._unranked: dict[Queued, None] = {}  # candidates not yet compared with that rank
        self._is_paused = False

    @property
    def has_candidates(self) -> bool:
        return bool(self._candidates)

    def note_start(self, job: Queued, seat: Seat) -> None:
        if self._allowed and job.step.preemptible and job not in self._leaving:
            self._candidates[job] = seat
            self._discounted.pop(job, None)
            self._unranked[job] = None

    def note_leaving(self, job: Queued, seat: Seat) -> None:
        self._drop_candidate(job)
        self._leaving[job] = seat
        self.reconsider()

    def note_end(self, job: Queued) -> None:
        self._drop_candidate(job)
        self._leaving.pop(job, None)
        self._for_whom.pop(job, None)
        self.reconsider()

    def note_new_ranks(self) -> None:
        self._head_rank = None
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
        if head is None:
            return []
        chosen = []
        if head is not self._considered:
            chosen = self._victims_for(head, closed, partial(self.would_fit, head))
            self._doom(chosen, head.name)
            self._considered = head
        # One whose room is on its way reserves that very room, and counts on no other.
        is_served = self._leaving and self.would_fit(head, ())
        self._discount_below(-math.inf if is_served else self._rank(head))
        return chosen

    def serve_a_later_job(self, closed: Collection[int], now: float) -> list[Queued]:
        """Choose victims for an ordinary job that would be backfilled if it were not for them.

        Until they have ended and that job has had its turn no preemptible job starts, or one
        could take the room and be stopped again without end.
        """
        head = self._queue.head
        if head is None or head.step.preemptible or self._leaving or not self._candidates:
            return []
        if head is not self._considered:
            return []
        self._discount_below(self._rank(head))
        if not self._discounted:
            return []
        self._pause(True)
        chosen: list[Queued] = []
        job = self._queue.next_backfill(now, self._discounted)
        if job is not None and self._queue.next_backfill(now, ()) is None:
            chosen = self._victims_for(
                job, closed, lambda without: self._queue.next_backfill(now, without) is job
            )
            self._doom(chosen, job.name)
        self._pause(bool(chosen))
        return chosen

    def resume_preemptible(self) -> bool:
        """End their pause if all victims are gone, and return whether it has ended."""
        if ends := self._is_paused and not self._for_whom:
            self._pause(False)
        return ends

    def would_fit(self, job: Queued, without: Iterable[Queued]) -> bool:
        return self._queue.fits(job.step, [*self._leaving, *without])

    def _pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._queue.intake.pause_preemptible(is_paused)

    def _discount_below(self, rank: float) -> None:
        """Have the queue take it that jobs of a lower rank could end at once, as they can."""
        jobs = self._unranked if rank == self._head_rank else self._candidates
        self._head_rank, self._unranked = rank, {}
        for job in jobs:
            seat, is_below = self._candidates[job], self._rank(job) < rank
            if is_below and job not in self._discounted:
                self._discounted[job] = None
                self._queue.set_due(job, seat.start)
            elif job in self._discounted and not is_below:
                del self._discounted[job]
                self._queue.set_due(job, seat.due)

    def _drop_candidate(self, job: Queued) -> None:
        for jobs in (self._candidates, self._discounted, self._unranked):
            jobs.pop(job, None)

    def _victims_for(
        self, job: Queued, closed: Collection[int], starts: Callable[[Iterable[Queued]], bool]
    ) -> list[Queued]:
        """`starts` says whether the job would start without some running jobs."""
        jobs = self._holdings(self.open_to(job))

        def suffice(holdings: Iterable[Holding]) -> bool:
            return starts(jobs[holding] for holding in holdings)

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
