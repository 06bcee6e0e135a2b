"""The history of a store, read through a connection of its own: in any thread, or any process."""

import io
from contextlib import closing
from pathlib import Path

from moorage.api.recording import history_of
from moorage.formats.history_csv import write_history
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.server.archive import Archive
from moorage.server.database import reader

_MOST_EXPORTED = 1_000_000


def stored_history(
    store: Path, cluster: Cluster, since: float, most: int | None, *, running: bool = False
) -> History:
    with closing(Archive(reader(store))) as archive:
        archive.freeze()
        records = archive.ended_attempts(since, most)
        earliest = min((record.end or since for record in records), default=since)
        workflows = list(archive.workflows_since(earliest))
        records += archive.running_attempts() if running else []
    return history_of(records, cluster, workflows)


def history_csv(store: Path, cluster: Cluster, since: float) -> bytes:
    text = io.StringIO()
    write_history(stored_history(store, cluster, since, _MOST_EXPORTED), text)
    return text.getvalue().encode()
