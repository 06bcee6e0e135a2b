"""For `test_balancer.py`, under mpirun. The timings are made up, so the moves are known."""

import time

import numpy as np
import pytest
from mpi4py import MPI

from moorage.ring import Balancer

comm = MPI.COMM_WORLD
numbers = np.arange(90 * 6).reshape(90, 3, 2)


def follow(whole, paces_and_counts, **settings):
    balancer, rows = Balancer(10_000, **settings), np.array_split(whole, 3)[comm.rank]
    for paces, counts in paces_and_counts:
        for _ in range(12):
            before, rows = rows, balancer.step(rows, len(rows) * paces[comm.rank])
            assert len(set(comm.allgather(rows is before))) == 1
            assert np.array_equal(np.concatenate(comm.allgather(rows)), whole)
        assert comm.allgather(len(rows)) == counts
        assert rows.dtype == whole.dtype


# From the first of these to the second, and back, rank 1 passes on more rows than it holds.
FIRST, LAST, MIDDLE = (
    ((1, 16, 16), [80, 5, 5]),
    ((16, 16, 1), [5, 5, 80]),
    ((16, 1, 16), [5, 80, 5]),
)
records = np.array([(n, n / 2) for n in range(90)], dtype="i2,f8")
for whole in (numbers, np.asfortranarray(numbers / 7), numbers[:, 1, 0], records):
    follow(whole, [FIRST, LAST, FIRST, MIDDLE, LAST])
follow(numbers, [((1, 1e6, 1e6), [82, 4, 4])], min_rows=4)
follow(numbers, [((0, 0, 0), [30, 30, 30])])
follow(numbers, [((1, 2, 1), [30, 30, 30])], threshold=1)

# Where waiting takes far longer than computing, the ranks confer by the clock all the same.
balancer, rows = Balancer(10**9), np.array_split(numbers, 3)[comm.rank]
for _ in range(10):
    time.sleep(0.1)
    rows = balancer.step(rows, len(rows) * FIRST[0][comm.rank] * 1e-6)
assert comm.allgather(len(rows)) == FIRST[1]

for rows, seconds, words in [
    (numbers.tolist(), 1, "on rank 1, rows must be a NumPy array"),
    (numbers.astype(object), 1, "without Python objects"),
    (numbers[:0], 1, "must not be empty"),
    (numbers / 2, 1, "float64.* on rank 1"),
    (numbers, float("nan"), "on rank 1, seconds must be"),
]:
    balancer = Balancer(10)
    with pytest.raises(ValueError, match=words):
        balancer.step(*((rows, seconds) if comm.rank == 1 else (numbers, 1)))
with pytest.raises(ValueError, match="every rank must give the same"):
    Balancer(10 + comm.rank)
with pytest.raises(ValueError, match="min_rows 1 or more"):
    Balancer(10, min_rows=comm.rank)
assert Balancer(10, comm=MPI.COMM_SELF).step(numbers, 1) is numbers
print("passed")
