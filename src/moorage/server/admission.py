"""Takes a submission in: its ids, what it comes after, the limits, and one commit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import count

from moorage.formats.complaints import quoted
from moorage.formats.workload.host import WORK, Host
from moorage.model.attempt import State
from moorage.model.errors import EngineError, InputError
from moorage.model.work import Service, Work
from moorage.scheduler.actions import Concluded
from moorage.scheduler.events import Event, Reprioritized, Revised
from moorage.scheduler.naming import owned
from moorage.server.allowances import check_limits
from moorage.server.codec import encode
from moorage.server.core import Core
from moorage.server.identity import Caller
from moorage.server.items import Item, id_in, label
from moorage.server.orders import prioritized
from moorage.server.references import by_id, find_whole
from moorage.server.refusals import StoreError, UnknownWorkError
from moorage.server.restoring import arrival
from moorage.server.submission import Submission


def host_of(core: Core) -> Host:
    services = (item.work for item in core.roster.services.values())
    tags = (t for s in services if isinstance(s, Service) for c in s.containers for t in c.tags)
    return Host(core.site.cluster, WORK, core.policies.defaults, frozenset(tags))


def admit(core: Core, submission: Submission) -> list[int]:
    """The ids, once the work is on disk. A key that was seen before gets the same again."""
    caller, store, now = submission.caller, core.store, core.engine.now()
    if submission.key and (ids := store.request(caller.uid, submission.key)) is not None:
        return ids
    core.catch_up()
    if trouble := core.trouble:
        raise StoreError(f"{trouble} No new work is taken until there is room.")
    items = drafted(core, submission)
    specs = [encode(item.work) for item in items]
    for item, spec in zip(items, specs, strict=True):
        item.stored_bytes = len(spec)
    check_limits(core, caller, items)
    ids = [item.id for item in items]
    with store.transaction():
        environment = store.add_environment(submission.environment)
        for item, spec in zip(items, specs, strict=True):
            item.environment = environment
            _write(core, item, spec)
        if submission.key:
            store.put_request(caller.uid, submission.key, ids, now)
    _enter(core, [item for item in items if not item.outcome])
    return ids


def drafted(core: Core, submission: Submission) -> list[Item]:
    """The items that it would make or change."""
    caller, now = submission.caller, core.engine.now()
    live = {
        (item.work.user, item.name): item
        for item in core.roster.services.values()
        if item.uid == caller.uid and not (item.cancelled or item.outcome)
    }
    services = [work for work in submission.work if isinstance(work, Service)]
    replaced = {s.name: live[s.user, s.name] for s in services if (s.user, s.name) in live}
    own: dict[str, set[str]] = {work.user: set() for work in submission.work}
    for user, name in [*live, *((service.user, service.name) for service in services)]:
        own.setdefault(user, set()).add(name)
    fresh = count(core.store.next_id("work"))
    labels = {
        work.name: label(
            replaced[work.name].id if work.name in replaced else next(fresh), work.name
        )
        for work in submission.work
    }
    items = []
    for plain in submission.work:
        after = tuple(dict.fromkeys(_awaited(core, caller, plain, labels)))
        work = replace(owned(plain, own[plain.user]), name=labels[plain.name], after=after)
        before = replaced.get(plain.name)
        priority, work = work.priority, replace(work, priority=0) if work.priority else work
        item = _successor(before, work) if before else Item(id_in(work.name), caller.uid, work, now)
        items.append(prioritized(caller, item, priority) if priority else item)
    _skip_the_doomed(core, items)
    return items


def _awaited(core: Core, caller: Caller, work: Work, labels: Mapping[str, str]) -> Iterator[str]:
    for name in work.after:
        try:
            yield labels.get(name) or find_whole(core, caller, name).work.name
        except UnknownWorkError:
            cause = (
                f"{quoted(work.name)} comes after {quoted(name)}, which the server does not know."
            )
            remedy = "Name work of the same files, earlier work of yours, or an id."
            raise InputError.of(cause, remedy, work.origin) from None


def _successor(before: Item, service: Work) -> Item:
    """It has been let in already, so it keeps its `after` and its priority."""
    assert isinstance(service, Service)
    assert isinstance(before.work, Service)
    old = before.work
    updated = replace(service.updating(old), after=old.after, priority=old.priority)
    return replace(before, work=updated)


def _skip_the_doomed(core: Core, items: Sequence[Item]) -> None:
    """The scheduler has forgotten what has ended, so it cannot skip what comes after a failure."""
    new = {item.work.name: item for item in items if item.id not in core.roster.items}
    graph = {name: item.work.after for name, item in new.items()}
    failed: set[str] = set()
    for name in TopologicalSorter(graph).static_order():
        if not (item := new.get(name)):
            earlier = by_id(core, id_in(name))
            if earlier and earlier.outcome and earlier.outcome.state is not State.SUCCEEDED:
                failed.add(name)
        elif cause := next((each for each in item.work.after if each in failed), None):
            failed.add(name)
            verdict = Concluded(name, State.SKIPPED, f"comes after {cause}, which did not succeed")
            item.outcome = core.roster.outcome(item, verdict, item.submit)


def _write(core: Core, item: Item, spec: str) -> None:
    core.store.put_change(core.roster.items.get(item.id, item), item, spec)
    if item.outcome:
        core.store.put_outcome(item.outcome)


def _enter(core: Core, items: Sequence[Item]) -> None:
    new = [item for item in items if item.id not in core.roster.items]
    events = [event for item in items for event in _changes(core.roster.items.get(item.id), item)]
    for item in items:
        core.roster.put(item)
    try:
        core.turn([*(arrival(item, core.roster, core.store) for item in new), *events])
    except Exception as fault:
        if not isinstance(fault, EngineError):
            _give_up(core, new)
        raise


def _changes(before: Item | None, item: Item) -> Iterator[Event]:
    if before and isinstance(item.work, Service):
        yield Revised(item.work)
        if item.work.priority != before.work.priority:
            yield Reprioritized(item.work.name, item.work.priority)


def _give_up(core: Core, items: Sequence[Item]) -> None:
    """Work that trips the scheduler must not stay in the store, to trip it at every start."""
    with core.store.transaction():
        for item in items:
            verdict = Concluded(item.work.name, State.FAILED, "met a fault in the server")
            core.store.put_outcome(core.roster.outcome(item, verdict, core.engine.now()))
    core.restore()
