"""Simulated annealing of a draft under the real network model. C types are in annealer.pxd."""

from __future__ import annotations

import math

import cython
import numpy as np

from moorage.model.cluster import Contention
from moorage.search.arrays import ints, ints_of, reals, reals_of
from moorage.search.rng import Rng
from moorage.workflow.baselines import lister_for
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.evaluator import Evaluator
from moorage.workflow.graph import Draft
from moorage.workflow.neighborhood import Neighborhood

_NEVER = math.inf
_DRAWS = 1024
_INSTANTS = 16
"""How many are played between two looks at the deadline."""
_MARGIN = 0.01
"""A node is strained if its tasks lead to an end that is not this much better than the best."""
_TRAFFIC = 0.1
_OTHERS = 0.1
"""The weights of time on the network, and of the workflows that do not decide the value."""


class Annealer:
    """Most changes leave the value as it is, so it minimizes an energy: value plus strain."""

    def __init__(self, encoding: Encoding, goal: Goal, seed: int) -> None:
        graph, model = encoding.graph, encoding.columns.wires.model
        self._graph, self._chance = graph, Rng(seed)
        self._contended = model is not Contention.IDEAL
        self._per_byte_at_port = encoding.columns.wires.per_byte_at_port
        self._lister = lister_for(encoding)
        self._trial = self._lister.draft
        self._current, self.best = Draft(graph.tasks), Draft(graph.tasks)
        self._playback = Evaluator(graph, self._trial, model)
        self._changer = Neighborhood(graph, self._trial, self._chance)
        self._owner = ints_of(encoding.owner)
        self._weight, self._since = reals_of(goal.weight), reals_of(goal.since)
        self._summed, self._by_last_end = goal.summed, goal.is_last_end
        self._ends, self._last = reals(len(goal.weight)), ints(len(goal.weight))
        self._tail = reals(graph.tasks)  # the longest chain from its start, on the trial's nodes
        self._reach, self._work = reals(graph.nodes), reals(graph.nodes)
        self._sent, self._received = reals(graph.nodes), reals(graph.nodes)
        self._luck = reals_of(-np.log((np.arange(_DRAWS) + 0.5) / _DRAWS))
        self._effort, self.trials = 0, 0
        self._worst, self._traffic = 0, 0.0

    def effort(self) -> int:
        """The work so far, in turns of an inner loop."""
        sharing = self._playback.traffic.streams.effort
        return self._effort + self._lister.calendar.effort + 3 * sharing

    def adopt(self, draft: Draft) -> None:
        """Starts afresh from this draft, which becomes the best."""
        self._trial.take(draft)
        with cython.nogil:
            self._least_end()
            if self._contended:
                self._play(_NEVER)
            else:
                self._book(_NEVER)
            self._appraise()
            self.best.take(self._trial)
            self._accept()

    def run(self, effort: int, temperature: float) -> None:
        until = self.effort() + effort
        with cython.nogil:
            while self.effort() < until:
                self._step(temperature)

    def _step(self, temperature: float) -> None:
        self.trials += 1
        self._effort += 10 + self._graph.tasks // 4
        self._trial.take(self._current)
        if not self._changer.change():
            return
        # The limit is drawn first, so that a hopeless trial can be given up early.
        limit = self._energy + temperature * self._luck[self._chance.below(_DRAWS)]
        deadline = limit / self._weight[0] + self._since[0] if self._by_last_end else _NEVER
        if self._changer.unplaced:
            self._book(_NEVER)
        if self._least_end() > deadline:
            return
        if self._contended:
            if not self._play(deadline):
                return
        elif not (self._changer.unplaced or self._book(deadline)):
            return
        self._appraise()
        if self._trial.beats(self.best):
            self.best.take(self._trial)
            self._accept()
        elif self._trial.value + self._strain() <= limit:
            self._accept()

    def _least_end(self) -> float:
        """What the trial's nodes allow in any order. It also finds the tails and the traffic."""
        least, self._traffic = 0.0, 0.0
        self._effort += (self._graph.tasks + self._graph.edges + self._graph.nodes) // 2
        for node in range(self._graph.nodes):
            self._work[node], self._sent[node], self._received[node] = 0.0, 0.0, 0.0
        for position in range(self._graph.tasks - 1, -1, -1):
            task = self._trial.order[position]
            seconds = self._graph.seconds(task, self._trial.node[task])
            self._tail[task] = seconds + self._tail_after(task)
            if self._owner[task] >= 0:
                self._work[self._trial.node[task]] += seconds * (task >= self._graph.loose)
                least = max(least, self._graph.release[task] + self._tail[task])
        for node in range(self._graph.nodes):
            if self._graph.exclusive:
                least = max(least, self._work[node])
            least = max(least, max(self._sent[node], self._received[node]) * self._per_byte_at_port)
        return least

    def _tail_after(self, task: int) -> float:
        node, tail = self._trial.node[task], 0.0
        for at in range(self._graph.first_out[task], self._graph.first_out[task + 1]):
            edge = self._graph.out[at]
            child = self._graph.child[edge]
            delay = 0.0
            if self._trial.node[child] != node:
                delay = self._graph.delay(edge, node, self._trial.node[child])
                self._traffic += delay
                self._sent[node] += self._graph.size[edge]
                self._received[self._trial.node[child]] += self._graph.size[edge]
            tail = max(tail, delay + self._tail[child])
        return tail

    def _book(self, deadline: float) -> bool:
        self._lister.clear()
        for position in range(self._graph.tasks):
            task = self._trial.order[position]
            self._lister.place(task)
            if self._trial.start[task] + self._tail[task] > deadline and self._owner[task] >= 0:
                return False
        return True

    def _play(self, deadline: float) -> bool:
        self._playback.begin()
        seen = self._graph.begun
        while not self._playback.play(_INSTANTS):
            self._effort += 6 * _INSTANTS
            for at in range(seen, self._playback.started):
                task = self._playback.sequence[at]
                if self._trial.start[task] + self._tail[task] > deadline:
                    return False
            seen = self._playback.started
        return True

    def _appraise(self) -> None:
        for flow in range(len(self._ends)):
            self._ends[flow] = -_NEVER
        for task in range(self._graph.tasks):
            owner = self._owner[task]
            if owner >= 0 and self._trial.end[task] >= self._ends[owner]:
                self._ends[owner], self._last[owner] = self._trial.end[task], task
        total, worst = 0.0, -_NEVER
        for flow in range(len(self._ends)):
            term = self._weight[flow] * (self._ends[flow] - self._since[flow])
            total += term
            if term > worst:
                worst, self._worst = term, flow
        self._trial.value = total if self._summed else worst
        self._trial.mean_term = total / len(self._ends)

    def _strain(self) -> float:
        """It rewards progress on one of several things that all stand in the way."""
        others = 0.0 if self._summed or len(self._ends) == 1 else _OTHERS * self._trial.mean_term
        excess = _TRAFFIC * self._traffic
        if self._by_last_end:
            aim = self._since[0] + self.best.value * (1 - _MARGIN) / self._weight[0]
            for node in range(self._graph.nodes):
                self._reach[node] = aim
            for task in range(self._graph.loose, self._graph.tasks):
                home = self._trial.node[task]
                self._reach[home] = max(
                    self._reach[home], self._trial.start[task] + self._tail[task]
                )
            for node in range(self._graph.nodes):
                excess += self._reach[node] - aim
        return others + self._weight[self._worst] * excess / len(self._reach)

    def _accept(self) -> None:
        self._effort += self._graph.tasks
        self._energy = self._trial.value + self._strain()
        flow = self._chance.below(len(self._ends)) if self._summed else self._worst
        self._changer.study(self._last[flow])
        self._current.take(self._trial)
