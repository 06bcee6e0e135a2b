"""A server's keeper. It carries on alone, and tells the next server all that it has missed.

What a lasting keeper leaves on disk for whoever comes after it.

lock      It holds an flock on this for as long as it lives, and says in it who it is. It blanks
          that when it leaves with nothing untold. So a name in a file that is not locked means
          a death, and attempts that nobody can account for.
outcomes  The ends that no server has acknowledged, as far as the disk has taken them.
socket    Where it listens.
errors    Its standard error.
"""

import fcntl
import json
import os
import signal
import socket
import time
from collections import deque
from contextlib import ExitStack, suppress
from math import inf
from types import FrameType
from typing import Any, NamedTuple

from .cgroups import hierarchy
from .loop import Shim
from .proctrack import ByCgroup
from .protocol import VERSION, Channel, LaunchRequest, Lease, Limits, Message, Outcome, Settings

LOCK, SOCKET, ERRORS = "lock", "socket", "errors"

_OUTCOMES, _DRAFT = "outcomes", "outcomes.new"
_ROOM = 4096
"""The lock keeps at least this size, so that a full disk can still take the next name."""


class Identity(NamedTuple):
    pid: int
    boot: str
    run: int
    cgroup: str
    folders: list[str]


UNREADABLE = Identity(0, "unknown", 0, "", [])


def this_boot() -> str:
    return hierarchy.read("/proc/sys/kernel/random/boot_id").strip()


def open_lock(folder: int) -> int:
    return os.open(LOCK, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=folder)


def sign(lock: int, identity: Identity | None) -> None:
    text = json.dumps({"version": VERSION, **identity._asdict()}) if identity else ""
    _write(lock, text.ljust(max(_ROOM, os.fstat(lock).st_size)))


def signature(lock: int) -> Identity | None:
    text = os.pread(lock, os.fstat(lock).st_size, 0)
    if not text.strip():
        return None
    try:
        fields = json.loads(text)
        return Identity(*(fields[name] for name in Identity._fields))
    except (ValueError, KeyError, TypeError):
        return UNREADABLE


def save(folder: int, outcomes: dict[int, Outcome]) -> None:
    """All of them, or else the file stays as it was."""
    if not outcomes:
        with suppress(FileNotFoundError):
            os.unlink(_OUTCOMES, dir_fd=folder)
        return
    draft = os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=folder)
    try:
        _write(draft, json.dumps({"version": VERSION, "outcomes": list(outcomes.items())}))
    finally:
        os.close(draft)
    os.replace(_DRAFT, _OUTCOMES, src_dir_fd=folder, dst_dir_fd=folder)
    os.fsync(folder)


def saved(folder: int) -> dict[int, Outcome]:
    """Raises `ValueError` for a file that is damaged, or of a later version."""
    try:
        with open(os.open(_OUTCOMES, os.O_RDONLY, dir_fd=folder), "rb") as file:
            fields = json.load(file)
        if fields["version"] > VERSION:
            raise ValueError(f"it has version {fields['version']}, and not {VERSION}")
        return {attempt: Outcome(*outcome) for attempt, outcome in fields["outcomes"]}
    except FileNotFoundError:
        return {}
    except (KeyError, TypeError) as error:
        raise ValueError("it is damaged") from error


def _write(file: int, text: str) -> None:
    data, written = text.encode(), 0
    while written < len(data):
        written += os.pwrite(file, data[written:], written)
    os.fsync(file)


_BETWEEN_SAVES = _BETWEEN_LOOKS = 1.0
_SHUT_DOWN = "the machine or the keeper was shut down"


