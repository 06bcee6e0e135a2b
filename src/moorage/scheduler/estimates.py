"""Estimated starts: the front of the queue is played out on a copy, by the real rules."""

import heapq
import math
from collections.abc import Container
from dataclasses import replace
from itertools import count

from moorage.batch.queue import JobQueue
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.seats import Queued

DEPTH = 250
"""So many jobs get an estimate, which bounds its cost."""


def rehearse(allocator: Allocator, now: float) -> dict[Queued, float]:
    """The starts if every job ran to its limit, nothing arrived and the order stayed as it is.

    A job does not wait for those that it may preempt.
    """
    starts, head = _play_out(allocator, now, ()), allocator.queue.head
    if head and (victims := allocator.preemption.open_to(head)):
        rank = allocator.queue.rank_of
        highest = max(rank(job.step, job.work) for job in victims)
        sooner = _play_out(allocator, now, set(victims))
        starts |= {job: at for job, at in sooner.items() if rank(job.step, job.work) > highest}
    return starts


def _play_out(allocator: Allocator, now: float, without: Container[Queued]) -> dict[Queued, float]:
    queue, ends, serial = allocator.queue.blank(), [], count()
    allocator.limits.copy_to(queue)
    for job, seat in allocator.seats.items():
        if job in without:
            continue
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
