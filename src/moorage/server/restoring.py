"""From the stored facts to the events that tell a new scheduler where the last one stood."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from moorage.model.attempt import Record
from moorage.model.work import Service
from moorage.scheduler.events import Cancelled, Event, Submitted
from moorage.server.archive import Archive
from moorage.server.items import Item, id_in
from moorage.server.roster import Roster


def restored(archive: Archive) -> tuple[Roster, list[Event]]:
    roster = Roster()
    for item in archive.unfinished():
        roster.put(item)
    pasts: dict[int, list[Record]] = defaultdict(list)
    for record in archive.attempts_of_unfinished():
        roster.note(record)
        pasts[id_in(record.attempt.name)].append(record)
    events: list[Event] = []
    for item in roster.items.values():
        events.append(arrival(item, roster, archive, pasts.get(item.id, ())))
        if item.cancelled:
            events.append(Cancelled(item.work.name, item.cancelled))
    return roster, events


def arrival(item: Item, roster: Roster, archive: Archive, past: Sequence[Record] = ()) -> Submitted:
    """What it comes after and has ended is left out: a failure would have skipped it by now."""
    work, since = item.work, item.released
    if over := [name for name in work.after if id_in(name) not in roster.items]:
        work = replace(work, after=tuple(n for n in work.after if id_in(n) in roster.items))
        ends = (archive.end_of(id_in(name)) or 0.0 for name in over)
        since = max(since or item.submit, *ends)
    return Submitted(
        work,
        id=item.id,
        at=item.submit,
        since=since,
        held=item.held_by is not None,
        past=tuple(past),
        earlier=tuple(_earlier(item, archive, past)),
    )


def _earlier(item: Item, archive: Archive, past: Sequence[Record]) -> Iterator[Service]:
    if isinstance(item.work, Service):
        last = {record.attempt.name: record.attempt.revision for record in past}
        in_use = sorted(set(last.values()) - {item.work.revision})
        yield from filter(None, (archive.revision(item.id, revision) for revision in in_use))
