"""Kernel: simulated annealing of a candidate under the real network model."""

from __future__ import annotations

import math

import cython
import numpy as np

from moorage.model.cluster import Contention
from moorage.search.arrays import ints, ints_of, reals, reals_of
from moorage.search.rng import Rng
from moorage.workflow.baselines import builder_for
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.evaluator import Evaluator
from moorage.workflow.graph import Candidate
from moorage.workflow.neighborhood import Neighborhood

_NEVER = math.inf
_DRAWS = 1024
_INSTANTS = 16
"""How many instants are simulated between two looks at the deadline."""
_MARGIN = 0.01
"""A node is penalized if its tasks lead to an end that is not this much better than the best."""
_TRAFFIC = 0.1
_OTHERS = 0.1
"""The weights of time on the network, and of the workflows that do not decide the value."""


class Annealer:
    """Minimizes the value plus a penalty, since most changes leave the value as it is."""

    def __init__(self, encoding: Encoding, goal: Goal, seed: int) -> None:
        graph, model = encoding.graph, encoding.arrays.network.model
        self._graph, self._rng = graph, Rng(seed)
        self._contended = model is not Contention.IDEAL
        self._per_byte_at_port = encoding.arrays.network.per_byte_at_port
        self._builder = builder_for(encoding)
        self._trial = self._builder.candidate
        self._current, self.best = Candidate(graph.tasks), Candidate(graph.tasks)
        self._evaluator = Evaluator(graph, self._trial, model)
        self._neighborhood = Neighborhood(graph, self._trial, self._rng)
        self._owner = ints_of(encoding.owner)
        self._weight, self._since = reals_of(goal.weight), reals_of(goal.since)
        self._summed, self._by_last_end = goal.summed, goal.is_last_end
        self._ends, self._last = reals(len(goal.weight)), ints(len(goal.weight))
        self._tail = reals(graph.tasks)  # The longest chain from each start, on the trial's nodes.
        self._reach, self._work = reals(graph.nodes), reals(graph.nodes)
        self._sent, self._received = reals(graph.nodes), reals(graph.nodes)
        self._exponentials = reals_of(-np.log((np.arange(_DRAWS) + 0.5) / _DRAWS))
        self._effort, self.trials = 0, 0
        self._worst, self._traffic = 0, 0.0

    def effort(self) -> int:
        """Return the work so far, in turns of an inner loop."""
        sharing = self._evaluator.traffic.streams.effort
        return self._effort + self._builder.calendar.effort + 3 * sharing

    def adopt(self, candidate: Candidate) -> None:
        """Start afresh from this candidate, which becomes the best."""
        self._trial.take(candidate)
        with cython.nogil:
            self._least_end()
            if self._contended:
                self._simulate(_NEVER)
            else:
                self._book(_NEVER)
            self._set_value()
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
        if not self._neighborhood.change():
            return
        # The limit is drawn first, so that a hopeless trial can be given up early.
        limit = self._energy + temperature * self._exponentials[self._rng.below(_DRAWS)]
        deadline = limit / self._weight[0] + self._since[0] if self._by_last_end else _NEVER
        if self._neighborhood.unplaced:
            self._book(_NEVER)
        if self._least_end() > deadline:
            return
        if self._contended:
            if not self._simulate(deadline):
                return
        elif not (self._neighborhood.unplaced or self._book(deadline)):
            return
        self._set_value()
        if self._trial.beats(self.best):
            self.best.take(self._trial)
            self._accept()
        elif self._trial.value + self._penalty() <= limit:
            self._accept()

    def _least_end(self) -> float:
        """Bound the end by the trial's nodes, in any order. Also find the tails and traffic."""
        least, self._traffic = 0.0, 0.0
        self._effort += (self._graph.tasks + self._graph.edges + self._graph.nodes) // 2
        for node in range(self._graph.nodes):
            self._work[node], self._sent[node], self._received[node] = 0.0, 0.0, 0.0
        for position in range(self._graph.tasks - 1, -1, -1):
            task = self._trial.order[position]
            seconds = self._graph.seconds(task, self._trial.node[task])
            self._tail[task] = seconds + self._tail_after(task)
            if self._owner[task] >= 0:
                self._work[self._trial.node[task]] += seconds * (task >= self._graph.first_pending)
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
        self._builder.clear()
        for position in range(self._graph.tasks):
            task = self._trial.order[position]
            self._builder.place(task)
            if self._trial.start[task] + self._tail[task] > deadline and self._owner[task] >= 0:
                return False
        return True

    def _simulate(self, deadline: float) -> bool:
        self._evaluator.begin()
        seen = self._graph.begun
        while not self._evaluator.run(_INSTANTS):
            self._effort += 6 * _INSTANTS
            for at in range(seen, self._evaluator.started):
                task = self._evaluator.sequence[at]
                if self._trial.start[task] + self._tail[task] > deadline:
                    return False
            seen = self._evaluator.started
        return True

    def _set_value(self) -> None:
        for workflow in range(len(self._ends)):
            self._ends[workflow] = -_NEVER
        for task in range(self._graph.tasks):
            owner = self._owner[task]
            if owner >= 0 and self._trial.end[task] >= self._ends[owner]:
                self._ends[owner], self._last[owner] = self._trial.end[task], task
        total, worst = 0.0, -_NEVER
        for workflow in range(len(self._ends)):
            term = self._weight[workflow] * (self._ends[workflow] - self._since[workflow])
            total += term
            if term > worst:
                worst, self._worst = term, workflow
        self._trial.value = total if self._summed else worst
        self._trial.mean_term = total / len(self._ends)

    def _penalty(self) -> float:
        """Return a penalty that rewards progress on one of several bottlenecks."""
        others = 0.0 if self._summed or len(self._ends) == 1 else _OTHERS * self._trial.mean_term
        excess = _TRAFFIC * self._traffic
        if self._by_last_end:
            aim = self._since[0] + self.best.value * (1 - _MARGIN) / self._weight[0]
            for node in range(self._graph.nodes):
                self._reach[node] = aim
            for task in range(self._graph.first_pending, self._graph.tasks):
                home = self._trial.node[task]
                self._reach[home] = max(
                    self._reach[home], self._trial.start[task] + self._tail[task]
                )
            for node in range(self._graph.nodes):
                excess += self._reach[node] - aim
        return others + self._weight[self._worst] * excess / len(self._reach)

    def _accept(self) -> None:
        self._effort += self._graph.tasks
        self._energy = self._trial.value + self._penalty()
        workflow = self._rng.below(len(self._ends)) if self._summed else self._worst
        self._neighborhood.analyze(self._last[workflow])
        self._current.take(self._trial)
