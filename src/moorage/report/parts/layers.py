"""A task graph cut down to what one picture can hold: boxes in layers, and arrows between them.

A small graph has a box for each task. In a larger one the tasks of one kind in a layer share a
box, rare kinds share one too, and a deep graph has several levels in a layer.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from moorage.model.schedule import WorkflowPlan
from moorage.model.work import Workflow

_MOST_SINGLE = 60
_WIDEST = 7
_DEEPEST = 24
_BANDS = 12
"""The layers of a graph that is deeper than that."""
_MOST_ARROWS = 120
_SERIAL = re.compile(r"(?>[\W_]*+\d++(?:DI)?)*+[\W_]*+")
"""Matches a name backwards: its numbers, as in `_ID0000012` or `[3]`."""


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
    """The lightest arrows are left out of a tangle."""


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
    """A task stands right under its last parent; one without any, right above its first child."""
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
