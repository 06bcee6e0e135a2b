"""One workflow's timeline: its tasks, its transfers and its critical path, by node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.efficiency.spans import Spans
from moorage.model.cluster import Cluster
from moorage.model.history import Floats
from moorage.model.schedule import Slot, Transfer, WorkflowPlan
from moorage.model.wording import data_size, duration, plural
from moorage.report.parts import gantt, heat
from moorage.report.parts.clock import Clock
from moorage.report.parts.gantt import Bar, Gantt
from moorage.report.parts.heat import Heat

_MOST_NAMED = 40
_MOST_TRANSFER_ROWS = 4
_HAIR = 1 / 400
"""A share of the span that is too short to see."""


@dataclass(frozen=True)
class Timeline:
    """Bars if they are few enough, and else shades."""

    clock: Clock
    bound: float
    """As a share of the span."""
    gantt: Gantt | None
    arrivals: Mapping[str, list[list[Bar]]]
    """For each lane of the bars, rows of what the node receives."""
    heat: Heat | None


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
    """For each row, how many of its spans are under way in each period."""
    starts, ends = np.array([(span.start, span.end) for span in spans]).reshape(-1, 2).T
    laid = Spans(clock.edges(heat.PERIODS), starts, ends)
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
    """A bar for each transfer or, where they crowd, for each stretch in which some arrive."""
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
    labels, bands = heat.bands(nodes)
    band = dict(zip(nodes, bands.tolist(), strict=True))
    slots, path = list(plan.tasks.values()), [plan.tasks[name] for name in plan.critical_path]
    targets = [band[plan.tasks[transfer.child].node] for transfer in plan.transfers]
    critical = under_way(clock, path, [0] * len(path), 1)
    running = under_way(clock, slots, [band[slot.node] for slot in slots], len(labels))
    arriving = under_way(clock, plan.transfers, targets, len(labels))
    groups = [
        heat.strips("Running, on the critical path", "critical", " tasks", ["any node"], critical),
        heat.strips("Running, by node", "task", " tasks", labels, running),
        heat.strips("Arriving, by node", "transfer wait", " transfers", labels, arriving),
    ]
    return Heat.of(clock, groups)
