"""Each planned workflow's timeline, against the time that no schedule can beat."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.model.cluster import Cluster
from moorage.model.schedule import WorkflowPlan
from moorage.model.wording import duration, plural
from moorage.report.html import fragment
from moorage.report.parts import gantt, heat
from moorage.report.parts.clock import Clock, Spans
from moorage.report.parts.gantt import Bar, Gantt
from moorage.report.parts.heat import Heat
from moorage.report.plan.summary import against_bound

_MOST_DRAWN = 8
_MOST_LISTED = 500
_MOST_BARS = 2_500
"""Among all workflows."""


@dataclass(frozen=True)
class Picture:
    clock: Clock
    bound: float
    """As a share of the span."""
    gantt: Gantt | None
    heat: Heat | None


def section(workflows: Mapping[str, WorkflowPlan], cluster: Cluster) -> Markup:
    """The longest come first, and only those are drawn."""
    longest = sorted(workflows.items(), key=lambda item: -item[1].makespan)
    most_bars = _MOST_BARS // min(len(longest), _MOST_DRAWN)
    entries = [
        (name, _caption(plan), _picture(plan, cluster, most_bars) if rank < _MOST_DRAWN else None)
        for rank, (name, plan) in enumerate(longest[:_MOST_LISTED])
    ]
    return fragment("workflows", workflows=entries, unlisted=len(longest) - len(entries))


def _caption(plan: WorkflowPlan) -> str:
    return f"{plural(len(plan.tasks), 'task')} in {duration(plan.makespan)}; {against_bound(plan)}"


def _picture(plan: WorkflowPlan, cluster: Cluster, most_bars: int) -> Picture | None:
    if plan.makespan <= 0 or not plan.tasks:
        return None
    clock = Clock(max(slot.end for slot in plan.tasks.values()) - plan.makespan, plan.makespan)
    used = {slot.node for slot in plan.tasks.values()}
    nodes = [node for node in cluster.index if node in used]
    bars = _gantt(plan, nodes, clock) if len(plan.tasks) <= most_bars else None
    shades = None if bars else _heat(plan, nodes, clock)
    return Picture(clock, min(1.0, plan.bound / plan.makespan), bars, shades)


def _gantt(plan: WorkflowPlan, nodes: list[str], clock: Clock) -> Gantt | None:
    lanes: dict[str, list[Bar]] = defaultdict(list)
    for name, slot in plan.tasks.items():
        start, end = clock.share(slot.start), clock.share(slot.end)
        details = (f"{duration(slot.end - slot.start)} from {clock.moment(slot.start)}",)
        lanes[slot.node].append(Bar(name, "task", start, start, end, details))
    return gantt.pack({node: lanes[node] for node in nodes})


def _heat(plan: WorkflowPlan, nodes: list[str], clock: Clock) -> Heat:
    index = {name: position for position, name in enumerate(nodes)}
    slots = plan.tasks.values()
    starts, ends = np.array([(slot.start, slot.end) for slot in slots]).T
    labels, band = heat.bands(nodes)
    running = Spans(clock.edges(heat.PERIODS), starts, ends).levels(
        np.ones(len(slots)), band[[index[slot.node] for slot in slots]], len(labels)
    )
    return Heat.of(clock, [heat.strips("Running, by node", "task", " tasks", labels, running)])
