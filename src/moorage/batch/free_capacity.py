"""Where the members of a job fit. C types are in free_capacity.pxd.

A room is a row of cells: each node's resources, node by node, and then the quotas. A quota is how
many more holders of some tags a set of nodes may take, so a hard maximum is one more resource,
which several nodes share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cython

from moorage.search.arrays import ints, ints_of, padded

FIRST_SHAPES = 128
"""The length that arrays over shapes and lanes start with. They double when they are full."""


def _pick_nothing(shape: int, room: FreeCapacity) -> list[tuple[int, int]]:
    return []


class Shapes:
    """The distinct sizes of job. Jobs of one shape fit in the same places."""

    def __init__(self, nodes: int, dims: int) -> None:
        self.nodes = nodes
        self.dims = dims
        self.size = 0
        self.demand = ints((FIRST_SHAPES, dims))  # of one member; cpu comes first
        self.count = ints(FIRST_SHAPES)
        self.cores = ints(FIRST_SHAPES)  # of all members
        # Shapes that the same quotas count share a meter, and meter 0 has none. On node n, meter m
        # draws on the cells quota_cell[quota_from[m, n] : quota_from[m, n + 1]].
        self.meter = ints(FIRST_SHAPES)
        self.quota_from = ints((1, nodes + 1))
        self.quota_cell = ints(1)
        # A picky shape has constraints, so `pick` finds its nodes: pick(shape, room) gives shares.
        self.picky = ints(FIRST_SHAPES)
        self.pick: Callable[[int, FreeCapacity], list[tuple[int, int]]] = _pick_nothing
        # A shape may use the nodes zone_node[zone_start : zone_end], which are sorted. The first
        # zone is that of all nodes.
        self.zone_start = ints(FIRST_SHAPES)
        self.zone_end = ints(FIRST_SHAPES)
        self.zone_node = ints_of(range(nodes))
        self.zoned = nodes
        self.partition = ints(FIRST_SHAPES)

    def add(self, demand: Sequence[int], count: int) -> int:
        shape = self.size
        if shape == len(self.count):
            self.demand = padded(self.demand, 2 * shape)
            self.count = padded(self.count, 2 * shape)
            self.cores = padded(self.cores, 2 * shape)
            self.meter = padded(self.meter, 2 * shape)
            self.picky = padded(self.picky, 2 * shape)
            self.zone_start = padded(self.zone_start, 2 * shape)
            self.zone_end = padded(self.zone_end, 2 * shape)
            self.partition = padded(self.partition, 2 * shape)
        self.define(shape, demand, count)
        self.zone_end[shape] = self.nodes
        self.size += 1
        return shape

    def define(self, shape: int, demand: Sequence[int], count: int) -> None:
        for dim in range(self.dims):
            self.demand[shape, dim] = demand[dim]
        self.count[shape] = count
        self.cores[shape] = demand[0] * count

    def add_zone(self, nodes: Sequence[int]) -> tuple[int, int]:
        """Return its start and end."""
        start = self.zoned
        if start + len(nodes) > len(self.zone_node):
            self.zone_node = padded(self.zone_node, 2 * (start + len(nodes)))
        for node in sorted(nodes):
            self.zone_node[self.zoned] = node
            self.zoned += 1
        return start, self.zoned

    def allows(self, shape: int, node: int) -> bool:
        low = self.zone_start[shape]
        high = self.zone_end[shape]
        if low == 0:
            return True
        while low < high:
            middle = (low + high) >> 1
            if self.zone_node[middle] < node:
                low = middle + 1
            else:
                high = middle
        return low < self.zone_end[shape] and self.zone_node[low] == node

    def is_plain(self, shape: int) -> bool:
        """Whether seats are all that it needs."""
        return self.meter[shape] == 0 and not self.picky[shape]


class Claim:
    """The nodes that were last picked for a job. A node may be listed twice."""

    def __init__(self, nodes: int) -> None:
        self.size = 0
        self.node = ints(2 * nodes + 1)
        self.members = ints(2 * nodes + 1)

    def add(self, node: int, members: int) -> None:
        self.node[self.size] = node
        self.members[self.size] = members
        self.size += 1


class FreeCapacity:
    """What is left of every cell. One that is promised to a service can be negative."""

    def __init__(self, shapes: Shapes, cells: int) -> None:
        self.shapes = shapes
        self.size = cells
        self.cells = ints(cells + 1)
        self.cores = 0  # over all nodes: enough to turn most jobs away without a look at any
        self.trial = Claim(shapes.nodes)

    def fill(self, cells: Sequence[int]) -> None:
        for cell in range(self.size):
            self.cells[cell] = cells[cell]
        self.count_cores()

    def copy(self, other: FreeCapacity) -> None:
        for cell in range(self.size):
            self.cells[cell] = other.cells[cell]
        self.cores = other.cores

    def lower_to(self, other: FreeCapacity) -> None:
        """Keep only what the other room has too."""
        for cell in range(self.size):
            self.cells[cell] = min(self.cells[cell], other.cells[cell])
        self.count_cores()

    def charge(self, shape: int, node: int, members: int) -> None:
        """Seat that many members on the node; a negative number frees their seats."""
        first = node * self.shapes.dims
        self.cores -= max(0, self.cells[first])
        for dim in range(self.shapes.dims):
            self.cells[first + dim] -= members * self.shapes.demand[shape, dim]
        self.cores += max(0, self.cells[first])
        meter = self.shapes.meter[shape]
        for at in range(
            self.shapes.quota_from[meter, node], self.shapes.quota_from[meter, node + 1]
        ):
            self.cells[self.shapes.quota_cell[at]] -= members

    def charge_claim(self, shape: int, claim: Claim, sign: int) -> None:
        for at in range(claim.size):
            self.charge(shape, claim.node[at], sign * claim.members[at])

    def seats(self, shape: int, node: int, keep: FreeCapacity | None) -> int:
        """How many members the node's resources hold, leaving alone what `keep` has."""
        if self.cells[node * self.shapes.dims] < 0:
            return 0  # not even for a job that asks for no cores: the node may be down
        seats = self.shapes.count[shape]
        for dim in range(self.shapes.dims):
            demand = self.shapes.demand[shape, dim]
            if demand > 0:
                cell = node * self.shapes.dims + dim
                left = self.cells[cell]
                if keep is not None:
                    left -= max(0, keep.cells[cell])
                if left < demand:
                    return 0
                if seats > 1:
                    seats = min(seats, left // demand)
        return seats

    def fits(self, shape: int) -> bool:
        if self.shapes.cores[shape] > self.cores:
            return False
        return self._has_seats(shape) and self.admits(shape)

    def admits(self, shape: int) -> bool:
        """Whether a job for which there are seats can have them, under quotas and constraints."""
        if self.shapes.is_plain(shape):
            return True
        if not self._try_claim(shape, None, self.trial):
            return False
        self.charge_claim(shape, self.trial, -1)
        return True

    def _has_seats(self, shape: int) -> bool:
        missing = self.shapes.count[shape]
        for at in range(self.shapes.zone_start[shape], self.shapes.zone_end[shape]):
            missing -= self.seats(shape, self.shapes.zone_node[at], None)
            if missing <= 0:
                return True
        return False

    def claim(self, shape: int, keep: FreeCapacity | None, claim: Claim) -> None:
        """Seat a job that fits, first fit, using as little as it can of what `keep` has."""
        if not self._try_claim(shape, keep, claim):
            # Where sets overlap, the preferred seats can use up quotas that the others need.
            self._try_claim(shape, None, claim)

    def _try_claim(self, shape: int, keep: FreeCapacity | None, claim: Claim) -> bool:
        claim.size = 0
        if self.shapes.picky[shape]:
            with cython.gil:
                self._claim_picked(shape, claim)
            return claim.size > 0
        missing = self.shapes.count[shape]
        if keep is not None:
            missing = self._gather(shape, missing, keep, claim)
        if self._gather(shape, missing, None, claim) == 0:
            return True
        self.charge_claim(shape, claim, -1)
        return False

    def _claim_picked(self, shape: int, claim: Claim) -> None:
        for node, members in self.shapes.pick(shape, self):
            claim.add(node, members)
        self.charge_claim(shape, claim, 1)

    def _gather(self, shape: int, missing: int, keep: FreeCapacity | None, claim: Claim) -> int:
        """Seat members, node by node, and return how many are still missing."""
        for at in range(self.shapes.zone_start[shape], self.shapes.zone_end[shape]):
            if missing == 0:
                break
            node = self.shapes.zone_node[at]
            members = self._within_quotas(shape, node, min(missing, self.seats(shape, node, keep)))
            if members > 0:
                self.charge(shape, node, members)
                claim.add(node, members)
                missing -= members
        return missing

    def _within_quotas(self, shape: int, node: int, members: int) -> int:
        meter = self.shapes.meter[shape]
        for at in range(
            self.shapes.quota_from[meter, node], self.shapes.quota_from[meter, node + 1]
        ):
            members = min(members, self.cells[self.shapes.quota_cell[at]])
        return members

    def count_cores(self) -> None:
        self.cores = 0
        for node in range(self.shapes.nodes):
            self.cores += max(0, self.cells[node * self.shapes.dims])
