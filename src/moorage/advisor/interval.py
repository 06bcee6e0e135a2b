"""A circular block bootstrap.

Jobs that wait in one queue share their luck, so resampling them singly would promise far too much.
Time is cut into blocks, and runs of neighboring blocks are drawn.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.model.queueing import DAY

_BLOCKS = 24
_FEWEST_RUNS = 6
_SAMPLES = 2_000


def blocks_of(arrival: Floats, memory: float) -> tuple[Ints, int]:
    """Each job's block, and how many blocks in a row outlast the queue's memory and a day."""
    length = float(np.ptp(arrival)) / _BLOCKS or 1.0
    slot = np.minimum((arrival - arrival.min()) // length, _BLOCKS - 1)
    used, block = np.unique(slot, return_inverse=True)
    run = min(math.ceil(max(2 * memory, DAY) / length), len(used) // _FEWEST_RUNS)
    return block, max(run, 1)


def interval(parts: Floats, run: int, statistic: Callable[[Floats], Floats]) -> tuple[float, float]:
    """The 90% interval of a statistic of the rows' means. All rows are drawn alike, as pairs."""
    blocks = parts.shape[1]
    firsts = np.random.default_rng(0).integers(blocks, size=(_SAMPLES, math.ceil(blocks / run), 1))
    drawn = (firsts + np.arange(run)).reshape(_SAMPLES, -1)[:, :blocks] % blocks
    tail = _tail(max(blocks / run, 2.0))
    low, high = np.quantile(statistic(parts[:, drawn].mean(axis=2)), (tail, 1 - tail)).tolist()
    return low, high


def _tail(runs: float) -> float:
    """With few runs, percentiles are too narrow. This widens them as Student's t would."""
    z = NormalDist().inv_cdf(0.95)
    t = z + (z**3 + z) / (4 * (runs - 1))
    return NormalDist().cdf(-t * math.sqrt(runs / (runs - 1)))
