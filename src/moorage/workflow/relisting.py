"""Drafts from list scheduling with other priorities: long strides, where annealing takes steps."""

from collections.abc import Iterator

import numpy as np

from moorage.model.history import Floats, Ints
from moorage.model.network import Contention
from moorage.workflow.classics import upward_ranks
from moorage.workflow.encoding import Encoding
from moorage.workflow.goal import Goal
from moorage.workflow.graph import Draft
from moorage.workflow.listing import free_first, listed, lister_for

_PASSES = 3


def justified(encoding: Encoding, chance: np.random.Generator) -> Iterator[Draft]:
    """HEFT with blurred runtimes, and then by turns backward and forward in the order of the ends.

    The backward pass sees a join as a fork, which list scheduling is good at.
    """
    columns = encoding.columns
    forward, backward = lister_for(encoding), lister_for(encoding, encoding.mirror)
    blur = 0.0
    while True:
        seconds = columns.costs.mean * chance.lognormal(0, blur, encoding.graph.tasks)
        order = encoding.by_priority(encoding.bottom_levels(seconds, columns.wires.mean))
        for _ in range(_PASSES):
            yield (draft := listed(forward, order))
            mirrored = listed(backward, encoding.by_priority(-np.asarray(draft.end))[::-1])
            order = encoding.by_priority(np.asarray(mirrored.end))
            yield listed(forward, order, np.asarray(mirrored.node))
        blur = chance.choice((0.05, 0.2, 0.5))
        if columns.wires.model is not Contention.IDEAL:
            forward.caution = backward.caution = 2 ** chance.uniform(0, 5)


def by_workflow(encoding: Encoding, goal: Goal, chance: np.random.Generator) -> Iterator[Draft]:
    """One workflow after another, each in the gaps that those before it left.

    The first sequences are by release, by work, and by weight for work. Then one workflow of the
    best sequence is moved at a time, so the caller must set each draft's value.
    """
    costs, ranks, lister = encoding.columns.costs, upward_ranks(encoding), lister_for(encoding)
    work = _work(encoding)
    span = work / max(1, costs.capacity[:, 0].sum())
    release = np.array([flow.submit for flow in encoding.problem.workflows])
    keys = (release, work / goal.weight, release + span, release + 1 / goal.weight, work)
    untried = [np.argsort(key, kind="stable") for key in reversed(keys)]
    best, least = untried[0], np.inf
    while True:
        sequence = untried.pop() if untried else _with_one_moved(best, chance)
        yield (draft := listed(lister, _task_order(encoding, sequence, ranks)))
        if draft.value <= least:
            best, least = sequence, draft.value


def shortest_first(encoding: Encoding, goal: Goal) -> Draft:
    """Where the greatest term is the same, this spares short workflows a wait for long ones."""
    sequence = np.argsort(_work(encoding) / goal.weight, kind="stable")
    return listed(lister_for(encoding), _task_order(encoding, sequence, upward_ranks(encoding)))


def _work(encoding: Encoding) -> Floats:
    costs = encoding.columns.costs
    return np.bincount(encoding.owner + 1, costs.least * costs.demand[:, 0])[1:].astype(float)


def _with_one_moved(sequence: Ints, chance: np.random.Generator) -> Ints:
    old = chance.integers(len(sequence))
    distance = chance.geometric(0.3) * chance.choice((-1, 1))
    new = (old + distance) % len(sequence)
    return np.insert(np.delete(sequence, old), new, sequence[old])


def _task_order(encoding: Encoding, sequence: Ints, ranks: Floats) -> Ints:
    priority = ranks - np.argsort(sequence)[encoding.owner] * (2 * ranks.max() + 1)
    has_gates = encoding.graph.loose > encoding.graph.begun
    return free_first(encoding, priority) if has_gates else encoding.by_priority(priority)
