"""The kernel that says where the members of a job fit. C types are in free_capacity.pxd.

Free capacity is a row of cells: the resources of each node, node by node, and then the quotas. A
quota is how many more holders of some tags a set of nodes may take. So a hard maximum is one more
resource, which several nodes share.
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
    """The distinct requests of jobs. Jobs of one shape fit in the same places."""

    def __init__(self, nodes: int, dims: int) -> None:
        self.nodes = nodes
        self.dims = dims
        self.size = 0
        self.demand = ints((FIRST_SHAPES, dims))  # of one member; cpu comes first
        self.count = ints(FIRST_SHAPES)
        self.cores = ints(FIRST_SHAPES)  # of all members
        # Shapes that the same quotas count share a quota set, and set 0 is empty. On node n, set s
        # draws on the cells quota_cell[quota_from[s, n] : quota_from[s, n + 1]].
        self.quota_set = ints(FIRST_SHAPES)
        self.quota_from = ints((1, nodes + 1))
        self.quota_cell = ints(1)
        # The nodes of a shape with constraints are found in Python, by pick(shape, free capacity).
        self.has_constraints = ints(FIRST_SHAPES)
        self.pick: Callable[[int, FreeCapacity], list[tuple[int, int]]] = _pick_nothing
        # A shape may use the nodes allowed[allowed_start : allowed_end], which are sorted. The
        # array begins with the list of all nodes.
        self.allowed_start = ints(FIRST_SHAPES)
        self.allowed_end = ints(FIRST_SHAPES)
        self.allowed = ints_of(range(nodes))
        self.allowed_size = nodes
        self.partition = ints(FIRST_SHAPES)

    def add(self, demand: Sequence[int], count: int) -> int:
        shape = self.size
        if shape == len(self.count):
            self.demand = padded(self.demand, 2 * shape)
            self.count = padded(self.count, 2 * shape)
            self.cores = padded(self.cores, 2 * shape)
            self.quota_set = padded(self.quota_set, 2 * shape)
            self.has_constraints = padded(self.has_constraints, 2 * shape)
            self.allowed_start = padded(self.allowed_start, 2 * shape)
            self.allowed_end = padded(self.allowed_end, 2 * shape)
            self.partition = padded(self.partition, 2 * shape)
        self.define(shape, demand, count)
        self.allowed_end[shape] = self.nodes
        self.size += 1
        return shape

    def define(self, shape: int, demand: Sequence[int], count: int) -> None:
        for dim in range(self.dims):
            self.demand[shape, dim] = demand[dim]
        self.count[shape] = count
        self.cores[shape] = demand[0] * count

    def add_allowed(self, nodes: Sequence[int]) -> tuple[int, int]:
        """Store a list of allowed nodes, and return its start and end in `allowed`."""
        start = self.allowed_size
        if start + len(nodes) > len(self.allowed):
            self.allowed = padded(self.allowed, 2 * (start + len(nodes)))
        for node in sorted(nodes):
            self.allowed[self.allowed_size] = node
            self.allowed_size += 1
        return start, self.allowed_size

    def allows(self, shape: int, node: int) -> bool:
        """Return whether the shape may use the node."""
        low = self.allowed_start[shape]
        high = self.allowed_end[shape]
        if low == 0:
            return True
        while low < high:
            middle = (low + high) >> 1
            if self.allowed[middle] < node:
                low = middle + 1
            else:
                high = middle
        return low < self.allowed_end[shape] and self.allowed[low] == node

    def is_plain(self, shape: int) -> bool:
        """Return whether only resources limit the shape, and no quota or constraint."""
        return self.quota_set[shape] == 0 and not self.has_constraints[shape]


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
    """What is left of every cell. A cell that a service has reserved can be negative."""

    def __init__(self, shapes: Shapes, cells: int) -> None:
        self.shapes = shapes
        self.size = cells
        self.cells = ints(cells + 1)
        self.cores = 0  # The sum over all nodes, which turns most jobs away at once.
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
        """Keep only what is free in the other one too."""
        for cell in range(self.size):
            self.cells[cell] = min(self.cells[cell], other.cells[cell])
        self.count_cores()

    def charge(self, shape: int, node: int, members: int) -> None:
        """Take room for that many members on the node. A negative number gives it back."""
        first = node * self.shapes.dims
        self.cores -= max(0, self.cells[first])
        for dim in range(self.shapes.dims):
            self.cells[first + dim] -= members * self.shapes.demand[shape, dim]
        self.cores += max(0, self.cells[first])
        quota_set = self.shapes.quota_set[shape]
        for at in range(
            self.shapes.quota_from[quota_set, node], self.shapes.quota_from[quota_set, node + 1]
        ):
            self.cells[self.shapes.quota_cell[at]] -= members

    def charge_claim(self, shape: int, claim: Claim, sign: int) -> None:
        for at in range(claim.size):
            self.charge(shape, claim.node[at], sign * claim.members[at])

    def max_count(self, shape: int, node: int, keep: FreeCapacity | None) -> int:
        """Return how many members fit on the node, without using what `keep` has."""
        if self.cells[node * self.shapes.dims] < 0:
            return 0  # The node is closed or overbooked, even to a job that asks for no cores.
        fitting = self.shapes.count[shape]
        for dim in range(self.shapes.dims):
            demand = self.shapes.demand[shape, dim]
            if demand > 0:
                cell = node * self.shapes.dims + dim
                left = self.cells[cell]
                if keep is not None:
                    left -= max(0, keep.cells[cell])
                if left < demand:
                    return 0
                if fitting > 1:
                    fitting = min(fitting, left // demand)
        return fitting

    def fits(self, shape: int) -> bool:
        if self.shapes.cores[shape] > self.cores:
            return False
        return self._has_room(shape) and self.admits(shape)

    def admits(self, shape: int) -> bool:
        """Return whether quotas and constraints admit a job whose resources are there."""
        if self.shapes.is_plain(shape):
            return True
        if not self._try_claim(shape, None, self.trial):
            return False
        self.charge_claim(shape, self.trial, -1)
        return True

    def _has_room(self, shape: int) -> bool:
        missing = self.shapes.count[shape]
        for at in range(self.shapes.allowed_start[shape], self.shapes.allowed_end[shape]):
            missing -= self.max_count(shape, self.shapes.allowed[at], None)
            if missing <= 0:
                return True
        return False

    def claim(self, shape: int, keep: FreeCapacity | None, claim: Claim) -> None:
        """Place a job that fits, by first fit, with as little as possible of what `keep` has."""
        if not self._try_claim(shape, keep, claim):
            # Where sets overlap, the preferred nodes can use up quotas that the others need.
            self._try_claim(shape, None, claim)

    def _try_claim(self, shape: int, keep: FreeCapacity | None, claim: Claim) -> bool:
        claim.size = 0
        if self.shapes.has_constraints[shape]:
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
        """Place members node by node, and return how many are still missing."""
        for at in range(self.shapes.allowed_start[shape], self.shapes.allowed_end[shape]):
            if missing == 0:
                break
            node = self.shapes.allowed[at]
            members = self._within_quotas(
                shape, node, min(missing, self.max_count(shape, node, keep))
            )
            if members > 0:
                self.charge(shape, node, members)
                claim.add(node, members)
                missing -= members
        return missing

    def _within_quotas(self, shape: int, node: int, members: int) -> int:
        quota_set = self.shapes.quota_set[shape]
        for at in range(
            self.shapes.quota_from[quota_set, node], self.shapes.quota_from[quota_set, node + 1]
        ):
            members = min(members, self.cells[self.shapes.quota_cell[at]])
        return members

    def count_cores(self) -> None:
        self.cores = 0
        for node in range(self.shapes.nodes):
            self.cores += max(0, self.cells[node * self.shapes.dims])
