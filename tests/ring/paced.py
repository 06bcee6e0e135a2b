"""Runs an example with timings that are scripted, so that its moves are the same on any machine.

    paced.py EXAMPLE SIZE ITERATIONS

Rank 1 has a third of the others' pace in the first half of the iterations, and rank 0 in the rest.
"""

import runpy
import sys
from itertools import count

from mpi4py import MPI

from moorage.ring import Balancer

del sys.argv[0]
steps, step = count(), Balancer.step


def paced(balancer, rows, _seconds):
    slow = 1 if next(steps) < int(sys.argv[2]) // 2 else 0
    return step(balancer, rows, len(rows) * (3.0 if MPI.COMM_WORLD.rank == slow else 1.0))


Balancer.step = paced
runpy.run_path(sys.argv[0], run_name="__main__")
