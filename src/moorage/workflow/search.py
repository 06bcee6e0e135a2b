"""The default workflow planner: many list schedules, and then rounds of simulated annealing."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from moorage.model.cluster import Contention
from moorage.model.history import Floats, Ints
from moorage.search.arrays import ints
from moorage.search.budget import Meter
from moorage.workflow.annealer import Annealer
from moorage.workflow.baselines import (
    BASELINES,
    builder_for,
    free_first,
    list_schedule,
    upward_ranks,
)
from moorage.workflow.decoding import ends_of, evaluate
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.graph import Candidate

_PASSES = 3

_MOST_FOR_EFT = 200_000_000
"""The most tasks squared times nodes for EFT. Beyond, it alone could take the whole budget."""

_EFFORT = 100
"""Turns of an inner loop in one step of the budget, which makes a step about a microsecond."""
_SLICE = 100_000
"""The most effort between two looks at the clock."""
_SMALL = 50_000
"""Up to this many tasks times nodes, every baseline planner is tried whatever the budget."""
_KEPT = 4
_GROWTH = 2
"""Each round of annealing is this much longer than the one before."""
_TEMPERATURES = (1.0, 0.3, 2.0)


class Search:
    """One search, which ends when it meets the `bound`, stalls or has spent its budget."""

    def __init__(
        self, encoding: Encoding, goal: Goal, bound: float, meter: Meter, seed: int
    ) -> None:
        self._encoding, self._goal, self._bound = encoding, goal, bound
        self._meter, self._seed = meter, seed
        self._model = encoding.arrays.network.model
        self._best: list[Candidate] = []
        """The best few candidates, the very best first."""

    def run(self) -> Candidate:
        encoding, graph = self._encoding, self._encoding.graph
        # 1. Start from the list schedulers of the literature.
        self._try_all(_first_starts(encoding))
        if graph.tasks * graph.nodes <= _SMALL:
            self._try_all(_baseline_starts(encoding))
        else:
            self._try(_baseline_starts(encoding), share=0.5)
        # 2. Vary their priorities, which takes long strides where annealing takes steps.
        rng = np.random.default_rng(abs(self._seed))
        if len(self._goal.weight) > 1:
            sequences = _by_workflow(encoding, self._goal, rng)
            self._try(islice(sequences, 5 * len(self._goal.weight) ** 2), share=0.4)
        self._try(_low_traffic_starts(encoding), share=0.4)
        self._try(islice(_forward_backward(encoding, rng), graph.tasks**2 // 20), share=0.1)
        # 3. Anneal the best few, in ever longer rounds.
        if graph.tasks > graph.first_pending and not self._done:
            self._anneal()
        # 4. If only the worst workflow counts, break ties in favor of the short ones.
        if len(self._goal.weight) > 1 and not (self._goal.summed or self._meter.stopped):
            self._evaluate(_shortest_first(encoding, self._goal))
        return self._best[0]

    @property
    def _proved(self) -> bool:
        return self._best[0].value <= self._bound * (1 + 1e-9)

    @property
    def _must_stop(self) -> bool:
        return bool(self._best) and (self._proved or self._meter.stopped)

    @property
    def _done(self) -> bool:
        return self._proved or self._meter.used == 1

    def _try_all(self, candidates: Iterator[Candidate]) -> None:
        """Evaluate the candidates whatever the budget."""
        while not self._must_stop and (candidate := next(candidates, None)):
            self._evaluate(candidate)

    def _try(self, candidates: Iterator[Candidate], share: float) -> None:
        """Evaluate candidates until they have had this share of the remaining budget."""
        limit = self._meter.used + share * (1 - self._meter.used)
        while not self._proved and self._meter.used < limit and (each := next(candidates, None)):
            self._evaluate(each)

    def _evaluate(self, candidate: Candidate) -> None:
        """Give the candidate its true value, and keep it if it is among the best."""
        graph = self._encoding.graph
        for eager in (False, True) if self._model is not Contention.IDEAL else (False,):
            candidate.eager = eager
            evaluator = evaluate(self._encoding, candidate, self._model)
            result = evaluator.candidate
            ends = ends_of(self._encoding, result)
            result.value, result.mean_term = self._goal.value(ends), self._goal.terms(ends).mean()
            candidate.value = min(candidate.value, result.value)
            effort = (
                graph.tasks * (graph.nodes + 30)
                + 5 * graph.edges
                + 3 * evaluator.traffic.streams.effort
            )
            self._meter.spend(100 + effort // _EFFORT)
            self._keep(result)

    def _keep(self, candidate: Candidate) -> None:
        """Keep just one of the candidates with the same value, so that the runners-up differ."""
        equal = [kept for kept in self._best if math.isclose(candidate.value, kept.value)]
        if all(map(candidate.beats, equal)):
            others = (kept for kept in self._best if kept not in equal)
            self._best = sorted([*others, candidate], key=lambda each: each.value)[:_KEPT]

    def _anneal(self) -> None:
        graph = self._encoding.graph
        annealer = Annealer(self._encoding, self._goal, self._seed)
        trials, improved_at = 50.0 * graph.tasks, 0
        for turn in count():
            used, value = self._meter.used, self._best[0].value
            # Early on, every other round tries a runner-up, which may lie in a better valley.
            start = self._best[turn // 2 % len(self._best) if turn % 2 and used < 0.2 else 0].copy()
            start.eager = self._model is not Contention.IDEAL and turn % 3 == 0
            annealer.adopt(start)
            self._anneal_once(annealer, trials, _TEMPERATURES[turn % len(_TEMPERATURES)])
            result = annealer.best.copy()
            if self._model is Contention.IDEAL:
                result.sort(ints(graph.tasks))
            self._evaluate(result)
            if self._best[0].value < value * (1 - 1e-4):
                improved_at = annealer.trials
            patience = self._patience() - (annealer.trials - improved_at)
            if self._done or patience <= 0:
                return
            trials = min(_GROWTH * trials, self._patience())

    def _anneal_once(self, annealer: Annealer, trials: float, scale: float) -> None:
        """Anneal for one round, cooling faster if needed to end cold within the budget."""
        meter, first_trial, used = self._meter, annealer.trials, self._meter.used
        hot = scale * self._typical_change()
        cold = min(hot / 20, (self._best[0].value - self._bound) / 20)
        progress, effort = 0.0, min(_SLICE, int(trials) * self._encoding.graph.tasks // 8)
        while progress < 1 and annealer.best.value > self._bound * (1 + 1e-9):
            before = annealer.effort()
            annealer.run(min(effort, _EFFORT * meter.steps_left), hot * (cold / hot) ** progress)
            meter.spend(1 + (annealer.effort() - before) // _EFFORT)
            of_budget = (meter.used - used) / (1 - used) if used < 1 else 1
            progress = max((annealer.trials - first_trial) / trials, of_budget)

    def _typical_change(self) -> float:
        """Estimate how much moving one task changes the value."""
        graph, costs = self._encoding.graph, self._encoding.arrays.costs
        seconds = (costs.mean.sum() + np.sum(graph.mean_delay)) * self._goal.weight.mean()
        return float(min(self._best[0].value, seconds or math.inf) / graph.tasks)

    def _patience(self) -> float:
        """Return the trials without a gain that are a stall: fewer if little is left to gain."""
        most, gap = 300 * self._encoding.graph.tasks**2, 1 - self._bound / self._best[0].value
        return min(most, max(100_000, most * gap / 0.05))


def _first_starts(encoding: Encoding) -> Iterator[Candidate]:
    """Yield what is tried whatever the budget. Any one alone can be several times too long."""
    costs = encoding.arrays.costs
    if encoding.problem.earlier:
        yield _as_before(encoding)
    yield BASELINES["heft"](encoding)
    if encoding.arrays.network.model is not Contention.IDEAL:
        yield _clustered(encoding, 1)
    alone = np.argmin(costs.totals / np.maximum(costs.capacity[:, 0], 1e-9))
    yield _on_nodes(encoding, np.full(encoding.graph.tasks, alone))


def _baseline_starts(encoding: Encoding) -> Iterator[Candidate]:
    """Yield the other baselines' schedules. Those that most often win come first."""
    for name in ("mcp", "cpop", "dsc-llb", "fcp", "list"):
        yield BASELINES[name](encoding)
    if encoding.graph.tasks**2 * encoding.graph.nodes <= _MOST_FOR_EFT:
        yield BASELINES["eft"](encoding)


