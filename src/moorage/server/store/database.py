"""Opens, checks and backs up the SQLite file, without harming an unusable one or hiding a loss.

SQLite takes an empty file for a new database, and ignores a WAL that is missing or damaged. Only a
record outside the database, the watermark, can show that commits are gone and which ids they gave.
"""

import json
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from moorage.model.errors import InputError
from moorage.server.store.migrations import APPLICATION, VERSION, migrate, version_of

_JOURNAL_BYTES = 4 * 2**20
_CHECKPOINT_PAGES = 256
_LEAST_ROOM = 2**20
"""The free bytes below which the disk counts as full."""
_ALWAYS_CHECKED = 256 * 2**20
"""A larger store is read from end to end only after a crash, so that restarts stay quick."""
LOSS = "loss"
"""The key of the note that keeps a loss, in case the start that found it does not get through."""
RESTORE = "restore a copy that `moorage backup` has made"


class Watermark(NamedTuple):
    """How far a store has come. It is written to a file beside the store after every commit."""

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
        """Return the watermark that was last written for this store, if one can be read."""
        try:
            commits, work, attempts = map(int, _watermark_file(store).read_bytes().split())
        except (FileNotFoundError, ValueError):
            return None
        return cls(commits, work, attempts)

    def write(self, store: Path) -> None:
        """Write it after a commit. It is not synced, so it may lag the store but never leads it.

        The length is fixed, so that a full disk can take it.
        """
        with suppress(OSError):
            file = os.open(_watermark_file(store), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, b"%20d %20d %20d\n" % self)
            finally:
                os.close(file)

    def beyond(self, found: "Watermark") -> str:
        """Say what a store lacks if it has come only as far as `found`."""
        lost = self.commits - found.commits
        changes = f"its last {lost:,} commits" if lost > 1 else "its last commit"
        if self.work <= found.work:
            return changes
        first = found.work + 1
        ids = f"ids {first} to {self.work}" if first < self.work else f"id {first}"
        return f"{changes}, and with that the work of the {ids}"


def _watermark_file(store: Path) -> Path:
    return Path(f"{store}-watermark")


