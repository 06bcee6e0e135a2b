"""The sections on rings: each planned ring on its network, and its rebalancing under slowdowns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
from markupsafe import Markup

from moorage.model.cluster import Cluster
from moorage.model.history import Floats
from moorage.model.plan import Plan
from moorage.model.ring import Move, RebalanceTrace, RingOutcome, RingPlan, When
from moorage.model.wording import duration, number
from moorage.report import plan_summary
from moorage.report.columns import Cell, Row
from moorage.report.html import charts, ring_diagram, sections
from moorage.report.html.sections import folded, fragment
from moorage.report.rebalancing import RULE_NAMES, rule_table, what_moved
from moorage.report.text import node_list, pace, percent

_CHART_POINTS = 241
_MOST_REBALANCED = 8
_MOST_CHARTED_NODES = 8

_MOST_DRAWN = 8
_MEMBERS_IN_VIEW = 16
_MOST_MEMBERS = 500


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
        "wheel": ring_diagram.draw(ring, cluster, [member.details for member in members]),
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
        if ring.courses[When.IT_PAYS].moves:
            yield _shares(f"{key}-shares", name, ring)
            yield _moves(f"{key}-moves", name, ring.courses[When.IT_PAYS])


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
    trace = ring.courses[When.IT_PAYS]
    times, labels = _moments(trace.makespan)
    layouts: list[RingPlan | Move] = [ring.plan, *trace.moves]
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
