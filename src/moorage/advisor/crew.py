"""Runs replays side by side, and abandons them at a deadline or at Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from moorage.search.budget import Meter

Item = TypeVar("Item")
Result = TypeVar("Result")
Check = Callable[[], None]

_MOST_THREADS = 8


class _AbandonedError(Exception):
    pass


class Crew:
    """Threads are enough, because a replay releases the GIL."""

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.size = min(cores or 1, _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self.size, "moorage-advise")
        self._dismissed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._dismissed.set()
        self._threads.shutdown(cancel_futures=True)

    def map(
        self, work: Callable[[Item, Check], Result], items: Iterable[Item], meter: Meter
    ) -> list[Result | None]:
        """The results in order, with None for what was not done when the meter ran out."""

        def check() -> None:
            if self._dismissed.is_set() or not meter.steps_left:
                raise _AbandonedError

        def attempt(item: Item) -> Result | None:
            try:
                check()
                return work(item, check)
            except _AbandonedError:
                return None

        return list(self._threads.map(attempt, items))
