"""Requests that run on other threads, and whose outcomes are handled on the scheduler's own."""

import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from moorage.engines.kubernetes.api import ApiError

Outcome = Callable[[ApiError | None], None]


class Inbox:
    """Whatever touches the scheduler's state comes through here, so that nothing needs a lock."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.post = self._calls.put

    def drain(self, wait: float = 0.0) -> None:
        """Only what has come by now, or a busy cluster would keep us here."""
        with suppress(queue.Empty):
            self._calls.get(timeout=wait)()
            for _ in range(self._calls.qsize()):
                self._calls.get_nowait()()


class Errands:
    def __init__(self, inbox: Inbox, threads: int) -> None:
        self._inbox, self._threads = inbox, threads
        self._pool = ThreadPoolExecutor(threads)
        self.under_way = 0

    @property
    def has_idle_thread(self) -> bool:
        return self.under_way < self._threads

    def run(self, errand: Callable[[], None], then: Outcome) -> None:
        self.under_way += 1
        self._pool.submit(self._run, errand, then)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _run(self, errand: Callable[[], None], then: Outcome) -> None:
        failure = None
        try:
            errand()
        except Exception as error:
            failure = error if isinstance(error, ApiError) else ApiError(0, repr(error))
        self._inbox.post(partial(self._finish, then, failure))

    def _finish(self, then: Outcome, failure: ApiError | None) -> None:
        self.under_way -= 1
        then(failure)
