"""Schedules that move equal items between the neighbors of a ring, until each has what it wants.

A member sends one item and receives one at a time, and passes on only what has arrived whole.
Link i joins member i to the next. `forward[i]` is the seconds that an item takes over it, and
`backward[i]` the seconds in the other direction.

What crosses one link settles what crosses all others. So a schedule is one whole number, the
`shift`, and the times. The optimal times below hold if no member begins or ends with nothing.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Stream:
    """The items that cross one link."""

    source: int
    target: int
    ends: Times
    """The time at which each item has arrived."""
    seconds_each: float


@dataclass(frozen=True)
class Schedule:
    streams: tuple[Stream, ...]
    seconds: float


def flows(held: Sequence[int], wanted: Sequence[int], shift: int = 0) -> list[int]:
    """Count the items that cross each link, below 0 if backward.

    `shift` go from the first member to the last, so with none the items stay in the order of the
    members.
    """
    assert sum(held) == sum(wanted)
    surpluses = (has - wants for has, wants in zip(held, wanted, strict=True))
    return [surplus - shift for surplus in accumulate(surpluses)]


def one_way(held: Sequence[int], wanted: Sequence[int], forward: Sequence[float]) -> Schedule:
    """Schedule items forward only. This is optimal: it takes as long as its busiest link."""
    return shifted(held, wanted, forward, forward, min(flows(held, wanted)))


def two_way(
    held: Sequence[int], wanted: Sequence[int], forward: Sequence[float], backward: Sequence[float]
) -> Schedule:
    """Schedule items both ways.

    This is optimal on equal links, and on others if no member must send more than it has at first.
    """
    unshifted = flows(held, wanted)

    def load(shift: int) -> tuple[float, int]:
        crossing = [flow - shift for flow in unshifted]
        return _busiest_port(crossing, forward, backward), sum(map(abs, crossing))

    # Both parts of the load are convex in the shift.
    shifts = range(min(unshifted), max(unshifted) + 1)
    best = shifts[bisect_left(shifts, True, key=lambda s: load(s + 1) >= load(s))]
    # Between these two, nobody waits for an item to pass on.
    lowest = max(flow - held[i] for i, flow in enumerate(unshifted))
    highest = min(unshifted[i - 1] + has for i, has in enumerate(held))
    unhindered = min(max(best, lowest), highest) if lowest <= highest else best
    tried = (shifted(held, wanted, forward, backward, s) for s in dict.fromkeys((best, unhindered)))
    return min(tried, key=lambda schedule: schedule.seconds)


def shifted(
    held: Sequence[int],
    wanted: Sequence[int],
    forward: Sequence[float],
    backward: Sequence[float],
    shift: int = 0,
) -> Schedule:
    """Schedule the items of one shift.

    Forward items go as early as they can and backward ones as late, so that a member who deals with
    both neighbors has its port for one and then for the other.
    """
    crossing, size = flows(held, wanted, shift), len(held)
    early = _earliest([max(flow, 0) for flow in crossing], held, forward)
    # Played in reverse, the backward items go forward, from members that hold what they want.
    late = _earliest([max(-flow, 0) for flow in crossing], wanted, backward)
    first, last = ([float(ends.max(initial=0)) for ends in each] for each in (early, late))
    seconds = max(max(first[i] + last[i - 1], first[i - 1] + last[i]) for i in range(size))
    streams = []
    for i, flow in enumerate(crossing):
        if flow > 0:
            streams.append(Stream(i, (i + 1) % size, early[i], forward[i]))
        elif flow < 0:
            ends = seconds - late[i][::-1] + backward[i]
            streams.append(Stream((i + 1) % size, i, ends, backward[i]))
    return Schedule(tuple(streams), seconds)


def whole_shares(shares: Sequence[float], items: int, least: int = 0) -> list[int]:
    """Divide the items in proportion to the shares, but give each at least `least`."""
    exact = np.array(shares) * items / sum(shares)
    counts = np.maximum(exact.astype(np.int64), least)
    while missing := items - int(counts.sum()):
        if missing > 0:
            counts[np.argmax(exact - counts)] += 1
        else:
            counts[np.argmax(np.where(counts > least, counts - exact, -np.inf))] -= 1
    return [int(count) for count in counts]


def _earliest(crossing: list[int], held: Sequence[int], costs: Sequence[float]) -> list[Times]:
    """Return, for each link, when its items arrive if each goes forward as soon as it can."""
    size, idle = len(held), crossing.index(0)
    ends: list[Times] = [np.empty(0)] * size
    for link in ((idle + step) % size for step in range(1, size)):
        count = crossing[link]
        at_hand = np.concatenate([np.zeros(min(held[link], count)), ends[link - 1]])[:count]
        unhindered = costs[link] * np.arange(count)
        ends[link] = unhindered + np.maximum.accumulate(at_hand - unhindered) + costs[link]
    return ends


def _busiest_port(
    crossing: list[int], forward: Sequence[float], backward: Sequence[float]
) -> float:
    ahead = [max(flow, 0) * cost for flow, cost in zip(crossing, forward, strict=True)]
    back = [max(-flow, 0) * cost for flow, cost in zip(crossing, backward, strict=True)]
    return max(max(ahead[i] + back[i - 1], ahead[i - 1] + back[i]) for i in range(len(ahead)))