def _low_traffic_starts(encoding: Encoding) -> Iterator[Candidate]:
    """Yield candidates that send less data than the baselines would."""
    if not np.any(encoding.graph.mean_delay):
        return
    builder, order = builder_for(encoding), encoding.by_priority(upward_ranks(encoding))
    contended = encoding.arrays.network.model is not Contention.IDEAL
    for delay_factor in (2, 4, 8, 16, 64) if contended else (2,):
        builder.delay_factor = delay_factor
        yield list_schedule(builder, order)
    for part in (0.5, 0.25, 0.125) if contended else (1, 0.5, 0.25, 0.125):
        yield _clustered(encoding, part)


def _forward_backward(encoding: Encoding, rng: np.random.Generator) -> Iterator[Candidate]:
    """Run HEFT with noisy runtimes, and then forward-backward improvement.

    Each pass takes the tasks in the order of the last one's ends. The backward pass sees a join as
    a fork, which list scheduling is good at.
    """
    arrays = encoding.arrays
    forward, backward = builder_for(encoding), builder_for(encoding, encoding.mirror)
    noise = 0.0
    while True:
        seconds = arrays.costs.mean * rng.lognormal(0, noise, encoding.graph.tasks)
        order = encoding.by_priority(encoding.bottom_levels(seconds, arrays.network.mean))
        for _ in range(_PASSES):
            yield (candidate := list_schedule(forward, order))
            last_first = encoding.by_priority(-np.asarray(candidate.end))[::-1]
            mirrored = list_schedule(backward, last_first)
            order = encoding.by_priority(np.asarray(mirrored.end))
            yield list_schedule(forward, order, np.asarray(mirrored.node))
        noise = rng.choice((0.05, 0.2, 0.5))
        if arrays.network.model is not Contention.IDEAL:
            forward.delay_factor = backward.delay_factor = 2 ** rng.uniform(0, 5)


