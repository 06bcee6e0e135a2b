"""The sections on rings: each planned ring on its network, and its rebalancing under slowdowns.

A ring is drawn as a circle, with the network that carries its messages inside.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from markupsafe import Markup

from moorage.model.cluster import Cluster
from moorage.model.history import Floats
from moorage.model.plan import Plan
from moorage.model.ring import RebalanceMove, RebalanceRule, RebalanceTrace, RingOutcome, RingPlan
from moorage.model.wording import data_size, duration, number, plural
from moorage.network.topology import routing_of
from moorage.report import plan_summary
from moorage.report.comparison_table import Cell, Row
from moorage.report.html import charts, sections
from moorage.report.html.sections import folded, fragment
from moorage.report.summary import RULE_NAMES, rule_table, what_moved
from moorage.report.text import clipped, node_list, pace, percent
from moorage.ring.topology import RouteNames

_RADIUS = 170
_INNER = 0.72
"""How far out anything but a member may lie, as a fraction of the radius."""
_MOST_UPRIGHT = 8
_MOST_NAMED = 72
_MOST_DOTS = 2_000
_MOST_LEFT_OUT = 12
_MOST_INSIDE = 120
_LONGEST_LABEL = 16
_ROUNDS = 150
_CHART_POINTS = 241
_MOST_REBALANCED = 8
_MOST_CHARTED_NODES = 8
_MOST_DRAWN = 8
_MEMBERS_IN_VIEW = 16
_MOST_MEMBERS = 500

Point = tuple[float, float]
Hop = tuple[str, str]


@dataclass(frozen=True)
class Dot:
    kind: str
    at: Point
    radius: float
    label: str
    details: Sequence[str]
    turn: float = 0.0
    """The direction from the center to a member, in degrees."""


@dataclass(frozen=True)
class Line:
    start: Point
    end: Point
    width: float
    used: bool
    details: Sequence[str]


@dataclass(frozen=True)
class Wheel:
    lines: list[Line]
    dots: list[Dot]
    upright: bool
    """True if the members' names have room to be horizontal. Otherwise they point outwards."""
    radius: int = _RADIUS


def draw(ring: RingPlan, cluster: Cluster, details: Sequence[Sequence[str]]) -> Wheel | None:
    """Draw the ring, with `details` by rank. Of a large network, only the used part is drawn."""
    if not 1 < len(ring.nodes) <= _MOST_DOTS:
        return None
    rates: dict[Hop, list[float]] = defaultdict(list)
    for message in ring.messages if cluster.network else ():
        for hop in pairwise([message.source, *message.via, message.target]):
            rates[min(hop), max(hop)].append(message.rate)
    hops = {(min(hop), max(hop)): list[float]() for hop in _spare_hops(ring, cluster)} | rates
    inside = sorted({name for hop in hops for name in hop} - set(ring.nodes))
    if len(inside) > _MOST_INSIDE:
        hops, inside = {}, []
    places = _places(ring.nodes, inside, hops)
    dots = [_member_dot(ring, rank, places, each) for rank, each in enumerate(details)]
    for name in inside:
        kind = "spare" if name in cluster.index else "router"
        label = _label(name) if len(inside) <= 2 * _MOST_LEFT_OUT else ""
        dots.append(Dot(kind, places[name], 4.5, label, [name]))
    lines = [_line(hop, each, places) for hop, each in hops.items()]
    return Wheel(lines, dots, len(ring.nodes) <= _MOST_UPRIGHT)


def _spare_hops(ring: RingPlan, cluster: Cluster) -> Iterable[Hop]:
    network = cluster.network
    if network is None or len(cluster.nodes) - len(ring.nodes) > _MOST_LEFT_OUT:
        return []
    if network.links:
        return [link.ends for link in network.links] if len(network.links) <= _MOST_INSIDE else []
    routing, signposts, first = routing_of(cluster), RouteNames(cluster), ring.nodes[0]
    return [
        hop
        for name in sorted(cluster.index.keys() - set(ring.nodes))
        for hop in pairwise([name, *signposts.via(name, routing.route(name, first), first), first])
    ]


