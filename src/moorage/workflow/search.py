"""The default planner: many drafts from list scheduling, and then rounds of annealing.

Drafts from list scheduling with other priorities: long strides, where annealing takes steps.

The drafts that the search starts from.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count, islice

import numpy as np

from moorage.model.cluster import Contention
from moorage.model.history import Floats, Ints
from moorage.search.arrays import ints
from moorage.search.budget import Meter
from moorage.workflow import baselines
from moorage.workflow.annealer import Annealer
from moorage.workflow.baselines import dsc_llb, free_first, graham, listed, lister_for, upward_ranks
from moorage.workflow.decoding import ends_of, played
from moorage.workflow.encoding import Encoding, Goal
from moorage.workflow.graph import Draft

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


CLASSICS: dict[str, Callable[[Encoding], Draft]] = {
    "list": graham,
    "mcp": baselines.mcp,
    "eft": baselines.eft,
    "fcp": baselines.fcp,
    "dsc-llb": dsc_llb,
    "heft": baselines.heft,
    "cpop": baselines.cpop,
}

_MOST_FOR_EFT = 200_000_000
"""Of tasks squared times nodes. Beyond it, that one planner could take the whole budget."""


def first_starts(encoding: Encoding) -> Iterator[Draft]:
    """Tried whatever the budget, since any one of them alone can be several times too long."""
    costs = encoding.columns.costs
    if encoding.problem.earlier:
        yield _as_before(encoding)
    yield baselines.heft(encoding)
    if encoding.columns.wires.model is not Contention.IDEAL:
        yield _clustered(encoding, 1)
    alone = np.argmin(costs.totals / np.maximum(costs.capacity[:, 0], 1e-9))
    yield _on_nodes(encoding, np.full(encoding.graph.tasks, alone))


def classic_starts(encoding: Encoding) -> Iterator[Draft]:
    """The other classics. Those that most often win come first."""
    for name in ("mcp", "cpop", "dsc-llb", "fcp", "list"):
        yield CLASSICS[name](encoding)
    if encoding.graph.tasks**2 * encoding.graph.nodes <= _MOST_FOR_EFT:
        yield baselines.eft(encoding)


def frugal_starts(encoding: Encoding) -> Iterator[Draft]:
    """Drafts that send less data than the classics would."""
    if not np.any(encoding.graph.mean_delay):
        return
    lister, order = lister_for(encoding), encoding.by_priority(baselines.upward_ranks(encoding))
    contended = encoding.columns.wires.model is not Contention.IDEAL
    for caution in (2, 4, 8, 16, 64) if contended else (2,):
        lister.caution = caution
        yield listed(lister, order)
    for part in (0.5, 0.25, 0.125) if contended else (1, 0.5, 0.25, 0.125):
        yield _clustered(encoding, part)


def _as_before(encoding: Encoding) -> Draft:
    """The earlier plan's nodes and turns. Other tasks come after those, where they end first."""
    problem, graph, costs = encoding.problem, encoding.graph, encoding.columns.costs
    nodes, priority = np.full(graph.tasks, -1), np.full(graph.tasks, -np.inf)
    for flow, numbers in zip(problem.workflows, encoding.numbers, strict=True):
        for name, slot in problem.earlier.get(flow.name, {}).items():
            task, node = numbers.get(name), problem.cluster.index.get(slot.node)
            if task is not None and node is not None and costs.usable[costs.kind[task], node]:
                nodes[task], priority[task] = node, -slot.turn
    ranks = baselines.upward_ranks(encoding)
    last = priority.min(where=nodes >= 0, initial=0) - 1 - ranks.max()
    priority = np.where(nodes >= 0, priority, last + ranks)
    priority[: graph.loose] = np.inf
    lister = lister_for(encoding)
    lister.inserting = False
    return listed(lister, free_first(encoding, priority), nodes)


def _on_nodes(encoding: Encoding, nodes: Ints) -> Draft:
    """A task that cannot use its node goes where it ends first."""
    costs = encoding.columns.costs
    order = encoding.by_priority(baselines.upward_ranks(encoding))
    return listed(lister_for(encoding), order, np.where(costs.usable[costs.kind, nodes], nodes, -1))


def _clustered(encoding: Encoding, part: float) -> Draft:
    """Heavy edges stay inside clusters of at most this part of the fastest node's fair share."""
    costs = encoding.columns.costs
    work = costs.least_weighted(costs.speed) * costs.demand[:, 0]
    pace = np.maximum(costs.speed * costs.capacity[:, 0], 1e-9)
    cluster = _clusters(encoding, work, part * work.sum() * pace.max() / pace.sum())
    return _on_nodes(encoding, _spread(np.bincount(cluster, work).astype(float), pace)[cluster])


def _clusters(encoding: Encoding, work: Floats, most: float) -> Ints:
    """Joins the ends of each edge, the heaviest first, unless that is more than `most` work."""
    columns = encoding.columns
    leader, load = list(range(len(work))), work.tolist()

    def leader_of(task: int) -> int:
        while leader[task] != task:
            leader[task] = leader[leader[task]]
            task = leader[task]
        return task

    edges = np.argsort(-columns.size, kind="stable")[: np.count_nonzero(columns.size)]
    for ends in zip(columns.parent[edges].tolist(), columns.child[edges].tolist(), strict=True):
        one, other = map(leader_of, ends)
        if one != other and load[one] + load[other] <= most:
            leader[other] = one
            load[one] += load[other]
    return np.unique([leader_of(task) for task in range(len(work))], return_inverse=True)[1]


def _spread(work: Floats, pace: Floats) -> Ints:
    """A node for each cluster: the largest first, where it would be through soonest."""
    nodes, load = np.zeros(len(work), np.int64), np.zeros_like(pace)
    for cluster in np.argsort(-work, kind="stable").tolist():
        nodes[cluster] = node = ((load + work[cluster]) / pace).argmin()
        load[node] += work[cluster]
    return nodes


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
