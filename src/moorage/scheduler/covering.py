"""The fewest items whose gains together make up a lack in every cell: branch and bound."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping
from itertools import accumulate
from typing import TypeVar

Item = TypeVar("Item")
Cell = TypeVar("Cell", bound=Hashable)

_MOST_STEPS = 500
"""After the first answer. This is on the queue's path."""


def cover(lack: Mapping[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]) -> list[Item] | None:
    """None if all together fall short. Of equal items it takes the earlier."""
    chosen: list[Item] = []
    for part in _apart({cell: amount for cell, amount in lack.items() if amount > 0}, gains):
        if (some := _search(part, gains)) is None:
            return None
        chosen += some
    return chosen


def _apart(
    lack: Mapping[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]
) -> Iterator[dict[Cell, int]]:
    """The lack in parts, of which no item helps two."""
    parts = {cell: {cell: amount} for cell, amount in lack.items()}
    for gain in gains.values():
        touched = {id(parts[cell]): parts[cell] for cell in gain if cell in parts}
        if len(touched) > 1:
            joined = {cell: n for part in touched.values() for cell, n in part.items()}
            parts |= dict.fromkeys(joined, joined)
    yield from {id(part): part for part in parts.values()}.values()


def _search(lack: dict[Cell, int], gains: Mapping[Item, Mapping[Cell, int]]) -> list[Item] | None:
    """The first dive is greedy."""
    best: list[Item] | None = None
    stack: list[tuple[dict[Cell, int], list[Item], list[Item]]] = [(lack, list(gains), [])]
    steps = 0
    while stack and steps < _MOST_STEPS:
        lack, items, chosen = stack.pop()
        steps += best is not None
        useful = {item: use for item in items if (use := _clipped(gains[item], lack))}
        needed = _at_least(lack, list(useful.values()))
        if needed is None or (best is not None and len(chosen) + needed >= len(best)):
            continue
        if not lack:
            best = chosen
            continue
        item = max(useful, key=lambda each: _worth(useful[each], lack))
        use = useful.pop(item)
        # An answer without it needs nothing that it could stand in for.
        stack.append((lack, [i for i in useful if not _is_within(useful[i], use)], chosen))
        left = {cell: n - use.get(cell, 0) for cell, n in lack.items() if n > use.get(cell, 0)}
        stack.append((left, list(useful), [*chosen, item]))
    return best


def _at_least(lack: Mapping[Cell, int], uses: list[dict[Cell, int]]) -> int | None:
    """How many the hardest cell needs by itself."""
    offers: dict[Cell, list[int]] = {cell: [] for cell in lack}
    for use in uses:
        for cell, amount in use.items():
            offers[cell].append(amount)
    most = 0
    for cell, amounts in offers.items():
        needed = bisect_left(list(accumulate(sorted(amounts, reverse=True))), lack[cell]) + 1
        if needed > len(amounts):
            return None
        most = max(most, needed)
    return most


def _clipped(gain: Mapping[Cell, int], lack: Mapping[Cell, int]) -> dict[Cell, int]:
    return {cell: min(amount, lack[cell]) for cell, amount in gain.items() if cell in lack}


def _worth(use: Mapping[Cell, int], lack: Mapping[Cell, int]) -> float:
    return sum(amount / lack[cell] for cell, amount in use.items())


def _is_within(use: Mapping[Cell, int], other: Mapping[Cell, int]) -> bool:
    return all(amount <= other.get(cell, 0) for cell, amount in use.items())
