"""The section on planned workflows: each one's timeline and graph, and plans side by side.

A timeline shows a workflow's tasks, transfers and critical path by node.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.metrics.windows import Spans
from moorage.model.cluster import Cluster
from moorage.model.history import Floats
from moorage.model.plan import Plan
from moorage.model.schedule import Slot, Transfer, WorkflowPlan
from moorage.model.wording import data_size, duration, plural
from moorage.report import plan_summary
from moorage.report.html import gantt, task_graph
from moorage.report.html.charts import Clock
from moorage.report.html.gantt import Bar, Gantt, Heat
from moorage.report.html.sections import fragment
from moorage.report.html.task_graph import Drawing, layers_of

_MOST_NAMED = 40
_MOST_TRANSFER_ROWS = 4
_HAIR = 1 / 400
"""A fraction of the span that is too short to see."""

_MOST_DRAWN = 8
_MOST_LISTED = 500
_MOST_BARS = 1_200
"""The limit for all workflows together."""


@dataclass(frozen=True)
class Timeline:
    """A workflow's tasks as bars if they are few enough, and as heat strips otherwise."""

    clock: Clock
    bound: float
    """The lower bound, as a fraction of the span."""
    gantt: Gantt | None
    arrivals: Mapping[str, list[list[Bar]]]
    """The rows of the transfers that each node receives."""
    heat: Heat | None


@dataclass(frozen=True)
class Entry:
    name: str
    caption: str
    path: str = ""
    timeline: Timeline | None = None
    graph: Drawing | None = None


def section(plan: Plan) -> Markup:
    """Show the longest workflows first, and draw only the first few."""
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
        box=(task_graph.BOX_WIDTH, task_graph.BOX_HEIGHT),
    )


def side_by_side(plans: Mapping[str, Plan]) -> Markup:
    """Show when each plan ends, and how busy it keeps the cluster until then."""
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
    strips = gantt.strips("Running", "task", " tasks", list(plans), running)
    bound = min(max(map(_earliest_end, p.workflows.values())) for p in plans.values())
    return fragment(
        "planners",
        bars=gantt.pack(lanes),
        heat=gantt.Heat.of(clock, [strips]),
        clock=clock,
        bound=clock.share(bound),
    )


def timeline(plan: WorkflowPlan, cluster: Cluster, most_bars: int) -> Timeline | None:
    if plan.release + plan.makespan <= plan.release:
        return None
    clock = Clock(plan.release, plan.makespan)
    used = {slot.node for slot in plan.tasks.values()}
    nodes = [node for node in cluster.index if node in used]
    bound = min(1.0, plan.bound / plan.makespan)
    if len(plan.tasks) <= most_bars and (bars := _gantt(plan, nodes, clock)):
        return Timeline(clock, bound, bars, _arrivals(plan, clock, most_bars), None)
    return Timeline(clock, bound, None, {}, _heat(plan, nodes, clock))


def under_way(
    clock: Clock, spans: Sequence[Slot | Transfer], rows: Sequence[int], row_count: int
) -> Floats:
    """Return, for each row, how many of its spans are under way in each period."""
    starts, ends = np.array([(span.start, span.end) for span in spans]).reshape(-1, 2).T
    laid = Spans(clock.edges(gantt.PERIODS), starts, ends)
    return laid.levels(np.ones(len(spans)), np.array(rows, dtype=np.int64), row_count)


def _bar(name: str, tone: str, start: float, end: float, clock: Clock, *details: str) -> Bar:
    when = f"{duration(end - start)} from {clock.moment(start)}"
    left = clock.share(start)
    return Bar(name, tone, left, left, clock.share(end), (*details, when))


def _gantt(plan: WorkflowPlan, nodes: list[str], clock: Clock) -> Gantt | None:
    critical = set(plan.critical_path)
    lanes: dict[str, list[Bar]] = {node: [] for node in nodes}
    for name, slot in plan.tasks.items():
        tone = "critical" if name in critical else "task"
        lanes[slot.node].append(_bar(name, tone, slot.start, slot.end, clock))
    return gantt.pack(lanes, names=len(plan.tasks) <= _MOST_NAMED)


def _arrivals(plan: WorkflowPlan, clock: Clock, most_bars: int) -> dict[str, list[list[Bar]]]:
    """Draw a bar for each transfer or, where they are dense, for each burst of them."""
    received: dict[str, list[Transfer]] = defaultdict(list)
    for transfer in sorted(plan.transfers, key=lambda each: each.start):
        if transfer.end > transfer.start:
            received[plan.tasks[transfer.child].node].append(transfer)
    arrivals = {}
    for node, transfers in received.items():
        rows = []
        if len(plan.transfers) <= most_bars:
            bars = [_transfer([transfer], plan, clock) for transfer in transfers]
            rows = gantt.rows(bars, _MOST_TRANSFER_ROWS, named=False)
        if not 0 < len(rows) <= _MOST_TRANSFER_ROWS:
            runs = _runs(transfers, clock.span * _HAIR)
            rows = [[_transfer(run, plan, clock) for run in runs]]
        arrivals[node] = rows
    return arrivals


def _runs(transfers: Iterable[Transfer], gap: float) -> list[list[Transfer]]:
    runs: list[list[Transfer]] = []
    end = -np.inf
    for transfer in transfers:
        if transfer.start > end + gap:
            runs.append([])
        runs[-1].append(transfer)
        end = max(end, transfer.end)
    return runs


def _transfer(run: list[Transfer], plan: WorkflowPlan, clock: Clock) -> Bar:
    first, carried = run[0], data_size(sum(transfer.size for transfer in run))
    name = plural(len(run), "transfer")
    if len(run) == 1:
        name = f"{first.parent} to {first.child}"
        carried += f" from {plan.tasks[first.parent].node}"
    return _bar(name, "transfer", first.start, max(each.end for each in run), clock, carried)


def _heat(plan: WorkflowPlan, nodes: list[str], clock: Clock) -> Heat:
    labels, bands = gantt.bands(nodes)
    band = dict(zip(nodes, bands.tolist(), strict=True))
    slots, path = list(plan.tasks.values()), [plan.tasks[name] for name in plan.critical_path]
    targets = [band[plan.tasks[transfer.child].node] for transfer in plan.transfers]
    critical = under_way(clock, path, [0] * len(path), 1)
    running = under_way(clock, slots, [band[slot.node] for slot in slots], len(labels))
    arriving = under_way(clock, plan.transfers, targets, len(labels))
    groups = [
        gantt.strips("Running, on the critical path", "critical", " tasks", ["any node"], critical),
        gantt.strips("Running, by node", "task", " tasks", labels, running),
        gantt.strips("Arriving, by node", "transfer wait", " transfers", labels, arriving),
    ]
    return Heat.of(clock, groups)


def _drawn(name: str, plan: Plan, most_bars: int) -> Entry:
    own = plan.workflows[name]
    graph = task_graph.draw(layers_of(plan.graphs[name], own), own)
    lines = timeline(own, plan.cluster, most_bars)
    return Entry(name, _caption(own), plan_summary.critical_path(own), lines, graph)


def _caption(plan: WorkflowPlan) -> str:
    tasks = plural(len(plan.tasks), "task")
    return f"{tasks} in {duration(plan.makespan)}; {plan_summary.against_bound(plan)}"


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
