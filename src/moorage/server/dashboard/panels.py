"""The panels of the dashboard, as HTML.

`current_sections` draws the present: the summary, the nodes, the queue, the users and the policy.
`history_sections` draws the last hour, day or week: the timeline, the use, the score and failures.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.errors import MoorageError
from moorage.model.history import History
from moorage.model.policy import Scoring
from moorage.model.queue_policy import DAY, HOUR, MINUTE, WEEK
from moorage.model.resources import MEMORY
from moorage.model.wording import duration, listed, number, plural, size
from moorage.report import queue_phrases
from moorage.report.html import score, sections, timeline
from moorage.report.html.charts import Clock
from moorage.report.html.sections import fragment
from moorage.report.summary import Figure, Problem, Summary, Tone, cluster_size
from moorage.report.text import clipped, node_list, percent, resource_name, state_name
from moorage.server.autopilot import AUTOPILOT
from moorage.server.view import (
    ExternalQueueView,
    Json,
    Selection,
    View,
    card_of,
    recent,
    resource_totals,
)
from moorage.spec.writing import queue_keys

SPANS = {"hour": HOUR, "day": DAY, "week": WEEK}

_MOST_ATTEMPTS = 5_000
_MOST_FAILURES = 50
_PLACES = ("stretch", "timeline", "usage", "score", "failures")
_MOST_CARDS = 24
_MOST_SQUARES = 600
_LISTED = (State.RUNNING, State.WAITING, State.HELD)
_MOST_ITEMS = 50
_IN_VIEW = 8
_MOST_USERS = 12
_MOST_VERSIONS = 5
_LONGEST_NAME, _LONGEST_NOTE = 60, 300

Counts = Mapping[tuple[str, State], int]


@dataclass(frozen=True)
class Load:
    """How much of one resource is reserved."""

    resource: str
    used: float
    capacity: float

    @property
    def label(self) -> str:
        return resource_name(self.resource)

    @property
    def share(self) -> float:
        return min(self.used / self.capacity, 1.0)

    @property
    def text(self) -> str:
        worded = size if self.resource == MEMORY else number
        return f"{worded(self.used) if self.used else 0} of {worded(self.capacity)}"


@dataclass(frozen=True)
class _Tile:
    """One node, or a run of nodes if there are very many."""

    name: str
    running: int
    drained: bool
    loads: list[Load]

    @property
    def share(self) -> float:
        return max((load.share for load in self.loads), default=0.0)


@dataclass(frozen=True)
class _Line:
    """A row of the queue on the page. It has no command, folder or environment."""

    id: int
    name: str
    kind: str
    user: str
    needs: str
    timing: str
    note: str


async def current_sections(view: View) -> dict[str, Markup]:
    counts, nodes = view.counts(), view.nodes()
    by_state: Counter[State] = Counter()
    for (_, state), count in counts.items():
        by_state[state] += count
    return {
        "opening": sections.opening(_summary(view, by_state, nodes), ""),
        "nodes": nodes_section(nodes),
        "queue": _queue(view, by_state),
        "users": _users(counts),
        "policy": _policy(view),
    }


def _summary(view: View, by_state: Counter[State], nodes: Sequence[Json]) -> Summary:
    busy = [f"{number(by_state[state])} {state}" for state in _LISTED if by_state[state]]
    verdict = listed(busy) or "Nothing is running or waiting"
    tone: Tone = "good" if busy else "neutral"
    notes = list(view.notes()) if isinstance(view, ExternalQueueView) else []
    if view.trouble:
        verdict, tone = "The server takes no new work", "bad"
        notes.append(view.trouble)
    if drained := [node["name"] for node in nodes if node["drained"]]:
        notes.append(f"Drained: {node_list(drained, 8)}.")
    users = len({user for (user, _), count in view.counts().items() if count})
    waiting = Figure("Waiting", number(by_state[State.WAITING]), f"{plural(users, 'user')} at work")
    loads = _loads(nodes)[:4]
    figures = (*(Figure(n.label, percent(n.share), f"{n.text} reserved") for n in loads), waiting)
    return Summary(verdict, tone, cluster_size(view.cluster), figures, (), tuple(notes))


def _queue(view: View, by_state: Counter[State]) -> Markup:
    groups = []
    for state in filter(by_state.__getitem__, _LISTED):
        # Without `after`, what runs is found without a walk through all that waits.
        after = None if state is State.RUNNING else 0
        status = view.listed(Selection(state=state, after=after, limit=_MOST_ITEMS))
        if lines := [_line(item, status["now"]) for item in status["items"]]:
            unlisted = status["total"] - len(lines)
            groups.append((state.value, lines[:_IN_VIEW], lines[_IN_VIEW:], unlisted))
    return fragment("queue", groups=groups)


def _line(item: Json, now: float) -> _Line:
    where = f"on {node_list(item['nodes'])}" if item["nodes"] else ""
    return _Line(
        id=item["id"],
        name=clipped(item["name"], _LONGEST_NAME),
        kind=item["kind"],
        user=item["user"],
        needs=queue_phrases.needs(item),
        timing=queue_phrases.timing(item, now),
        note=clipped("; ".join(filter(None, [queue_phrases.note(item), where])), _LONGEST_NOTE),
    )


def _users(counts: Counts) -> Markup:
    running: Counter[str] = Counter()
    for (user, state), count in counts.items():
        if count:
            running[user] += count * (state is State.RUNNING)
    if len(running) < 2:
        return Markup()
    rows = [
        (user, [counts.get((user, state), 0) for state in _LISTED])
        for user, _ in running.most_common(_MOST_USERS)
    ]
    return fragment("users", rows=rows, unlisted=len(running) - len(rows))


def _policy(view: View) -> Markup:
    versions = view.policies()
    latest = [
        (each, queue_phrases.moment(each.time)) for each in versions[: -_MOST_VERSIONS - 1 : -1]
    ]
    review, note = view.recall(AUTOPILOT), ""
    if review and review["note"] != versions[-1].reason:
        note = f"The autopilot, at {queue_phrases.moment(review['time'])}: {review['note']}"
    settings = list(_settings(queue_keys(view.policy.queue)))
    return fragment("policy", versions=latest, settings=settings, note=note)


def _settings(keys: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, f"{value:g}" if isinstance(value, float) else str(value).lower()


def _loads(nodes: Sequence[Json]) -> list[Load]:
    """Return the load on each resource that has a limit."""
    capacity, used = resource_totals(nodes, "capacity"), resource_totals(nodes, "used")
    return [Load(name, used.get(name) or 0, most) for name, most in capacity.items() if most]


def nodes_section(nodes: Sequence[Json]) -> Markup:
    """Draw how full each node is: a card for each of a few, or a square for each of many."""
    each = -(-len(nodes) // _MOST_SQUARES) or 1
    tiles = [_tile(nodes[first : first + each]) for first in range(0, len(nodes), each)]
    return fragment("nodes", tiles=tiles, cards=len(nodes) <= _MOST_CARDS, each=each)


def _tile(nodes: Sequence[Json]) -> _Tile:
    return _Tile(
        name=nodes[0]["name"] + (f" to {nodes[-1]['name']}" if nodes[1:] else ""),
        running=sum(node["running"] for node in nodes),
        drained=any(node["drained"] for node in nodes),
        loads=_loads(nodes),
    )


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


async def history_sections(view: View, seconds: float) -> dict[str, Markup]:
    facts = view.now(), view.cluster, view.policy.scoring
    drawn = await asyncio.to_thread(lambda: dict(_drawn(view, seconds, *facts)))
    return dict.fromkeys(_PLACES, Markup()) | drawn


def _drawn(
    view: View, seconds: float, now: float, cluster: Cluster, scoring: Scoring
) -> Iterator[tuple[str, Markup]]:
    history, since = recent(view, now, seconds, _MOST_ATTEMPTS)
    if not len(history):
        yield "stretch", fragment("vacant", text="Nothing has run in this time.")
        return
    yield "stretch", fragment("stretch", most=_MOST_ATTEMPTS if since > now - seconds else None)
    first = max(since, float(np.fmin(history.submit, history.start).min()))
    clock = _Countdown.since(first, now)
    yield "timeline", timeline.timeline_section(history, cluster, clock)
    # The history lacks what still waits, so it would draw a queue that has always just emptied.
    yield "usage", timeline.usage_section(history, cluster, clock, queue=False)
    yield "score", _score(history, cluster, scoring, now - first)
    if failures := list(_failures(history, clock)):
        yield "failures", sections.problems(failures)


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
