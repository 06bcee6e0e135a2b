"""What a lasting keeper leaves on disk for whoever comes after it.

lock      It holds an flock on this for as long as it lives, and says in it who it is. It blanks
          that when it leaves with nothing untold. So a name in a file that is not locked means
          a death, and attempts that nobody can account for.
outcomes  The ends that no server has acknowledged, as far as the disk has taken them.
socket    Where it listens.
errors    Its standard error.
"""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from .cgroups import files
from .messages import VERSION, Outcome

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
    return files.read("/proc/sys/kernel/random/boot_id").strip()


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
