"""Arrays for compiled searches, typed so that mypy knows what indexing them gives."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def ints(shape: int | tuple[int, int], fill: int = 0) -> memoryview[int]:
    return ints_of(np.full(shape, fill, np.int64))


def reals(shape: int | tuple[int, int], fill: float = 0.0) -> memoryview[float]:
    return reals_of(np.full(shape, fill, np.float64))


def ints_of(values: ArrayLike) -> memoryview[int]:
    """Return a view of integers, which shares memory with an array of the right kind."""
    return np.ascontiguousarray(values, np.int64).data


def reals_of(values: ArrayLike) -> memoryview[float]:
    view: memoryview[Any] = np.ascontiguousarray(values, np.float64).data
    return view


def padded(view: memoryview[Any], rows: int, fill: int = 0) -> memoryview[Any]:
    """Return a copy that is filled up to this many rows."""
    old = np.asarray(view)
    return np.concatenate([old, np.full((rows - len(old), *old.shape[1:]), fill, old.dtype)]).data
