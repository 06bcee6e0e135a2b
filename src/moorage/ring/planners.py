"""The planners of rings by name, and the one way to call them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from moorage.model.ring import Message, RingPlan
from moorage.ring.checker import faults_of
from moorage.ring.evaluation import RingEvaluator, balance, lower_bound
from moorage.ring.search import Search, grow, rerouted
from moorage.ring.topology import Draft, RingProblem, RingTopology, Signposts, ends_of
from moorage.search.budget import Budget, Meter

PLANNERS = ("search", "h1", "h2")
_ALWAYS_GROWN = 120
"""Up to so many nodes, the search lets H1 and H2 finish whatever its budget."""
_GROWING = 0.6
"""Beyond, they may take this part of it."""


def plan_ring(
    problem: RingProblem,
    planner: str = "search",
    budget: Budget | None = None,
    start: Sequence[str] = (),
) -> RingPlan:
    """Whichever planner chose the ring, its times are those on the cluster's own network.

    `start` is a ring that was good under other conditions. The search takes it for H1's and H2's.
    """
    rater = RingEvaluator(fabric := RingTopology(problem))
    if planner == "h1":
        return _plan(problem, rater, grow(RingEvaluator(fabric.unshared())), fair=True)
    if planner == "h2":
        return _plan(problem, rater, grow(rater))
    meter = Meter(budget := budget or Budget())
    search = Search(rater, lower_bound(fabric), meter, budget.seed)
    if not search.finished:
        known = [Draft([problem.nodes.index(name) for name in start])]
        search.pursue(known if start else _classics(rater, meter))
    return _plan(problem, rater, rerouted(rater, search.best, meter), search.bound)


def fixed_ring(problem: RingProblem) -> RingPlan:
    """The best routes, rates and shares for a ring of all the problem's nodes, in their order."""
    rater, meter = RingEvaluator(RingTopology(problem)), Meter(Budget(steps=10_000))
    return _plan(problem, rater, rerouted(rater, Draft(range(len(problem.nodes))), meter))


def _classics(rater: RingEvaluator, meter: Meter) -> Iterator[Draft]:
    """The rings of H2 and H1, which are the same where no link is shared."""
    fabric = rater.fabric

    def hurried() -> bool:
        return fabric.nodes > _ALWAYS_GROWN and meter.used > _GROWING

    yield grow(rater, hurried)
    if fabric.contended:
        yield grow(RingEvaluator(fabric.unshared()), hurried)


def _plan(
    problem: RingProblem,
    rater: RingEvaluator,
    draft: Draft,
    bound: float = 0.0,
    *,
    fair: bool = False,
) -> RingPlan:
    fabric, pacer = rater.fabric, rater.pacer
    draft = _from_first(rater, draft)
    bound = max(bound, lower_bound(fabric, rater.prices(draft)))
    rater.fair(draft) if fair else rater.best(draft)
    signposts, messages = Signposts(problem.cluster), []
    for at, (source, target) in enumerate(ends_of(draft.order)):
        path = fabric.path(source, pacer.pick[at], target)
        message = Message(
            problem.nodes[source], problem.nodes[target], pacer.rate[at], pacer.seconds[at], path
        )
        messages.append(replace(message, via=signposts.via(message.source, path, message.target)))
    speeds = fabric.speeds[draft.order].tolist()
    sending = [a.seconds + b.seconds for a, b in zip(messages[::2], messages[1::2], strict=True)]
    step, shares = balance(fabric.work, speeds, sending or [0.0])
    plan = RingPlan(
        nodes=tuple(problem.nodes[node] for node in draft.order),
        shares=shares,
        computing=tuple(a * fabric.work / speed for a, speed in zip(shares, speeds, strict=True)),
        sending=tuple(sending or [0.0]),
        messages=tuple(messages),
        step=step,
        bound=bound,
        alone=float(fabric.work / fabric.speeds.max()),
        iterations=problem.ring.iterations,
    )
    faults = list(faults_of(problem, plan))
    assert not faults, f"the ring's plan is illegal: {faults[0]}"
    return replace(plan, bound=min(bound, step))


def _from_first(rater: RingEvaluator, draft: Draft) -> Draft:
    """The same ring and routes, turned so that rank 0 is the member that is listed first."""
    rater.lay(draft)
    order, picks = rater.laid(draft.order)
    first = int(np.argmin(order))
    return Draft([*order[first:], *order[:first]], [*picks[2 * first :], *picks[: 2 * first]])
