"""Ways to sort the rows of a history into groups."""

from itertools import pairwise

import numpy as np

from moorage.efficiency.runs import grouped_order, ran
from moorage.model.history import History, Ints, Labels, Mask
from moorage.model.resources import MILLI
from moorage.model.wording import number

_MOST_SIZES = 8


def sizes(cpu: Ints, largest: int) -> Labels:
    """Bands of cores, as in `5-16`, that grow by the least factor that keeps them few."""
    factor = next(f for f in (2, 4, 16, 2**10) if f ** (_MOST_SIZES - 1) * MILLI >= largest)
    tops = [1]
    while tops[-1] * MILLI < largest:
        tops.append(min(tops[-1] * factor, -(-largest // MILLI)))
    codes = np.searchsorted(np.array(tops[:-1], dtype=np.float64) * MILLI, cpu)
    names = [number(b) if b == a + 1 else f"{number(a + 1)}-{number(b)}" for a, b in pairwise(tops)]
    return Labels(codes, ["1", *names])


def rows_by_code(codes: Ints, count: int) -> list[Ints]:
    """For each code below `count`, the rows that have it, in their order."""
    return np.split(grouped_order(codes), np.cumsum(np.bincount(codes, minlength=count))[:-1])


def also_ran(history: History, other: History) -> Mask:
    """The rows that ran, of the jobs that ran in the other history too."""
    found = np.zeros(len(other.name.values), dtype=np.bool_)
    found[other.name.codes[ran(other)]] = True
    if history.name.values is other.name.values:
        return ran(history) & found[history.name.codes]
    names = {other.name.values[code] for code in np.flatnonzero(found).tolist()}
    return ran(history) & history.name.where(names.__contains__)
