"""From the stored facts to the events that tell a new scheduler where the last one stood."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from moorage.model.attempt import Record
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.schedule import Objective
from moorage.model.work import Service
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Cancelled, Event, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.server.archive import Archive
from moorage.server.items import Item, id_in
from moorage.server.roster import Roster

_RECENT = 50_000
"""The attempts from which a new scheduler learns who has had their share."""


def new_scheduler(archive: Archive, allocator: Allocator, objective: Objective) -> Scheduler:
    return Scheduler(
        allocator,
        objective,
        first_attempt=archive.next_id("attempts"),
        recent=archive.ended_attempts(most=_RECENT),
        forgets=True,
    )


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


def check_groups(events: Iterable[Event], cluster: Cluster) -> None:
    """The nodes may have changed since. One constraint over no group would fail every search."""
    arrivals = (event for event in events if isinstance(event, Submitted))
    for work in (work for each in arrivals for work in (each.work, *each.earlier)):
        if not isinstance(work, Service):
            continue
        constraints = work.constraints + (work.rollback_to.constraints if work.rollback_to else ())
        for term in (term for constraint in constraints for term in constraint.terms()):
            if term.scope not in cluster.scopes:
                raise InputError.of(
                    f"The service {work.name} of {work.user} has a constraint over the group "
                    f"{term.scope}, which these nodes lack.",
                    "Declare that group again, until the service is changed or cancelled.",
                )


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
