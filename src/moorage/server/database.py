"""The SQLite file: its schema, and opening it without ever harming one that we cannot use."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from moorage.model.errors import InputError

VERSION = 1
APPLICATION = int.from_bytes(b"moor")

_JOURNAL_BYTES = 4 * 2**20
_CHECKPOINT_PAGES = 256

_SCHEMA = f"""
BEGIN;
CREATE TABLE environments (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, json TEXT NOT NULL);
CREATE TABLE work (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    submit REAL NOT NULL,
    environment INTEGER NOT NULL REFERENCES environments,
    held_by INTEGER,                   -- a uid
    released REAL,
    cancelled TEXT,                    -- the reason
    state TEXT,                        -- these three are NULL until it has ended
    end REAL,
    summary TEXT,
    spec TEXT NOT NULL                 -- the work, as the scheduler is given it
);
CREATE INDEX work_by_name ON work (uid, name);
CREATE INDEX work_by_end ON work (end);
CREATE INDEX work_by_environment ON work (environment);
CREATE TABLE revisions (                -- what a service was before
    work INTEGER NOT NULL REFERENCES work,
    revision INTEGER NOT NULL,
    environment INTEGER NOT NULL REFERENCES environments,
    spec TEXT NOT NULL,
    PRIMARY KEY (work, revision)
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    work INTEGER NOT NULL REFERENCES work,
    revision INTEGER NOT NULL,
    name TEXT NOT NULL,
    start REAL,
    end REAL,                          -- NULL while it runs; if it never ran, when it was given up
    record TEXT NOT NULL
);
CREATE INDEX attempts_by_work ON attempts (work);
CREATE INDEX attempts_by_end ON attempts (end);
CREATE TABLE requests (
    uid INTEGER, key TEXT, time REAL NOT NULL, ids TEXT NOT NULL, PRIMARY KEY (uid, key)
) WITHOUT ROWID;
CREATE TABLE policies (version INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


def open_database(path: Path) -> sqlite3.Connection:
    """Raises `InputError` if it is damaged, newer, or not ours."""
    try:
        # SQLite gives the journal the mode of this file, which holds everyone's environment.
        if not path.exists():
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        with closing(reader(path)) as looking:
            empty = _examine(looking, path)
        database = sqlite3.connect(path, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise unusable(path, error) from None
    try:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
        database.executescript(_SCHEMA if empty else "SELECT 1 FROM notes")
    except sqlite3.Error as error:
        database.close()
        raise unusable(path, error) from None
    _set_journal_aside(path)
    return database


def _set_journal_aside(path: Path) -> None:
    """SQLite writes its journal over and over, so what it has once is ours when the disk fills.

    Ends and cancellations are stored there meanwhile. Zeros after its last frame mean nothing.
    """
    with suppress(OSError), Path(f"{path}-wal").open("r+b") as journal:
        os.posix_fallocate(journal.fileno(), 0, _JOURNAL_BYTES)


def reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def unusable(path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError | sqlite3.OperationalError):
        cause = getattr(error, "strerror", None) or error
        return InputError.of(f"{path} cannot be opened: {cause}.", "Check its disk and its rights.")
    return InputError.of(
        f"{path} is damaged: {error}.",
        "It was left as it is. Restore a copy, try sqlite3's .recover, or start in a new home.",
    )


def _examine(database: sqlite3.Connection, path: Path) -> bool:
    """Whether it is empty."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (application,) = database.execute("PRAGMA application_id").fetchone()
    if not version and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return True
    if application != APPLICATION:
        raise InputError.of(f"{path} is another program's database.", "Name another home.")
    if version > VERSION:
        raise InputError.of(
            f"{path} has the schema version {version}, and this moorage knows up to {VERSION}.",
            "It was left as it is. Serve it with a newer moorage.",
        )
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    return False
