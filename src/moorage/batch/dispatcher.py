"""The one pass that starts jobs, for the scheduler and for replays. C types: dispatcher.pxd."""

from __future__ import annotations

import math

from moorage.batch.backfill import Backfiller
from moorage.batch.free_capacity import FIRST_SHAPES
from moorage.batch.machine import Machine
from moorage.batch.priority import PriorityOrder
from moorage.search.arrays import ints, padded

NONE = -1
NEVER = math.inf
ROUNDING = 1e-9
"""Seconds by which a job may seem late and be in time, since 0.1 + 0.2 is more than 0.3."""


class Dispatcher:
    """Starts jobs from the front, and then backfills. No reservation outlasts its pass.

    Around a single reservation it backfills by itself, which is EASY, and needs no agenda.
    """

    def __init__(
        self, machine: Machine, ranking: PriorityOrder, foresight: Backfiller | None
    ) -> None:
        self.machine = machine
        self.ranking = ranking
        self.waiting = ranking.lanes
        self.foresight = foresight
        self.backfills = self.shortest_first = self.has_partitions = False
        self.front_only = False  # whether a pass ends at the first job that does not fit
        self.interval = 0.0  # the least time between two passes that backfill
        self.last_backfill = -NEVER
        self.candidates = ints(FIRST_SHAPES)  # the lanes that may still start in this pass
        self.candidate_count = 0
        # What the last pass did. The first `in_turn` of its starts were at the front.
        self.started = ints(1)
        self.start_count = 0
        self.in_turn = 0
        self.blocked = NONE
        self.shadow = 0.0
        self.wakeup = NEVER  # when a pass is due even if nothing happens

    def make_room_for(self, jobs: int) -> None:
        """Allow job numbers below this one."""
        self.ranking.make_room_for(jobs)
        self.machine.make_room_for(jobs)
        self.started = padded(self.started, jobs)

    def add_lane(self, shape: int, holder: int, stack: int, rate: float) -> int:
        lane = self.ranking.add_lane(shape, holder, stack, rate)
        if self.waiting.count > len(self.candidates):
            self.candidates = padded(self.candidates, 2 * self.waiting.count)
        if self.foresight is not None:
            self.foresight.make_room()
        return lane

    def finish(self, job: int, now: float) -> None:
        self.machine.finish(job)
        if self.ranking.shifts:
            self.ranking.charge(job, -1, now)

    def dispatch(self, now: float, most: int) -> int:
        """Make one pass, and return how many jobs it started. It ends early at `most`."""
        self.start_count = 0
        self.wakeup = NEVER
        if self.ranking.shifts:
            self.ranking.refresh(now)
        while self.start_count < most:
            job = self.waiting.head
            if job == NONE and self.backfills and self.ranking.ceilings.reserves:
                job = self._best_of_the_held(now)
            if job == NONE:
                break
            shape = self.waiting.shape_of(job)
            if not self.machine.fits(shape):
                break
            self.machine.start(job, shape, now + self.waiting.estimate[job])
            self._note_start(job, now)
        self.in_turn = self.start_count
        self.blocked = self.waiting.head
        if self.start_count >= most or self.front_only:
            return self.start_count
        if self.foresight is not None:
            self._look_ahead(now, most)
        elif self.backfills and self._find_candidates(now):
            self.shadow = self.machine.reserve(self.waiting.shape_of(self.blocked)) + ROUNDING
            while self.start_count < most and self._backfill_one(now):
                pass
        return self.start_count

    def next_backfill(self, now: float) -> int:
        """The job that would be the first to pass the blocked one, or NONE. Nothing is started."""
        if not self._find_candidates(now):
            return NONE
        if self.foresight is not None:
            self.foresight.begin(now, not self.backfills)
            return self.foresight.next_start()
        if not self.backfills:
            return NONE
        self.shadow = self.machine.reserve(self.waiting.shape_of(self.waiting.head)) + ROUNDING
        return self._best_harmless(now)

    def _best_of_the_held(self, now: float) -> int:
        """When limits hold every lane no nodes are reserved, and only the lanes' deadlines bind."""
        best = NONE
        for at in range(self.waiting.size):
            lane = self.waiting.active[at]
            if self._is_still_candidate(lane, now):
                job = self._best_ending_by(lane, now, self.waiting.deadline[lane])
                best = self.waiting.preferred(best, job, self.shortest_first)
        return best

    def _best_ending_by(self, lane: int, now: float, deadline: float) -> int:
        job = self.waiting.first_ending_by(lane, now, deadline)
        return self.waiting.shortest_in(lane) if self.shortest_first and job != NONE else job

    def _look_ahead(self, now: float, most: int) -> None:
        if self.backfills and now >= self.last_backfill + self.interval:
            self.last_backfill = now
        if self._find_candidates(now):
            fences = self.last_backfill != now
            if fences and self.backfills:
                self.wakeup = self.last_backfill + self.interval
            if not fences or self.has_partitions:
                self._backfill_around_reservations(now, most, fences)

    def _backfill_around_reservations(self, now: float, most: int, fences: bool) -> None:
        assert self.foresight is not None
        self.foresight.begin(now, fences)
        while self.start_count < most:
            job = self.foresight.next_start()
            if job == NONE:
                break
            due = now + self.waiting.estimate[job]
            self.machine.backfill(job, self.waiting.shape_of(job), due, False)
            self.foresight.note_start(job)
            self._note_start(job, now)
            if self.ranking.ceilings.reserves:
                self.foresight.find_hopeful()

    def _find_candidates(self, now: float) -> bool:
        count = 0
        for at in range(self.waiting.size):
            lane = self.waiting.active[at]
            shape = self.waiting.shape[lane]
            if self.machine.shapes.cores[shape] > self.machine.cores:
                break
            if self._limits_allow(lane, now) and self.machine.fits(shape):
                self.candidates[count] = lane
                count += 1
                if self.foresight is not None:
                    break  # it keeps a list of its own
        self.candidate_count = count
        return count > 0

    def _backfill_one(self, now: float) -> bool:
        job = self._best_harmless(now)
        if job == NONE:
            return False
        due = now + self.waiting.estimate[job]
        self.machine.backfill(job, self.waiting.shape_of(job), due, due <= self.shadow)
        self._note_start(job, now)
        if self.ranking.ceilings.reserves:
            self._find_candidates(now)  # the job may have had a reservation that held other lanes
        return True

    def _best_harmless(self, now: float) -> int:
        """The best job that fits and delays nobody. Room only shrinks, so a miss is final."""
        best = NONE
        kept = 0
        for at in range(self.candidate_count):
            lane = self.candidates[at]
            job = self._best_harmless_in(lane, now)
            if job != NONE:
                best = self.waiting.preferred(best, job, self.shortest_first)
                self.candidates[kept] = lane
                kept += 1
        self.candidate_count = kept
        return best

    def _best_harmless_in(self, lane: int, now: float) -> int:
        shape = self.waiting.shape[lane]
        if self.start_count > self.in_turn and not self._is_still_candidate(lane, now):
            return NONE
        if self.waiting.is_held[lane]:
            deadline = NEVER if self.machine.is_spare(shape) else self.shadow
            return self._best_ending_by(lane, now, min(deadline, self.waiting.deadline[lane]))
        if self.shortest_first:
            job = self.waiting.shortest_in(lane)
            in_time = now + self.waiting.estimate[job] <= self.shadow
            return job if in_time or self.machine.is_spare(shape) else NONE
        if self.machine.is_spare(shape):
            return self.waiting.first[lane]
        return self.waiting.first_ending_by(lane, now, self.shadow)

    def _is_still_candidate(self, lane: int, now: float) -> bool:
        if self.waiting.first[lane] == NONE or not self._limits_allow(lane, now):
            return False
        return self.machine.fits(self.waiting.shape[lane])

    def _limits_allow(self, lane: int, now: float) -> bool:
        return not self.waiting.is_held[lane] or self.waiting.meets_deadline(lane, now)

    def _note_start(self, job: int, now: float) -> None:
        self.ranking.remove(job)
        self.started[self.start_count] = job
        self.start_count += 1
        if self.ranking.shifts:
            self.ranking.charge(job, 1, now)
            self.ranking.refresh(now)
