"""Waiting inside asyncio for a channel to stir."""

import asyncio

from moorage.engines.local.keeper.channel import Channel


class Stirring:
    """For one waiter at a time."""

    def __init__(self) -> None:
        self._waiter: tuple[asyncio.Future[None], int] | None = None

    async def wait(self, channel: Channel, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        future, descriptor = self._waiter = loop.create_future(), channel.fileno()
        loop.add_reader(descriptor, self.wake)
        if channel.congested:
            loop.add_writer(descriptor, self.wake)
        alarm = None if timeout is None else loop.call_later(timeout, self.wake)
        try:
            await future
        finally:
            if alarm:
                alarm.cancel()
            self.wake()

    def wake(self) -> None:
        """It lets go of the descriptor at once, which may then be closed."""
        if self._waiter:
            (future, descriptor), self._waiter = self._waiter, None
            future.get_loop().remove_reader(descriptor)
            future.get_loop().remove_writer(descriptor)
            if not future.done():
                future.set_result(None)
