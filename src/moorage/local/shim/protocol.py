"""What the engine and the keeper say to each other. A message is a list that starts with a verb.

    engine: configure, *Settings    first, and once
            start, *Order
            stop, ID
            hurry                   no grace period from here on
    keeper: configured, *Powers     first, and once
            started, ID, TIME
            ready, ID
            ended, ID, *Outcome

When the engine's end closes, or at SIGTERM, the keeper stops all work in good order and exits.

A server's keeper lasts: it outlives the engine's end, and takes the next one on its socket.

    engine: last, Lease, *Settings  in place of configure
            adopt, IDS              these are the store's running attempts; let go of all others
            forget, IDS             their outcomes are in the store
            limit, Limits, WIDEST   as in Settings
            probe, ID               run its ready command anew, and say `ready` again
            inspect, ID
            lodge, FOLDER           its own has been removed, and this is the new one
    keeper: hello, VERSION          first on every connection, in all versions
            adopted, PID, Powers, [[ID, DEVICES], ...]
                                    those that it knows; it then repeats its news of each
            inspected, ID, EXCLUSIVE
            lodged, SUCCESS

Version 1 lacks `probe`, `inspect` and `lodge`, the time of a start, `log_limit`, and the
fields of `Outcome` after `at`.

Lines of JSON over a socket. Nothing here blocks, so two busy ends cannot deadlock.
"""

import json
import select
import signal
import socket
from typing import Any, NamedTuple

Message = list[Any]

VERSION = 2
"""Of all that is said here. A keeper can run for months, while moorage is upgraded around it. So
any change takes a new number, and the engine must go on speaking the older ones."""

ABORT = signal.SIGUSR1
"""Kill all work and exit. It is a signal so that it overtakes the starts that are on their way."""


class Limits(NamedTuple):
    """Of one cgroup. Zero stands for no limit."""

    weight: float
    """In vcores."""
    quota: float = 0.0
    """In real cores."""
    period: float = 0.1
    memory: int = 0
    processes: int = 0


class Settings(NamedTuple):
    run: int
    """Tells this keeper's processes from those of any other; see `procfs.mark`."""
    cgroup: str
    """The name of the cgroup that holds all work."""
    limits: Limits
    """Of all work together."""
    widest: float
    """No member weighs more."""
    logs: int
    """The descriptor of their folder."""
    logs_path: str
    """Where that is made again if it is removed. It has no links."""
    environment: dict[str, str]
    """What every order's `env` is laid over."""
    grace: float
    probe_timeout: float

    @classmethod
    def of(cls, fields: Message) -> "Settings":
        settings = cls(*fields)
        return settings._replace(limits=Limits(*settings.limits))


class Powers(NamedTuple):
    """What the keeper can enforce."""

    version: int
    """Of the cgroups that it makes, or 0 if it makes none."""
    folders: list[str]
    """Beneath which it makes them."""
    limits: list[str]
    """Those fields of `Limits` that have their effect."""
    obstacle: str = ""
    """Why the others have none: `system`, `rights`, `company` or `controllers`."""


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]


class LaunchRequest(NamedTuple):
    id: int
    command: list[str]
    workdir: str
    env: dict[str, str | None]
    """None takes a variable away."""
    members: list[dict[str, str]]
    """For each rank, the variables that are its own."""
    log_stem: str
    ready: list[str] | None
    time_limit: float | None
    overtime: str
    """The reason to give if the time limit is reached."""
    overweight: str
    """The reason to give if the memory limit is."""
    limits: Limits
    """Of each member."""
    account: Account | None
    """None for the keeper's own."""
    umask: int | None
    """None for the keeper's own."""
    devices: list[tuple[str, int, int]]
    """The GPUs that it holds. The keeper only remembers them for the next engine."""
    log_limit: int
    """In bytes, for each of its logs."""

    @classmethod
    def of(cls, fields: Message) -> "LaunchRequest":
        order = cls(*fields)
        account = order.account and Account(*order.account)
        return order._replace(limits=Limits(*order.limits), account=account)


class Usage(NamedTuple):
    """None for what could not be measured."""

    cpu_seconds: float | None = None
    peak_memory: int | None = None
    throttled_seconds: float | None = None


class Outcome(NamedTuple):
    state: str
    exit_code: int | None
    reason: str
    log: str | None
    """The name of a file in the folder of logs."""
    usage: Usage | None = None
    at: float | None = None
    """Unix time, from a keeper that lasts."""
    lost_output: str = ""
    began: float | None = None
    """Unix time, for a server that has not heard `started`."""


class Lease(NamedTuple):
    """What a keeper needs in order to last."""

    folder: int
    """The descriptor of the folder for its socket and its papers."""
    lock: int
    """The descriptor by which it holds that folder."""
    outcomes: list[tuple[int, Outcome]]
    """Of the attempts of the keeper before it."""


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
