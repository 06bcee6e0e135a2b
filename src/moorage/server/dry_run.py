"""The plan for a submission, beside the services that run, and its forecast.

What would become of new jobs and workflows, by the word of a scheduler that nobody obeys.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage.model.attempt import State
from moorage.model.garbage_collection import collector_paused
from moorage.model.schedule import Objective
from moorage.model.work import Job, Service, Workflow
from moorage.model.workload import Workload
from moorage.report.queue_screen import Screen
from moorage.report.reasons import reason_json
from moorage.scheduler.actions import Action, PlanWorkflows, Start, WorkFinished
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Event, NodesDrained, Planned, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.scheduler.user_tags import owned
from moorage.server.admission import Submission, drafted
from moorage.server.commands import check_limits
from moorage.server.core import Core, arrival, new_scheduler, restored
from moorage.server.store.database import reader
from moorage.server.store.reader import StoreReader
from moorage.server.view import Json
from moorage.server.work import Item, id_in
from moorage.server.workers import Searches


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
    with closing(StoreReader(reader(moment.store))) as archive, collector_paused():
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
    verdicts = {each.name: each for each in actions if isinstance(each, WorkFinished)}
    starts = scheduler.estimated_starts([item.work.name for item in asked], moment.now)

    def of(item: Item) -> Json:
        name = item.work.name
        if ended := item.outcome or verdicts.get(name):
            state, reason = ended.state, ended.reason
        else:
            standing = scheduler.status(name)
            state = State.RUNNING if item.id in started else State.WAITING
            reason = standing.reason if standing else ""
        start = moment.now if item.id in started else starts.get(name)
        described = {"name": item.name, "state": state.value, "estimated_start": start}
        return described | reason_json(reason, state)

    return list(map(of, asked))


def _is_later(event: Event, moment: Moment) -> bool:
    return isinstance(event, Submitted) and id_in(event.work.name) >= moment.next_id


def _turn(scheduler: Scheduler, now: float, events: Sequence[Event]) -> list[Action]:
    """Workflows go without a plan, since each search would take seconds."""
    actions = list(scheduler.handle(now, events))
    unplanned = [Planned(each.serial, {}) for each in actions if isinstance(each, PlanWorkflows)]
    return actions + (_turn(scheduler, now, unplanned) if unplanned else [])


_WIDTH = 100


def rehearsal(core: Core, submission: Submission, searches: Searches) -> Callable[[], Json]:
    """Refuses what a submission would. The errand that it gives does the search."""
    items = drafted(core, submission)
    check_limits(core, submission.caller, items)
    names = {work.name for work in submission.work}
    own = {item.name for item in core.roster.services.values() if item.uid == submission.caller.uid}
    own |= {work.name for work in submission.work if isinstance(work, Service)}
    work = [
        replace(owned(each, own), after=tuple(name for name in each.after if name in names))
        for each in submission.work
    ]
    policy = core.policies.policy
    workload = Workload(
        cluster=core.site.cluster,
        constraints=core.site.files.constraints,
        policy=replace(policy, scoring=type(policy.scoring)()),  # The site's code stays here.
        services=(
            *_standing(core, {item.id for item in items}),
            *(each for each in work if isinstance(each, Service)),
        ),
        jobs=tuple(each for each in work if isinstance(each, Job)),
        workflows=tuple(each for each in work if isinstance(each, Workflow)),
    )
    moment = Moment(core.store.path, core.store.next_id("work"), core.drained, core.engine.now())
    return partial(_rehearse, workload, items, moment, searches, core.site.objective)


def _rehearse(
    workload: Workload, items: list[Item], moment: Moment, searches: Searches, objective: Objective
) -> Json:
    planned = _plan(workload, ",".join(sorted(moment.drained)) or None, searches, objective)
    if all(item.kind == "job" for item in items):
        planned["text"] = ""  # It would only say what fits, and the forecast says more.
    return planned | {"forecast": forecast(items, moment, workload, objective)}


def _standing(core: Core, replaced: set[int]) -> Iterator[Service]:
    """With just the replicas that run."""
    for item in core.roster.services.values():
        nodes: dict[str, list[str]] = defaultdict(list)
        for record in core.roster.running_of(item.id):
            nodes[record.attempt.name.split("/")[-2]] += record.attempt.member_nodes
        assert isinstance(item.work, Service)
        known = {c: [n for n in each if n in core.site.cluster.index] for c, each in nodes.items()}
        containers = tuple(
            replace(each, count=len(here), running_on=tuple(here), process=None)
            for each in item.work.containers
            if (here := known.get(each.name))
        )
        if containers and item.id not in replaced:
            yield replace(item.work, containers=containers, after=())


def _plan(workload: Workload, drained: str | None, searches: Searches, objective: str) -> Json:
    from moorage.api.plan import plan
    from moorage.report.plan_terminal import show_plan

    planned = plan(
        workload,
        placer=searches.placer,
        planner=searches.planner,
        goal=objective,
        drain=drained,
        max_moves=0,
        search_time=searches.budget.seconds,
        steps=searches.budget.steps,
        seed=searches.budget.seed,
    )
    planned = replace(planned, removable=(), drained=(), undrained={})  # Nobody has asked that.
    text = io.StringIO()
    show_plan(planned, Screen(text, _WIDTH))
    return {"plan": planned.to_dict(), "text": text.getvalue()}
