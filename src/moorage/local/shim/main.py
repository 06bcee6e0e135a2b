"""The entry point of the shim's process."""

import os
import socket

from .detached import DetachedShim
from .loop import Shim
from .protocol import Channel, Lease, Message, Settings


def main() -> None:
    """Serve the engine that is at the other end of standard input."""
    # Closing a connection must not free descriptor 0 for a log or a pipe.
    with socket.socket(fileno=0) as first:
        channel = Channel(first.dup())
    os.open(os.devnull, os.O_RDONLY)
    messages: list[Message] = []
    while channel.connected and not messages:
        messages = channel.exchange(None)
    match messages:
        case [["configure", *settings], *rest]:
            Shim(channel, Settings.of(settings)).run(rest)
        case [["last", lease, *settings], *rest]:
            DetachedShim(channel, Settings.of(settings), Lease(*lease)).run(rest)
