"""Arrays for compiled code, typed so that mypy knows what indexing them gives."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Item = TypeVar("Item")

FIRST_SHAPES = 128
"""The length that arrays over shapes start with. They double when they are full."""


class Script(NamedTuple):
    """The jobs of a replay, as columns in the order of arrival."""

    arrival: ArrayLike
    runtime: ArrayLike
    estimate: ArrayLike
    lane: ArrayLike
    priority: ArrayLike
    bonus: ArrayLike


def integers(*shape: int) -> memoryview[int]:
    return _view(np.zeros(shape, dtype=np.int64))


def floats(*shape: int) -> memoryview[float]:
    return _view(np.zeros(shape, dtype=np.float64))


def as_integers(values: ArrayLike) -> memoryview[int]:
    return _view(np.require(values, np.int64, ["C", "W"]))


def as_floats(values: ArrayLike) -> memoryview[float]:
    return _view(np.require(values, np.float64, ["C", "W"]))


def lengthened(view: memoryview[Item], rows: int) -> memoryview[Item]:
    """A copy with this many rows, the new ones zero."""
    old = np.asarray(view)
    new = np.zeros((rows, *old.shape[1:]), dtype=old.dtype)
    new[: len(old)] = old
    return _view(new)


def _view(array: np.ndarray[Any, Any]) -> memoryview[Any]:
    return array.data
