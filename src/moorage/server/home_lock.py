"""Takes a home for one server: makes its folder, holds its lock and listens on its socket."""

import asyncio
import fcntl
import hashlib
import os
import socket
import stat
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from moorage.model.errors import InputError
from moorage.server.home import Home, address_of, uid_on

_BACKLOG = 1024
_POLL_INTERVAL = 0.5
"""Seconds between two looks at the home."""


def is_shared(home: Home) -> bool:
    return os.geteuid() == 0 and home.kind != "personal"


@contextmanager
def locked_home(home: Home) -> Iterator[socket.socket]:
    """Lock the home and yield its listening socket. Clients wait in its backlog for the start."""
    shared = is_shared(home)
    if home.kind == "system" and not shared:
        raise InputError.of("Only root can serve the whole machine.", "Leave out --system.")
    with ExitStack() as stack:
        try:
            for folder in dict.fromkeys([home.folder, home.socket.parent]):
                _prepare(folder, _folder_mode(home))
                stack.enter_context(_locked(folder))
            stack.enter_context(_name_claimed(home.folder))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            _listen(listener, home.socket, 0o666 if shared else 0o600)
            ours = _identity(home.socket)
        except OSError as error:
            cause = f"Cannot serve in {error.filename or home.folder}: {error.strerror}."
            raise InputError.of(cause, "Name another folder with --home.") from None
        yield listener
        # Without the machine's socket, `submit` would start personal servers during a restart.
        if home.kind != "system" and _identity(home.socket) == ours:
            home.socket.unlink(missing_ok=True)


def removal(home: Home, files: Iterable[Path]) -> Coroutine[None, None, Path]:
    """Wait until the lock, the socket or one of these files is removed or replaced; return it.

    The server must hold them all open, or a new file could get the same inode.
    """
    ours = {path: _identity(path) for path in (home.folder, home.lock, home.socket, *files)}

    async def watch() -> Path:
        while not (gone := next((path for path in ours if _identity(path) != ours[path]), None)):
            await asyncio.sleep(_POLL_INTERVAL)
        await asyncio.sleep(_POLL_INTERVAL)  # `rm -r` may still be at work.
        return gone

    return watch()


def remake(home: Home) -> bool:
    """Make the folder again. Return false if its parent is gone too, which counts as deliberate."""
    with suppress(OSError, InputError):
        if home.folder.parent.is_dir():
            _prepare(home.folder, _folder_mode(home))
            return True
    return False


def exposure(home: Home) -> list[str]:
    """Return a warning if someone else could put a home of their own in the place of root's."""
    for folder in home.folder.resolve().parents if os.geteuid() == 0 else ():
        found = folder.stat()
        open_to_all = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
        if found.st_uid or open_to_all:
            return [f"others can replace the home, as they can write in {folder}, and act as root."]
    return []


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _folder_mode(home: Home) -> int:
    return 0o711 if is_shared(home) else 0o700


def _prepare(folder: Path, mode: int) -> None:
    """Make or check a folder. An existing one keeps its mode, as private files have their own."""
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
    """Hold the folder's lock. The kernel releases it however we end, so it is never stale."""
    lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(folder) from None
        yield
    finally:
        os.close(lock)


@contextmanager
def _name_claimed(folder: Path) -> Iterator[None]:
    """Keep a second server out even while the folder, and so its lock, has been removed.

    Anyone can bind an abstract address, so only a holder of our own user counts.
    """
    folder = folder.resolve()
    place = repr((os.geteuid(), _identity(folder.parent), str(folder)))
    address = f"\0moorage-{hashlib.sha256(place.encode()).hexdigest()}"
    with socket.socket(socket.AF_UNIX) as claim:
        claim.setblocking(False)
        try:
            claim.bind(address)
            claim.listen()
        except OSError:
            if not claim.connect_ex(address) and uid_on(claim) == os.geteuid():
                raise _taken(folder) from None
        yield


def _taken(folder: Path) -> InputError:
    remedy = "Stop that one first, or name another folder with --home."
    return InputError.of(f"A server is running in {folder} already.", remedy)


def _listen(listener: socket.socket, path: Path, mode: int) -> None:
    if path.is_socket():
        path.unlink()
    with address_of(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(_BACKLOG)
