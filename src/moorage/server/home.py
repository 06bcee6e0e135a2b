"""A server's folder and socket. Every client imports this module, so it must load quickly."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import socket as Socket  # noqa: N812 - a field has its name
from typing import Literal, NamedTuple

SYSTEM_FOLDER = Path("/var/lib/moorage")
SYSTEM_SOCKET = Path("/run/moorage/socket")

_CREDENTIALS = struct.Struct("iII")
_LONGEST_ADDRESS = 107
"""The most bytes of a path that fit into a `sockaddr_un`."""


class Home(NamedTuple):
    folder: Path
    socket: Path
    kind: Literal["named", "system", "personal"]

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def store(self) -> Path:
        return self.folder / "state.db"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    def connect(self, timeout: float | None = None) -> Socket:
        """Connect to the server. Raise `OSError` if none listens, or if it is closed to us."""
        connection = Socket(socket.AF_UNIX)
        try:
            with address_of(self.socket) as address:
                connection.connect(address)  # With a timeout, a full backlog would fail it at once.
        except OSError:
            connection.close()
            raise
        connection.settimeout(timeout)
        return connection


def for_client(named: str | os.PathLike[str] | None = None) -> Home:
    """Return the named home, or else the machine's if it has one, or else the caller's own.

    The machine's socket stays while its server restarts, so that no work goes astray meanwhile.
    """
    if folder := _named(named):
        return _at(folder, "named")
    return _system(SYSTEM_FOLDER) if os.path.lexists(SYSTEM_SOCKET) else _personal()


def for_server(named: str | os.PathLike[str] | None = None, *, system: bool = False) -> Home:
    folder = _named(named)
    if system:
        return _system(folder or SYSTEM_FOLDER)
    return _at(folder, "named") if folder else _personal()


@contextmanager
def address_of(path: Path) -> Iterator[str]:
    """Yield an address for the socket that is short enough, however deep its folder lies."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def uid_on(connection: Socket) -> int:
    """Return the uid at the other end of a connection, as the kernel reports it."""
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(packed)[1])


def _named(flag: str | os.PathLike[str] | None) -> Path | None:
    given = flag or os.environ.get("MOORAGE_HOME")
    return Path(given).absolute() if given else None


def _at(folder: Path, kind: Literal["named", "personal"]) -> Home:
    return _system(folder) if folder == SYSTEM_FOLDER else Home(folder, folder / "socket", kind)


def _system(folder: Path) -> Home:
    return Home(folder, SYSTEM_SOCKET, "system")


def _personal() -> Home:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    base = state if state.is_absolute() else Path.home() / ".local" / "state"
    return _at(base / "moorage", "personal")
