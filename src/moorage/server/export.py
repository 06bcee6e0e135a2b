"""The history of a store, read through a connection of its own: in any thread, or any process."""

import io
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moorage.api.recording import history_of
from moorage.formats.history_csv import write_history
from moorage.model.attempt import Kind, Record
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.history import History
from moorage.server.archive import Archive
from moorage.server.database import reader

_MOST_EXPORTED = 1_000_000

Starts = Mapping[int, float | None]
"""The true starts of the attempts that have not ended. None for one that has not begun."""


class Period(NamedTuple):
    """Which attempts to export: those that ran at some time in it. Times are Unix times."""

    since: float = 0.0
    until: float = math.inf
    running: bool = True
    """False to leave out those that still run."""


def stored_history(
    store: Path,
    cluster: Cluster,
    since: float,
    most: int | None,
    *,
    running: bool = False,
    starts: Starts | None = None,
) -> History:
    with closing(Archive(reader(store))) as archive:
        archive.freeze()
        records = archive.ended_attempts(since, most)
        records += _running(archive, starts or {}) if running else []
        return _history_of(records, archive, cluster)


def history_csv(store: Path, cluster: Cluster, period: Period, now: float, starts: Starts) -> bytes:
    """No attempt is clipped to the period. One that still runs has its runtime until `now`."""
    with closing(Archive(reader(store))) as archive:
        archive.freeze()
        if (count := archive.count_ended_within(period.since, period.until)) > _MOST_EXPORTED:
            raise InputError.of(
                f"The history has {count:,} attempts in that period, and at most "
                f"{_MOST_EXPORTED:,} are read at a time.",
                "Choose a shorter period with --since and --until.",
            )
        records = list(archive.ended_within(period.since, period.until))
        if period.running:
            records += (r for r in _running(archive, starts) if (r.start or now) <= period.until)
        return csv_of(_history_of(records, archive, cluster), now)


def csv_of(history: History, now: float) -> bytes:
    """A history as CSV. A row that still runs has its runtime until `now`."""
    elapsed = np.maximum(now - history.start, 0.0)
    runtime = np.where(np.isnan(history.end), elapsed, history.runtime)
    text = io.StringIO()
    write_history(replace(history, runtime=runtime), text)
    return text.getvalue().encode()


def _running(archive: Archive, starts: Starts) -> list[Record]:
    """Until an attempt ends, the store has only the time at which it got its nodes."""
    true = (replace(r, start=starts.get(r.attempt.id, r.start)) for r in archive.running_attempts())
    return [record for record in true if record.start is not None]


def _history_of(records: list[Record], archive: Archive, cluster: Cluster) -> History:
    workflows = {r.attempt.work_id for r in records if r.attempt.kind is Kind.TASK}
    return history_of(records, cluster, archive.workflows(workflows))