def _by_workflow(encoding: Encoding, goal: Goal, rng: np.random.Generator) -> Iterator[Candidate]:
    """Schedule one workflow after another, each in the gaps that those before it left.

    The first sequences are by release, by work, and by weight for work. Then one workflow of the
    best sequence is moved at a time, so the caller must set each candidate's value.
    """
    costs, ranks, builder = encoding.arrays.costs, upward_ranks(encoding), builder_for(encoding)
    work = _work(encoding)
    span = work / max(1, costs.capacity[:, 0].sum())
    release = np.array([each.submit for each in encoding.problem.workflows])
    keys = (release, work / goal.weight, release + span, release + 1 / goal.weight, work)
    untried = [np.argsort(key, kind="stable") for key in reversed(keys)]
    best, least = untried[0], np.inf
    while True:
        sequence = untried.pop() if untried else _with_one_moved(best, rng)
        yield (candidate := list_schedule(builder, _task_order(encoding, sequence, ranks)))
        if candidate.value <= least:
            best, least = sequence, candidate.value


def _shortest_first(encoding: Encoding, goal: Goal) -> Candidate:
    """Spare short workflows a wait for long ones, where the greatest term stays the same."""
    sequence = np.argsort(_work(encoding) / goal.weight, kind="stable")
    order = _task_order(encoding, sequence, upward_ranks(encoding))
    return list_schedule(builder_for(encoding), order)


def _work(encoding: Encoding) -> Floats:
    costs = encoding.arrays.costs
    return np.bincount(encoding.owner + 1, costs.least * costs.demand[:, 0])[1:].astype(float)