class DetachedShim(Shim):
    _LASTING = True

    def __init__(self, channel: Channel, settings: Settings, lease: Lease) -> None:
        # Work has its submitter's umask, and must be able to read its own cgroup.
        os.umask(0o022)
        super().__init__(channel, settings)
        self._folder, self._lock = lease.folder, lease.lock
        self._live: dict[int, tuple[LaunchRequest, dict[str, Message]]] = {}
        """From its order to its end, with the last message of each verb about it."""
        self._outcomes = {attempt: Outcome(*fields) for attempt, fields in lease.outcomes}
        self._strays: set[int] | None = None
        """While an adoption waits for its answer, the attempts that must end first."""
        self._on_disk = True
        """Whether there may be a file of outcomes."""
        self._unsaved = True
        self._next_save = 0.0
        self._listener: socket.socket | None = None

    def run(self, messages: list[Message]) -> None:
        super().run(messages)
        if not self._aborted and self._save():
            with suppress(OSError):
                sign(self._lock, None)

    def _begin(self) -> None:
        self._move_in()
        self._channel.send("hello", VERSION)

    def _move_in(self) -> None:
        """Listen in the folder whose lock we hold, and sign that lock."""
        for descriptor in (self._folder, self._lock):
            os.set_inheritable(descriptor, False)
        os.fchdir(self._folder)  # Its path may be too long for an address.
        with suppress(FileNotFoundError):
            os.unlink(SOCKET)
        if self._listener:
            self._channel.ignore(self._listener.fileno())
            self._listener.close()
        self._listener = socket.socket(socket.AF_UNIX)
        self._channel.watch(self._listener.fileno())
        self._listener.setblocking(False)
        self._listener.bind(SOCKET)
        self._listener.listen()
        run, cgroup, folders = self._settings.run, self._settings.cgroup, self._powers.folders
        errors = os.open(ERRORS, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.chdir("/")
        sign(self._lock, Identity(os.getpid(), this_boot(), run, cgroup, folders))
        os.fsync(self._folder)
        os.dup2(errors, 2)
        os.close(errors)

    def _move_to(self, path: str) -> bool:
        """Take a new folder in place of one that was removed. Return whether that succeeded."""
        try:
            with ExitStack() as stack:
                stack.callback(os.close, folder := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
                if os.path.samestat(os.fstat(folder), os.fstat(self._folder)):
                    return True
                stack.callback(os.close, lock := open_lock(folder))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.dup2(folder, self._folder)
                os.dup2(lock, self._lock)
            self._move_in()
        except OSError:
            return False
        self._unsaved = True
        return True

    def _finished(self) -> bool:
        alone_and_idle = not (self._channel.connected or self._live or self._unsaved)
        return alone_and_idle or super()._finished()

    def _listen(self) -> list[Message]:
        try:
            messages = super()._listen()
        except ValueError:
            self._channel.hang_up()
            messages = []
        assert self._listener
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return messages
        # A server has its home to itself, so the one before is dead. What it said last is dropped:
        # the new one is about to ask what we know, and that must not change behind its back.
        self._channel.connect(connection)
        self._channel.send("hello", VERSION)
        self._strays = None
        return []

    def _next_due(self) -> float:
        if self._channel.connected:
            return super()._next_due()
        look = time.monotonic() + _BETWEEN_LOOKS
        return min(super()._next_due(), look, self._next_save if self._unsaved else inf)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number != signal.SIGHUP:
            super()._on_signal(number, frame)

    def _on_solitude(self) -> None:
        # Without its folder no server can reach this work, and the next would overbook the nodes.
        self._closing |= os.fstat(self._folder).st_nlink == 0
        if self._unsaved and time.monotonic() >= self._next_save:
            self._save()

    def _step(self, messages: list[Message]) -> None:
        super()._step(messages)
        if self._strays is not None and self._strays.isdisjoint(self._live):
            self._forget(list(self._strays))
            self._strays = None
            self._tell_all()

    def _obey(self, message: Message) -> None:
        try:
            self._follow(message)
        except (ValueError, TypeError, LookupError):
            # A server that makes no sense must not cost the work its life.
            self._channel.hang_up()

    def _follow(self, message: Message) -> None:
        match message:
            case ["start", *fields]:
                order = LaunchRequest.of(fields)
                if order.id not in self._live and order.id not in self._outcomes:
                    self._live[order.id] = order, {}
                    super()._obey(message)
            case ["adopt", attempts]:
                self._let_go_of_all_but(set(attempts))
            case ["forget", attempts]:
                self._forget(attempts)
            case ["limit", limits, widest]:
                if isinstance(self._reach, ByCgroup):
                    self._reach.limit(Limits(*limits), widest)
            case ["probe", attempt]:
                self._probe(attempt)
            case ["inspect", attempt]:
                gang = self._gangs.get(attempt)
                self._channel.send("inspected", attempt, gang is None or gang.is_exclusive())
            case ["lodge", path]:
                self._channel.send("lodged", self._move_to(path))
            case _:
                super()._obey(message)

    def _probe(self, attempt: int) -> None:
        if gang := self._gangs.get(attempt):
            self._live[attempt][1].pop("ready", None)
            gang.probe()
            self._advance(attempt)

    def _report(self, *message: Any) -> None:  # noqa: ANN401 - the fields of a Message
        verb, attempt, *fields = message
        if verb != "ended":
            self._live[attempt][1][verb] = list(message)
            self._channel.send(*message)
            return
        outcome = Outcome(*fields)._replace(at=time.time())
        # At a shutdown the work gets its SIGTERM when we do, and may die before we stop it.
        if self._closing and outcome.state in ("cancelled", "failed"):
            outcome = outcome._replace(state="lost", reason=_SHUT_DOWN)
        del self._live[attempt]
        self._outcomes[attempt], self._unsaved = outcome, True
        self._channel.send(verb, attempt, *outcome)

    def _let_go_of_all_but(self, wanted: set[int]) -> None:
        """The answer waits for the others to go, for the server may use their ids and cores."""
        self._strays = (self._live.keys() | self._outcomes.keys()) - wanted
        self._backlog = deque(message for message in self._backlog if message[1] in wanted)
        for attempt in self._strays:
            if attempt in self._gangs:
                self._stop(attempt)
            else:
                self._live.pop(attempt, None)

    def _tell_all(self) -> None:
        known = [(attempt, order.devices) for attempt, (order, _) in self._live.items()]
        known += [(attempt, []) for attempt in self._outcomes]
        self._channel.send("adopted", os.getpid(), self._powers, known)
        for attempt, outcome in self._outcomes.items():
            self._channel.send("ended", attempt, *outcome)
        for _, news in self._live.values():
            for message in news.values():
                self._channel.send(*message)

    def _forget(self, attempts: list[int]) -> None:
        for attempt in attempts:
            self._outcomes.pop(attempt, None)
        self._unsaved = True
        if self._on_disk and not self._outcomes:
            self._save()

    def _save(self) -> bool:
        """Return whether nothing would be lost with us. If the disk is full, we stay and retry."""
        if self._outcomes:
            self._next_save = time.monotonic() + _BETWEEN_SAVES
        try:
            save(self._folder, self._outcomes)
        except FileNotFoundError:
            pass  # The home has been deleted, so nobody will ask.
        except OSError:
            self._on_disk, self._next_save = True, time.monotonic() + _BETWEEN_SAVES
            return False
        self._on_disk, self._unsaved = bool(self._outcomes), False
        return True