def open_database(path: Path, *, accept_loss: bool = False) -> sqlite3.Connection:
    """Open a store for its server, and migrate it.

    Raise `InputError` if it is damaged, newer or not ours; and without `accept_loss`, if it has
    lost commits in any other way than by being replaced with a complete copy.
    """
    try:
        reached = Watermark.beside(path)
        if _length(path):
            _refuse_foreign_journal(path)
            with closing(reader(path)) as read_only:
                loss = _examine(read_only, path, reached, accept_loss=accept_loss)
        else:
            loss = _create(path, reached, accept_loss=accept_loss)
        database = sqlite3.connect(path, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise unusable(path, error) from None
    try:
        _prepare(database)
        _take_over(database, loss, reached)
        Watermark.of(database).write(path)
    except sqlite3.Error as error:
        database.close()
        raise unusable(path, error) from None
    _reserve_journal(path)
    return database


def reader(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def journal_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def is_full(disk: os.statvfs_result) -> bool:
    # A file system that has no fixed number of blocks, or of files, gives 0 for it.
    few_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_ROOM
    return bool(few_bytes or (disk.f_files and not disk.f_favail))


def unusable(path: Path, error: Exception) -> InputError:
    """Return the error for a store that cannot be opened or is damaged."""
    # Text that is not UTF-8 is an OperationalError of Python's own, without a code of SQLite's.
    operational = isinstance(error, sqlite3.OperationalError) and hasattr(error, "sqlite_errorcode")
    if isinstance(error, OSError) or operational:
        cause = getattr(error, "strerror", None) or error
        remedy = "Check its disk and its rights."
        with suppress(OSError):
            if is_full(os.statvfs(path.parent)):
                remedy = "Its disk is full. Make room on it."
        return InputError.of(f"{path} cannot be opened: {cause}.", remedy)
    return InputError.of(
        f"{path} is damaged: {error}.",
        f"It was left as it is. Try sqlite3's .recover, {RESTORE}, or start in a new home.",
    )


def _examine(
    database: sqlite3.Connection, path: Path, reached: Watermark | None, *, accept_loss: bool
) -> str | None:
    """Refuse a store that cannot be served. Return a warning for one that lacks later commits."""
    version = version_of(database)
    if database.execute("PRAGMA application_id").fetchone() != (APPLICATION,):
        raise InputError.of(f"{path} is another program's database.", "Name another home.")
    if version > VERSION:
        raise InputError.of(
            f"{path} has the schema version {version}, and this moorage knows up to {VERSION}.",
            "It was left as it is. Serve it with a newer moorage.",
        )
    status = "SELECT in_use, backed_up FROM store_status"
    in_use, backed_up = database.execute(status).fetchone() if version > 1 else (False, None)
    if in_use or version < VERSION or _length(path) <= _ALWAYS_CHECKED:
        (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    found, journal = Watermark.of(database), journal_of(path)
    lacking = reached.beyond(found) if reached and reached.commits > found.commits else None
    if backed_up:
        made = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(backed_up))
        return f"{path} is a backup of {made}. It lacks {lacking or 'all that came later'}."
    if lacking and not in_use:
        return f"{path} has been replaced with an older copy, which lacks {lacking}."
    if lacking:
        cause = f"{path} lacks {lacking}: {journal.name} is missing or damaged."
    elif in_use and not reached and not _length(journal):
        cause = f"{path} was copied from a live store without {journal.name}, and may lack work."
    else:
        return None
    return _accepted(cause, f"Put that file back, or {RESTORE}.", accept_loss=accept_loss)


def empty_journal(database: sqlite3.Connection, path: Path) -> bool:
    """Move the WAL into the store and discard it. Return false if a reader is in the way."""
    (timeout,) = database.execute("PRAGMA busy_timeout").fetchone()
    database.execute("PRAGMA busy_timeout = 0")
    try:
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        database.execute(f"PRAGMA busy_timeout = {timeout}")
    _reserve_journal(path)
    return not busy


@contextmanager
def _atomic_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a new database that only its owner can read, and move it to the path once complete.

    SQLite gives the journal the mode of this file, which holds everyone's environment.
    """
    file, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    os.close(file)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as database:
            yield database
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def copy_database(source: sqlite3.Connection, path: Path, backed_up: float | None) -> None:
    """Write a snapshot of the store to a file that is complete without a WAL."""
    with _atomic_database(path) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        if version_of(copy) > 1:
            copy.execute("UPDATE store_status SET in_use = 0, backed_up = ?", (backed_up,))


def _is_copy(path: Path) -> bool:
    """Return true if `copy_database` has written the file, and no server has opened it since."""
    with path.open("rb") as file:
        header = file.read(100)
    write_version, application = header[18:19], header[68:72]  # as SQLite's file format has them
    return write_version == b"\1" and application == APPLICATION.to_bytes(4)


def back_up(store: Path, target: Path) -> None:
    """Copy a sound store, running or not. Replace an earlier backup, but no other file.

    The caller's own process reads the store, so the file's rights decide who may have a copy.
    """
    try:
        os.close(os.open(store, os.O_RDONLY))
        reached = Watermark.beside(store)  # Read it first, since a live store moves on.
    except PermissionError:
        cause = f"Only the user of the server may read {store}, which holds everyone's environment."
        raise InputError.of(cause, "Run this as that user.") from None
    except OSError as error:
        raise unusable(store, error) from None
    if not store.stat().st_size:
        raise InputError.of(f"{store} is empty, so there is nothing to back up.")
    with closing(reader(store)) as source:
        try:
            _examine(source, store, reached, accept_loss=False)
        except sqlite3.Error as error:
            raise unusable(store, error) from None
        try:
            _refuse_to_overwrite(target, store)
            copy_database(source, target, backed_up=time.time())
        except (OSError, sqlite3.Error) as error:
            cause = f"Cannot write {target}: {getattr(error, 'strerror', None) or error}."
            raise InputError.of(cause, "Name another file.") from None


def _refuse_to_overwrite(target: Path, store: Path) -> None:
    if target.parent.samefile(store.parent) and target.name.startswith(store.name):
        raise InputError.of(f"{target} has a name that the store uses.", "Name another file.")
    plain = target.is_file() and not target.is_symlink()
    if os.path.lexists(target) and not (plain and (_is_copy(target) or not target.stat().st_size)):
        raise InputError.of(f"{target} exists, and is not an earlier backup.", "Name another file.")


def _create(path: Path, reached: Watermark | None, *, accept_loss: bool) -> str | None:
    """Create a store. Even a new one is never empty, so an empty file counts as a loss."""
    loss = None
    if path.exists() or reached or _length(journal_of(path)):
        lacking = f", and has lost {reached.beyond(Watermark())}" if reached else ""
        cause = f"{path} is {'empty' if path.exists() else 'missing'}{lacking}."
        loss = _accepted(cause, f"Put it back, or {RESTORE}.", accept_loss=accept_loss)
        journal_of(path).unlink(missing_ok=True)
    with _atomic_database(path) as database:
        migrate(database)
    return loss


def _accepted(cause: str, remedy: str, *, accept_loss: bool) -> str:
    if not accept_loss:
        otherwise = "To go on without what is lost, start once with `moorage serve --accept-loss`."
        raise InputError.of(cause, f"{remedy} {otherwise}")
    return cause


def _refuse_foreign_journal(path: Path) -> None:
    """Refuse a former store's WAL, which SQLite would apply to the backup that replaced it."""
    if _is_copy(path) and _length(journal := journal_of(path)):
        raise InputError.of(
            f"{journal} belongs to the store that {path.name} has replaced, and would damage it.",
            "Move it out of the home.",
        )


def _prepare(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
        # The switch changes only the header. A rollback journal that a kill left behind would
        # keep out every reader, and so the next server.
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA temp_store = MEMORY")
    database.execute("PRAGMA secure_delete = ON")
    database.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
    if version_of(database) == 1:
        database.execute("VACUUM")  # Its free pages may hold environments.
    migrate(database)


def _take_over(database: sqlite3.Connection, loss: str | None, reached: Watermark | None) -> None:
    """Note in the main file that it depends on its WAL, and skip the ids that were lost."""
    try:
        database.execute("BEGIN IMMEDIATE")
        database.execute("UPDATE store_status SET in_use = 1, backed_up = NULL")
        if loss:
            note = LOSS, json.dumps({"warning": loss})
            database.execute("REPLACE INTO notes VALUES (?, ?)", note)
            commits, work, attempts = map(max, Watermark.of(database), reached or Watermark())
            database.execute("DELETE FROM sqlite_sequence")
            highest = [("work", work), ("attempts", attempts)]
            database.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", highest)
            database.execute("UPDATE store_status SET commits = ?", (commits,))
        database.execute("COMMIT")
        database.execute("PRAGMA wal_checkpoint")
    except sqlite3.Error as error:
        database.rollback()
        if loss or error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise


def _reserve_journal(path: Path) -> None:
    """Allocate the WAL in advance, so that ends and cancellations can be stored on a full disk.

    SQLite reuses the file's room, and ignores the zeros after its last frame.
    """
    with suppress(OSError), journal_of(path).open("r+b") as journal:
        os.posix_fallocate(journal.fileno(), 0, _JOURNAL_BYTES)


def _length(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
