"""Each planned workflow's timeline and graph, and several planners' plans on one clock."""

from collections.abc import Mapping
from dataclasses import dataclass

from markupsafe import Markup

from moorage.model.plan import Plan
from moorage.model.schedule import WorkflowPlan
from moorage.model.wording import duration, plural
from moorage.report.html import fragment
from moorage.report.parts import drawing, gantt, heat
from moorage.report.parts.clock import Clock
from moorage.report.parts.drawing import Drawing
from moorage.report.parts.gantt import Bar
from moorage.report.parts.layers import layers_of
from moorage.report.parts.schedule import Timeline, timeline, under_way
from moorage.report.plan import phrases

_MOST_DRAWN = 8
_MOST_LISTED = 500
_MOST_BARS = 1_200
"""Among all workflows."""


@dataclass(frozen=True)
class Entry:
    name: str
    caption: str
    path: str = ""
    timeline: Timeline | None = None
    graph: Drawing | None = None


def section(plan: Plan) -> Markup:
    """The longest come first, and only those are drawn."""
    longest = sorted(plan.workflows, key=lambda name: -plan.workflows[name].makespan)
    drawn, listed = longest[:_MOST_DRAWN], longest[_MOST_DRAWN:_MOST_LISTED]
    entries = [_drawn(name, plan, _MOST_BARS // len(drawn)) for name in drawn]
    entries += [Entry(name, _caption(plan.workflows[name])) for name in listed]
    clock = _clock([plan])
    spans = {
        name: [_span(name, each, clock)] for name, each in plan.workflows.items() if clock.span
    }
    return fragment(
        "workflows",
        together=gantt.pack(spans, names=False) if len(spans) > 1 else None,
        clock=clock,
        workflows=entries,
        unlisted=len(longest) - len(entries),
        box=(drawing.BOX_WIDTH, drawing.BOX_HEIGHT),
    )


def side_by_side(plans: Mapping[str, Plan]) -> Markup:
    """When each plan ends, and how busy it keeps the cluster until then."""
    clock = _clock(list(plans.values()))
    if not clock.span:
        return Markup()
    lanes = {
        label: [_span(name, each, clock) for name, each in plan.workflows.items()]
        for label, plan in plans.items()
    }
    slots = [
        [s for w in plan.workflows.values() for s in w.tasks.values()] for plan in plans.values()
    ]
    rows = [row for row, own in enumerate(slots) for _ in own]
    running = under_way(clock, [slot for own in slots for slot in own], rows, len(slots))
    strips = heat.strips("Running", "task", " tasks", list(plans), running)
    bound = min(max(map(_earliest_end, p.workflows.values())) for p in plans.values())
    return fragment(
        "planners",
        bars=gantt.pack(lanes),
        heat=heat.Heat.of(clock, [strips]),
        clock=clock,
        bound=clock.share(bound),
    )


def _drawn(name: str, plan: Plan, most_bars: int) -> Entry:
    own = plan.workflows[name]
    graph = drawing.draw(layers_of(plan.graphs[name], own), own)
    lines = timeline(own, plan.cluster, most_bars)
    return Entry(name, _caption(own), phrases.critical_path(own), lines, graph)


def _caption(plan: WorkflowPlan) -> str:
    tasks = plural(len(plan.tasks), "task")
    return f"{tasks} in {duration(plan.makespan)}; {phrases.against_bound(plan)}"


def _clock(plans: list[Plan]) -> Clock:
    workflows = [workflow for plan in plans for workflow in plan.workflows.values()]
    return Clock(0.0, max(each.release + each.makespan for each in workflows))


def _earliest_end(plan: WorkflowPlan) -> float:
    return plan.release + plan.bound


def _span(name: str, plan: WorkflowPlan, clock: Clock) -> Bar:
    start = min(slot.start for slot in plan.tasks.values())
    shares = map(clock.share, (plan.release, start, plan.release + plan.makespan))
    released, started, ended = shares
    details = (f"released at {duration(plan.release)}", _caption(plan))
    return Bar(f"{name}: {duration(plan.makespan)}", "task", released, started, ended, details)
