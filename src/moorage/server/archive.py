"""The facts about work, as they are read back."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any

from moorage.model.attempt import Record
from moorage.model.work import Service, Workflow
from moorage.server.codec import decode
from moorage.server.items import KINDS, Environment, Item, Summary
from moorage.server.view import Json, PolicyVersion, Selection

_ITEM = "id, uid, submit, environment, held_by, released, cancelled, summary, kind, spec"
_OF_A_PART = "(?2 = '' OR name = ?2 OR substr(name, 1, length(?2) + 1) = ?2 || '/')"
_REVISION = "revisions WHERE work = ? AND revision = ?"
_ENDED = "end IS NOT NULL AND (?1 IS NULL OR user = ?1) AND (?2 IS NULL OR state = ?2)"


class Archive:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def close(self) -> None:
        self._database.close()

    def freeze(self) -> None:
        """From now on, every query sees the same moment."""
        self._run("BEGIN")

    def next_id(self, table: str) -> int:
        """None is given out twice, even if its row has been forgotten."""
        return 1 + int(self._value("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0)

    # Work

    def item(self, item: int) -> Item | None:
        return next(map(_item, self._run(f"SELECT {_ITEM} FROM work WHERE id = ?", item)), None)

    def unfinished(self) -> Iterator[Item]:
        return map(_item, self._run(f"SELECT {_ITEM} FROM work WHERE end IS NULL ORDER BY id"))

    def count_unfinished(self) -> int:
        return int(self._value("SELECT count(*) FROM work WHERE end IS NULL"))

    def named(self, uid: int, name: str, most: int, *, ended: bool) -> list[int]:
        """The newest first."""
        rows = self._run(
            "SELECT id FROM work WHERE uid = ? AND name = ? AND (end IS NOT NULL) = ? "
            "ORDER BY id DESC LIMIT ?",
            *(uid, name, ended, most),
        )
        return [each for (each,) in rows]

    def end_of(self, item: int) -> float | None:
        end: float | None = self._value("SELECT end FROM work WHERE id = ?", item)
        return end

    def outcomes(self, wanted: Selection) -> list[Summary]:
        rows = self._run(
            f"SELECT summary FROM work WHERE {_ENDED} AND id > ?3 "
            f"ORDER BY id {'DESC' if wanted.after is None else 'ASC'} LIMIT ?4",
            *(wanted.user, wanted.state, wanted.after or 0, wanted.limit),
        )
        return [decode(Summary, text) for (text,) in rows]

    def count_outcomes(self, wanted: Selection) -> int:
        if wanted.user is None and wanted.state is None:
            return int(self._value("SELECT count(*) FROM work WHERE end IS NOT NULL"))
        query = f"SELECT count(*) FROM work WHERE {_ENDED}"
        return int(self._value(query, wanted.user, wanted.state))

    def workflows_since(self, time: float) -> Iterator[Workflow]:
        query = "SELECT spec FROM work WHERE (end IS NULL OR end >= ?) AND kind = 'workflow'"
        return (decode(Workflow, spec) for (spec,) in self._run(query, time))

    def revision(self, item: int, revision: int) -> Service | None:
        spec = self._value(f"SELECT spec FROM {_REVISION}", item, revision)
        return decode(Service, spec) if spec else None

    def environment(self, item: Item, revision: int | None = None) -> Environment:
        earlier = self._value(f"SELECT environment FROM {_REVISION}", item.id, revision)
        query = "SELECT json FROM environments WHERE id = ?"
        return decode(Environment, self._value(query, earlier or item.environment))

    def request(self, uid: int, key: str) -> list[int] | None:
        ids = self._value("SELECT ids FROM requests WHERE uid = ? AND key = ?", uid, key)
        return None if ids is None else list(json.loads(ids))

    # Attempts

    def attempt(self, attempt: int) -> Record | None:
        return next(self._records("id = ?", attempt), None)

    def attempts_of(self, item: int, part: str, most: int, *, started: bool) -> list[Record]:
        """The last ones, oldest first. `part` is the name of one, or of a container, or empty."""
        which = f"work = ?1 AND {_OF_A_PART} AND (start IS NOT NULL OR NOT ?3)"
        last = self._records(f"{which} ORDER BY id DESC LIMIT ?4", item, part, started, most)
        return list(last)[::-1]

    def attempts_of_unfinished(self) -> Iterator[Record]:
        return self._records("work IN (SELECT id FROM work WHERE end IS NULL) ORDER BY id")

    def ended_attempts(self, since: float = 0.0, most: int | None = None) -> list[Record]:
        """The last to have ended, oldest first."""
        limit = -1 if most is None else most
        return list(self._records("end >= ? ORDER BY end DESC LIMIT ?", since, limit))[::-1]

    def running_attempts(self) -> list[Record]:
        return list(self._records("end IS NULL"))

    def expired_attempts(self, before: float, most: int) -> list[Record]:
        """Those of a workflow or an array are needed until all of it has ended."""
        expired = (
            "end < ?1 AND EXISTS (SELECT 1 FROM work WHERE work.id = attempts.work "
            "AND (work.end < ?1 OR kind = 'service')) LIMIT ?2"
        )
        return list(self._records(expired, before, most))

    # The server's own

    def policies(self) -> list[PolicyVersion]:
        rows = self._run("SELECT json FROM policies ORDER BY version")
        return [PolicyVersion(**json.loads(text)) for (text,) in rows]

    def recall(self, key: str) -> Json | None:
        text = self._value("SELECT json FROM notes WHERE key = ?", key)
        return None if text is None else dict(json.loads(text))

    def _records(self, where: str, *values: object) -> Iterator[Record]:
        rows = self._run(f"SELECT record FROM attempts WHERE {where}", *values)
        return (decode(Record, text) for (text,) in rows)

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, values)

    def _value(self, query: str, *values: object) -> Any:  # noqa: ANN401 - as the column has it
        row = self._run(query, *values).fetchone()
        return row[0] if row else None


def _item(row: tuple[Any, ...]) -> Item:
    number, uid, submit, environment, held_by, released, cancelled, summary, kind, spec = row
    work, outcome = decode(KINDS[kind], spec), summary and decode(Summary, summary)
    return Item(
        number, uid, work, submit, environment, len(spec), held_by, released, cancelled, outcome
    )
