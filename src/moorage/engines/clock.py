"""Unix time that follows the wall clock forwards, as after a sleep, but never back."""

import time
from math import inf


class Clock:
    def __init__(self) -> None:
        self._epoch = -inf

    def now(self) -> float:
        wall, steady = time.time(), time.monotonic()
        self._epoch = max(self._epoch, wall - steady)
        return self._epoch + steady
