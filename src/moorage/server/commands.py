"""Users' commands on submitted work, and the operator's on the nodes and the policy.

Each command is checked, then stored, and only then given to the scheduler.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from moorage.files.diagnostics import quoted
from moorage.model.errors import InputError
from moorage.model.queue_policy import Accounts, Limit, Owner
from moorage.model.wording import amount, plural, size, some
from moorage.model.work import Service
from moorage.model.workload import Workload
from moorage.scheduler.events import (
    Cancelled,
    Event,
    Held,
    NodesDrained,
    Released,
    Reprioritized,
    Revised,
)
from moorage.scheduler.limits import Use, full_use
from moorage.server.core import DRAINED, Core
from moorage.server.errors import QueueFullError
from moorage.server.permissions import Caller
from moorage.server.view import PolicyVersion
from moorage.server.work_index import Item, WorkIndex, size_of
from moorage.spec.flags import nodes_of_flag


@dataclass(frozen=True)
class Limits:
    """How much unfinished work a server takes. The limits for a user do not bind the operator."""

    parts: int = 250_000
    parts_of_a_user: int = 50_000
    bytes_of_a_user: int = 128 * 2**20


LIMITS = Limits()
_PARTS = "unfinished jobs, tasks and replicas, and this would be more"
_REMEDY = "Submit less at a time, or cancel some."


def cancel(core: Core, caller: Caller, item: Item) -> None:
    """Cancel an item. One that has just ended is no error, as the caller could not have known."""
    caller.must_own(item, "cancel")
    if not (item.outcome or item.cancelled):
        reason = f"was cancelled by {caller.name}"
        _change(core, replace(item, cancelled=reason), Cancelled(item.work.name, reason))


def hold(core: Core, caller: Caller, item: Item) -> None:
    _check_changeable(caller, item, "hold")
    if item.held_by is None or caller.operator:
        _change(core, replace(item, held_by=caller.uid), Held(item.work.name))


def release(core: Core, caller: Caller, item: Item) -> None:
    _check_changeable(caller, item, "release")
    if item.held_by is None:
        return
    if item.held_by != caller.uid:
        caller.must_operate("release what root has held")
    released = replace(item, held_by=None, released=core.engine.now())
    _change(core, released, Released(item.work.name))


def reprioritize(core: Core, caller: Caller, item: Item, priority: int) -> None:
    _check_changeable(caller, item, "change")
    changed = prioritized(caller, item, priority)
    _change(core, changed, Reprioritized(item.work.name, priority))


def prioritized(caller: Caller, item: Item, priority: int) -> Item:
    """Return the item with this priority. An owner may lower it, and raise it back."""
    if priority > (most := max(item.max_priority, item.work.priority)):
        caller.must_operate(f"raise a priority above {most}")
    most = priority if caller.operator else most
    return replace(item, work=replace(item.work, priority=priority), max_priority=most)


def scale(core: Core, caller: Caller, item: Item, count: int, container: str | None) -> None:
    _check_changeable(caller, item, "scale")
    if not isinstance(service := item.work, Service):
        raise InputError.of(f"{service.name} is a {item.kind}, and only a service can be scaled.")
    names = [each.name for each in service.containers]
    container = container or (names[0] if len(names) == 1 else None)
    if container is None or container not in names:
        has = f"no container {quoted(container)}" if container else "several containers"
        raise InputError.of(f"{service.name} has {has}.", f"Name one of {some(names, 8)}.")
    scaled = service.scaled(container, count)
    changed = replace(item, work=scaled)
    check_limits(core, caller, [changed])
    _change(core, changed, Revised(scaled))


def drain(core: Core, caller: Caller, nodes: str, *, closed: bool) -> frozenset[str]:
    """Close or open nodes. Return all the nodes that are drained afterwards."""
    caller.must_operate("drain nodes, or open them again")
    named = frozenset(nodes_of_flag("drain", nodes, core.setup.cluster))
    drained = core.drained | named if closed else core.drained - named
    core.catch_up()
    core.store.remember(DRAINED, {"nodes": sorted(drained)})
    core.turn([NodesDrained(drained)])
    return drained


def set_policy(
    core: Core, new: Workload, by: str, reason: str, restores: int | None = None
) -> PolicyVersion:
    core.catch_up()
    version = core.policies.adopt(new, by, reason, core.engine.now(), restores)
    core.restore()
    return version


def roll_back(core: Core, version: int | None, by: str, reason: str) -> PolicyVersion:
    version, earlier = core.policies.earlier(version)
    return set_policy(core, earlier, by, reason or f"went back to version {version}", version)


def check_limits(core: Core, caller: Caller, items: Sequence[Item]) -> None:
    """Refuse new or changed items that exceed a limit. Whoever is over one may still shrink."""
    _check_queue(core.index, caller, items)
    services = {item.id: item for item in items if isinstance(item.work, Service)}
    for owner in dict.fromkeys(Owner.of(item.work) for item in services.values()):
        _check_services(core, owner, services)


def _check_queue(index: WorkIndex, caller: Caller, items: Sequence[Item]) -> None:
    replaced = [index.items[item.id] for item in items if item.id in index.items]
    more = sum(size_of(item.work) for item in items) - sum(size_of(item.work) for item in replaced)
    more_bytes = sum(item.stored_bytes for item in items) - sum(
        item.stored_bytes for item in replaced
    )
    if more > 0 and index.unfinished_parts() + more > LIMITS.parts:
        raise QueueFullError(f"The queue takes {LIMITS.parts:,} {_PARTS}.\n{_REMEDY}")
    if caller.operator:
        return
    if more > 0 and index.unfinished_parts(caller.name) + more > LIMITS.parts_of_a_user:
        raise QueueFullError(f"A user may have {LIMITS.parts_of_a_user:,} {_PARTS}.\n{_REMEDY}")
    if more_bytes > 0 and index.stored_bytes[caller.name] + more_bytes > LIMITS.bytes_of_a_user:
        most = size(LIMITS.bytes_of_a_user)
        raise QueueFullError(f"A user's unfinished work may take {most} to describe.\n{_REMEDY}")


def _check_services(core: Core, owner: Owner, changed: dict[int, Item]) -> None:
    """Refuse services that could not all run under a limit even if no job did."""
    policy, present = core.policies.policy, core.index.services
    for limit in (each for each in policy.limits if each.binds(owner, "", policy.accounts)):
        before = _held(present.values(), limit, owner, policy.accounts)
        after = _held((present | changed).values(), limit, owner, policy.accounts)
        for name, most in limit.bounds.items():
            if after[name] > max(most, before[name]):
                in_words = partial(amount, name) if name else partial(plural, noun="replica")
                whose = owner.user if limit.each_user or limit.user else "all who share a limit"
                raise InputError.of(
                    f"The services of {whose} would hold {in_words(after[name])}, "
                    f"and policy.limits allows {in_words(most)}.",
                    "Ask for less, or cancel one of them.",
                )


def _held(items: Iterable[Item], limit: Limit, owner: Owner, accounts: Accounts) -> Use:
    total = Use()
    for item in items:
        counts = not item.cancelled and limit.counts(Owner.of(item.work), "", owner, accounts)
        if counts and isinstance(item.work, Service):
            total.update(full_use(item.work))
    return total


def _check_changeable(caller: Caller, item: Item, doing: str) -> None:
    caller.must_own(item, doing)
    if item.outcome or item.cancelled:
        raise InputError.of(f"{item.work.name} {'has ended' if item.outcome else item.cancelled}.")


def _change(core: Core, item: Item, event: Event) -> None:
    core.catch_up()
    if not (before := core.index.items.get(item.id)):
        return  # It has ended while we caught up.
    with core.store.transaction():
        core.store.put_change(before, item)
    core.index.put(item)
    core.turn([event])
