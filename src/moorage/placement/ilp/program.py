"""Linear expressions, and the integer program that is written in them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from moorage.search.highs import Matrix

_SAFE = 2**16
"""Times the tolerance of HiGHS, 1e-6, a coefficient up to this is still far less than one."""
_BASE = 2**12


# Never changed, but not frozen: that would double the time that a program takes to build.
@dataclass(slots=True)
class Linear:
    """A sum over columns, and the range that it is known to lie in. Integers stay exact."""

    terms: Mapping[int, float] = field(default_factory=dict)
    constant: float = 0
    low: float = 0
    high: float = 0

    def __add__(self, other: "Linear | float") -> "Linear":
        if isinstance(other, Linear):
            return total((self, other))
        return Linear(self.terms, self.constant + other, self.low + other, self.high + other)

    def __sub__(self, other: "Linear | float") -> "Linear":
        return self + other * -1

    def __rsub__(self, other: float) -> "Linear":
        return self * -1 + other

    def __mul__(self, factor: float) -> "Linear":
        terms = {column: value * factor for column, value in self.terms.items()} if factor else {}
        low, high = sorted((self.low * factor, self.high * factor))
        return Linear(terms, self.constant * factor, low, high)

    def __truediv__(self, divisor: float) -> "Linear":
        return self * (1 / divisor)

    def within(self, low: float = -math.inf, high: float = math.inf) -> "Linear":
        """Return the same sum with a narrower range, which other rows imply."""
        return Linear(self.terms, self.constant, max(self.low, low), min(self.high, high))


def fixed(value: float) -> Linear:
    return Linear({}, value, value, value)


ZERO, ONE = fixed(0), fixed(1)


def total(parts: Iterable[Linear]) -> Linear:
    terms: dict[int, float] = {}
    constant: float = 0
    low = high = constant
    for part in parts:
        for column, value in part.terms.items():
            terms[column] = terms.get(column, 0) + value
        constant, low, high = constant + part.constant, low + part.low, high + part.high
    return Linear(terms, constant, low, high)


class Program:
    """An integer program under construction, in which no column is negative.

    What the ranges already decide takes neither a row nor a column. The methods that return a
    quantity bound it from below only. Every goal and every limit asks for less of it, so at an
    optimum it is exact.
    """

    def __init__(self) -> None:
        self._lower: list[float] = []
        self._upper: list[float] = []
        self._integral: list[bool] = []
        self._starts = [0]
        self._columns: list[int] = []
        self._values: list[float] = []
        self._limits: list[float] = []
        self._names: dict[frozenset[tuple[int, float]], Linear] = {}

    def variable(self, high: float = 1, low: float = 0, *, integral: bool = True) -> Linear:
        if high <= low:
            return fixed(low)
        self._lower.append(low)
        self._upper.append(high)
        self._integral.append(integral)
        return Linear({len(self._upper) - 1: 1}, 0, low, high)

    def at_most(self, amount: Linear, limit: float = 0, *, given: Linear = ONE) -> None:
        """Add a row that holds where `given`, which is 0 or 1, is 1."""
        if amount.high <= limit or given.high < 1:
            return
        terms, room = dict(amount.terms), limit - amount.constant
        if given.low < 1:
            slack = amount.high - limit
            room += slack * (1 - given.constant)
            for column, value in given.terms.items():
                terms[column] = terms.get(column, 0) + slack * value
        self._row({column: value for column, value in terms.items() if value}, room)

    def equal(self, amount: Linear, other: Linear) -> None:
        self._row((amount - other).terms, other.constant - amount.constant)
        self._row((other - amount).terms, amount.constant - other.constant)

    def named(self, amount: Linear) -> Linear:
        """Return one column for a long sum of integers that many rows use."""
        if len(amount.terms) <= 3:
            return amount
        if (key := frozenset(amount.terms.items())) not in self._names:
            bare = amount - amount.constant
            self._names[key] = self.variable(bare.high, bare.low)
            self.equal(self._names[key], bare)
        return self._names[key] + amount.constant

    def positive(self, amount: Linear) -> Linear:
        """Return a flag that is 1 where the amount, an integer, is above 0, and else may be 0."""
        if amount.low > 0:
            return ONE
        if amount.low == 0 and amount.high <= 1:
            return amount if amount.high else ZERO
        flag = self.variable(1 if amount.high > 0 else 0)
        self.at_most(amount, given=1 - flag)
        return flag

    def excess(self, *amounts: Linear, given: Linear = ONE) -> Linear:
        """Return a quantity of at least 0 and, where `given` is 1, at least each amount."""
        live = [amount for amount in amounts if amount.high > 0 and given.high > 0]
        if len(live) == 1 and live[0].low >= 0 and given.low >= 1:
            return live[0]
        above = self.variable(max((amount.high for amount in live), default=0), integral=False)
        for amount in live:
            self.at_most(amount - above, given=given)
        return above

    def option(self, *amounts: Linear) -> Linear:
        """Return a flag that can be 1 only where no amount is more than 0."""
        if any(amount.low > 0 for amount in amounts):
            return ZERO
        flag = self.variable(low=int(all(amount.high <= 0 for amount in amounts)))
        for amount in amounts:
            self.at_most(amount, given=flag)
        return flag

    def one_of(self, count: int, given: Linear = ONE) -> list[Linear]:
        """Return `count` flags, of which at least one is 1 where `given` is."""
        if count == 1:
            return [given]
        flags = [self.variable() for _ in range(count)]
        self.at_most(given - total(flags))
        return flags

    def least(self, amounts: Sequence[Linear]) -> Linear:
        """Return a quantity of at least 0, and at least the smallest amount."""
        if len(amounts) == 1:
            return self.excess(*amounts)
        above = self.variable(min(amount.high for amount in amounts), integral=False)
        if above.terms:
            for amount, chosen in zip(amounts, self.one_of(len(amounts)), strict=True):
                self.at_most(amount - above, given=chosen)
        return above

    def product(self, first: Linear, second: Linear) -> Linear:
        """Return at least the product of two counts, by the bits of the smaller."""
        if not first.terms or not second.terms:
            return first * second.constant if first.terms else second * first.constant
        small, large = sorted((first, second), key=lambda factor: factor.high)
        if small.high <= 1:
            return self.excess(large, given=small)
        bits = {2**i: self.variable() for i in range(int(small.high).bit_length())}
        self.at_most(small - total(bit * worth for worth, bit in bits.items()))
        return total(self.excess(large, given=bit) * worth for worth, bit in bits.items())

    def matrix(self, objective: Linear) -> Matrix:
        # One more column, which nothing uses: without any, HiGHS would not look at the rows.
        costs = np.zeros(len(self._upper) + 1)
        costs[list(objective.terms)] = list(objective.terms.values())
        return Matrix(
            costs,
            float(objective.constant),
            np.array([*self._lower, 0], dtype=np.float64),
            np.array([*self._upper, 0], dtype=np.float64),
            np.array([*self._integral, True], dtype=np.int32),
            np.array(self._starts, dtype=np.int32),
            np.array(self._columns, dtype=np.int32),
            np.array(self._values, dtype=np.float64),
            np.array(self._limits, dtype=np.float64),
        )

    def _row(self, terms: Mapping[int, float], limit: float) -> None:
        whole = {c: v for c, v in terms.items() if isinstance(v, int) and self._integral[c]}
        if terms and len(whole) == len(terms) and isinstance(limit, int):
            terms, limit = self._in_small_numbers(whole, limit)
        self._columns += terms.keys()
        self._values += terms.values()
        self._starts.append(len(self._columns))
        self._limits.append(limit)

    def _in_small_numbers(self, terms: dict[int, int], limit: int) -> tuple[dict[int, int], int]:
        """Rewrite a row so that no tolerance can hide an excess, be it a byte in a tebibyte.

        A common divisor is usually enough. If not, the row is added up as on paper: a row for the
        last digit, whose carry goes into the row for the other digits.
        """
        divisor = math.gcd(*terms.values()) or 1
        terms, limit = {c: v // divisor for c, v in terms.items()}, limit // divisor
        if max(map(abs, terms.values())) <= _SAFE:
            return terms, limit
        digits = {c: v % _BASE for c, v in terms.items() if v % _BASE}
        most = sum(v * int(self._upper[c]) for c, v in digits.items())
        (carry,) = self.variable(most // _BASE + 1).terms
        self._row({**digits, carry: -_BASE}, limit % _BASE)
        rest = {c: v // _BASE for c, v in terms.items() if v // _BASE}
        return self._in_small_numbers({**rest, carry: 1}, limit // _BASE)
