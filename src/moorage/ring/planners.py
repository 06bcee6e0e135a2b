"""The planners of rings by name, and the one way to call them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from moorage.model.ring import Message, RingPlan
from moorage.ring.checker import faults_of
from moorage.ring.evaluation import RingEvaluator, balance, lower_bound
from moorage.ring.search import Search, grow, rerouted
from moorage.ring.topology import Candidate, RingProblem, RingTopology, RouteNames, ends_of
from moorage.search.budget import Budget, Meter

PLANNERS = ("search", "h1", "h2")
_ALWAYS_GROWN = 120
"""Up to so many nodes, the search lets H1 and H2 finish whatever its budget."""
_GROWING = 0.6
"""On more nodes, H1 and H2 may take this share of the budget."""


def plan_ring(
    problem: RingProblem,
    planner: str = "search",
    budget: Budget | None = None,
    start: Sequence[str] = (),
) -> RingPlan:
    """Plan a ring. Whichever planner chose it, its times are those on the real network.

    `start` is a ring that was good under other conditions. The search starts from that in place of
    the rings of H1 and H2.
    """
    evaluator = RingEvaluator(topology := RingTopology(problem))
    if planner == "h1":
        return _plan(problem, evaluator, grow(RingEvaluator(topology.unshared())), fair=True)
    if planner == "h2":
        return _plan(problem, evaluator, grow(evaluator))
    meter = Meter(budget := budget or Budget())
    search = Search(evaluator, lower_bound(topology), meter, budget.seed)
    if not search.finished:
        known = [Candidate([problem.nodes.index(name) for name in start])]
        search.run(known if start else _baselines(evaluator, meter))
    return _plan(problem, evaluator, rerouted(evaluator, search.best, meter), search.bound)


def fixed_ring(problem: RingProblem) -> RingPlan:
    """Find the best routes, rates and shares for a ring of all the nodes, in their order."""
    evaluator, meter = RingEvaluator(RingTopology(problem)), Meter(Budget(steps=10_000))
    everyone = Candidate(range(len(problem.nodes)))
    return _plan(problem, evaluator, rerouted(evaluator, everyone, meter))


def _baselines(evaluator: RingEvaluator, meter: Meter) -> Iterator[Candidate]:
    """Yield the rings of H2 and H1, which are the same where no link is shared."""
    topology = evaluator.topology

    def out_of_time() -> bool:
        return topology.nodes > _ALWAYS_GROWN and meter.used > _GROWING

    yield grow(evaluator, out_of_time)
    if topology.contended:
        yield grow(RingEvaluator(topology.unshared()), out_of_time)


def _plan(
    problem: RingProblem,
    evaluator: RingEvaluator,
    candidate: Candidate,
    bound: float = 0.0,
    *,
    fair: bool = False,
) -> RingPlan:
    topology, timer = evaluator.topology, evaluator.timer
    candidate = _from_first(evaluator, candidate)
    bound = max(bound, lower_bound(topology, evaluator.prices(candidate)))
    evaluator.fair(candidate) if fair else evaluator.best(candidate)
    names, messages = RouteNames(problem.cluster), []
    for at, (source, target) in enumerate(ends_of(candidate.order)):
        path = topology.path(source, timer.pick[at], target)
        message = Message(
            problem.nodes[source], problem.nodes[target], timer.rate[at], timer.seconds[at], path
        )
        messages.append(replace(message, via=names.via(message.source, path, message.target)))
    speeds = topology.speeds[candidate.order].tolist()
    sending = [a.seconds + b.seconds for a, b in zip(messages[::2], messages[1::2], strict=True)]
    step, shares = balance(topology.work, speeds, sending or [0.0])
    plan = RingPlan(
        nodes=tuple(problem.nodes[node] for node in candidate.order),
        shares=shares,
        computing=tuple(a * topology.work / speed for a, speed in zip(shares, speeds, strict=True)),
        sending=tuple(sending or [0.0]),
        messages=tuple(messages),
        step=step,
        bound=bound,
        alone=float(topology.work / topology.speeds.max()),
        iterations=problem.ring.iterations,
    )
    faults = list(faults_of(problem, plan))
    assert not faults, f"the ring's plan is illegal: {faults[0]}"
    return replace(plan, bound=min(bound, step))


def _from_first(evaluator: RingEvaluator, candidate: Candidate) -> Candidate:
    """Turn the ring and its routes so that rank 0 is the member that is listed first."""
    evaluator.route(candidate)
    order, picks = evaluator.routed(candidate.order)
    first = int(np.argmin(order))
    return Candidate([*order[first:], *order[:first]], [*picks[2 * first :], *picks[: 2 * first]])
