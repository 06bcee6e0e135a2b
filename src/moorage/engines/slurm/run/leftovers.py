"""What earlier runs have left in Slurm: jobs to take over, and jobs that are in the way."""

import time
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace

from moorage.engines.slurm.run import polling
from moorage.engines.slurm.run.polling import Row, part_id
from moorage.engines.slurm.run.roster import Entry
from moorage.model.attempt import State
from moorage.model.resumption import Fingerprint
from moorage.model.wording import some


def jobs_by_token(rows: Mapping[str, Row]) -> dict[str, str]:
    return {row.comment: row.id.partition("_")[0] for row in rows.values()}


def take_over(
    entries: Mapping[str, Entry],
    fingerprints: Mapping[str, Fingerprint],
    unfinished: Container[str],
    warn: Callable[[str], None],
) -> dict[str, Entry]:
    """Those that are unchanged, and still go on or succeeded unseen. Others are cancelled."""
    kept, stale = {}, {}
    for entry, row in _found(entries, unfinished) if entries else ():
        unchanged = entry.fingerprint and entry.fingerprint == fingerprints.get(entry.name)
        succeeded_unseen = row.state is State.SUCCEEDED and entry.name in unfinished
        if unchanged and (succeeded_unseen or not row.state.final):
            kept[entry.name] = entry
        elif not row.state.final:
            stale[row.id] = entry.name
    if kept:
        warn(f"{some(kept)} will not be submitted again: the earlier run's jobs are taken over.")
    if stale:
        warn(f"cancelling what an earlier run left of {some(stale.values())}, to start it anew.")
        polling.cancel(stale)
        # They may still write where their successors will.
        while any(job in stale and not row.state.final for job, row in polling.in_queue().items()):
            time.sleep(1.0)
    return kept


def _found(entries: Mapping[str, Entry], unfinished: Container[str]) -> Iterator[tuple[Entry, Row]]:
    """Slurm uses ids again, so in the queue a job is known by its token."""
    queue = polling.in_queue()
    jobs = jobs_by_token(queue)
    gone = []
    for entry in entries.values():
        job = jobs.get(entry.token, "")
        if row := queue.get(part_id(job, entry.index)):
            yield replace(entry, job=job), row
        elif entry.job and entry.name in unfinished:
            gone.append(entry)
    past = polling.in_accounting([entry.job for entry in gone])
    for entry in gone:
        if (row := past.get(part_id(entry.job, entry.index))) and row.state.final:
            yield entry, row
