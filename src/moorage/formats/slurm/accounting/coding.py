"""Turns a column of text into codes, one batch of cells after another."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count

import numpy as np

from moorage.model.history import Labels


class FewValues:
    """For users, states and the like."""

    def __init__(self) -> None:
        self._known: dict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")

    def add(self, cells: Sequence[str]) -> None:
        _append(self._codes, list(map(self._known.__getitem__, cells)))

    def labels(self) -> Labels:
        return _trimmed(Labels(np.array(self._codes, dtype=np.int64), list(self._known)))


class ManyValues:
    """For numbers and names. A dictionary of a million misses the processor's cache at every turn.

    Cells are told apart by their hashes, of which two in a million agree once in 37 million logs.
    """

    def __init__(self) -> None:
        self._batches: list[str] = []
        self._hashes = array("q")

    def add(self, cells: Sequence[str]) -> None:
        if cells:
            self._batches.append("\0".join(cells))  # No source holds a NUL.
            _append(self._hashes, list(map(hash, cells)))

    def labels(self) -> Labels:
        _, firsts, inverse = np.unique(np.array(self._hashes), True, True)
        is_first = np.zeros(len(inverse), dtype=np.bool_)
        is_first[firsts] = True
        wanted = iter(is_first.tolist())
        values = [text for batch in self._batches for text in compress(batch.split("\0"), wanted)]
        return _trimmed(Labels((np.cumsum(is_first) - 1)[firsts][inverse], values))


def _append(column: "array[int]", numbers: list[int]) -> None:
    """`fromlist` takes about twice as long."""
    column.frombytes(struct.pack(f"{len(numbers)}{column.typecode}", *numbers))


def _trimmed(column: Labels) -> Labels:
    trimmed = list(map(str.strip, column.values))
    return column if trimmed == column.values else Labels.of(trimmed)[column.codes]