def _places(members: Sequence[str], inside: Sequence[str], hops: Iterable[Hop]) -> dict[str, Point]:
    """Put the members on the rim, with rank 0 at the top, and lay out the rest by forces.

    A point inside is pulled towards its neighbors, and pushed away by the other points.
    """
    index = {name: at for at, name in enumerate([*members, *inside])}
    rim = -1j * np.exp(2j * math.pi * np.arange(len(members)) / len(members))
    # Points are complex numbers. Those inside start on a spiral, which keeps them apart.
    free = 0.3 * np.exp(2.4j * np.arange(len(inside))) * np.linspace(0.3, 1, len(inside))
    ties = np.zeros((len(index), len(inside)))
    for hop in hops:
        for one, other in (hop, hop[::-1]):
            if (column := index[other] - len(members)) >= 0:
                ties[index[one], column] = 1
    ties /= ties.sum(axis=0)
    for stride in np.linspace(0.1, 0.005, _ROUNDS):
        apart = free[:, None] - free
        push = (apart / (abs(apart) ** 3 + 1e-4)).sum(axis=1) * 0.1 / (len(inside) + 2)
        force = np.r_[rim, free] @ ties - free + push
        free += force * np.minimum(0.5, stride / (abs(force) + 1e-12))
        free /= np.maximum(1, abs(free) / _INNER)
    points = (_RADIUS * np.r_[rim, free]).round(1).tolist()
    return {name: (points[at].real, points[at].imag) for name, at in index.items()}


def _member_dot(
    ring: RingPlan, rank: int, places: Mapping[str, Point], details: Sequence[str]
) -> Dot:
    name, count = ring.nodes[rank], len(ring.nodes)
    largest = max(2.0, min(12.0, 2.6 * _RADIUS / count))
    radius = max(1.5, largest * math.sqrt(ring.shares[rank] / max(ring.shares)))
    label = _label(name) if count <= _MOST_NAMED else ""
    return Dot("member", places[name], round(radius, 1), label, details, 360 * rank / count - 90)


def _label(name: str) -> str:
    """Shorten a long name, first by dropping its domain."""
    host = name.partition(".")[0] if len(name) > _LONGEST_LABEL else name
    return clipped(host or name, _LONGEST_LABEL)


def _line(hop: Hop, rates: Sequence[float], places: Mapping[str, Point]) -> Line:
    carried = f", at {data_size(sum(rates))}/s in all" if 0 < sum(rates) < math.inf else ""
    details = [" and ".join(hop), f"{plural(len(rates), 'message')} a step{carried}"]
    width = min(6.0, max(1.0, 0.75 * math.sqrt(len(rates))))
    return Line(places[hop[0]], places[hop[1]], round(width, 1), bool(rates), details)


@dataclass(frozen=True)
class Member:
    name: str
    share: str
    computing: float
    sending: float
    """Both times are fractions of the step."""
    details: tuple[str, ...]


def section(plan: Plan) -> Markup:
    drawn = islice(plan.rings.items(), _MOST_DRAWN)
    entries = [_entry(name, ring, plan.cluster) for name, ring in drawn]
    return fragment("rings", rings=entries, undrawn=len(plan.rings) - len(entries))


def _entry(name: str, ring: RingPlan, cluster: Cluster) -> dict[str, object]:
    members = [_member(ring, rank) for rank in range(len(ring.nodes))]
    inside = set(ring.nodes)
    return {
        "name": name,
        "caption": plan_summary.about(ring),
        "wheel": draw(ring, cluster, [member.details for member in members]),
        "left_out": node_list(node for node in cluster.index if node not in inside),
        **folded(members, _MEMBERS_IN_VIEW, _MOST_MEMBERS),
    }


def _member(ring: RingPlan, rank: int) -> Member:
    name, share = ring.nodes[rank], percent(ring.shares[rank])
    computing, sending = ring.computing[rank], ring.sending[rank]
    times = f"computes for {pace(computing)}, sends for {pace(sending)}"
    details = (name, f"rank {rank}, with {share} of the work", times)
    return Member(name, share, computing / ring.step, sending / ring.step, details)


