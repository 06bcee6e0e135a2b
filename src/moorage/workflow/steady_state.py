"""The linear program of a steady state, which `throughput` fills in."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from moorage.model.history import Floats, Ints
from moorage.search.budget import Budget
from moorage.search.highs.messages import Matrix
from moorage.search.highs.solver import Allowance, Solver

_PERIOD = 0
"""Its column."""
_NEGLIGIBLE, _PROHIBITIVE = 1e-8, 1e8
"""What HiGHS can take as a factor. To lower one keeps the bound true."""


class Edge(NamedTuple):
    size: float
    parent: int
    child: int


class Crossing(NamedTuple):
    """A byte from one group to another keeps this link or port busy for so many seconds."""

    bottleneck: Hashable
    source: int
    target: int
    seconds: float


@dataclass(frozen=True)
class Work:
    """Tasks that differ only in length, and whose edges do not count, are one class."""

    class_of: Ints
    seconds: Floats
    """By class and group."""
    demand: Ints
    """By class and resource."""


class Program:
    """Its columns are the period in units of `scale`, each class's shares, and each edge's."""

    def __init__(self, work: Work, scale: float) -> None:
        self._work, self._scale = work, scale
        self._upper = [np.array([math.inf])]
        self._limits: list[Floats] = []
        self._entries: list[tuple[Ints, Ints, Floats]] = []
        self._shares = self._columns(np.isfinite(work.seconds))
        for sign in (1, -1):
            self._enter(self._rows((len(work.seconds), 1), limit=sign), self._shares, sign)

    def compute(self, capacity: Floats) -> None:
        """No group's resource, of which it has `capacity` in all, is busy for over a period."""
        seconds = np.nan_to_num(self._work.seconds, posinf=0.0)[:, :, None]
        busy = seconds * self._work.demand[:, None, :] / capacity.clip(min=1)
        self._enter(
            self._within_period(capacity.shape), self._shares[:, :, None], busy / self._scale
        )

    def send(self, edges: Sequence[Edge], crossings: Sequence[Crossing]) -> None:
        """Data leaves where its parent runs and arrives where its child does, likewise."""
        sizes = np.array([edge.size for edge in edges])
        parents = self._shares[self._work.class_of[[edge.parent for edge in edges]]]
        children = self._shares[self._work.class_of[[edge.child for edge in edges]]]
        flows = self._columns(np.ones((*parents.shape, parents.shape[1])))
        # Both sides' shares add up to one, which makes equations of these inequalities.
        leaving, arriving = self._rows(parents.shape), self._rows(children.shape)
        self._enter(leaving, parents, 1)
        self._enter(leaving[:, :, None], flows, -1)
        self._enter(arriving[:, None, :], flows, 1)
        self._enter(arriving, children, -1)
        rows = {each: self._within_period(()) for each in dict.fromkeys(c[0] for c in crossings)}
        for bottleneck, source, target, seconds in crossings:
            self._enter(rows[bottleneck], flows[:, source, target], sizes * seconds / self._scale)

    def least_period(self, budget: Budget) -> float:
        """0 if the budget ends first."""
        with Solver() as solver:
            return max(0.0, solver.solve(self._matrix(), {}, Allowance(budget)).bound) * self._scale

    def _columns(self, upper: ArrayLike) -> Ints:
        first, bounds = sum(map(len, self._upper)), np.asarray(upper, np.float64)
        self._upper.append(bounds.ravel())
        return first + np.arange(bounds.size).reshape(bounds.shape)

    def _rows(self, shape: tuple[int, ...], limit: float = 0.0) -> Ints:
        first, count = sum(map(len, self._limits)), math.prod(shape)
        self._limits.append(np.full(count, float(limit)))
        return first + np.arange(count).reshape(shape)

    def _within_period(self, shape: tuple[int, ...]) -> Ints:
        rows = self._rows(shape)
        self._enter(rows, _PERIOD, -1)
        return rows

    def _enter(self, rows: ArrayLike, columns: ArrayLike, factors: ArrayLike) -> None:
        row, column, factor = (each.ravel() for each in np.broadcast_arrays(rows, columns, factors))
        kept = abs(factor) > _NEGLIGIBLE
        self._entries.append((row[kept], column[kept], factor[kept].clip(max=_PROHIBITIVE)))

    def _matrix(self) -> Matrix:
        rows, columns, factors = map(np.concatenate, zip(*self._entries, strict=True))
        upper, limits = np.concatenate(self._upper), np.concatenate(self._limits)
        order = np.argsort(rows, kind="stable")
        return Matrix(
            costs=(np.arange(len(upper)) == _PERIOD).astype(np.float64),
            offset=0.0,
            lower=np.zeros(len(upper)),
            upper=upper,
            integral=np.zeros(len(upper), np.int32),
            starts=np.searchsorted(rows[order], np.arange(len(limits))).astype(np.int32),
            columns=columns[order].astype(np.int32),
            values=factors[order].astype(np.float64),
            limits=limits,
        )
