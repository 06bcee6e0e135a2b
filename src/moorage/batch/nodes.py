"""A machine made of nodes, each with several resources. C types are in nodes.pxd."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import cython

from moorage.batch.free_capacity import Claim, FreeCapacity, Shapes
from moorage.batch.machine import Machine
from moorage.search.arrays import ints, padded

NONE = -1


class Nodes(Machine):
    """Counts what is free on each node. The blocked job reserves particular nodes."""

    def __init__(self, nodes: int, dims: int) -> None:
        super().__init__(Shapes(nodes, dims))
        self.claim = Claim(nodes)
        # A share is a node and a number of members. Each job's shares form a linked list in these
        # arrays, and so do the unused ones.
        self.first_share = ints(1)
        self.share_node = ints(1)
        self.share_members = ints(1)
        self.next_share = ints(1)
        self.next_share[0] = NONE
        self.unused_share = 0
        self.set_capacity([0] * (nodes * dims))

    def make_room_for(self, jobs: int) -> None:
        super().make_room_for(jobs)
        self.first_share = padded(self.first_share, jobs)

    def set_capacity(self, cells: Sequence[int]) -> None:
        """Say what the services leave, and count the running jobs again from there."""
        self.capacity = FreeCapacity(self.shapes, len(cells))
        self.free = FreeCapacity(self.shapes, len(cells))
        self.at_shadow = FreeCapacity(self.shapes, len(cells))
        self.spare = FreeCapacity(self.shapes, len(cells))
        self.capacity.fill(cells)
        self.free.copy(self.capacity)
        for at in range(self.size):
            self._charge(self.free, self.order[at], 1)
        self.at_shadow.copy(self.free)
        self.cores = self.free.cores
        self.cursor = 0

    def shares(self, job: int) -> list[tuple[int, int]]:
        """Return the job's nodes, each with its members. A node may be listed twice."""
        found = []
        share = self.first_share[job]
        while share != NONE:
            found.append((self.share_node[share], self.share_members[share]))
            share = self.next_share[share]
        return found

    def adopt(self, job: int, shape: int, due: float, shares: Mapping[int, int]) -> None:
        """Take in a job that runs on these nodes already, whether or not it fits."""
        self.claim.size = 0
        for node, members in shares.items():
            self.claim.add(node, members)
        self.free.charge_claim(shape, self.claim, 1)
        self._add_running(job, shape, due)

    def set_due(self, job: int, due: float) -> None:
        if self.leave(job):
            self._charge(self.at_shadow, job, -1)
        if self.enter(job, self.shape[job], due):
            self._charge(self.at_shadow, job, 1)

    def vacate(self, jobs: Iterable[int]) -> None:
        """Treat running jobs as ended, until they `reoccupy` their nodes."""
        for job in jobs:
            self._charge(self.free, job, -1)
            if self.leave(job):
                self._charge(self.at_shadow, job, -1)
        self.cores = self.free.cores

    def reoccupy(self, jobs: Iterable[int]) -> None:
        for job in jobs:
            self._charge(self.free, job, 1)
            if self.enter(job, self.shape[job], self.due[job]):
                self._charge(self.at_shadow, job, 1)
        self.cores = self.free.cores

    def fits_without(self, shape: int, jobs: Iterable[int]) -> bool:
        """Return whether the shape would fit without these jobs. It overwrites `spare`."""
        self.spare.copy(self.free)
        for job in jobs:
            self._charge(self.spare, job, -1)
        return self.spare.fits(shape)

    def reservation(self, shape: int) -> tuple[float, list[int]]:
        """Return when and where a blocked job could start, if no other started first."""
        time = self.reserve(shape)
        nodes = []
        for at in range(self.claim.size):
            nodes.append(self.claim.node[at])
        return time, nodes

    def can_hold(self, shape: int) -> bool:
        return self.capacity.fits(shape)

    def fits(self, shape: int) -> bool:
        return self.free.fits(shape)

    def reserve(self, shape: int) -> float:
        fitting = 0
        for at in range(self.shapes.allowed_start[shape], self.shapes.allowed_end[shape]):
            fitting += self.at_shadow.max_count(shape, self.shapes.allowed[at], None)
        while self.cursor > 0 and self._suffices(fitting, shape):
            self.cursor -= 1
            fitting += self._shift(self.order[self.cursor], 1, shape)
        while self.cursor < self.size and not self._suffices(fitting, shape):
            fitting += self._shift(self.order[self.cursor], -1, shape)
            self.cursor += 1
        time = self.shadow()
        # The reservation prefers the nodes that are busy until then anyway.
        self.spare.copy(self.at_shadow)
        self.spare.claim(shape, self.free, self.claim)
        self.spare.lower_to(self.free)
        return time

    def is_spare(self, shape: int) -> bool:
        return self.spare.fits(shape)

    def start(self, job: int, shape: int, due: float) -> None:
        self.free.claim(shape, None, self.claim)
        self._add_running(job, shape, due)

    def backfill(self, job: int, shape: int, due: float, in_time: bool) -> None:
        if in_time:
            # The job prefers the reserved nodes, and leaves the others to longer jobs.
            self.free.claim(shape, self.spare, self.claim)
            self.spare.lower_to(self.free)
        else:
            self.spare.claim(shape, None, self.claim)
            self.free.charge_claim(shape, self.claim, 1)
        self._add_running(job, shape, due)

    def finish(self, job: int) -> None:
        self._charge(self.free, job, -1)
        self.cores = self.free.cores
        if self.leave(job):
            self._charge(self.at_shadow, job, -1)
        self._drop_shares(job)

    def release_next(self) -> None:
        self._charge(self.at_shadow, self.order[self.cursor], -1)
        self.cursor += 1

    def _add_running(self, job: int, shape: int, due: float) -> None:
        """Take in a job whose claim is already charged to `free`."""
        self.cores = self.free.cores
        self._keep_shares(job)
        if self.enter(job, shape, due):
            self._charge(self.at_shadow, job, 1)

    def _suffices(self, fitting: int, shape: int) -> bool:
        return fitting >= self.shapes.count[shape] and self.at_shadow.admits(shape)

    def _shift(self, job: int, sign: int, shape: int) -> int:
        """Charge a job to `at_shadow`, or free it. Return the change in members that fit."""
        change = 0
        share = self.first_share[job]
        while share != NONE:
            node = self.share_node[share]
            before = self.at_shadow.max_count(shape, node, None)
            self.at_shadow.charge(self.shape[job], node, sign * self.share_members[share])
            if self.shapes.allows(shape, node):
                change += self.at_shadow.max_count(shape, node, None) - before
            share = self.next_share[share]
        return change

    def _charge(self, room: FreeCapacity, job: int, sign: int) -> None:
        share = self.first_share[job]
        while share != NONE:
            room.charge(self.shape[job], self.share_node[share], sign * self.share_members[share])
            share = self.next_share[share]

    def _keep_shares(self, job: int) -> None:
        self.first_share[job] = NONE
        for at in range(self.claim.size - 1, -1, -1):
            if self.unused_share == NONE:
                with cython.gil:
                    self._double_shares()
            share = self.unused_share
            self.unused_share = self.next_share[share]
            self.share_node[share] = self.claim.node[at]
            self.share_members[share] = self.claim.members[at]
            self.next_share[share] = self.first_share[job]
            self.first_share[job] = share

    def _drop_shares(self, job: int) -> None:
        while self.first_share[job] != NONE:
            share = self.first_share[job]
            self.first_share[job] = self.next_share[share]
            self.next_share[share] = self.unused_share
            self.unused_share = share

    def _double_shares(self) -> None:
        size = len(self.next_share)
        self.share_node = padded(self.share_node, 2 * size)
        self.share_members = padded(self.share_members, 2 * size)
        self.next_share = padded(self.next_share, 2 * size)
        for share in range(size, 2 * size):
            self.next_share[share] = self.unused_share
            self.unused_share = share
