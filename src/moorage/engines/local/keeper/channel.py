"""Lines of JSON over a socket. Nothing here blocks, so two busy ends cannot deadlock."""

import json
import select
import socket

from .messages import Message

_CHUNK = 65_536
_LONGEST_WAIT = 3_600.0
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._bell, self.ringer = socket.socketpair()
        """A byte written to `ringer` ends the wait of `exchange`."""
        self._poll = select.poll()
        for each in (self._bell, self.ringer):
            each.setblocking(False)
        self._poll.register(self._bell, select.POLLIN)
        self.connected = False
        self.connect(connection)

    @property
    def congested(self) -> bool:
        return bool(self._unsent)

    def fileno(self) -> int:
        return self._connection.fileno()

    def connect(self, connection: socket.socket) -> None:
        """Nothing more is heard of the connection before, be it half a message or many."""
        self.hang_up()
        connection.setblocking(False)
        self._connection = connection
        self._poll.register(connection, select.POLLIN)
        self._unsent = bytearray()
        self._unread = bytearray()
        self.connected = True

    def hang_up(self) -> None:
        if self.connected:
            self.connected = False
            self._unsent.clear()
            self._poll.unregister(self._connection)
            self._connection.close()

    def watch(self, descriptor: int) -> None:
        """Something to read or to accept there ends the wait of `exchange` too."""
        self._poll.register(descriptor, select.POLLIN)

    def ignore(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)

    def send(self, *message: object) -> None:
        """Queue a message; `flush` or `exchange` sends it."""
        if self.connected:
            self._unsent += _encode(message).encode() + b"\n"

    def flush(self) -> None:
        """Send as much as the socket takes."""
        if not self._unsent:
            return
        try:
            del self._unsent[: self._connection.send(self._unsent, _NO_SIGPIPE)]
        except BlockingIOError:
            pass
        except ConnectionError:
            # The other end has gone, but its last words may still be there to read.
            self._unsent.clear()

    def exchange(self, timeout: float | None) -> list[Message]:
        """Wait until the socket or the bell stirs, and return the whole messages that came."""
        self.flush()
        if self.connected:
            writable = select.POLLOUT if self._unsent else 0
            self._poll.register(self._connection, select.POLLIN | writable)
        wait = None if timeout is None else 1000 * min(max(timeout, 0), _LONGEST_WAIT)
        messages = []
        for descriptor, events in self._poll.poll(wait):
            if descriptor == self._bell.fileno():
                self._bell.recv(_CHUNK)
            elif descriptor == self.fileno() and events != select.POLLOUT:
                messages = self._receive()
        return messages

    def close(self) -> None:
        self.hang_up()
        for each in (self.ringer, self._bell):
            each.close()

    def _receive(self) -> list[Message]:
        try:
            data = self._connection.recv(_CHUNK)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            self.hang_up()
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line.decode()) for line in lines]