def rebalancing_sections(rings: Mapping[str, RingOutcome]) -> Iterator[Markup]:
    rebalanced = [(name, ring) for name, ring in rings.items() if ring.courses]
    for index, (name, ring) in enumerate(rebalanced[:_MOST_REBALANCED]):
        key, (labels, rows) = f"rebalancing-{index}", rule_table(ring)
        lead = (
            "Always takes the fastest shares or ring at every change, whatever the move costs. "
            "The rest of this page shows the run that moves when it pays."
        )
        yield sections.section(key, f"Rebalancing {name}", lead, ["", *labels], rows)
        yield _over_time(f"{key}-pace", name, ring)
        if ring.courses[RebalanceRule.IT_PAYS].moves:
            yield _shares(f"{key}-shares", name, ring)
            yield _moves(f"{key}-moves", name, ring.courses[RebalanceRule.IT_PAYS])


def _over_time(key: str, name: str, ring: RingOutcome) -> Markup:
    times, labels = _moments(max(trace.makespan for trace in ring.courses.values()))
    done, steps = [], []
    for when, trace in ring.courses.items():
        done.append(charts.Series(RULE_NAMES[when], _done(trace, times)))
        steps.append(charts.Series(RULE_NAMES[when], _steps(trace, times, ring.plan.step)))
    pictures = [
        charts.chart("line", "Iterations done", labels, done, "share", 2),
        charts.chart(
            "line",
            f"Time of an iteration, where the planned {pace(ring.plan.step)} is 1",
            labels,
            steps,
            "number",
            2,
        ),
    ]
    lead = "From the ring's start. While data moves, no iteration runs."
    return charts.section(key, f"Pace of {name}", lead, pictures)


def _shares(key: str, name: str, ring: RingOutcome) -> Markup:
    trace = ring.courses[RebalanceRule.IT_PAYS]
    times, labels = _moments(trace.makespan)
    layouts: list[RingPlan | RebalanceMove] = [ring.plan, *trace.moves]
    stages = [dict(zip(each.nodes, each.shares, strict=True)) for each in layouts]
    stage_at = np.searchsorted([move.at + move.seconds for move in trace.moves], times)
    nodes = dict.fromkeys(node for stage in stages for node in stage)
    shares = {node: np.array([stage.get(node, 0.0) for stage in stages]) for node in nodes}
    shown = set(sorted(nodes, key=lambda node: -np.ptp(shares[node]))[:_MOST_CHARTED_NODES])
    series = [charts.Series(n, (100 * shares[n][stage_at]).tolist()) for n in nodes if n in shown]
    lead = "In the run that moves when it pays. A node outside the ring has no share."
    if len(shown) < len(nodes):
        lead += f" These {len(shown)} of {number(len(nodes))} changed the most."
    picture = charts.chart("line", "Percent of the work", labels, series, "number")
    return charts.section(key, f"Shares of {name}", lead, [picture])


def _moves(key: str, name: str, trace: RebalanceTrace) -> Markup:
    rows = [
        Row(
            duration(move.at),
            [
                Cell(number(move.iteration)),
                Cell(what_moved(move)),
                Cell(duration(move.seconds)),
                Cell(pace(move.step_before)),
                Cell(pace(move.step_after)),
            ],
        )
        for move in trace.moves
    ]
    lead = "Each was made because the iterations that remained would repay it, had nothing changed."
    labels = ["At", "Iterations done", "To", "Took", "Step before", "Step after"]
    return sections.section(key, f"Moves of {name}", lead, labels, rows)


def _moments(seconds: float) -> tuple[Floats, list[str]]:
    times = np.linspace(0, seconds, _CHART_POINTS)
    return times, [duration(time) for time in times]


def _done(trace: RebalanceTrace, times: Floats) -> list[float | None]:
    at, iterations = np.array(trace.marks).T
    done = np.interp(times, at, iterations / iterations[-1])
    ended = np.searchsorted(times, trace.makespan) + 1
    return [*done[:ended].tolist(), *[None] * (len(times) - ended)]


def _steps(trace: RebalanceTrace, times: Floats, planned: float) -> list[float | None]:
    seconds, iterations = np.diff(np.array(trace.marks), axis=0).T
    steps = [
        s / n / planned if n else None
        for s, n in zip(seconds.tolist(), iterations.tolist(), strict=True)
    ]
    stretches = np.searchsorted([mark.at for mark in trace.marks[1:]], times)
    return [steps[at] if at < len(steps) else None for at in stretches]
