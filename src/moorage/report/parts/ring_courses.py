"""A ring under slowdowns: never, always and when it pays, side by side and over time."""

from collections.abc import Iterator, Mapping

import numpy as np
from markupsafe import Markup

from moorage.model.history import Floats
from moorage.model.ring import RingPlan
from moorage.model.ring_courses import Course, Move, RingOutcome, When
from moorage.model.wording import duration, number
from moorage.report.comparison import Cell, Row
from moorage.report.parts import charts, tables
from moorage.report.ring_courses import NAMES, ways_table, what_moved
from moorage.report.text import pace

_MOMENTS = 241
_MOST_RINGS = 8
_MOST_NODES = 8


def sections(rings: Mapping[str, RingOutcome]) -> Iterator[Markup]:
    played = [(name, ring) for name, ring in rings.items() if ring.courses]
    for index, (name, ring) in enumerate(played[:_MOST_RINGS]):
        key, (labels, rows) = f"rebalancing-{index}", ways_table(ring)
        lead = (
            "Always takes the fastest shares or ring at every change, whatever the move costs. "
            "The rest of this page is of the run that moves when it pays."
        )
        yield tables.section(key, f"Rebalancing {name}", lead, ["", *labels], rows)
        yield _over_time(f"{key}-pace", name, ring)
        if ring.courses[When.IT_PAYS].moves:
            yield _shares(f"{key}-shares", name, ring)
            yield _moves(f"{key}-moves", name, ring.courses[When.IT_PAYS])


def _over_time(key: str, name: str, ring: RingOutcome) -> Markup:
    times, labels = _moments(max(course.makespan for course in ring.courses.values()))
    done, steps = [], []
    for when, course in ring.courses.items():
        done.append(charts.Series(NAMES[when], _done(course, times)))
        steps.append(charts.Series(NAMES[when], _steps(course, times, ring.plan.step)))
    pictures = [
        charts.lines("Iterations done", labels, done, "share", 2),
        charts.lines(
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
    course = ring.courses[When.IT_PAYS]
    times, labels = _moments(course.makespan)
    layouts: list[RingPlan | Move] = [ring.plan, *course.moves]
    stages = [dict(zip(each.nodes, each.shares, strict=True)) for each in layouts]
    stage_at = np.searchsorted([move.at + move.seconds for move in course.moves], times)
    nodes = dict.fromkeys(node for stage in stages for node in stage)
    shares = {node: np.array([stage.get(node, 0.0) for stage in stages]) for node in nodes}
    shown = set(sorted(nodes, key=lambda node: -np.ptp(shares[node]))[:_MOST_NODES])
    series = [charts.Series(n, (100 * shares[n][stage_at]).tolist()) for n in nodes if n in shown]
    lead = "When it pays. A node that is no member has none."
    if len(shown) < len(nodes):
        lead += f" These {len(shown)} of {number(len(nodes))} changed the most."
    picture = charts.lines("Percent of the work", labels, series, "number")
    return charts.section(key, f"Shares of {name}", lead, [picture])


def _moves(key: str, name: str, course: Course) -> Markup:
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
        for move in course.moves
    ]
    lead = "Each was made because the iterations that remained would repay it, had nothing changed."
    labels = ["At", "Iterations done", "To", "Took", "Step before", "Step after"]
    return tables.section(key, f"Moves of {name}", lead, labels, rows)


def _moments(seconds: float) -> tuple[Floats, list[str]]:
    times = np.linspace(0, seconds, _MOMENTS)
    return times, [duration(time) for time in times]


def _done(course: Course, times: Floats) -> list[float | None]:
    at, iterations = np.array(course.marks).T
    done = np.interp(times, at, iterations / iterations[-1])
    ended = np.searchsorted(times, course.makespan) + 1
    return [*done[:ended].tolist(), *[None] * (len(times) - ended)]


def _steps(course: Course, times: Floats, planned: float) -> list[float | None]:
    seconds, iterations = np.diff(np.array(course.marks), axis=0).T
    steps = [
        s / n / planned if n else None
        for s, n in zip(seconds.tolist(), iterations.tolist(), strict=True)
    ]
    stretches = np.searchsorted([mark.at for mark in course.marks[1:]], times)
    return [steps[at] if at < len(steps) else None for at in stretches]
