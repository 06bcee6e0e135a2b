"""Random numbers for compiled searches: the same on every machine, and free of the GIL."""

import random

_MASK = 0xFFFFFFFFFFFFFFFF


class Rng:
    """Marsaglia's 64-bit xorshift generator."""

    def __init__(self, seed: int) -> None:
        # Neighboring seeds must give unrelated streams, and a state of zero would stay zero.
        self._bits = random.Random(seed).getrandbits(64) | 1

    def below(self, bound: int) -> int:
        """Draw a number in `range(bound)`, for a bound from 1 to 2**31."""
        self._bits ^= (self._bits << 13) & _MASK
        self._bits ^= self._bits >> 7
        self._bits ^= (self._bits << 17) & _MASK
        return ((self._bits >> 32) * bound) >> 32
