"""Turns a draft into the plans that users see."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from moorage.model.cluster import Contention
from moorage.model.history import Floats, Ints
from moorage.model.schedule import Schedule, Slot, Transfer, WorkflowPlan
from moorage.workflow.bounds import Bounds
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.evaluator import Evaluator
from moorage.workflow.graph import Draft

Row = TypeVar("Row", Slot, Transfer)

_INSTANTS = 1_000
"""How many are played between two chances for Ctrl-C."""


def played(encoding: Encoding, draft: Draft, model: Contention) -> Evaluator:
    """It holds a copy of the draft, with the times that this model gives."""
    playback = Evaluator(encoding.graph, draft.copy(), model)
    playback.begin()
    while not playback.play(_INSTANTS):
        pass
    return playback


def ends_of(encoding: Encoding, draft: Draft) -> Floats:
    """Of each workflow."""
    return encoding.greatest(np.asarray(draft.end))


def decode(encoding: Encoding, draft: Draft, goal: Goal, bounds: Bounds) -> Schedule:
    problem = encoding.problem
    playback = played(encoding, draft, encoding.columns.wires.model)
    ends, uncontended = ends_of(encoding, playback.draft), _uncontended(encoding, playback)
    slots, transfers = _slots(encoding, playback), _transfers(encoding, playback)
    plans = {}
    for at, flow in enumerate(problem.workflows):
        numbers = encoding.numbers[at]
        tasks = {task.name: slots[numbers[task.name]] for task in flow.tasks}
        plans[flow.name] = WorkflowPlan(
            makespan=float(ends[at] - flow.submit),
            bound=float(_within_rounding(bounds.ends[at], ends[at]) - flow.submit),
            tasks=tasks | dict(_begun(encoding, flow.name)),
            release=flow.submit,
            transfers=transfers[at],
            critical_path=_critical_path(encoding, playback, at),
            uncontended=None if uncontended is None else float(uncontended[at] - flow.submit),
        )
    value = goal.value(ends)
    return Schedule(plans, problem.objective, value, _within_rounding(bounds.value(goal), value))


def _within_rounding(bound: float, value: float) -> float:
    return value if abs(bound - value) <= 1e-9 * value else bound


def _begun(encoding: Encoding, workflow: str) -> Iterable[tuple[str, Slot]]:
    for name, slot in encoding.problem.begun.get(workflow, {}).items():
        yield name, slot._replace(turn=-1)


def _uncontended(encoding: Encoding, playback: Evaluator) -> Floats | None:
    if encoding.columns.wires.model is Contention.IDEAL:
        return None
    draft = playback.draft.copy()
    draft.eager = False
    np.asarray(draft.order)[:] = playback.sequence
    return ends_of(encoding, played(encoding, draft, Contention.IDEAL).draft)


def _slots(encoding: Encoding, playback: Evaluator) -> list[Slot]:
    draft, nodes = playback.draft, np.array(list(encoding.problem.cluster.index), object)
    turns = _places(np.asarray(playback.sequence))
    return _rows(Slot, nodes[np.asarray(draft.node)], draft.start, draft.end, turns)


def _transfers(encoding: Encoding, playback: Evaluator) -> list[tuple[Transfer, ...]]:
    """Of each workflow."""
    columns, node = encoding.columns, np.asarray(playback.draft.node)
    if encoding.problem.cluster.network is None:
        return [()] * len(encoding.numbers)
    edges = np.flatnonzero((node[columns.parent] != node[columns.child]) & (columns.size > 0))
    parent, child = columns.parent[edges], columns.child[edges]
    if columns.wires.model is Contention.IDEAL:
        start = np.asarray(playback.draft.end)[parent]
    else:
        start = np.asarray(playback.traffic.began)[edges]
    turn = np.arange(len(edges))
    if columns.wires.model is Contention.ONE_PORT:
        turn = _places(np.argsort(np.asarray(playback.rank)[child], kind="stable"))
    names, size = np.array(encoding.names, object), columns.size[edges]
    end = np.asarray(playback.arrived)[edges]
    size = size if (size % 1).any() else size.astype(np.int64)
    rows = _rows(Transfer, names[parent], names[child], size, start, end, turn)
    # Edges are in the order of their children, and so of the workflows.
    cuts = np.searchsorted(encoding.owner[child], np.arange(len(encoding.numbers) + 1))
    return [tuple(rows[first:last]) for first, last in pairwise(cuts)]


def _critical_path(encoding: Encoding, playback: Evaluator, workflow: int) -> tuple[str, ...]:
    own = np.fromiter(encoding.numbers[workflow].values(), np.int64)
    own = own[np.asarray(playback.draft.end)[own] == np.asarray(playback.draft.end)[own].max()]
    task, chain = int(own[np.asarray(playback.rank)[own].argmax()]), []
    release, cause, end = encoding.columns.release[task], playback.cause, playback.draft.end
    while task >= 0 and end[task] >= release:
        chain.append(task)
        task = cause[task]
    path = np.array(chain[::-1])
    names = (encoding.names[task] for task in path[encoding.owner[path] == workflow].tolist())
    return tuple(filter(None, names))


def _places(order: Ints) -> Ints:
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return place


def _rows(kind: type[Row], *columns: Any) -> list[Row]:  # noqa: ANN401
    """Three times as fast as calling `kind`."""
    lists = (np.asarray(column).tolist() for column in columns)
    return list(map(partial(tuple.__new__, kind), zip(*lists, strict=True)))
