"""Who gains and who loses by a change of schedule: bars to the left and to the right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from moorage.model.breakdown import Change, Changes
from moorage.model.wording import duration, number
from moorage.report.html import fragment
from moorage.report.summary import who_gains
from moorage.report.text import clipped

_USERS_EACH_WAY = 5
_LONGEST_NAME = 40


@dataclass(frozen=True)
class _Bar:
    name: str
    jobs: str
    less: float
    more: float
    """These two are shares of the largest change in the list."""
    waits: str


def section(changes: Mapping[str, Changes], against: str) -> Markup:
    """Nothing, if no wait changed."""
    panels = [
        (name, who_gains(each), {"Cores": _bars(each.sizes), "User": _bars(_extremes(each.users))})
        for name, each in changes.items()
        if any(change.before != change.after for change in (*each.sizes, *each.users))
    ]
    return fragment("gains", panels=panels, against=against) if panels else Markup()


def _extremes(users: Sequence[Change]) -> list[Change]:
    better = [each for each in users if each.after < each.before]
    return [*better[:_USERS_EACH_WAY], *users[len(better) :][-_USERS_EACH_WAY:]]


def _bars(changes: Sequence[Change]) -> list[_Bar]:
    largest = max((abs(each.after - each.before) for each in changes), default=0) or 1
    return [
        _Bar(
            clipped(each.name, _LONGEST_NAME) or "(none)",
            number(each.jobs),
            max(each.before - each.after, 0) / largest,
            max(each.after - each.before, 0) / largest,
            f"{duration(each.before)} → {duration(each.after)}",
        )
        for each in changes
    ]
