"""How much one user may have at a server, so that there is some left for the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.model.errors import InputError
from moorage.model.queueing import Accounts, Limit, Owner
from moorage.model.wording import amount, plural, size
from moorage.model.work import Service
from moorage.scheduler.limits import Use, full_use
from moorage.server.core import Core
from moorage.server.identity import Caller
from moorage.server.items import Item, size_of
from moorage.server.refusals import QueueFullError
from moorage.server.roster import Roster


@dataclass(frozen=True)
class Limits:
    """On unfinished work. Those of a user do not bind the operator."""

    parts: int = 250_000
    parts_of_a_user: int = 50_000
    bytes_of_a_user: int = 128 * 2**20


LIMITS = Limits()
_PARTS = "unfinished jobs, tasks and replicas, and this would be more"
_REMEDY = "Submit less at a time, or cancel some."


def check_limits(core: Core, caller: Caller, items: Sequence[Item]) -> None:
    """The items are new, or changed copies. Whoever is over a limit may still shrink."""
    _check_queue(core.roster, caller, items)
    services = {item.id: item for item in items if isinstance(item.work, Service)}
    for owner in dict.fromkeys(Owner.of(item.work) for item in services.values()):
        _check_services(core, owner, services)


def _check_queue(roster: Roster, caller: Caller, items: Sequence[Item]) -> None:
    gone = [roster.items[item.id] for item in items if item.id in roster.items]
    more = sum(size_of(item.work) for item in items) - sum(size_of(item.work) for item in gone)
    heavier = sum(item.stored_bytes for item in items) - sum(item.stored_bytes for item in gone)
    if more > 0 and roster.unfinished_parts() + more > LIMITS.parts:
        raise QueueFullError(f"The queue takes {LIMITS.parts:,} {_PARTS}.\n{_REMEDY}")
    if caller.operator:
        return
    if more > 0 and roster.unfinished_parts(caller.name) + more > LIMITS.parts_of_a_user:
        raise QueueFullError(f"A user may have {LIMITS.parts_of_a_user:,} {_PARTS}.\n{_REMEDY}")
    if heavier > 0 and roster.stored_bytes[caller.name] + heavier > LIMITS.bytes_of_a_user:
        most = size(LIMITS.bytes_of_a_user)
        raise QueueFullError(f"A user's unfinished work may take {most} to describe.\n{_REMEDY}")


def _check_services(core: Core, owner: Owner, changed: dict[int, Item]) -> None:
    """Refuse services that could not all run under a limit even if no job did."""
    policy, present = core.policies.policy, core.roster.services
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
