"""Draws a workflow's graph as boxes in layers, with arrows between them. Positions are in pixels.

A small graph has a box for each task. In a larger one, the tasks of one kind in a layer share a
box, and so do rare kinds. A deep graph has several levels in one layer.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise, takewhile
from statistics import fmean

from moorage.model.schedule import WorkflowPlan
from moorage.model.wording import data_size, duration, number, plural
from moorage.model.work import Workflow
from moorage.report.text import clipped, node_list

_MOST_SINGLE = 60
_WIDEST = 7
_DEEPEST = 24
_BANDS = 12
"""The number of layers of a graph that is deeper than `_DEEPEST`."""
_MOST_ARROWS = 120
_SERIAL = re.compile(r"(?>[\W_]*+\d++(?:DI)?)*+[\W_]*+")
"""Matches the serial numbers at the end of a reversed name, as in `_ID0000012` or `[3]`."""

BOX_WIDTH, BOX_HEIGHT = 134, 38
_BOX_ROOM, _WIRE_ROOM, _PITCH = 146, 8, 74
_LETTERS = 17
_SWEEPS = 4


@dataclass(eq=False)
class Box:
    layer: int
    name: str
    tasks: list[str] = field(default_factory=list)
    critical: bool = False


@dataclass
class Arrow:
    source: Box
    target: Box
    edges: int = 0
    size: float = 0.0
    critical: bool = False


@dataclass(frozen=True)
class Layers:
    boxes: list[Box]
    arrows: list[Arrow]
    unshown: int
    """The number of arrows that are left out. In a dense graph, the lightest ones are."""


def layers_of(workflow: Workflow, plan: WorkflowPlan) -> Layers:
    levels = _levels(workflow)
    depth = max(levels.values()) + 1
    layer_count = depth if depth <= _DEEPEST else _BANDS
    members: dict[int, list[str]] = defaultdict(list)
    for task in workflow.tasks:
        members[levels[task.name] * layer_count // depth].append(task.name)
    small = len(levels) <= _MOST_SINGLE and depth <= _DEEPEST
    boxes = [
        box
        for layer, names in sorted(members.items())
        for box in _boxes(layer, names, singly=small and len(names) <= _WIDEST)
    ]
    box_of = {name: box for box in boxes for name in box.tasks}
    for name in plan.critical_path:
        box_of[name].critical = True
    arrows = sorted(_arrows(workflow, plan, box_of), key=lambda a: (a.critical, a.size, a.edges))
    return Layers(boxes, arrows[-_MOST_ARROWS:], max(0, len(arrows) - _MOST_ARROWS))


def _levels(workflow: Workflow) -> dict[str, int]:
    """Put each task right under its last parent, or a root right above its first child."""
    parents = {task.name: task.parents for task in workflow.tasks}
    levels: dict[str, int] = {}
    lowered: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        levels[name] = max((levels[parent] + 1 for parent in parents[name]), default=0)
        for parent in parents[name]:
            if not parents[parent]:
                lowered[parent] = min(levels[name] - 1, lowered.get(parent, levels[name]))
    return levels | lowered


def _boxes(layer: int, names: list[str], *, singly: bool) -> list[Box]:
    if singly:
        return [Box(layer, name, [name]) for name in names]
    kinds = [_kind(name) for name in names]
    counts = Counter(kinds)
    kept = counts.most_common(_WIDEST if len(counts) <= _WIDEST else _WIDEST - 1)
    boxes = {
        kind: Box(layer, kind) for kind, count in kept if count > 1 or len(kept) == len(counts)
    }
    others = Box(layer, "others" if boxes else "tasks")
    for name, kind in zip(names, kinds, strict=True):
        boxes.get(kind, others).tasks.append(name)
    return [box for box in (*boxes.values(), others) if box.tasks]


def _kind(name: str) -> str:
    serial = _SERIAL.match(name[::-1])
    assert serial is not None
    return name[: len(name) - serial.end()] or "tasks"


def _arrows(workflow: Workflow, plan: WorkflowPlan, box_of: dict[str, Box]) -> list[Arrow]:
    critical = set(pairwise(plan.critical_path))
    arrows: dict[tuple[Box, Box], Arrow] = {}
    for task in workflow.tasks:
        target = box_of[task.name]
        for parent, size in task.parents.items():
            source = box_of[parent]
            if source.layer < target.layer:
                if (source, target) not in arrows:
                    arrows[source, target] = Arrow(source, target)
                arrow = arrows[source, target]
                arrow.edges += 1
                arrow.size += size
                arrow.critical |= (parent, task.name) in critical
    return list(arrows.values())


@dataclass(frozen=True)
class Shape:
    x: float
    y: float
    title: str
    caption: str
    details: list[str]
    several: bool
    critical: bool


@dataclass(frozen=True)
class Curve:
    path: str
    width: float
    details: list[str]
    critical: bool


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    shapes: list[Shape]
    curves: list[Curve]
    unshown: int


@dataclass(eq=False)
class _Spot:
    """A box, or the place where the arrows from one box pass through a layer."""

    layer: int
    room: int
    x: float = 0.0
    above: list["_Spot"] = field(default_factory=list)
    below: list["_Spot"] = field(default_factory=list)


def draw(layers: Layers, plan: WorkflowPlan) -> Drawing:
    spots = {(box, box.layer): _Spot(box.layer, _BOX_ROOM) for box in layers.boxes}
    routes = [_route(arrow, spots) for arrow in layers.arrows]
    rows: dict[int, list[_Spot]] = defaultdict(list)
    for spot in spots.values():
        rows[spot.layer].append(spot)
    width = _arrange([rows[layer] for layer in sorted(rows)])
    shared = _shared_prefix(layers.boxes)
    shapes = [_shape(box, spots[box, box.layer].x, plan, shared) for box in layers.boxes]
    heaviest = max((arrow.size for arrow in layers.arrows), default=0) or 1
    curves = [_curve(a, route, heaviest) for a, route in zip(layers.arrows, routes, strict=True)]
    return Drawing(width, max(rows) * _PITCH + BOX_HEIGHT, shapes, curves, layers.unshown)


def _route(arrow: Arrow, spots: dict[tuple[Box, int], _Spot]) -> list[_Spot]:
    source, target = arrow.source, arrow.target
    crossed = range(source.layer, target.layer)
    route = [spots.setdefault((source, layer), _Spot(layer, _WIRE_ROOM)) for layer in crossed]
    route.append(spots[target, target.layer])
    for upper, lower in pairwise(route):
        upper.below.append(lower)
        lower.above.append(upper)
    return route


def _arrange(rows: list[list[_Spot]]) -> float:
    """Move each spot towards the mean of its neighbors, to undo crossings. Return the width."""
    width = max(sum(spot.room for spot in row) for row in rows)
    for row in rows:
        _spread(row, dict.fromkeys(row, width / 2), width)
    for sweep in range(2 * _SWEEPS + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            near = {spot: spot.below if sweep % 2 else spot.above for spot in row}
            _spread(row, {s: fmean(n.x for n in near[s] or [s]) for s in row}, width)
    return width


def _spread(row: list[_Spot], targets: dict[_Spot, float], width: float) -> None:
    """Put spots as near their targets as they fit. Spots that collide move as one block."""
    row.sort(key=lambda spot: (targets[spot], spot.x))
    offsets, taken = [], 0.0
    for spot in row:
        offsets.append(taken + spot.room / 2)
        taken += spot.room
    blocks: list[list[float]] = []
    for spot, offset in zip(row, offsets, strict=True):
        blocks.append([targets[spot] - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = [min(max(fmean(block), 0), width - taken) for block in blocks for _ in block]
    for spot, offset, shift in zip(row, offsets, shifts, strict=True):
        spot.x = round(offset + shift, 1)


def _shared_prefix(boxes: list[Box]) -> str:
    """Return the prefix of all names. In Nextflow that is the pipeline, which would fill a box."""
    paths = zip(*(box.tasks[0].split(".")[:-1] for box in boxes), strict=False)
    return "".join(f"{parts[0]}." for parts in takewhile(lambda p: len(set(p)) == 1, paths))


def _shape(box: Box, x: float, plan: WorkflowPlan, shared: str) -> Shape:
    slots = [plan.tasks[name] for name in box.tasks]
    work = duration(sum(slot.end - slot.start for slot in slots))
    start, end = min(slot.start for slot in slots), max(slot.end for slot in slots)
    several = len(slots) > 1
    name = box.name if several else box.tasks[0]
    if several:
        caption = f"{plural(len(slots), 'task')}, {work}"
        about = f"{plural(len(slots), 'task')}, {work} in all"
    else:
        caption = f"{work} on {clipped(slots[0].node, _LETTERS - 4 - len(work) // 2)}"
        about = work
    where = f"on {node_list(slot.node for slot in slots)}"
    details = [name, about, where, f"from {duration(start)} to {duration(end)}"]
    short = name.removeprefix(shared)
    title = clipped(
        short.rpartition(".")[2] if shared and len(short) > _LETTERS else short, _LETTERS
    )
    return Shape(x, box.layer * _PITCH, title, caption, details, several, box.critical)


def _curve(arrow: Arrow, route: list[_Spot], heaviest: float) -> Curve:
    path = f"M{route[0].x} {route[0].layer * _PITCH + BOX_HEIGHT}"
    for upper, lower in pairwise(route):
        top = lower.layer * _PITCH
        middle = top - (_PITCH - BOX_HEIGHT) // 2
        path += f"C{upper.x} {middle} {lower.x} {middle} {lower.x} {top}"
        path += "" if lower is route[-1] else f"v{BOX_HEIGHT}"
    carried = data_size(arrow.size) if arrow.size else "no data"
    about = carried if arrow.edges == 1 else f"{carried} over {number(arrow.edges)} edges"
    details = [f"{arrow.source.name} to {arrow.target.name}", about]
    return Curve(path, round(1 + 3 * math.sqrt(arrow.size / heaviest), 1), details, arrow.critical)
