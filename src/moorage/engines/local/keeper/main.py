"""Where the keeper's process begins."""

import os
import socket

from .channel import Channel
from .lasting import LastingKeeper
from .loop import Keeper
from .messages import Lease, Message, Settings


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
            Keeper(channel, Settings.of(settings)).run(rest)
        case [["last", lease, *settings], *rest]:
            LastingKeeper(channel, Settings.of(settings), Lease(*lease)).run(rest)
