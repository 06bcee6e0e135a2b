"""Turns a candidate into the `Schedule` that users see."""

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
from moorage.workflow.graph import Candidate

Row = TypeVar("Row", Slot, Transfer)

_INSTANTS = 1_000
"""How many instants are simulated between two chances for Ctrl-C."""


def decode(encoding: Encoding, candidate: Candidate, goal: Goal, bounds: Bounds) -> Schedule:
    problem = encoding.problem
    evaluator = evaluate(encoding, candidate, encoding.arrays.network.model)
    ends, uncontended = ends_of(encoding, evaluator.candidate), _uncontended(encoding, evaluator)
    slots, transfers = _slots(encoding, evaluator), _transfers(encoding, evaluator)
    plans = {}
    for at, workflow in enumerate(problem.workflows):
        numbers = encoding.numbers[at]
        tasks = {task.name: slots[numbers[task.name]] for task in workflow.tasks}
        for name, slot in problem.begun.get(workflow.name, {}).items():
            tasks[name] = slot._replace(turn=-1)
        plans[workflow.name] = WorkflowPlan(
            makespan=float(ends[at] - workflow.submit),
            bound=float(_within_rounding(bounds.ends[at], ends[at]) - workflow.submit),
            tasks=tasks,
            release=workflow.submit,
            transfers=transfers[at],
            critical_path=_critical_path(encoding, evaluator, at),
            uncontended=None if uncontended is None else float(uncontended[at] - workflow.submit),
        )
    value = goal.value(ends)
    return Schedule(plans, problem.objective, value, _within_rounding(bounds.value(goal), value))


def evaluate(encoding: Encoding, candidate: Candidate, model: Contention) -> Evaluator:
    """Return an evaluator that holds a copy of the candidate, with this model's times."""
    evaluator = Evaluator(encoding.graph, candidate.copy(), model)
    evaluator.begin()
    while not evaluator.run(_INSTANTS):
        pass
    return evaluator


def ends_of(encoding: Encoding, candidate: Candidate) -> Floats:
    """Return the end of each workflow."""
    return encoding.greatest(np.asarray(candidate.end))


def _within_rounding(bound: float, value: float) -> float:
    return value if abs(bound - value) <= 1e-9 * value else bound


def _uncontended(encoding: Encoding, evaluator: Evaluator) -> Floats | None:
    if encoding.arrays.network.model is Contention.IDEAL:
        return None
    candidate = evaluator.candidate.copy()
    candidate.eager = False
    np.asarray(candidate.order)[:] = evaluator.sequence
    return ends_of(encoding, evaluate(encoding, candidate, Contention.IDEAL).candidate)


def _slots(encoding: Encoding, evaluator: Evaluator) -> list[Slot]:
    candidate, nodes = evaluator.candidate, np.array(list(encoding.problem.cluster.index), object)
    turns = _places(np.asarray(evaluator.sequence))
    return _rows(Slot, nodes[np.asarray(candidate.node)], candidate.start, candidate.end, turns)


def _transfers(encoding: Encoding, evaluator: Evaluator) -> list[tuple[Transfer, ...]]:
    """Return the transfers of each workflow."""
    arrays, node = encoding.arrays, np.asarray(evaluator.candidate.node)
    if encoding.problem.cluster.network is None:
        return [()] * len(encoding.numbers)
    edges = np.flatnonzero((node[arrays.parent] != node[arrays.child]) & (arrays.size > 0))
    parent, child = arrays.parent[edges], arrays.child[edges]
    if arrays.network.model is Contention.IDEAL:
        start = np.asarray(evaluator.candidate.end)[parent]
    else:
        start = np.asarray(evaluator.traffic.began)[edges]
    turn = np.arange(len(edges))
    if arrays.network.model is Contention.ONE_PORT:
        turn = _places(np.argsort(np.asarray(evaluator.rank)[child], kind="stable"))
    names, size = np.array(encoding.names, object), arrays.size[edges]
    end = np.asarray(evaluator.arrived)[edges]
    size = size if (size % 1).any() else size.astype(np.int64)
    rows = _rows(Transfer, names[parent], names[child], size, start, end, turn)
    # Edges are in the order of their children, and so of the workflows.
    cuts = np.searchsorted(encoding.owner[child], np.arange(len(encoding.numbers) + 1))
    return [tuple(rows[first:last]) for first, last in pairwise(cuts)]


def _critical_path(encoding: Encoding, evaluator: Evaluator, workflow: int) -> tuple[str, ...]:
    own = np.fromiter(encoding.numbers[workflow].values(), np.int64)
    ends = np.asarray(evaluator.candidate.end)[own]
    own = own[ends == ends.max()]
    task, chain = int(own[np.asarray(evaluator.rank)[own].argmax()]), []
    release, cause, end = encoding.arrays.release[task], evaluator.cause, evaluator.candidate.end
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
    """Make named tuples from columns, three times as fast as calling `kind`."""
    lists = (np.asarray(column).tolist() for column in columns)
    return list(map(partial(tuple.__new__, kind), zip(*lists, strict=True)))
