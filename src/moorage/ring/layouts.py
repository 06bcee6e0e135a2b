"""What a ring's iterations and moves take under any conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from moorage.model.ring import RingPlan
from moorage.ring.conditions import Conditions
from moorage.ring.migration import parts_to_move, seconds_to_move
from moorage.ring.planners import fixed_ring
from moorage.ring.problem import Problem
from moorage.ring.redistribution import one_way, two_way, whole_shares
from moorage.ring.shares import balance, step_of

_ITEMS = 10_000
"""The data moves between neighbors in so many equal pieces."""


@dataclass(frozen=True)
class Layout:
    """A ring at some moment."""

    plan: RingPlan
    """It gives the members and their order."""
    planned_under: Conditions
    shares: tuple[float, ...]

    @property
    def by_node(self) -> dict[str, float]:
        return dict(zip(self.plan.nodes, self.shares, strict=True))


class Layouts:
    """Routes and rates follow the bandwidths at no cost. Only data is slow to move."""

    def __init__(
        self, problem: Problem, plan: RingPlan, planner: Callable[[Problem], RingPlan]
    ) -> None:
        """`plan` is for the cluster as it is, and `planner` makes those for other conditions."""
        self._problem, self._planner = problem, planner
        self.ring = problem.ring
        self.first = Layout(plan, Conditions(), plan.shares)
        self.best = cache(self._best)
        """The ring that the planner would choose."""
        self._routed = cache(self._route)

    def step(self, layout: Layout, conditions: Conditions) -> float:
        return step_of(self.ring.work, *self._paces(layout, conditions), layout.shares)

    def balanced(self, layout: Layout, conditions: Conditions) -> Layout:
        """The same ring, with the best shares."""
        shares = balance(self.ring.work, *self._paces(layout, conditions)).shares
        return replace(layout, shares=shares)

    def moving(self, old: Layout, new: Layout) -> Callable[[Conditions], float]:
        """The seconds that the move takes, as a function of the conditions."""
        if old.plan.nodes == new.plan.nodes:
            return partial(self._between_neighbors, old, new)
        parts = parts_to_move(old.by_node, new.by_node)
        data, cluster = self.ring.data or 0.0, self._problem.cluster
        return lambda conditions: seconds_to_move(parts, data, conditions.of(cluster))

    def _best(self, conditions: Conditions) -> Layout:
        if conditions == self.first.planned_under:
            return self.first
        plan = self._planner(replace(self._problem, cluster=conditions.of(self._problem.cluster)))
        return Layout(plan, conditions, plan.shares)

    def _paces(
        self, layout: Layout, conditions: Conditions
    ) -> tuple[Sequence[float], Sequence[float]]:
        """Each member's speed, and its seconds of sending."""
        plan = layout.plan
        if conditions.bandwidths != layout.planned_under.bandwidths:
            changed = replace(layout.planned_under, bandwidths=conditions.bandwidths)
            plan = self._routed(plan.nodes, changed, self.ring.exchange)
        return conditions.speeds_of(self._problem.cluster, plan.nodes), plan.sending

    def _route(self, nodes: tuple[str, ...], conditions: Conditions, exchange: float) -> RingPlan:
        ring = replace(self.ring, exchange=exchange)
        return fixed_ring(Problem(ring, conditions.of(self._problem.cluster), nodes))

    def _between_neighbors(self, old: Layout, new: Layout, conditions: Conditions) -> float:
        """Each link has the rate that the ring's own messages would get on it."""
        if not (data := self.ring.data):
            return 0.0
        plan = self._routed(old.plan.nodes, Conditions(bandwidths=conditions.bandwidths), data)
        seconds = [data / _ITEMS / message.rate for message in plan.messages]
        forward, backward = seconds[::2], [*seconds[3::2], seconds[1]]
        held, wanted = (whole_shares(each.shares, _ITEMS) for each in (old, new))
        if self.ring.rebalance.one_way:
            return one_way(held, wanted, forward).seconds
        return two_way(held, wanted, forward, backward).seconds
