"""The last hour, day or week: the timeline, the use, the score, and what failed."""

import asyncio
import math
import time
from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from moorage.model.cluster import Cluster
from moorage.model.errors import MoorageError
from moorage.model.history import History
from moorage.model.queueing import DAY, HOUR, MINUTE, WEEK
from moorage.model.scoring import Scoring
from moorage.model.wording import duration
from moorage.report.html import fragment
from moorage.report.parts import overview, score, timeline, usage
from moorage.report.parts.clock import Clock
from moorage.report.summary import Problem
from moorage.report.text import state_name
from moorage.server.recent import card_of, recent
from moorage.server.view import View

SPANS = {"hour": HOUR, "day": DAY, "week": WEEK}

_MOST_ATTEMPTS = 5_000
_MOST_FAILURES = 50
_PLACES = ("stretch", "timeline", "usage", "score", "failures")


class _Countdown(Clock):
    """A clock that ends now."""

    @classmethod
    def since(cls, first: float, now: float) -> "_Countdown":
        needed = Clock(first, max(now - first, MINUTE / 2))
        span = needed.step * math.ceil(needed.span / needed.step - 1e-9)
        return cls(now - span, span)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        steps = round(self.span / self.step)
        ago = [(n / steps, f"{duration((steps - n) * self.step)} ago") for n in range(steps)]
        return [*ago, (1.0, "now")]

    def moment(self, when: float) -> str:
        return time.strftime("%a %H:%M" if self.span > DAY else "%H:%M:%S", time.localtime(when))


async def sections(view: View, seconds: float) -> dict[str, Markup]:
    facts = view.now(), view.cluster, view.policy.scoring
    drawn = await asyncio.to_thread(lambda: dict(_drawn(view, seconds, *facts)))
    return dict.fromkeys(_PLACES, Markup()) | drawn


def _drawn(
    view: View, seconds: float, now: float, cluster: Cluster, scoring: Scoring
) -> Iterator[tuple[str, Markup]]:
    history, since = recent(view, now, seconds, _MOST_ATTEMPTS)
    if not len(history):
        yield (
            "stretch",
            fragment("vacant", text="Nothing has run in this time."),
        )
        return
    yield "stretch", fragment("stretch", most=_MOST_ATTEMPTS if since > now - seconds else None)
    first = max(since, float(np.fmin(history.submit, history.start).min()))
    clock = _Countdown.since(first, now)
    yield "timeline", timeline.section(history, cluster, clock)
    # The history lacks what still waits, so it would draw a queue that has always just emptied.
    yield "usage", usage.section(history, cluster, clock, queue=False)
    yield "score", _score(history, cluster, scoring, now - first)
    if failures := list(_failures(history, clock)):
        yield "failures", overview.problems(failures)


def _score(history: History, cluster: Cluster, scoring: Scoring, seconds: float) -> Markup:
    try:
        card = card_of(history, cluster, scoring, seconds)
    except MoorageError as error:
        return fragment("vacant", text=f"There is no score: {error}")
    return score.terms(card.efficiency, scoring)


def _failures(history: History, clock: Clock) -> Iterator[Problem]:
    rows = np.flatnonzero(timeline.failed(history))
    for row in rows[np.argsort(-history.end[rows])][:_MOST_FAILURES].tolist():
        code = np.nan_to_num(history.exit_code[row])
        story = (
            f"At {clock.moment(history.end[row])}, after {duration(history.runtime[row])}"
            f"{f', with exit code {code:.0f}' if code else ''}. "
            f"User {history.user.at(row)}."
        )
        yield Problem(history.name.at(row), state_name(history.state.at(row)), story)
