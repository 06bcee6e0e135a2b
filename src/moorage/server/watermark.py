"""How far a store has come, noted in a file beside it.

SQLite takes an empty file for a new database, and passes over a WAL that is missing or damaged.
Only a record outside the database can show that commits are gone, and which ids they gave out.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from moorage.server.schema import version_of


class Watermark(NamedTuple):
    commits: int = 0
    work: int = 0
    """The highest id that work has been given."""
    attempts: int = 0
    """The highest id that an attempt has been given."""

    @classmethod
    def of(cls, database: sqlite3.Connection) -> Self:
        ids = dict(database.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
        commits = 0
        if version_of(database) > 1:
            (commits,) = database.execute("SELECT commits FROM store_status").fetchone()
        return cls(commits, ids.get("work", 0), ids.get("attempts", 0))

    @classmethod
    def beside(cls, store: Path) -> Self | None:
        """The watermark that was last written for this store, if one can be read."""
        try:
            commits, work, attempts = map(int, file_of(store).read_bytes().split())
        except (FileNotFoundError, ValueError):
            return None
        return cls(commits, work, attempts)

    def write(self, store: Path) -> None:
        """Call it after the commit. It is not synced, so it may lag the store but never lead it.

        The length is fixed, so that a full disk can take it.
        """
        with suppress(OSError):
            file = os.open(file_of(store), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, b"%20d %20d %20d\n" % self)
            finally:
                os.close(file)

    def beyond(self, found: "Watermark") -> str:
        """What a store lacks that has come only as far as `found`, in words."""
        lost = self.commits - found.commits
        changes = f"its last {lost:,} commits" if lost > 1 else "its last commit"
        if self.work <= found.work:
            return changes
        first = found.work + 1
        ids = f"ids {first} to {self.work}" if first < self.work else f"id {first}"
        return f"{changes}, and with that the work of the {ids}"


def file_of(store: Path) -> Path:
    return Path(f"{store}-watermark")
