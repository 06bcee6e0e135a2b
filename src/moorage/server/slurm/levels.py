"""Priorities that give a wanted order, of which as few as possible are new."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

_STEP = 2**18
"""Between neighbors, where there is room. Slurm's own factors seldom drift as far."""
_ROOMY = 2**12
"""Where there is no room, neighbors are moved until there is this much between two."""


def falling(levels: Sequence[int | None]) -> list[int]:
    """The places of a longest subsequence that strictly falls."""
    ends: list[int] = []  # For each length, minus the highest last level of a subsequence,
    lasts: list[int] = []  # and its place.
    before: dict[int, int | None] = {}
    for place, level in enumerate(levels):
        if level is not None:
            length = bisect_left(ends, -level)
            before[place] = lasts[length - 1] if length else None
            ends[length : length + 1], lasts[length : length + 1] = [-level], [place]
    places, last = [], lasts[-1] if lasts else None
    while last is not None:
        places.append(last)
        last = before[last]
    return places[::-1]


def changes(levels: Sequence[int | None], floor: int, ceiling: int) -> dict[int, int]:
    """New levels by place, with which all strictly fall, and lie between the floor and ceiling."""
    usable = [level if level and floor < level < ceiling else None for level in levels]
    kept = [(place, usable[place] or 0) for place in falling(usable)]
    anchors = _with_room([(-1, ceiling), *kept, (len(levels), floor)])
    new: dict[int, int] = {}
    for (first, high), (last, low) in pairwise(anchors):
        step = (high - low) // (last - first)
        if first < 0 or last == len(levels):
            # Jobs keep coming at both ends, so the room that is there is saved for them.
            step = min(step, _STEP)
            if first < 0:
                spare = high - low - step * (last - first)
                high -= spare // 2 if last == len(levels) else spare
        new |= {place: high - step * (place - first) for place in range(first + 1, last)}
    return new


def _with_room(anchors: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of these places and levels, those that can stay. The first and the last always do."""

    def room(upper: tuple[int, int], lower: tuple[int, int]) -> int:
        return (upper[1] - lower[1]) // (lower[0] - upper[0])

    done, ahead = anchors[:1], anchors[:0:-1]
    while ahead:
        if not room(done[-1], ahead[-1]):
            while room(done[-1], ahead[-1]) < _ROOMY and len(done) + len(ahead) > 2:
                del done[max(len(done) - 1, 1) :], ahead[max(len(ahead) - 1, 1) :]
        done.append(ahead.pop())
    return done
