"""The server at this moment: the verdict, the nodes, the queue, the users and the policy."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from moorage.formats.workload.writing import queue_keys
from moorage.model.attempt import State
from moorage.model.wording import listed, number, plural
from moorage.report.html import fragment
from moorage.report.parts import overview
from moorage.report.queue import phrases
from moorage.report.summary import Figure, Summary, Tone, cluster_size
from moorage.report.text import clipped, node_list, percent, resource_name
from moorage.server.autopilot.changes import AUTOPILOT
from moorage.server.dashboard.nodes import Load, loads, nodes_section
from moorage.server.totals import resource_totals
from moorage.server.view import Json, Onlooker, Selection, View

_LISTED = (State.RUNNING, State.WAITING, State.HELD)
_MOST_ITEMS = 50
_IN_VIEW = 8
_MOST_USERS = 12
_MOST_VERSIONS = 5
_LONGEST_NAME, _LONGEST_NOTE = 60, 300

Counts = Mapping[tuple[str, State], int]


@dataclass(frozen=True)
class _Line:
    """All that the page is told of an item: no command, folder or environment."""

    id: int
    name: str
    kind: str
    user: str
    needs: str
    timing: str
    note: str


async def sections(view: View) -> dict[str, Markup]:
    counts, nodes = view.counts(), view.nodes()
    by_state: Counter[State] = Counter()
    for (_, state), count in counts.items():
        by_state[state] += count
    return {
        "opening": overview.opening(_summary(view, by_state, nodes), ""),
        "nodes": nodes_section(nodes),
        "queue": _queue(view, by_state),
        "users": _users(counts),
        "policy": _policy(view),
    }


def _summary(view: View, by_state: Counter[State], nodes: Sequence[Json]) -> Summary:
    busy = [f"{number(by_state[state])} {state}" for state in _LISTED if by_state[state]]
    verdict = listed(busy) or "Nothing is running or waiting"
    tone: Tone = "good" if busy else "neutral"
    notes = list(view.notes()) if isinstance(view, Onlooker) else []
    if view.trouble:
        verdict, tone = "The server takes no new work", "bad"
        notes.append(view.trouble)
    if drained := [node["name"] for node in nodes if node["drained"]]:
        notes.append(f"Drained: {node_list(drained, 8)}.")
    totals = loads(resource_totals(nodes, "capacity"), resource_totals(nodes, "used"))
    users = len({user for (user, _), count in view.counts().items() if count})
    waiting = Figure("Waiting", number(by_state[State.WAITING]), f"{plural(users, 'user')} at work")
    figures = (*map(_figure, totals[:4]), waiting)
    return Summary(verdict, tone, cluster_size(view.cluster), figures, (), tuple(notes))


def _figure(load: Load) -> Figure:
    return Figure(resource_name(load.resource), percent(load.share), f"{load.text} reserved")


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
        needs=phrases.needs(item),
        timing=phrases.timing(item, now),
        note=clipped("; ".join(filter(None, [phrases.note(item), where])), _LONGEST_NOTE),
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
    latest = [(each, phrases.moment(each.time)) for each in versions[: -_MOST_VERSIONS - 1 : -1]]
    review, note = view.recall(AUTOPILOT), ""
    if review and review["note"] != versions[-1].reason:
        note = f"The autopilot, at {phrases.moment(review['time'])}: {review['note']}"
    settings = list(_settings(queue_keys(view.policy.queue)))
    return fragment("policy", versions=latest, settings=settings, note=note)


def _settings(keys: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, f"{value:g}" if isinstance(value, float) else str(value).lower()
