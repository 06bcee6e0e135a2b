"""Who may stop whom, and who is being stopped. Whom to choose is in victims.py.

Chooses the fewest running jobs whose room is enough. Of equals it takes those given first.

The fewest items whose gains together make up a lack in every cell: branch and bound.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, combinations
from typing import NamedTuple, TypeVar

import numpy as np

from moorage.batch.catalog import only_for
from moorage.batch.queue import JobQueue
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.work import TaskSpec
from moorage.scheduler.allocation import JobAllocation, QueuedJob
from moorage.scheduler.constrained_jobs import seats_in

Item = TypeVar("Item")
Cell = TypeVar("Cell", bound=Hashable)

_MOST_STEPS = 500
"""After the first answer. This is on the queue's path."""


def cover(lack: Mapping[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]) -> list[Item] | None:
    """None if all together fall short. Of equal items it takes the earlier."""
    chosen: list[Item] = []
    for part in _apart({cell: amount for cell, amount in lack.items() if amount > 0}, gains):
        if (some := _search(part, gains)) is None:
            return None
        chosen += some
    return chosen


def _apart(
    lack: Mapping[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]
) -> Iterator[dict[Cell, int]]:
    """The lack in parts, of which no item helps two."""
    parts = {cell: {cell: amount} for cell, amount in lack.items()}
    for gain in gains.values():
        touched = {id(parts[cell]): parts[cell] for cell in gain if cell in parts}
        if len(touched) > 1:
            joined = {cell: n for part in touched.values() for cell, n in part.items()}
            parts |= dict.fromkeys(joined, joined)
    yield from {id(part): part for part in parts.values()}.values()


def _search(lack: dict[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]) -> list[Item] | None:
    """The first dive is greedy."""
    best: list[Item] | None = None
    stack: list[tuple[dict[Cell, int], list[Item], list[Item]]] = [(lack, list(gains), [])]
    steps = 0
    while stack and steps < _MOST_STEPS:
        lack, items, chosen = stack.pop()
        steps += best is not None
        useful = {item: use for item in items if (use := _clipped(gains[item], lack))}
        needed = _at_least(lack, list(useful.values()))
        if needed is None or (best is not None and len(chosen) + needed >= len(best)):
            continue
        if not lack:
            best = chosen
            continue
        item = max(useful, key=lambda each: _worth(useful[each], lack))
        use = useful.pop(item)
        # An answer without it needs nothing that it could stand in for.
        stack.append((lack, [i for i in useful if not _is_within(useful[i], use)], chosen))
        left = {cell: n - use.get(cell, 0) for cell, n in lack.items() if n > use.get(cell, 0)}
        stack.append((left, list(useful), [*chosen, item]))
    return best


def _at_least(lack: Mapping[Cell, int], uses: list[dict[Cell, int]]) -> int | None:
    """How many the hardest cell needs by itself."""
    offers: dict[Cell, list[int]] = {cell: [] for cell in lack}
    for use in uses:
        for cell, amount in use.items():
            offers[cell].append(amount)
    most = 0
    for cell, amounts in offers.items():
        needed = bisect_left(list(accumulate(sorted(amounts, reverse=True))), lack[cell]) + 1
        if needed > len(amounts):
            return None
        most = max(most, needed)
    return most


def _clipped(gain: Mapping[Cell, int], lack: Mapping[Cell, int]) -> dict[Cell, int]:
    return {cell: min(amount, lack[cell]) for cell, amount in gain.items() if cell in lack}


def _worth(use: Mapping[Cell, int], lack: Mapping[Cell, int]) -> float:
    return sum(amount / lack[cell] for cell, amount in use.items())


def _is_within(use: Mapping[Cell, int], other: Mapping[Cell, int]) -> bool:
    return all(amount <= other.get(cell, 0) for cell, amount in use.items())


_Gain = dict[tuple[int, int], int]
"""By node and resource."""
_Test = Callable[[Sequence[Allocation]], bool]

_MOST_TRIALS = 1_000
"""Enough for every choice of one size among twelve jobs."""


def fewest_to_free(
    ledger: Ledger, holdings: Iterable[Allocation], nodes: Iterable[int], room: Ints | None = None
) -> list[Allocation] | None:
    """Those without which none of the nodes is overfilled. None if no choice would do."""
    room = ledger.free if room is None else room
    lack = {(node, dim): -left for node in nodes for dim, left in enumerate(room[node].tolist())}
    return cover(lack, {holding: _gain(holding, ledger.cluster) for holding in holdings})


