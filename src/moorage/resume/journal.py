"""A run's journal: a line of JSON whenever a job or a task starts or ends."""

import json
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from moorage.model.attempt import State
from moorage.model.errors import InputError, Origin
from moorage.model.outcome import Fingerprint, JournalEntry

VERSION = 1
_PATTERN = "journal-*.jsonl"


def new_run() -> str:
    """Return a name that no other run has, and that sorts after those of earlier runs."""
    return f"{time.time_ns():020}-{secrets.token_hex(2)}"


class Journal:
    """Writes a journal. Nothing is buffered, so it is up to date however moorage ends.

    Raises `OSError` if it cannot be written.
    """

    def __init__(self, folder: Path, run: str) -> None:
        # Always a new file: others may be able to put links into the folder.
        path = folder / _PATTERN.replace("*", run)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._write([{"version": VERSION}])

    def append(self, changes: Iterable[tuple[str, State, Fingerprint]]) -> None:
        self._write({"name": name, "state": state, "of": of} for name, state, of in changes)

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self, entries: Iterable[object]) -> None:
        data = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
        while data:
            data = data[os.write(self._descriptor, data) :]


def read_journals(folders: Iterable[Path]) -> dict[str, JournalEntry]:
    """Return the latest entry of each name, from this user's journals in these folders."""
    paths = {path.name: path for folder in folders for path in folder.glob(_PATTERN)}
    return {name: entry for key in sorted(paths) for name, entry in _entries(paths[key])}


def _entries(path: Path) -> Iterator[tuple[str, JournalEntry]]:
    remedy = "Remove the file, or run everything without --resume."
    try:
        if not path.is_file() or path.stat().st_uid != os.geteuid():
            return
        # What follows the last line's end was cut off by a kill or a full disk.
        *lines, _ = path.read_bytes().split(b"\n")
    except OSError as error:
        raise InputError.of(
            f"cannot be read: {error.strerror}.", remedy, Origin(str(path))
        ) from None
    run = path.stem.removeprefix("journal-")
    for number, line in enumerate(lines, 1):
        origin = Origin(str(path), number)
        try:
            entry = json.loads(line)
            if number > 1:
                yield (
                    str(entry["name"]),
                    JournalEntry(run, State(entry["state"]), dict(entry["of"])),
                )
            elif (version := entry["version"]) > VERSION:
                cause = f"this journal has version {version}, and this moorage reads {VERSION}."
                raise InputError.of(cause, "Upgrade moorage.", origin)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError.of("this line of the journal is damaged.", remedy, origin) from None