def _with_one_moved(sequence: Ints, rng: np.random.Generator) -> Ints:
    old = rng.integers(len(sequence))
    distance = rng.geometric(0.3) * rng.choice((-1, 1))
    new = (old + distance) % len(sequence)
    return np.insert(np.delete(sequence, old), new, sequence[old])


def _task_order(encoding: Encoding, sequence: Ints, ranks: Floats) -> Ints:
    priority = ranks - np.argsort(sequence)[encoding.owner] * (2 * ranks.max() + 1)
    has_barriers = encoding.graph.first_pending > encoding.graph.begun
    return free_first(encoding, priority) if has_barriers else encoding.by_priority(priority)


def _as_before(encoding: Encoding) -> Candidate:
    """Keep the earlier plan's nodes and turns. Other tasks follow, where they end first."""
    problem, graph, costs = encoding.problem, encoding.graph, encoding.arrays.costs
    nodes, priority = np.full(graph.tasks, -1), np.full(graph.tasks, -np.inf)
    for workflow, numbers in zip(problem.workflows, encoding.numbers, strict=True):
        for name, slot in problem.earlier.get(workflow.name, {}).items():
            task, node = numbers.get(name), problem.cluster.index.get(slot.node)
            if task is not None and node is not None and costs.usable[costs.kind[task], node]:
                nodes[task], priority[task] = node, -slot.turn
    ranks = upward_ranks(encoding)
    last = priority.min(where=nodes >= 0, initial=0) - 1 - ranks.max()
    priority = np.where(nodes >= 0, priority, last + ranks)
    priority[: graph.first_pending] = np.inf
    builder = builder_for(encoding, inserting=False)
    return list_schedule(builder, free_first(encoding, priority), nodes)


def _on_nodes(encoding: Encoding, nodes: Ints) -> Candidate:
    """Schedule on these nodes. A task that cannot use its node goes where it ends first."""
    costs = encoding.arrays.costs
    order = encoding.by_priority(upward_ranks(encoding))
    usable = costs.usable[costs.kind, nodes]
    return list_schedule(builder_for(encoding), order, np.where(usable, nodes, -1))


def _clustered(encoding: Encoding, part: float) -> Candidate:
    """Keep heavy edges inside clusters of at most this part of the fastest node's share."""
    costs = encoding.arrays.costs
    work = costs.least_weighted(costs.speed) * costs.demand[:, 0]
    pace = np.maximum(costs.speed * costs.capacity[:, 0], 1e-9)
    cluster = _clusters(encoding, work, part * work.sum() * pace.max() / pace.sum())
    return _on_nodes(encoding, _spread(np.bincount(cluster, work).astype(float), pace)[cluster])


def _clusters(encoding: Encoding, work: Floats, most: float) -> Ints:
    """Join the ends of each edge, the heaviest first, unless that is more than `most` work."""
    arrays = encoding.arrays
    leader, load = list(range(len(work))), work.tolist()

    def leader_of(task: int) -> int:
        while leader[task] != task:
            leader[task] = leader[leader[task]]
            task = leader[task]
        return task

    edges = np.argsort(-arrays.size, kind="stable")[: np.count_nonzero(arrays.size)]
    for ends in zip(arrays.parent[edges].tolist(), arrays.child[edges].tolist(), strict=True):
        one, other = map(leader_of, ends)
        if one != other and load[one] + load[other] <= most:
            leader[other] = one
            load[one] += load[other]
    return np.unique([leader_of(task) for task in range(len(work))], return_inverse=True)[1]


def _spread(work: Floats, pace: Floats) -> Ints:
    """Choose a node for each cluster: the largest first, where it would be done soonest."""
    nodes, load = np.zeros(len(work), np.int64), np.zeros_like(pace)
    for cluster in np.argsort(-work, kind="stable").tolist():
        nodes[cluster] = node = ((load + work[cluster]) / pace).argmin()
        load[node] += work[cluster]
    return nodes
