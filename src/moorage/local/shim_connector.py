"""The folder in which a lasting keeper lives: finding the keeper there, or putting one in."""

import fcntl
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.local import shim_process
from moorage.local.enforcement import scope_command
from moorage.local.machine import Holding
from moorage.model.errors import EngineError

from .shim import detached, procfs
from .shim.protocol import VERSION, Channel, Lease, Message, Outcome, Powers, Settings

_PATIENCE = 90.0
"""Longer than a keeper waits for a process that outlives SIGKILL."""
_PROMPT = 0.5
"""Seconds after which a silent keeper is taken to be suspended."""


class ShimSession(NamedTuple):
    channel: Channel
    version: int
    """Of the messages that the keeper speaks."""
    pid: int
    powers: Powers
    known: dict[int, list[Holding]]
    """The attempts that run there or have ended, with their GPUs."""
    news: list[Message]
    """What it has said of them so far. The rest follows on the channel."""


class ShimConnector:
    def __init__(self, path: Path, settings: Callable[[], Settings]) -> None:
        """`settings` are for a new keeper."""
        self._path = path
        self._settings = settings
        self._folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self._folder)

    def meet(
        self, running: Collection[int], heard: Mapping[int, Outcome], *, new: bool = False
    ) -> ShimSession:
        """Have a keeper account for the running attempts, of which some were `heard` to end.

        For a `new` one, the keeper that is there must be on its way out.
        """
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            try:
                meeting = None if new else self._visit(running, deadline)
                meeting = meeting or self._install(running, heard, deadline)
            except OSError as error:
                cause = f"The keeper in {self._path} cannot be reached: {error.strerror or error}."
                raise EngineError(cause) from error
            if meeting:
                return meeting
            time.sleep(0.01)  # A keeper holds the lock, and is just coming or going.
        raise self._silence()

    def _visit(self, running: Collection[int], deadline: float) -> ShimSession | None:
        # The path itself may be too long for an address.
        folder = f"/proc/self/fd/{self._folder}" if procfs.available() else self._path
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        if connection.connect_ex(f"{folder}/{detached.SOCKET}"):
            connection.close()
            return None
        return self._greet(Channel(connection), running, deadline)

    def _install(
        self, running: Collection[int], heard: Mapping[int, Outcome], deadline: float
    ) -> ShimSession | None:
        """The new keeper inherits our lock, so that the folder is never free in between."""
        lock = detached.open_lock(self._folder)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            # The keeper holds these from its birth. Were we to die before they are in the store,
            # the next server would otherwise take them for attempts that never started.
            outcomes = {**self._bury(lock, running), **self._saved(), **heard}
            lease, settings = Lease(self._folder, lock, list(outcomes.items())), self._settings()
            if wrapper := scope_command(settings.cgroup, lasting=True):
                with suppress(EngineError):  # There is no manager to ask.
                    return self._start(wrapper, lease, settings, running, deadline)
            return self._start([], lease, settings, running, deadline)
        finally:
            os.close(lock)

    def _start(
        self,
        wrapper: list[str],
        lease: Lease,
        settings: Settings,
        running: Collection[int],
        deadline: float,
    ) -> ShimSession:
        # The next server may have another locale.
        process, channel = shim_process.spawn(
            wrapper, [lease.folder, lease.lock, settings.logs], utf8=1
        )
        channel.send("last", lease, *settings)
        try:
            meeting = self._greet(channel, running, deadline)
        except BaseException:
            _let_be(process)  # Left alone, it goes in good order.
            raise
        if meeting is None:
            _, errors = process.communicate()
            fate = shim_process.obituary(process.returncode, errors)
            raise EngineError(f"The keeper cannot be started in {self._path}. It {fate}.")
        _let_be(process)
        return meeting

    def _greet(
        self, channel: Channel, running: Collection[int], deadline: float
    ) -> ShimSession | None:
        """None if it hangs up."""
        version = VERSION
        try:
            for message, rest in self._messages(channel, deadline):
                match message:
                    case ["hello", version, *_]:
                        self._check(version)
                        channel.send("adopt", list(running))
                    case ["adopted", pid, powers, known]:
                        return ShimSession(
                            channel, version, pid, Powers(*powers), dict(known), rest
                        )
        except BaseException:
            channel.close()
            raise
        channel.close()
        return None

    def _messages(
        self, channel: Channel, deadline: float
    ) -> Iterator[tuple[Message, list[Message]]]:
        """Each with those that have come behind it."""
        while channel.connected:
            if time.monotonic() > deadline:
                raise self._silence()
            if not (messages := channel.exchange(_PROMPT)):
                self._wake()
            while messages:
                yield messages.pop(0), messages

    def _wake(self) -> None:
        """A keeper that has been suspended keeps no time limit, and would hold up the server."""
        lock = detached.open_lock(self._folder)
        try:
            keeper = detached.signature(lock)
        finally:
            os.close(lock)
        if keeper and keeper.boot == detached.this_boot() and keeper.pid > 0:
            with suppress(OSError):
                os.killpg(keeper.pid, signal.SIGCONT)  # with its log writers

    def _check(self, version: int) -> None:
        if version > VERSION:
            raise EngineError(
                f"The work in {self._path.parent} is kept by a newer moorage, whose keeper speaks "
                f"version {version}, and not {VERSION}. The work runs on. Serve with that moorage, "
                "or wait until the work has ended."
            )

    def _bury(self, lock: int, running: Collection[int]) -> dict[int, Outcome]:
        """If the last keeper died, end what it left, and only then call its attempts lost."""
        dead = detached.signature(lock)
        if dead is None:
            return {}
        reason = "its keeper died"
        if dead.boot == detached.this_boot():
            shim_process.sweep(dead.run, dead.cgroup, dead.folders)
        elif dead is not detached.UNREADABLE:
            reason = "the machine was restarted"
        return dict.fromkeys(running, Outcome("lost", None, reason, None))

    def _saved(self) -> dict[int, Outcome]:
        try:
            return detached.saved(self._folder)
        except ValueError as error:
            raise EngineError(
                f"The file of outcomes in {self._path} cannot be read: {error}. If it is removed, "
                "the attempts in it count as lost."
            ) from error

    def _silence(self) -> EngineError:
        return EngineError(
            f"The keeper does not answer. Its process id is in {self._path / detached.LOCK}."
        )


def _let_be(keeper: subprocess.Popen[bytes]) -> None:
    """It is our child for as long as we live, and must not stay a zombie."""
    threading.Thread(target=keeper.communicate, name="reaper", daemon=True).start()
