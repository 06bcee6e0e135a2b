"""The facts about work, as they are written. Nothing is acknowledged before it is here."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from moorage.model.attempt import Record
from moorage.model.work import Service
from moorage.server.archive import Archive
from moorage.server.codec import encode
from moorage.server.database import open_database
from moorage.server.items import Environment, Item, Summary, id_in, name_in
from moorage.server.refusals import StoreError
from moorage.server.view import Json, PolicyVersion

_LEAST_ROOM = 2**20
"""With fewer bytes free, the disk counts as full."""


class Store(Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(open_database(path))
        self.path = path

    @property
    def has_room(self) -> bool:
        disk = os.statvfs(self.path.parent)
        # A file system that has no fixed number of blocks, or of files, gives 0 for it.
        few_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_ROOM
        return not (few_bytes or (disk.f_files and not disk.f_favail))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written within is on disk afterwards, or none of it is."""
        try:
            self._run("BEGIN IMMEDIATE")
            yield
            self._run("COMMIT")
        except sqlite3.Error as error:
            raise StoreError(f"The server cannot write to {self.path}: {error}.") from error
        finally:
            if self._database.in_transaction:
                with suppress(sqlite3.Error):
                    self._database.rollback()

    # Within a transaction

    def add_environment(self, environment: Environment) -> int:
        """A thousand jobs from one shell share one row."""
        text = encode(environment)
        digest = hashlib.sha256(text.encode()).digest()
        self._run("INSERT OR IGNORE INTO environments VALUES (NULL, ?, ?)", digest, text)
        return int(self._value("SELECT id FROM environments WHERE digest = ?", digest))

    def put_item(self, item: Item, spec: str | None = None) -> None:
        """`spec` is its work as JSON, if the caller has that already."""
        spec = spec or encode(item.work)
        item.stored_bytes = len(spec)
        self._run(
            "REPLACE INTO work VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, ?)",
            *(item.id, item.uid, item.work.user, item.name, item.kind, item.submit),
            *(item.environment, item.held_by, item.released, item.cancelled, spec),
        )

    def put_revision(self, item: Item, service: Service) -> None:
        """Its replicas may run, and be started again, for a while yet."""
        values = (item.id, service.revision, item.environment, encode(service))
        self._run("INSERT INTO revisions VALUES (?, ?, ?, ?)", *values)

    def put_record(self, record: Record, now: float) -> None:
        attempt, end = record.attempt, None
        if record.state.final:
            record = replace(record, attempt=replace(attempt, process=None))
            end = now if record.end is None else record.end
        self._run(
            "REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(attempt.id, id_in(attempt.name), attempt.revision, name_in(attempt.name)),
            *(record.start, end, encode(record)),
        )

    def put_outcome(self, outcome: Summary) -> None:
        self._run(
            "UPDATE work SET state = ?, end = ?, summary = ? WHERE id = ?",
            *(outcome.state, outcome.end, encode(outcome), outcome.id),
        )

    def put_request(self, uid: int, key: str, ids: Sequence[int], now: float) -> None:
        self._run("INSERT INTO requests VALUES (?, ?, ?, ?)", uid, key, now, json.dumps(ids))

    # Each a transaction of its own

    def add_policy(self, version: PolicyVersion) -> None:
        with self.transaction():
            self._run("INSERT INTO policies VALUES (?, ?)", version.version, encode(version))

    def remember(self, key: str, value: Json) -> None:
        with self.transaction():
            self._run("REPLACE INTO notes VALUES (?, ?)", key, json.dumps(value))

    def forget_attempts(self, attempts: Sequence[int]) -> None:
        with self.transaction():
            self._database.executemany("DELETE FROM attempts WHERE id = ?", zip(attempts))

    def forget_work(self, before: float, most: int) -> int:
        """Of the work that ended before this time and has no attempts left; gives how many."""
        with self.transaction():
            return self._run(
                "DELETE FROM work WHERE id IN (SELECT id FROM work WHERE end < ? AND NOT EXISTS "
                "(SELECT 1 FROM attempts WHERE attempts.work = work.id) LIMIT ?)",
                *(before, most),
            ).rowcount

    def forget_leftovers(self, before: float) -> None:
        with self.transaction():
            self._run("DELETE FROM requests WHERE time < ?", before)
            self._run(
                "DELETE FROM revisions WHERE NOT EXISTS "
                "(SELECT 1 FROM work WHERE id = revisions.work AND end IS NULL) "
                "OR revision < (SELECT min(revision) FROM attempts WHERE work = revisions.work)"
            )
            self._run(
                "DELETE FROM environments WHERE id NOT IN (SELECT environment FROM revisions) "
                "AND NOT EXISTS (SELECT 1 FROM work WHERE environment = environments.id)"
            )
