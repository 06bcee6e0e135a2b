"""The default planner: many drafts from list scheduling, and then rounds of annealing."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from moorage.model.network import Contention
from moorage.search.arrays import ints
from moorage.search.budget import Meter
from moorage.workflow.annealer import Annealer
from moorage.workflow.decoding import ends_of, played
from moorage.workflow.encoding import Encoding
from moorage.workflow.goal import Goal
from moorage.workflow.graph import Draft
from moorage.workflow.relisting import by_workflow, justified, shortest_first
from moorage.workflow.starts import classic_starts, first_starts, frugal_starts

_EFFORT = 100
"""Turns of an inner loop in one step of the budget, which makes a step about a microsecond."""
_SLICE = 100_000
"""The most effort between two looks at the clock."""
_SMALL = 50_000
"""Up to this many tasks times nodes, every classic planner is tried whatever the budget."""
_KEPT = 4
_GROWTH = 2
"""Each round of annealing is this much longer than the one before."""
_HEATS = (1.0, 0.3, 2.0)


class Search:
    def __init__(
        self, encoding: Encoding, goal: Goal, bound: float, meter: Meter, seed: int
    ) -> None:
        self._encoding, self._goal, self._bound = encoding, goal, bound
        self._meter, self._seed = meter, seed
        self._model = encoding.columns.wires.model
        self._drafts: list[Draft] = []
        """The best few, the very best first."""

    def run(self) -> Draft:
        encoding, graph = self._encoding, self._encoding.graph
        self._try_all(first_starts(encoding))
        if graph.tasks * graph.nodes <= _SMALL:
            self._try_all(classic_starts(encoding))
        else:
            self._try(classic_starts(encoding), share=0.5)
        chance = np.random.default_rng(abs(self._seed))
        if len(self._goal.weight) > 1:
            sequences = by_workflow(encoding, self._goal, chance)
            self._try(islice(sequences, 5 * len(self._goal.weight) ** 2), share=0.4)
        self._try(frugal_starts(encoding), share=0.4)
        self._try(islice(justified(encoding, chance), graph.tasks**2 // 20), share=0.1)
        if graph.tasks > graph.loose and not self._done:
            self._anneal()
        if len(self._goal.weight) > 1 and not (self._goal.summed or self._meter.stopped):
            self._judge(shortest_first(encoding, self._goal))
        return self._drafts[0]

    @property
    def _proved(self) -> bool:
        return self._drafts[0].value <= self._bound * (1 + 1e-9)

    @property
    def _settled(self) -> bool:
        return bool(self._drafts) and (self._proved or self._meter.stopped)

    @property
    def _done(self) -> bool:
        return self._proved or self._meter.used == 1

    def _try_all(self, drafts: Iterator[Draft]) -> None:
        """Whatever the budget."""
        while not self._settled and (draft := next(drafts, None)):
            self._judge(draft)

    def _try(self, drafts: Iterator[Draft], share: float) -> None:
        """Until they have had this share of what is left of the budget."""
        limit = self._meter.used + share * (1 - self._meter.used)
        while not self._proved and self._meter.used < limit and (draft := next(drafts, None)):
            self._judge(draft)

    def _judge(self, draft: Draft) -> None:
        """Gives it its true value, and keeps it if it is among the best."""
        graph = self._encoding.graph
        for eager in (False, True) if self._model is not Contention.IDEAL else (False,):
            draft.eager = eager
            playback = played(self._encoding, draft, self._model)
            result = playback.draft
            ends = ends_of(self._encoding, result)
            result.value, result.mean_term = self._goal.value(ends), self._goal.terms(ends).mean()
            draft.value = min(draft.value, result.value)
            effort = (
                graph.tasks * (graph.nodes + 30)
                + 5 * graph.edges
                + 3 * playback.traffic.streams.effort
            )
            self._meter.spend(100 + effort // _EFFORT)
            self._keep(result)

    def _keep(self, draft: Draft) -> None:
        """Of drafts with the same value just one, so that the runners-up differ."""
        twins = [kept for kept in self._drafts if math.isclose(draft.value, kept.value)]
        if all(map(draft.beats, twins)):
            others = (kept for kept in self._drafts if kept not in twins)
            self._drafts = sorted([*others, draft], key=lambda each: each.value)[:_KEPT]

    def _anneal(self) -> None:
        graph = self._encoding.graph
        annealer = Annealer(self._encoding, self._goal, self._seed)
        trials, improved_at = 50.0 * graph.tasks, 0
        for turn in count():
            used, value = self._meter.used, self._drafts[0].value
            # Early on, every other round tries a runner-up, which may lie in a better valley.
            start = self._drafts[
                turn // 2 % len(self._drafts) if turn % 2 and used < 0.2 else 0
            ].copy()
            start.eager = self._model is not Contention.IDEAL and turn % 3 == 0
            annealer.adopt(start)
            self._cool(annealer, trials, _HEATS[turn % len(_HEATS)])
            result = annealer.best.copy()
            if self._model is Contention.IDEAL:
                result.sort(ints(graph.tasks))
            self._judge(result)
            if self._drafts[0].value < value * (1 - 1e-4):
                improved_at = annealer.trials
            patience = self._patience() - (annealer.trials - improved_at)
            if self._done or patience <= 0:
                return
            trials = min(_GROWTH * trials, self._patience())

    def _cool(self, annealer: Annealer, trials: float, heat: float) -> None:
        """One round, which ends cold even if the budget ends first."""
        meter, first_trial, used = self._meter, annealer.trials, self._meter.used
        hot = heat * self._grain()
        cold = min(hot / 20, (self._drafts[0].value - self._bound) / 20)
        progress, effort = 0.0, min(_SLICE, int(trials) * self._encoding.graph.tasks // 8)
        while progress < 1 and annealer.best.value > self._bound * (1 + 1e-9):
            before = annealer.effort()
            annealer.run(min(effort, _EFFORT * meter.steps_left), hot * (cold / hot) ** progress)
            meter.spend(1 + (annealer.effort() - before) // _EFFORT)
            of_budget = (meter.used - used) / (1 - used) if used < 1 else 1
            progress = max((annealer.trials - first_trial) / trials, of_budget)

    def _grain(self) -> float:
        """About how much moving one task changes the value."""
        graph, costs = self._encoding.graph, self._encoding.columns.costs
        seconds = (costs.mean.sum() + np.sum(graph.mean_delay)) * self._goal.weight.mean()
        return float(min(self._drafts[0].value, seconds or math.inf) / graph.tasks)

    def _patience(self) -> float:
        """How many trials without a gain are a stall: fewer when there is little left to gain."""
        most, gap = 300 * self._encoding.graph.tasks**2, 1 - self._bound / self._drafts[0].value
        return min(most, max(100_000, most * gap / 0.05))
