"""What passes between moorage and the process in which HiGHS runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Matrix:
    """Minimize `costs` times x, where each row times x is at most its limit. Rows are sparse."""

    costs: Floats
    offset: float
    lower: Floats
    upper: Floats
    integral: NDArray[np.int32]
    starts: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: Floats
    limits: Floats


@dataclass(frozen=True, slots=True)
class Task:
    matrix: Matrix
    start: Mapping[int, int]
    """Some columns of a known solution. HiGHS works out the others."""
    seconds: float | None
    nodes: int | None
    """Of the branch-and-bound tree."""
    seed: int


@dataclass(frozen=True, slots=True)
class Progress:
    values: Floats | None = None
    """The best solution so far."""
    bound: float = -math.inf
    """No solution costs less. It is infinite if there is none."""
    final: bool = False
    nodes: int = 0
