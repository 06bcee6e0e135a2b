"""What would become of new jobs and workflows, by the word of a scheduler that nobody obeys."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from moorage.model.attempt import State
from moorage.model.collector import collector_paused
from moorage.model.schedule import Objective
from moorage.model.workload import Workload
from moorage.scheduler.actions import Action, Concluded, Plan, Start
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Event, NodesDrained, Planned, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.server.archive import Archive
from moorage.server.database import reader
from moorage.server.items import Item, id_in
from moorage.server.restoring import arrival, new_scheduler, restored
from moorage.server.view import Json


class Moment(NamedTuple):
    """How the server stood when it was asked."""

    store: Path
    next_id: int
    drained: frozenset[str]
    now: float


def forecast(
    items: Sequence[Item], moment: Moment, site: Workload, objective: Objective
) -> list[Json]:
    """It reads the whole queue, so it is for an errand."""
    if not (asked := [item for item in items if item.kind != "service"]):
        return []
    assert site.cluster
    allocator = Allocator(site.cluster, site.policy, site.constraints)
    with closing(Archive(reader(moment.store))) as archive, collector_paused():
        archive.freeze()
        scheduler = new_scheduler(archive, allocator, objective)
        roster, events = restored(archive)
        # Work that has come since has taken the ids of ours.
        events = [e for e in events if not _is_later(e, moment)]
        _turn(scheduler, moment.now, [*events, NodesDrained(moment.drained)])
        new = [item for item in items if item.id >= moment.next_id and not item.outcome]
        roster.items |= {item.id: item for item in new}
        actions = _turn(scheduler, moment.now, [arrival(item, roster, archive) for item in new])
    started = {id_in(each.attempt.name) for each in actions if isinstance(each, Start)}
    verdicts = {each.name: each for each in actions if isinstance(each, Concluded)}
    starts = scheduler.estimated_starts([item.work.name for item in asked], moment.now)

    def of(item: Item) -> Json:
        name = item.work.name
        if ended := item.outcome or verdicts.get(name):
            state, reason = ended.state, ended.reason
        else:
            standing = scheduler.standing(name)
            state = State.RUNNING if item.id in started else State.WAITING
            reason = standing.reason if standing else ""
        start = moment.now if item.id in started else starts.get(name)
        return {"name": item.name, "state": state.value, "estimated_start": start, "reason": reason}

    return list(map(of, asked))


def _is_later(event: Event, moment: Moment) -> bool:
    return isinstance(event, Submitted) and id_in(event.work.name) >= moment.next_id


def _turn(scheduler: Scheduler, now: float, events: Sequence[Event]) -> list[Action]:
    """Workflows go without a plan, since each search would take seconds."""
    actions = list(scheduler.handle(now, events))
    unplanned = [Planned(each.serial, {}) for each in actions if isinstance(each, Plan)]
    return actions + (_turn(scheduler, now, unplanned) if unplanned else [])
