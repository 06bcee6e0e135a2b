"""Taking possession of a home: its folder, its lock and its socket."""

import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from moorage.model.errors import InputError
from moorage.server.home import Home, address_of

_BACKLOG = 1024


def is_shared(home: Home) -> bool:
    return os.geteuid() == 0 and home.kind != "personal"


@contextmanager
def occupied(home: Home) -> Iterator[socket.socket]:
    """Gives the socket, which listens already: clients wait in its backlog while we restore."""
    shared = is_shared(home)
    if home.kind == "system" and not shared:
        raise InputError.of("Only root can serve the whole machine.", "Leave out --system.")
    with ExitStack() as stack:
        try:
            for folder in dict.fromkeys([home.folder, home.socket.parent]):
                _prepare(folder, 0o711 if shared else 0o700)
                stack.enter_context(_locked(folder))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            _listen(listener, home.socket, 0o666 if shared else 0o600)
        except OSError as error:
            cause = f"Cannot serve in {error.filename or home.folder}: {error.strerror}."
            raise InputError.of(cause, "Name another folder with --home.") from None
        yield listener
        # Without the machine's socket, `submit` would start personal servers during a restart.
        if home.kind != "system":
            home.socket.unlink(missing_ok=True)


def exposure(home: Home) -> list[str]:
    """A warning, if someone else could put a home of their own in the place of root's."""
    for folder in home.folder.resolve().parents if os.geteuid() == 0 else ():
        found = folder.stat()
        open_to_all = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
        if found.st_uid or open_to_all:
            return [f"others can replace the home, as they can write in {folder}, and act as root."]
    return []


def _prepare(folder: Path, mode: int) -> None:
    """A folder that is there keeps its mode: all that is private in it is closed by its own."""
    if not folder.is_dir():
        folder.mkdir(mode, parents=True, exist_ok=True)
        folder.chmod(mode)
    found = folder.stat()
    writers = stat.S_IWOTH if os.geteuid() else stat.S_IWOTH | stat.S_IWGRP
    if found.st_uid != os.geteuid() or found.st_mode & writers:
        raise InputError.of(
            f"Others can write in {folder}, and could put work of their own into the store.",
            "Name a folder with --home that is yours alone, or a new one.",
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The kernel lets go of the lock however we end, so none is ever stale."""
    lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = "Stop that one first, or name another folder with --home."
            raise InputError.of(f"A server is running in {folder} already.", remedy) from None
        yield
    finally:
        os.close(lock)


def _listen(listener: socket.socket, path: Path, mode: int) -> None:
    if path.is_socket():
        path.unlink()
    with address_of(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(_BACKLOG)