def fewest_to_seat(
    step: TaskSpec,
    cluster: Cluster,
    room: Ints,
    nodes: Sequence[int],
    holdings: Sequence[Allocation],
    suffice: _Test,
) -> list[Allocation]:
    """Those without which the step fits on these nodes. All of them together must suffice.

    Resources guide the search, and `suffice`, which also knows of tags, has the last word.
    """
    guess = _SeatHunt(step, cluster, room, nodes, holdings).run()
    if not suffice(guess):
        guess = list(holdings)
    elif step.count == 1 and not (step.tags or step.constraints):
        return guess
    best = _needed(guess, [], suffice)
    while len(best) > 1 and math.comb(len(holdings), len(best) - 1) <= _MOST_TRIALS:
        if (smaller := next(filter(suffice, combinations(holdings, len(best) - 1)), None)) is None:
            break
        best = _needed(list(smaller), [], suffice)
    return best


def _needed(
    holdings: list[Allocation], taken: list[Allocation], suffice: _Test
) -> list[Allocation]:
    """Some that suffice beside those taken, and of which none can be spared. It goes by halves."""
    if suffice(taken):
        return []
    if len(holdings) <= 1:
        return holdings
    early, late = holdings[: len(holdings) // 2], holdings[len(holdings) // 2 :]
    of_late = _needed(late, taken + early, suffice)
    return _needed(early, taken + of_late, suffice) + of_late


class _Offer(NamedTuple):
    victims: list[Allocation]
    seats: int


class _SeatHunt:
    """Buys one more seat at a time, where it costs the fewest victims."""

    def __init__(
        self,
        step: TaskSpec,
        cluster: Cluster,
        room: Ints,
        nodes: Sequence[int],
        holdings: Sequence[Allocation],
    ) -> None:
        self._step, self._cluster = step, cluster
        self._room, self._nodes = room.copy(), list(nodes)
        self._order = {holding: place for place, holding in enumerate(holdings)}
        self._residents: dict[int, dict[Allocation, _Gain]] = {node: {} for node in nodes}
        for holding in holdings:
            gain = _gain(holding, cluster)
            for node in holding.shares.keys() & self._residents:
                self._residents[node][holding] = gain

    def run(self) -> list[Allocation]:
        chosen: list[Allocation] = []
        offers = {node: self._offer(node) for node in self._nodes}
        while (missing := self._step.count - self._seats(self._room[self._nodes])) > 0:
            costs = {node: self._cost(offer, missing) for node, offer in offers.items() if offer}
            if not costs or not (best := offers[min(costs, key=costs.__getitem__)]):
                break
            chosen += best.victims
            offers |= {node: self._offer(node) for node in self._evict(best.victims)}
        return chosen

    def _cost(self, offer: _Offer, missing: int) -> tuple[float, int]:
        dearest = max(self._order[victim] for victim in offer.victims)
        return len(offer.victims) / min(offer.seats, missing), dearest

    def _offer(self, node: int) -> _Offer | None:
        gains, room = self._residents[node], self._room[node]
        seats, demand = self._seats(room[None]), self._cluster.vector(self._step.request) or ()
        asked = (dim for dim, amount in enumerate(demand) if amount or dim == 0)
        lack = {(node, dim): (seats + 1) * demand[dim] - int(room[dim]) for dim in asked}
        if seats >= self._step.count or not (victims := cover(lack, gains)):
            return None
        freed = [sum(gains[v].get((node, dim), 0) for v in victims) for dim in range(len(room))]
        return _Offer(victims, self._seats((room + np.array(freed))[None]) - seats)

    def _evict(self, victims: list[Allocation]) -> set[int]:
        """Return the nodes that they leave."""
        left = set()
        for victim in victims:
            for cell, amount in _gain(victim, self._cluster).items():
                self._room[cell] += amount
            for node in victim.shares.keys() & self._residents:
                del self._residents[node][victim]
                left.add(node)
        return left

    def _seats(self, room: Ints) -> int:
        return int(seats_in(room, self._step, self._cluster).sum())


def _gain(holding: Allocation, cluster: Cluster) -> _Gain:
    demand = cluster.vector(holding.request) or ()
    return {
        (node, dim): members * amount
        for node, members in holding.shares.items()
        for dim, amount in enumerate(demand)
        if amount
    }


class Preemption:
    """Jobs that are being stopped count as gone, so nobody is stopped twice for the same room."""

    def __init__(self, everything: Ledger, queue: JobQueue[QueuedJob], *, allowed: bool) -> None:
        self._everything = everything
        self._queue = queue
        self._allowed = allowed
        self._candidates: dict[QueuedJob, JobAllocation] = {}
        self._leaving: dict[QueuedJob, JobAllocation] = {}
        self._for_whom: dict[QueuedJob, str] = {}
        self._untold: list[QueuedJob] = []
        self._considered: QueuedJob | None = None
        # Reservations count on the room of the candidates that rank below the head.
        self._head_rank: float | None = None
        self._discounted: dict[QueuedJob, None] = {}
        self._unranked: dict[QueuedJob, None] = {}  # candidates not yet compared with that rank
        self._is_paused = False

    @property
    def has_candidates(self) -> bool:
        return bool(self._candidates)

    def note_start(self, job: QueuedJob, seat: JobAllocation) -> None:
        if self._allowed and job.step.preemptible and job not in self._leaving:
            self._candidates[job] = seat
            self._discounted.pop(job, None)
            self._unranked[job] = None

    def note_leaving(self, job: QueuedJob, seat: JobAllocation) -> None:
        self._drop_candidate(job)
        self._leaving[job] = seat
        self.reconsider()

    def note_end(self, job: QueuedJob) -> None:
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

    def take_victims(self) -> list[tuple[QueuedJob, str]]:
        """Those that have yet to be stopped, each with the name of the work that needs its room."""
        untold, self._untold = self._untold, []
        return [(job, self._for_whom[job]) for job in untold if job in self._for_whom]

    def victims_of(self, name: str) -> list[str]:
        return [job.name for job, for_whom in self._for_whom.items() if for_whom == name]

    def open_to(self, job: QueuedJob) -> list[QueuedJob]:
        """Those that this job may stop: the lowest priority first, and then the newest."""
        rank = self._rank(job)
        return self._cheapest_first(each for each in self._candidates if self._rank(each) < rank)

    def open_to_service(self, priority: int) -> frozenset[Allocation]:
        return frozenset(self._holdings(self._up_to(priority)))

    def clear(self, service: str, nodes: Iterable[int], priority: int) -> bool:
        """Whether these nodes will hold all that is reserved, once the victims have ended."""
        if not self._allowed:
            return False
        jobs = self._holdings(self._up_to(priority))
        chosen = fewest_to_free(self._everything, jobs, nodes, self._room())
        self._doom([jobs[holding] for holding in chosen or ()], service)
        return chosen is not None

    def serve_the_head(self, closed: Collection[int]) -> list[QueuedJob]:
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

    def serve_a_later_job(self, closed: Collection[int], now: float) -> list[QueuedJob]:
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
        chosen: list[QueuedJob] = []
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

    def would_fit(self, job: QueuedJob, without: Iterable[QueuedJob]) -> bool:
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

    def _drop_candidate(self, job: QueuedJob) -> None:
        for jobs in (self._candidates, self._discounted, self._unranked):
            jobs.pop(job, None)

    def _victims_for(
        self, job: QueuedJob, closed: Collection[int], starts: Callable[[Iterable[QueuedJob]], bool]
    ) -> list[QueuedJob]:
        """`starts` says whether the job would start without some running jobs."""
        jobs = self._holdings(self.open_to(job))

        def suffice(holdings: Iterable[Allocation]) -> bool:
            return starts(jobs[holding] for holding in holdings)

        if not jobs or suffice(()) or not suffice(jobs):
            return []
        cluster, room = self._everything.cluster, self._room()
        usable = only_for(job.step, cluster, self._everything.capacity)[:, 0] >= 0
        nodes = [node for node in usable.nonzero()[0].tolist() if node not in closed]
        chosen = fewest_to_seat(job.step, cluster, room, nodes, list(jobs), suffice)
        return [jobs[holding] for holding in chosen]

    def _doom(self, jobs: Iterable[QueuedJob], for_whom: str) -> None:
        for job in jobs:
            self.note_leaving(job, self._candidates[job])
            self._for_whom[job] = for_whom
            self._untold.append(job)

    def _room(self) -> Ints:
        leaving = [seat.holding for seat in self._leaving.values()]
        return self._everything.free + self._everything.load_of(leaving)

    def _up_to(self, priority: int) -> list[QueuedJob]:
        return self._cheapest_first(j for j in self._candidates if j.work.priority <= priority)

    def _cheapest_first(self, jobs: Iterable[QueuedJob]) -> list[QueuedJob]:
        newest_first = reversed(list(jobs))
        return sorted(newest_first, key=lambda j: (self._rank(j), -self._candidates[j].start))

    def _holdings(self, jobs: Iterable[QueuedJob]) -> dict[Allocation, QueuedJob]:
        return {self._candidates[job].holding: job for job in jobs}

    def _rank(self, job: QueuedJob) -> int:
        return self._queue.rank_of(job.step, job.work)
