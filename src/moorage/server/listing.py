"""Chooses the work that a list shows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from moorage.model.attempt import State
from moorage.server.archive import Archive
from moorage.server.items import Item, Summary, id_in
from moorage.server.roster import Roster
from moorage.server.view import Selection


@dataclass(frozen=True)
class Page:
    summaries: list[Summary]
    """By id."""
    total: int
    next: int | None


def page_of(roster: Roster, archive: Archive, wanted: Selection) -> Page:
    ended = wanted.state.final if wanted.state else wanted.ended
    total = _count(roster, wanted) + (archive.count_outcomes(wanted) if ended else 0)
    one_more = wanted._replace(limit=wanted.limit + 1)
    live = _running_then_newest(roster) if wanted.after is None else _after(roster, wanted.after)
    found = [roster.summary(i) for i in islice(_matching(roster, live, wanted), one_more.limit)]
    found += archive.outcomes(one_more) if ended else []
    if wanted.after is None:
        found.sort(key=lambda each: (each.state is not State.RUNNING, -each.id))
        return Page(sorted(found[: wanted.limit], key=lambda each: each.id), total, None)
    found.sort(key=lambda each: each.id)
    shown = found[: wanted.limit]
    return Page(shown, total, shown[-1].id if shown and len(found) > len(shown) else None)


def _count(roster: Roster, wanted: Selection) -> int:
    counts = roster.by_state.items()
    return sum(n for (u, s), n in counts if wanted.user in (None, u) and wanted.state in (None, s))


def _running_then_newest(roster: Roster) -> Iterator[Item]:
    running = {id_in(record.attempt.name) for record in roster.running.values()}
    yield from (roster.items[item] for item in sorted(running, reverse=True))
    yield from (item for item in reversed(roster.items.values()) if item.id not in running)


def _after(roster: Roster, after: int) -> Iterator[Item]:
    return (item for item in roster.items.values() if item.id > after)


def _matching(roster: Roster, items: Iterable[Item], wanted: Selection) -> Iterator[Item]:
    """It stops at the last one that there is, which is mostly long before the end of the queue."""
    of_user = (item for item in items if wanted.user in (None, item.work.user))
    matching = (item for item in of_user if wanted.state in (None, roster.state_of(item)))
    return islice(matching, _count(roster, wanted))
