"""Makes a part of the page only when it is asked for, and once for all who look."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping

_REST = 20
"""It rests so many times as long as the making took, which bounds its share of the server."""


class Feed:
    def __init__(self, make: Callable[[], Awaitable[Mapping[str, str]]], pause: float) -> None:
        self._make, self._pause = make, pause
        self._turn = asyncio.Lock()
        self._body: bytes | None = None
        self._fresh_until = 0.0

    async def __call__(self) -> bytes:
        """JSON: the HTML for each place on the page."""
        async with self._turn:
            began = time.monotonic()
            if self._body is None or began >= self._fresh_until:
                # Time on the CPU, since a busy machine is no reason to fall behind.
                spent = time.process_time()
                self._body = json.dumps(await self._make()).encode()
                cost = time.process_time() - spent
                self._fresh_until = time.monotonic() + max(self._pause, _REST * cost)
            return self._body
