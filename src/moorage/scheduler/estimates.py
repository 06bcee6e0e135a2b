"""Estimated starts: the front of the queue is played out on a copy, by the real rules."""

import heapq
import math
from dataclasses import replace
from itertools import count

from moorage.batch.queue import JobQueue
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.seats import Queued

DEPTH = 250
"""So many jobs get an estimate, which bounds its cost."""


def rehearse(allocator: Allocator, now: float) -> dict[Queued, float]:
    """The starts if every job ran to its limit, nothing arrived and the order stayed as it is."""
    queue, ends, serial = allocator.queue.blank(), [], count()
    for job, seat in allocator.seats.items():
        queue.adopt(
            job, replace(seat.step, constraints=()), job.work, seat.holding.shares, seat.due, now
        )
        ends.append((max(seat.due, now), next(serial), job))
    heapq.heapify(ends)
    front = allocator.queue.front(DEPTH)
    for ticket, job in enumerate(front):
        # Seating a gang with constraints takes a search. It takes room here, and gets no time.
        step = replace(job.step, constraints=()) if job.step.constraints else job.step
        queue.add(job, job.name, step, job.work, ticket, now)
    starts: dict[Queued, float] = {}
    while now < math.inf and len(starts) < len(front):
        for decision in queue.dispatch(now):
            job, limit = decision.entry, decision.entry.step.time_limit
            starts[job] = now
            heapq.heappush(ends, (math.inf if limit is None else now + limit, next(serial), job))
        now = _advance(queue, ends)
    return {job: start for job, start in starts.items() if not job.step.constraints}


def _advance(queue: JobQueue[Queued], ends: list[tuple[float, int, Queued]]) -> float:
    now = min(ends[0][0] if ends else math.inf, queue.wakeup or math.inf)
    while ends and ends[0][0] <= now < math.inf:
        queue.finish(heapq.heappop(ends)[2], now)
    return now
