"""heat.py, with bands of rows that follow the pace of each rank.

mpirun -n 2 python heat_balanced.py [SIZE [ITERATIONS]]
"""

import sys
import zlib

import numpy as np
from mpi4py import MPI

from moorage.ring import Balancer

size = int(sys.argv[1]) if sys.argv[1:] else 2000
iterations = int(sys.argv[2]) if sys.argv[2:] else 200
comm = MPI.COMM_WORLD
up = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
down = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL

mine = np.array_split(np.arange(size), comm.size)[comm.rank]
rows = np.outer(mine % 97, np.arange(size) % 89) / 100.0
above, below = np.full(size, 100.0), np.zeros(size)


def relax(rows: np.ndarray, above: np.ndarray, below: np.ndarray) -> None:
    """One Jacobi step in place, a row at a time, which stays in the processor's cache."""
    for i, row in enumerate(rows):
        under = rows[i + 1] if i + 1 < len(rows) else below
        new = (above[1:-1] + under[1:-1] + row[:-2] + row[2:]) / 4
        above = row.copy()
        row[1:-1] = new


balancer = Balancer(iterations)
began = MPI.Wtime()
for iteration in range(iterations):
    comm.Sendrecv(rows[0], up, recvbuf=below, source=down)
    comm.Sendrecv(rows[-1], down, recvbuf=above, source=up)
    start = MPI.Wtime()
    relax(rows, above, below)
    before, rows = rows, balancer.step(rows, MPI.Wtime() - start)
    if rows is not before and (counts := comm.gather(len(rows))):
        print(f"iteration {iteration}: rows", *counts, flush=True)
comm.Barrier()
seconds = MPI.Wtime() - began

if bands := comm.gather(rows):
    plate = np.concatenate(bands)
    print(f"mean {plate.mean():.6f}, checksum {zlib.crc32(plate):08x}, {seconds:.2f} s")
