"""Turns the stored facts into the events that tell a new scheduler where the last one stood."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from moorage.model.attempt import Record
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.identity import SubmissionId
from moorage.model.schedule import Objective
from moorage.model.work import Service
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Cancelled, Event, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.server.store.reader import StoreReader
from moorage.server.work_index import Item, WorkIndex

_FAIR_SHARE_ATTEMPTS = 50_000
"""How many of the latest attempts tell a new scheduler who has had their share."""


def new_scheduler(store: StoreReader, allocator: Allocator, objective: Objective) -> Scheduler:
    return Scheduler(
        allocator,
        objective,
        first_attempt=store.next_id("attempts"),
        recent=store.ended_attempts(most=_FAIR_SHARE_ATTEMPTS),
        forgets=True,
    )


def restored(store: StoreReader) -> tuple[WorkIndex, list[Event]]:
    """Return the unfinished work, and the events that submit it again with its past."""
    index = WorkIndex()
    for item in store.unfinished():
        index.put(item)
    pasts: dict[int, list[Record]] = defaultdict(list)
    for record in store.attempts_of_unfinished():
        index.put_record(record)
        pasts[record.attempt.work_id].append(record)
    events: list[Event] = []
    for item in index.items.values():
        events.append(arrival(item, index, store, pasts.get(item.id, ())))
        if item.cancelled:
            events.append(Cancelled(item.work.name, item.cancelled))
    return index, events


def check_groups(events: Iterable[Event], cluster: Cluster) -> None:
    """Refuse nodes that lack a group which a stored service needs, as every search would fail."""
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


def arrival(
    item: Item, index: WorkIndex, store: StoreReader, past: Sequence[Record] = ()
) -> Submitted:
    """Return the event that submits an item.

    Dependencies that have ended are left out, since a failure would have skipped the item by now.
    """
    work, since = item.work, item.released
    ids = {name: SubmissionId.parse(name).id for name in work.after}
    if ended := [each for each in ids.values() if each not in index.items]:
        work = replace(work, after=tuple(name for name in ids if ids[name] in index.items))
        ends = (store.end_of(each) or 0.0 for each in ended)
        since = max(since or item.submit, *ends)
    return Submitted(
        work,
        id=item.id,
        at=item.submit,
        since=since,
        held=item.held_by is not None,
        past=tuple(past),
        earlier=tuple(_revisions_in_use(item, store, past)),
    )


def _revisions_in_use(item: Item, store: StoreReader, past: Sequence[Record]) -> Iterator[Service]:
    if isinstance(item.work, Service):
        last = {record.attempt.name: record.attempt.revision for record in past}
        in_use = sorted(set(last.values()) - {item.work.revision})
        yield from filter(None, (store.revision(item.id, revision) for revision in in_use))
